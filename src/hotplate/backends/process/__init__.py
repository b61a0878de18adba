"""Sandboxes as isolated forks of a zygote, on this machine."""
