"""Many related regressions that share a bottleneck and a Gaussian prior on their weights."""
