"""Serves calls to one function: a Python handler or a command. It all begins at `serve.serve`."""
