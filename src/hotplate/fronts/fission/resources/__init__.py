"""Fission's resources: their fields, where they come from, and the cache of them."""
