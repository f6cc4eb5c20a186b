"""The sweep of a network's chains, what they are judged by, and their warm start."""
