"""What the additive engine does not fit: maximum likelihood, several units and causes."""
