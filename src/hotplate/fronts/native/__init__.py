"""hotplate's own HTTP interface: see docs/server/http.md."""
