"""The survival network as a scikit-learn estimator."""

from leapnet.estimators.survival.network import SurvivalNetwork

__all__ = ["SurvivalNetwork"]
