import warnings

import numpy as np
import pytest
from scipy.signal import lfilter

from leapnet._results.diagnostics import diagnose
from leapnet._results.ranks import rank_diagnostics

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az


def autoregressive(rng, shape, correlation):
    return lfilter([1.0], [1.0, -correlation], rng.normal(size=shape), axis=1)


CASES = {
    "independent": lambda rng: rng.normal(size=(4, 1000)),
    "correlated": lambda rng: autoregressive(rng, (4, 500), 0.8),
    "antithetic": lambda rng: autoregressive(rng, (4, 500), -0.7),
    "past the direct lags": lambda rng: autoregressive(rng, (2, 4000), 0.995),
    "one chain apart": lambda rng: rng.normal(size=(4, 600)) + np.array([[0], [0], [0], [2]]),
    "one chain wider": lambda rng: rng.normal(size=(4, 300)) * np.array([[1], [1], [1], [4]]),
    "heavy tails": lambda rng: rng.standard_cauchy(size=(3, 202)),
    "ties": lambda rng: rng.poisson(3, size=(4, 250)).astype(float),
    "rejections": lambda rng: np.repeat(rng.normal(size=(4, 100)), 3, axis=1),
    "far from zero": lambda rng: 1e9 + rng.normal(size=(4, 100)),
    "short": lambda rng: rng.normal(size=(2, 8)),
    "shortest": lambda rng: rng.normal(size=(4, 4)),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_arviz(case):
    for seed in range(3):
        draws = CASES[case](np.random.default_rng(seed))
        expected = (
            az.rhat(draws),
            az.ess(draws, method="bulk"),
            az.ess(draws, method="tail", prob=(0.05, 0.95)),
        )
        np.testing.assert_allclose(diagnose(draws), expected, rtol=1e-9)


def test_odd_lengths_and_single_chains_match_arviz():
    rng = np.random.default_rng(0)
    odd, single = autoregressive(rng, (4, 501), 0.5), autoregressive(rng, (1, 400), 0.5)
    assert diagnose(odd).ess_bulk == pytest.approx(az.ess(odd), rel=1e-9)
    assert diagnose(single).ess_bulk == pytest.approx(az.ess(single), rel=1e-9)
    assert diagnose(single + np.linspace(0, 4, 400)).r_hat > 1.2


def test_each_element_is_diagnosed_on_its_own():
    draws = autoregressive(np.random.default_rng(0), (4, 1000, 5, 7), 0.3)[..., ::2]
    together = np.array(diagnose(draws))
    assert together.shape == (3, 5, 4)
    for i, j in np.ndindex(5, 4):
        np.testing.assert_array_equal(together[:, i, j], diagnose(draws[..., i, j]))


def test_what_cannot_be_diagnosed_is_nan():
    draws = np.random.default_rng(0).normal(size=(2, 50, 4))
    draws[..., 0], draws[0, 3, 1], draws[1, 7, 2] = 1.5, np.nan, np.inf
    results = np.array(diagnose(draws))
    assert np.isnan(results[:, :3]).all() and np.isfinite(results[:, 3]).all()
    assert np.isnan(diagnose(draws[:, :3])).all()
    assert diagnose(draws[..., :0]).r_hat.shape == (0,)


def test_chains_frozen_apart_have_infinite_r_hat():
    assert diagnose(np.arange(4.0)[:, None] * np.ones(100)).r_hat == np.inf


@pytest.mark.parametrize(
    ("size", "n_halves", "n_scores"), [(8, 0, 15), (9, 2, 17), (4, 4, 7), (8, 2, 8)]
)
def test_the_kernel_checks_its_shapes(size, n_halves, n_scores):
    with pytest.raises(ValueError):
        rank_diagnostics(np.zeros((1, size)), n_halves, np.zeros(n_scores))


def test_values_that_differ_only_in_their_last_bits_are_ranked_in_full():
    steps = np.random.default_rng(0).integers(-2000, 2000, (4, 500, 3)).astype(float)
    crowded = [1, -1, 1] * (1 + steps * [1, 1, 2**10] * np.finfo(float).eps)
    expected = diagnose(steps * [1, -1, 1])
    np.testing.assert_allclose(diagnose(crowded)[1:], expected[1:], rtol=1e-12)


def test_threads_do_not_change_the_bits():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 30)).cumsum(axis=1)
    np.testing.assert_array_equal(diagnose(draws, n_threads=3), diagnose(draws))
