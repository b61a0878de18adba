"""Speaks OpenWhisk's /init and /run through another runtime, and collects the logs."""
