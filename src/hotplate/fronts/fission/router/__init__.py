"""Stands in for Fission's router."""
