"""Stands in for Porch's function runner, and for the wrapper server in its pods."""
