import numpy as np
import pytest

from leapnet.metrics import predictive_log_likelihood, relative_error


class UnitExponential:
    def log_predictive(self, X, y=None, *, time):
        return -X[time]


def test_log_likelihood_is_a_weighted_sum_that_ignores_dropped_rows():
    X = {"t": np.array([1.0, 2.0, np.inf]), "w": [2, 1, 0]}
    assert predictive_log_likelihood(UnitExponential(), X, time="t", sample_weight="w") == -4


def test_relative_error_is_one_for_cox_and_zero_at_the_minimum():
    np.testing.assert_allclose(relative_error([110, 100, 104], 110, 100), [1, 0, 0.4])
    assert relative_error(-104, -110, -100) == pytest.approx(0.4)


def test_relative_error_refuses_an_undefined_scale():
    with pytest.raises(ValueError, match="fewer intervals"):
        relative_error(104, np.inf, 100)
    with pytest.raises(ValueError, match="equals min_error"):
        relative_error(104, 100, 100)
