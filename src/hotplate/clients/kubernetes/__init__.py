"""The Kubernetes API: finding it, asking it, and watching it."""
