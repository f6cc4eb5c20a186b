import numpy as np
import pytest
from scipy import stats

from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet.samplers import HMC, Gibbs, Interweave
from tests.mcmc.targets import grouped_prior, network_likelihood


def without_data(prior, precisions):
    n_inputs = len(prior.group) - 1
    likelihood = network_likelihood(
        np.zeros((1, n_inputs)), np.zeros((1, 0)), [[0]], [2], (), np.zeros(1)
    )
    start = Start(np.ones(n_inputs + 1), precisions)
    return Target(likelihood, prior, lambda _: start, hints=(MassHint(0.0),))


@pytest.mark.parametrize("children", [[1.0], [0.01, 300.0], [1e-6] * 40, [1e7] * 3])
@pytest.mark.parametrize("shape", [0.05, 0.5, 30.0])
def test_a_parent_is_generalised_inverse_gaussian(shape, children):
    count, child_shape = len(children), 0.25
    prior = grouped_prior(
        np.arange(1, count + 1),
        np.ones(count),
        np.append(shape, np.full(count, child_shape)),
        np.append(400.0, np.ones(count)),
        np.append(-1, np.zeros(count)),
    )
    sweep = Sweep(
        without_data(prior, np.append(1.0, children)), [Gibbs(precisions=[0])], random_state=0
    )
    draws = sweep.run(2000).precisions[..., 0].ravel()
    # The distribution function by quadrature over the log precision.
    grid = np.linspace(-40, 30, 400001)
    rate, inverse_rate = shape / 400, child_shape * sum(children)
    log_density = (
        (shape - count * child_shape) * grid - rate * np.exp(grid) - inverse_rate * np.exp(-grid)
    )
    mass = np.exp(log_density - log_density.max()).cumsum()
    assert stats.kstest(np.interp(np.log(draws), grid, mass / mass[-1]), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("updates", [[Gibbs()], [Gibbs(overrelaxation=5)], [Interweave()]])
def test_without_a_likelihood_the_chain_keeps_the_hyperprior(updates):
    prior = grouped_prior(
        np.zeros(3), np.array([1.0, 2, 3]), np.array([2.0]), np.array([5.0]), -np.ones(1)
    )
    sweep = Sweep(without_data(prior, np.ones(1)), [*updates, HMC()], n_warmup=100, random_state=0)
    draws = sweep.run(1000, thin=20).precisions.ravel()
    assert stats.kstest(draws, stats.gamma(2, scale=2.5).cdf).pvalue > 1e-4


def test_a_tiny_shape_never_gives_a_precision_of_zero():
    prior = grouped_prior(np.zeros(2), np.zeros(2), np.array([1e-3]), np.ones(1), -np.ones(1))
    draws = Sweep(without_data(prior, np.ones(1)), [Gibbs()], random_state=0).run(500)
    assert draws.precisions.min() > 0
