"""Regression by formula."""
