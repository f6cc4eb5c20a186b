"""Priors for the survival model and the networks."""

from leapnet.priors.gamma import Gamma

__all__ = ["Gamma"]
