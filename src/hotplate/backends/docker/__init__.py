"""Sandboxes as containers, on one Docker daemon."""
