"""Keeps an engine's functions defined and up to date, on behalf of any front."""
