"""Data, prior and kernel put together, for each model."""
