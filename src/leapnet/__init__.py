"""Bayesian neural networks with compiled samplers."""
