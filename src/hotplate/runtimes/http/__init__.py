"""Talks HTTP/1.1 to a server inside the sandbox, as a reverse proxy does."""
