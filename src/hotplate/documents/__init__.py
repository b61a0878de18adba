"""Reads the files that users write: their text, their YAML, and the typed values in them."""
