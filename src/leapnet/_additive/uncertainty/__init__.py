"""What the likelihood alone leaves out: sampling weights, clusters and gaps in the inputs."""
