"""`backup`, `restore` and `migrate`, with real servers."""
