"""Stands in for OpenWhisk's invoker: see docs/openwhisk.md."""
