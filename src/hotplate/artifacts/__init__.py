"""What sandboxes are made from, addressed by content."""
