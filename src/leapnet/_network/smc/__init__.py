"""Sequential Monte Carlo for networks."""
