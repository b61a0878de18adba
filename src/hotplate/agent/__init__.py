"""What runs inside a sandbox. It needs the standard library alone, on Python 3.9 or later.

Its imports are relative, because `__main__` loads it under another name, away from the rest of
hotplate and its dependencies.
"""
