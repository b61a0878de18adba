"""`idle_timeout: auto`: predicts how many sandboxes to keep warm, and for how long."""
