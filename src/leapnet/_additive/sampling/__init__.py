"""The coordinates, Gaussian and sweep with which chains sample."""
