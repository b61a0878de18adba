"""Turns a file or a folder, with or without a hotplate.yaml, into functions."""
