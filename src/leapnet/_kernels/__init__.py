"""Compiled passes over the data."""
