"""Rank-normalised R-hat and effective sample size."""
