"""Porch's built-in functions, and the wrapper server that runs in a function's pod."""
