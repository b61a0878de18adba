"""Serves calls to one function: a Python handler or a command. `serve.serve` is the entrance."""
