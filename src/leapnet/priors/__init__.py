"""Priors for the survival model and the networks."""

from leapnet.priors._gamma import Gamma
from leapnet.priors._network import NetworkPrior, WeightPrior
from leapnet.priors._normal import Normal
from leapnet.priors._survival import SurvivalPrior

__all__ = ["Gamma", "NetworkPrior", "Normal", "SurvivalPrior", "WeightPrior"]
