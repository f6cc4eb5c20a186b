"""The scikit-learn classes: a facade with no numerics."""
