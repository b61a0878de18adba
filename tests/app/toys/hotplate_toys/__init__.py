"""A backend and a front that hotplate finds through the entry points in pyproject.toml."""
