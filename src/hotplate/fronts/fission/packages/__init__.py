"""Fetches Fission's packages, and makes snapshots of code from them."""
