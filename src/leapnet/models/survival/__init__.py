"""The piecewise-exponential survival network: its data, prior, derivatives and predictions."""
