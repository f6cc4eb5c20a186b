"""What a long run needs around the sweep: its records, checkpoints and remote workers."""
