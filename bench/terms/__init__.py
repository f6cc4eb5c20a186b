"""Survival formulas, interval censoring and competing risks against their peers."""
