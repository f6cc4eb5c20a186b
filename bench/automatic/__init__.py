"""How well ``n_hidden="auto"`` and the likelihoods predict, and in what CPU time."""
