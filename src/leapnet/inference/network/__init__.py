"""Fits of feed-forward networks that do not sample."""
