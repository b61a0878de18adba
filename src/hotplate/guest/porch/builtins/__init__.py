"""Common KRM functions. They run in sandboxes from a copy of this folder, without hotplate."""
