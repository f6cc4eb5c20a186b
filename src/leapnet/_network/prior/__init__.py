"""The tree of precisions, and a linear model's default prior."""
