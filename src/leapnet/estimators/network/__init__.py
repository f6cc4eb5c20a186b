"""The estimators for feed-forward networks."""

from leapnet.estimators.network.classifier import NetworkClassifier
from leapnet.estimators.network.hybrid import HybridNetwork
from leapnet.estimators.network.regressor import NetworkRegressor

__all__ = ["HybridNetwork", "NetworkClassifier", "NetworkRegressor"]
