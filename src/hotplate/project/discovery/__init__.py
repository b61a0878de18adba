"""Finds the functions of a project whose hotplate.yaml names none, by reading its files."""
