"""Run inside sandboxes, where they stand in for the servers of Fission's images."""
