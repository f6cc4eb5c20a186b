"""The model whose baseline is left free: Cox's partial likelihood, and draws of that baseline."""
