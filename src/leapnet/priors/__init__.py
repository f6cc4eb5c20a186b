"""Priors for the models' coefficients, precisions and standard deviations."""

from leapnet.priors._gamma import Gamma
from leapnet.priors._half_t import HalfT
from leapnet.priors._network import NetworkPrior, WeightPrior
from leapnet.priors._normal import Normal
from leapnet.priors._survival import SurvivalPrior

__all__ = ["Gamma", "HalfT", "NetworkPrior", "Normal", "SurvivalPrior", "WeightPrior"]
