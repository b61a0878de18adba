"""Calls that are kept on disk and run later: see docs/functions/background.md."""
