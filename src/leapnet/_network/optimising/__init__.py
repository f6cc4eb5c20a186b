"""The fits of a network that optimise: point estimates, the evidence framework, variational."""
