"""Priors for the survival model and the networks."""

from leapnet.priors.gamma import Gamma
from leapnet.priors.network import NetworkPrior, WeightPrior
from leapnet.priors.survival import SurvivalPrior

__all__ = ["Gamma", "NetworkPrior", "SurvivalPrior", "WeightPrior"]
