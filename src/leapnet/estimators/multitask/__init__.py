"""The estimator for many related regressions."""

from leapnet.estimators.multitask.regressor import MultitaskRegressor

__all__ = ["MultitaskRegressor"]
