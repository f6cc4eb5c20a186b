from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from leapnet import NetworkRegressor
from leapnet._mcmc.collapsed import Collapsed, MarginalHint
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._model.noise import NoisePrior
from leapnet._network.likelihood.marginal import OutputMarginal
from leapnet._network.mcmc.plan import plan_network
from leapnet.priors import NetworkPrior
from leapnet.samplers import HMC, NUTS, Gibbs, Interweave
from tests.kernels.twins import network_log_likelihood, network_outputs
from tests.mcmc.joint import LIMIT, draw_precisions, largest_drift
from tests.mcmc.targets import grouped_prior, network_likelihood

N_ROWS, HIDDEN = 12, (3,)
# Real targets, whether their noise is correlated, and the class targets.
OUTPUTS = {
    "one target": (1, False, ()),
    "a noise each": (2, False, ()),
    "full noise": (3, True, ()),
    "binary": (0, False, (2,)),
    "softmax": (0, False, (3,)),
    "hybrid": (1, False, (2, 3)),
}
DEFAULT = [Gibbs(), Interweave(), HMC(window=4)]


def ard_prior(n_outputs):
    """A root over two inputs' precisions, one each for biases and output weights, one fixed."""
    group = np.repeat([1, 2, 3, 4, 5], [3, 3, 3, 3 * n_outputs, n_outputs])
    shape, mean = np.array([2, 3, 3, 2, 2, np.inf]), np.array([1.0, 1, 2, 2, 1, 4])
    return grouped_prior(group, np.ones(len(group)), shape, mean, np.array([-1, 0, 0, -1, -1, -1]))


def drift(outputs, updates, shape_error=0.0):
    n_real, full, n_classes = OUTPUTS[outputs]
    widths = [n_real] + [1 if count == 2 else count for count in n_classes]
    prior = ard_prior(sum(widths))
    noise_prior = NoisePrior(np.full(n_real, 2.0), 4.0 + np.arange(n_real), full)

    def replicate(rng):
        precisions = draw_precisions(prior.hyperprior, rng)
        weights = rng.normal(size=len(prior.group)) / np.sqrt(precisions[prior.group])
        noise = np.diag(rng.gamma(noise_prior.shape) * noise_prior.mean / 2)
        if full:
            noise = stats.wishart.rvs(n_real + 3, np.diag(noise_prior.mean / 4), random_state=rng)
        inputs = rng.normal(size=(N_ROWS, 2))
        values = network_outputs(weights, inputs, (2, *HIDDEN, sum(widths)))
        real, *scores = np.split(values, np.cumsum(widths)[:-1], axis=1)
        real = real + rng.normal(size=real.shape) @ np.linalg.inv(np.linalg.cholesky(noise))
        labels = np.zeros((N_ROWS, len(n_classes)), dtype=int)
        for column, score in enumerate(scores):
            below = (
                expit(-2 * score) if score.shape[1] == 1 else softmax(score, 1).cumsum(1)[:, :-1]
            )
            labels[:, column] = (rng.random((N_ROWS, 1)) > below).sum(axis=1)

        data = (inputs, real, labels, n_classes, HIDDEN, np.ones(N_ROWS))
        marginal, marginal_guide = (
            OutputMarginal(inputs, real, HIDDEN, np.ones(N_ROWS), dtype) if n_real else None
            for dtype in ("float64", "float32")
        )
        planted = NoisePrior(
            noise_prior.shape + shape_error, noise_prior.mean * (1 + shape_error / 2), full
        )
        mass = MassHint(10.0, sizes=(2, *HIDDEN, sum(widths)), is_local=True)
        target = Target(
            network_likelihood(*data),
            replace(prior, noise=planted),
            lambda _: Start(weights, precisions, noise),
            guide=network_likelihood(*data, "float32"),
            hints=(mass, MarginalHint(marginal, marginal_guide, (MassHint(0.1),))),
        )
        draws = Sweep(target, updates, n_chains=1, random_state=rng).run(50)

        def functions(weights, precisions, noise):
            cells = noise.reshape(*weights.shape[:-1], n_real**2)
            cells = cells if full else cells[..., :: n_real + 1]
            return np.hstack([np.log(precisions[..., :5]), np.abs(weights[..., ::3]), cells])

        after = functions(draws.weights[0], draws.precisions[0], draws.noise[0]).mean(axis=0)
        return (
            np.append(
                functions(weights, precisions, noise), network_log_likelihood(weights, noise, *data)
            ),
            np.append(after, draws.statistics["log_likelihood"].mean()),
        )

    return largest_drift(replicate, 700, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("outputs", OUTPUTS)
def test_each_output_type_keeps_the_joint_distribution(outputs):
    assert drift(outputs, DEFAULT) < LIMIT


def test_integrating_out_the_output_layer_keeps_the_joint_distribution():
    updates = [Gibbs(), Collapsed([Interweave(), HMC(8, window=2, persistence=0.5, retries=2)])]
    assert drift("a noise each", updates) < LIMIT


@pytest.mark.slow
def test_overrelaxation_keeps_the_joint_distribution():
    assert drift("a noise each", [Gibbs(overrelaxation=7), NUTS()]) < LIMIT


@pytest.mark.slow
def test_interweaving_alone_keeps_the_joint_distribution():
    assert drift("binary", [Interweave(2), NUTS()]) < LIMIT


def test_a_wrong_noise_shape_is_caught():
    assert drift("one target", DEFAULT, shape_error=1.0) > LIMIT


def planned_drift(n_units, n_rows, n_replicates, n_sweeps, width_error=1.0):
    """Test the target and the sweep that a regressor of this size plans for itself."""

    def model_under(width):
        prior = NetworkPrior(
            "1:6:6", "1:6", output_weights=f"x{width}:6", output_biases=1.0, noise="1:6"
        )
        estimator = NetworkRegressor(n_units, prior=prior, standardize=False)
        return estimator._read(inputs, inputs[:, 0] ** 2).model

    inputs = np.random.default_rng(0).normal(size=(n_rows, 2))
    model, prior = model_under(width_error), model_under(1.0).parameters
    learnt, sizes = prior.hyperprior.is_learnt, model.sizes

    def replicate(rng):
        precisions = draw_precisions(prior.hyperprior, rng)
        weights = rng.normal(size=prior.n_weights) / np.sqrt(precisions[prior.group])
        noise = np.diag(rng.gamma(prior.noise.shape) / prior.noise.shape * prior.noise.mean)
        real = network_outputs(weights, inputs, sizes) + rng.normal(size=(n_rows, 1)) / noise**0.5
        plan = plan_network(replace(model, targets=real), "auto", "float64")
        target = replace(plan.target(), start=lambda _: Start(weights, precisions, noise))
        draws = Sweep(target, plan.steps, n_chains=1, random_state=rng).run(n_sweeps)

        def functions(weights, precisions, noise):
            outputs = network_outputs(weights, inputs, sizes)
            squares = [*prior.squares(weights)[prior.ranks > 0], np.sum((real - outputs) ** 2)]
            return np.hstack(
                [np.log([*precisions[learnt], *noise[0], *squares]), *outputs[:3] ** 2]
            )

        after = map(functions, draws.weights[0], draws.precisions[0], draws.noise[0])
        return functions(weights, precisions, noise), np.mean(list(after), axis=0)

    plan = plan_network(model, "auto", "float64")
    return largest_drift(replicate, n_replicates, seed=0), plan


def test_the_wide_networks_default_keeps_the_joint_distribution():
    drift, plan = planned_drift(26, N_ROWS, n_replicates=400, n_sweeps=2)
    assert plan.target().hint(MarginalHint) is None
    assert drift < LIMIT


@pytest.mark.slow
def test_the_wide_default_keeps_it_with_a_local_mass():
    drift, plan = planned_drift(26, 160, n_replicates=300, n_sweeps=2)
    assert plan.target().hint(MassHint).is_local
    assert drift < LIMIT


def test_the_narrow_networks_default_keeps_the_joint_distribution():
    drift, plan = planned_drift(3, N_ROWS, n_replicates=400, n_sweeps=3)
    assert plan.target().hint(MarginalHint) is not None
    assert drift < LIMIT


def test_a_wrong_prior_under_the_wide_default_is_caught():
    assert planned_drift(26, N_ROWS, 150, 2, width_error=1.5)[0] > LIMIT
