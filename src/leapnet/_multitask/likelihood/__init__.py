"""The compiled likelihoods, and the form in which they hold the rows."""
