"""The Laplace and variational fits."""
