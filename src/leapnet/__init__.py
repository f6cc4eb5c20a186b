"""Bayesian neural networks with compiled samplers."""

from leapnet import _openmp  # noqa: F401  It must come before every extension.

# isort: split
from leapnet import datasets, exceptions, metrics, plots, priors, results, samplers, sweep
from leapnet._about import build_info
from leapnet._data.outcomes import survival_target
from leapnet._loading import load
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet._network.classifier import NetworkClassifier
from leapnet._network.hybrid import HybridNetwork
from leapnet._network.regressor import NetworkRegressor
from leapnet._regression.estimator import Regression
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._version import __version__

__all__ = [
    "HybridNetwork",
    "MultitaskRegressor",
    "NetworkClassifier",
    "NetworkRegressor",
    "Regression",
    "SurvivalNetwork",
    "__version__",
    "build_info",
    "datasets",
    "exceptions",
    "load",
    "metrics",
    "plots",
    "priors",
    "results",
    "samplers",
    "survival_target",
    "sweep",
]
