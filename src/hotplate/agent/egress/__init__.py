"""Makes a sandbox's connections for it, within a policy. See docs/contributing/egress.md."""
