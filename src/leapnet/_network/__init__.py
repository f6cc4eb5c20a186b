"""Feed-forward tanh networks with real and class targets."""
