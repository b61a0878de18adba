"""The first byte that a zygote's fork sends to the server."""

READY = b"\0"
"""It is followed by the fork's process id."""
UNSAFE = b"\1"
"""It is followed by what the fork has lost or shares, and the fork exits."""
