"""Sequential Monte Carlo for feed-forward networks."""
