"""Talks gRPC to a wrapper server, ours or Porch's, that runs a KRM function."""
