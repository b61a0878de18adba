"""Confines a zygote and its forks with whatever the system offers: see docs/server/security.md."""
