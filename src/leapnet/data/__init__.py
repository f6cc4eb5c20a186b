"""The input layer: frames and outcomes to validated arrays."""
