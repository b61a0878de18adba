"""Places where sandboxes live. They do not import each other."""
