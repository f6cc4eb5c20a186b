"""Empirical Bayes for the multitask model: starting points, EM and direct optimisation."""
