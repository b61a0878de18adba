import contextlib
import fcntl
import textwrap


def write_files(folder, files):
    """Text is dedented, and bytes are written as they are."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
    return folder


@contextlib.contextmanager
def locked(path):
    """Test processes that name the same file take turns."""
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
