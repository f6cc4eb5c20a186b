"""Fits of the survival network that need no Markov chain."""
