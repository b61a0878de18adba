"""Confines a zygote and its forks, with whatever the system offers. See docs/security.md."""
