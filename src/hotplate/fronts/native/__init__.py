"""hotplate's own HTTP interface: see docs/http.md."""
