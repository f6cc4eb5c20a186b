"""Fitting methods, written against models and not against estimators."""
