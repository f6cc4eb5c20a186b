"""The compiled likelihood, and the form in which it holds the rows."""
