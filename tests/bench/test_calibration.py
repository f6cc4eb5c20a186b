"""A small part of the calibration study. Tolerances are three Monte Carlo errors."""

import numpy as np
import pytest

from bench import calibration
from bench.calibration import study
from leapnet import SurvivalNetwork
from leapnet.priors import Gamma, SurvivalPrior


def least_coverage(count):
    return 0.95 - 3 * np.sqrt(0.95 * 0.05 / count)


@pytest.mark.parametrize(
    ("name", "method", "count", "spread"),
    [
        # The spread is one estimate's standard error over the truth.
        ("treatment-0.5-30-300", "laplace", 40, 0.24),
        ("multitask-100-20", "empirical_bayes", 30, 0.17),
        pytest.param("treatment-0.6-10-200", "mcmc", 40, 0.36, marks=pytest.mark.slow),
    ],
)
def test_an_effect_is_recovered_and_covered(name, method, count, spread):
    result = study(name, method, count)
    assert abs(result.bias) < 3 * spread * np.sqrt(np.pi / 2 / count)
    assert result.coverage > least_coverage(count)
    assert result.warned <= 0.1


def test_a_prior_that_shrinks_too_much_is_caught(monkeypatch):
    prior = SurvivalPrior(coef_precision=Gamma(1, 0.01))
    monkeypatch.setattr(
        calibration, "SurvivalNetwork", lambda **options: SurvivalNetwork(prior=prior, **options)
    )
    result = study("treatment-0.6-30-100", "laplace", 15)
    assert result.bias < -0.5 and result.coverage < least_coverage(15)


def test_a_network_predicts_a_line_as_a_line_does():
    result = study("network-linear", "laplace", 3)
    assert result.error < 1.1 and result.coverage > 0.85 and not result.warned
