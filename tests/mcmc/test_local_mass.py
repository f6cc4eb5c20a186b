"""Without data the posterior is the prior, however wildly the mass varies with the weights."""

import numpy as np
import pytest

from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet.samplers import HMC, NUTS, RandomWalk
from tests.mcmc.joint import LIMIT
from tests.mcmc.targets import grouped_prior, network_likelihood

N_BATCHES = 100


def prior_draws(sizes, update, n_sweeps, local_mass=True):
    nothing = np.zeros((0, sizes[0])), np.zeros((0, 0)), np.zeros((0, 1), dtype=int)
    likelihood = network_likelihood(*nothing, [2], sizes[1:-1], None)
    size, one = likelihood.n_weights, np.ones(1)
    curvature = np.full(size, 10.0)
    curvature[-sizes[-2] - 1 :] = (
        0  # the output weights then cross their whole range in a few steps
    )
    target = Target(
        likelihood,
        grouped_prior(np.zeros(size, dtype=int), np.ones(size), np.inf * one, one, np.array([-1])),
        lambda rng: Start(rng.normal(size=size), one),
        hints=(MassHint(curvature, sizes=sizes, is_local=local_mass),),
    )
    return Sweep(target, [update], n_chains=1, random_state=0).run(n_sweeps).weights[0]


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 2, 1, 1)])
@pytest.mark.parametrize(
    "update", [HMC(3), HMC(6, window=2, persistence=0.8), HMC(2, order=4), NUTS(), RandomWalk()]
)
def test_the_prior_is_kept(sizes, update):
    weights = prior_draws(sizes, update, 200_000)
    squares = weights**2 - 1
    outgoing = -sizes[-2] - 1
    deviations = np.hstack([weights, squares, squares[:, :outgoing] * squares[:, [outgoing]]])
    batches = deviations.reshape(N_BATCHES, -1, deviations.shape[1]).mean(axis=1)
    errors = batches.std(axis=0, ddof=1) / np.sqrt(N_BATCHES)
    assert errors.max() < 0.05
    assert np.abs(batches.mean(axis=0) / errors).max() < LIMIT


@pytest.mark.parametrize("local_mass", [True, False])
def test_a_unit_that_matters_little_moves_further(local_mass):
    weights = prior_draws((1, 1, 1), HMC(1), 20_000, local_mass)
    jumps, outgoing = np.abs(np.diff(weights[:, 0])), np.abs(weights[:-1, 2])
    ratio = jumps[outgoing < 0.3].mean() / jumps[outgoing > 1.5].mean()
    assert ratio > 2 if local_mass else ratio == pytest.approx(1, abs=0.15)
