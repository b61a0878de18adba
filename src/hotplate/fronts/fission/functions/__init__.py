"""Translates Fission's resources into hotplate's functions."""
