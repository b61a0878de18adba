"""Sandboxes as containers, on one Docker engine."""
