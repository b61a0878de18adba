"""What the Docker and Kubernetes backends share, to put an agent and a function in a container."""
