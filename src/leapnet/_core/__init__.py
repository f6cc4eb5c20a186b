"""Compiled foundations: vector primitives and the likelihood contract."""
