"""Stands in for OpenWhisk's invoker: see docs/migrating/openwhisk.md."""
