"""Bayesian neural networks with compiled samplers."""

from leapnet import datasets, exceptions, metrics, plots, priors, samplers, sweep
from leapnet._data.outcomes import survival_target
from leapnet._loading import load
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet._network.classifier import NetworkClassifier
from leapnet._network.hybrid import HybridNetwork
from leapnet._network.regressor import NetworkRegressor
from leapnet._survival.estimator import SurvivalNetwork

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
