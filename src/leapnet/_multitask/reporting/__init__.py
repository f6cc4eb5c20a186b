"""Weights in the user's units, tables, and what plots see."""
