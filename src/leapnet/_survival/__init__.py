"""The piecewise-exponential survival network."""
