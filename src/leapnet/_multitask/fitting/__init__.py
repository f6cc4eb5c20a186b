"""The search for the shared parameters, and the set-up for sampling them."""
