"""Bayesian neural networks with compiled samplers."""

from leapnet.data.outcomes import survival_target
from leapnet.estimators.loading import load
from leapnet.estimators.network import HybridNetwork, NetworkClassifier, NetworkRegressor
from leapnet.estimators.survival import SurvivalNetwork

__all__ = [
    "HybridNetwork",
    "NetworkClassifier",
    "NetworkRegressor",
    "SurvivalNetwork",
    "load",
    "survival_target",
]
