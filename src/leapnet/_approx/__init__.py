"""Optimisers, the Laplace loop, Gaussians and particles. They know no model."""
