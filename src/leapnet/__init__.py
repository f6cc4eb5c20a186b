"""Bayesian neural networks with compiled samplers."""

from leapnet import datasets, exceptions, metrics, plots, priors, samplers, sweep
from leapnet.data.outcomes import survival_target
from leapnet.estimators.loading import load
from leapnet.estimators.multitask import MultitaskRegressor
from leapnet.estimators.network import HybridNetwork, NetworkClassifier, NetworkRegressor
from leapnet.estimators.survival import SurvivalNetwork

__all__ = [
    "HybridNetwork",
    "MultitaskRegressor",
    "NetworkClassifier",
    "NetworkRegressor",
    "SurvivalNetwork",
    "datasets",
    "exceptions",
    "load",
    "metrics",
    "plots",
    "priors",
    "samplers",
    "survival_target",
    "sweep",
]
