"""What `serve` keeps in step while it runs: its functions, deploys, secrets and keys."""
