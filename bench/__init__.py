"""hotplate beside its peers. docs/contributing/performance.md has the method and the figures."""
