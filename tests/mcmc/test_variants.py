"""Every update of the weights, on a skewed target whose distribution is known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.split_hmc import QuadraticHint, SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._network.mcmc.halving import HalvingHMC
from leapnet._results.diagnostics import diagnose
from leapnet.samplers import HMC, NUTS, Anneal, RandomWalk
from tests.mcmc.joint import LIMIT
from tests.mcmc.skewed import RATE, SHAPE, likelihood
from tests.mcmc.targets import grouped_prior


def skewed_target(start):
    flat = grouped_prior(np.zeros(2, int), np.zeros(2), np.array([np.inf]), np.ones(1), -np.ones(1))
    return Target(
        likelihood(), flat, lambda rng: Start(start(rng), np.ones(1)), hints=(MassHint(SHAPE),)
    )


def exact_draw(rng):
    return np.log(rng.gamma(SHAPE) / RATE)


VARIANTS = {
    "hmc": HMC(5),
    "automatic length": HMC(window=3),
    "windows": HMC(9, window=4),
    "persistence": HMC(1, persistence=0.9),
    "partial gradients": HMC(6, n_batches=3),
    "fourth order": HMC(4, order=4),
    "tempering": HMC(6, tempering=1.15),
    "tempering, odd length": HMC(5, tempering=1.15),
    "all at once": HMC(7, window=3, persistence=0.7, n_batches=2, order=4, tempering=1.1),
    "retries": HMC(7, window=3, persistence=0.5, retries=2),
    "nuts": NUTS(),
    "random walk": RandomWalk(5),
}
WRONG_EVENTS = [1, 0, 0, 1, 1, 1, 0]


def assert_moments_match(weights):
    """The mean, and the mass in the lower tail, the middle and the upper tail."""
    quantile = stats.gamma.cdf(np.exp(weights) * RATE, SHAPE)
    checks = [(weights, digamma(SHAPE) - np.log(RATE))]
    checks += [((quantile < share) * 1.0, share) for share in (0.05, 0.5, 0.95)]
    for values, expected in checks:
        error = values.std(axis=(0, 1)) / np.sqrt(diagnose(values)[1])
        assert (error < 0.02).all()
        assert (np.abs(values.mean(axis=(0, 1)) - expected) < 4.5 * error).all()


@pytest.mark.parametrize("name", VARIANTS)
def test_reaches_the_target_from_a_distant_start(name):
    target = skewed_target(lambda rng: np.array([8.0, -15.0]))
    sweep = Sweep(target, [VARIANTS[name]], n_warmup=1500, random_state=1)
    assert_moments_match(sweep.run(20000).weights)


def test_annealing_ends_at_the_target():
    target = skewed_target(lambda rng: np.array([8.0, -15.0]))
    assert_moments_match(
        Sweep(target, [Anneal(), NUTS()], n_warmup=500, random_state=2).run(9000).weights
    )


@pytest.mark.parametrize("name", VARIANTS)
def test_leaves_the_target_invariant_at_a_coarse_step(name):
    """A step so large that many proposals fail, where a faulty test of them would show."""
    update = type(VARIANTS[name])(**VARIANTS[name].get_params() | {"step_size": 0.9})
    draws = Sweep(skewed_target(exact_draw), [update], random_state=3).run(60000)
    assert 0.1 < draws.statistics["acceptance"].mean() < 0.97
    assert_moments_match(draws.weights)


@pytest.mark.parametrize(("kind", "window"), [(HMC, 1), (HMC, 3), (HalvingHMC, 3)])
def test_retries_keep_the_target_when_most_trajectories_diverge(kind, window):
    def run(retries):
        update = kind(6, 2.4, window=window, persistence=0.5, retries=retries)
        return Sweep(skewed_target(exact_draw), [update], random_state=7).run(60000)

    assert run(0).statistics["diverging"].mean() > 0.5
    draws = run(3)
    assert draws.statistics["diverging"].mean() < 0.01
    assert_moments_match(draws.weights)


def drift_over_one_update(update, n_starts=100_000):
    """Return the largest z-score of the change from exact draws, and the update's statistics.

    The guide is wrong, and the first weight so heavy that the second alone sets what diverges.
    """
    starts = np.log(np.random.default_rng(0).gamma(SHAPE, size=(n_starts, 2)) / RATE)
    target = replace(
        skewed_target(exact_draw),
        guide=likelihood(WRONG_EVENTS),
        hints=(MassHint(np.array([100.0, 3.0])),),
    )

    def restart(chain):
        chain.weights[:] = starts[chain.iteration]

    draws = Sweep(target, [restart, update], n_chains=1, random_state=0).run(n_starts)
    before, after = stats.gamma.cdf(np.exp([starts, draws.weights[0]]) * RATE, SHAPE)
    change = np.hstack([(after < share) * 1.0 - (before < share) for share in (0.05, 0.5, 0.95)])
    scores = change.sum(axis=0) / np.sqrt(np.count_nonzero(change, axis=0).clip(1))
    return np.abs(scores).max(), draws.statistics


# Over so few steps a coarse path often leaps what a finer one diverges on, so that each reverse
# check refuses moves of its own, and where the window puts the start matters.
RETRIES = {
    "two levels": HMC(1, 8.0, jitter=0.1, retries=2),
    "windows": HMC(3, 3.0, jitter=0.1, window=2, retries=2),
}


@pytest.mark.parametrize("name", RETRIES)
def test_retries_are_exact_under_a_wrong_guide(name):
    drift, statistics = drift_over_one_update(RETRIES[name])
    assert drift < LIMIT
    n_retries = 1 if name == "windows" else 2
    retried = statistics["n_gradients"] > 3**n_retries * RETRIES[name].n_steps + 3
    assert retried.mean() > 0.1 and statistics["moved"][retried].mean() > 0.03


def test_halving_retries_are_exact_under_a_wrong_guide():
    drift, statistics = drift_over_one_update(HalvingHMC(3, 4.0, jitter=0.1, window=2, retries=3))
    assert drift < LIMIT
    assert statistics["moved"][statistics["acceptance"] == 0].mean() > 0.03


def test_retries_of_large_energy_errors_are_exact():
    # This step is too long, but seldom by enough to diverge.
    options = {"n_steps": 3, "step_size": 1.8, "jitter": 0.1, "window": 2, "retries": 3}
    plain, halving = (drift_over_one_update(kind(**options)) for kind in (HMC, HalvingHMC))
    assert halving[0] < LIMIT
    assert halving[1]["moved"].mean() > plain[1]["moved"].mean() + 0.05


@pytest.mark.parametrize("name", ["windows", "persistence", "nuts", "random walk"])
def test_a_wrong_guide_changes_nothing(name):
    target = replace(skewed_target(exact_draw), guide=likelihood(WRONG_EVENTS))
    sweep = Sweep(target, [VARIANTS[name]], n_warmup=300, random_state=4)
    assert_moments_match(sweep.run(30000).weights)


def test_a_poor_gaussian_leaves_the_split_sampler_exact():
    target = replace(
        skewed_target(exact_draw), hints=(QuadraticHint(np.array([1.5, 2.0]), np.zeros(2)),)
    )
    assert_moments_match(Sweep(target, [SplitHMC()], random_state=5).run(20000).weights)


def test_the_split_sampler_retries_exactly_where_its_gaussian_is_far_too_wide():
    target = replace(
        skewed_target(exact_draw), hints=(QuadraticHint(np.full(2, 0.1), np.zeros(2)),)
    )
    draws = Sweep(target, [SplitHMC()], random_state=8).run(60000)
    assert (draws.statistics["n_gradients"] > 3).mean() > 0.2
    assert_moments_match(draws.weights)


@pytest.mark.parametrize("order", [2, 4])
def test_the_energy_error_has_the_stated_order(order):
    def mean_rejection(n_steps):
        update = HMC(n_steps, 1 / n_steps, jitter=0, order=order)
        draws = Sweep(skewed_target(exact_draw), [update], random_state=6).run(2000)
        return 1 - draws.statistics["acceptance"].mean()

    assert np.log2(mean_rejection(10) / mean_rejection(20)) == pytest.approx(order, abs=0.2)
