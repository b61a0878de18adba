"""The agent in a container or a pod, where servers reach it over TCP."""
