"""Predictions of a regression for new rows."""
