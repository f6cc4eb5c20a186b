"""Compiled Markov chain updates and the loop that runs them."""
