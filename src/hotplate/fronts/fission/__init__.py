"""Stands in for Fission's executor, fetcher and router: see docs/migrating/fission.md."""
