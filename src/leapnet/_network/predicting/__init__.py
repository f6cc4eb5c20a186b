"""Predictive distributions of a fitted network."""
