"""How a user's table, targets and offsets become a network's arrays."""
