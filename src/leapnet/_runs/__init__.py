"""Long runs of chains: time limits, checkpoints and remote workers. They know no model."""
