"""Stands in for Fission's executor."""
