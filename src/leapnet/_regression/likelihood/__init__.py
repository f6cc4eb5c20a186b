"""The compiled likelihood of a regression."""
