"""Run inside sandboxes, where they stand in for the servers of OpenWhisk's images."""
