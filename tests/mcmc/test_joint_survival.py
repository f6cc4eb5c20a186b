from dataclasses import replace

import numpy as np
import pytest

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import LOOSE
from leapnet._additive.sampling.rotation import rotated_plan
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start
from leapnet._model.hyperprior import Hyperprior
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.samplers import NUTS, Gibbs, Interweave
from tests.kernels.twins import survival_log_likelihood
from tests.mcmc.joint import LIMIT, largest_drift
from tests.survival.simulated import linear_model

pytestmark = pytest.mark.slow

N_ROWS, EDGES = 30, np.array([0.0, 0.4, 1.0, 1.5, 2.0])
SHAPE, RATE, LEVEL_SD, WIDTH = 3.0, 1.0, 0.5, 4.0


def simulate(coef_prior, n_units, rng):
    """Draw from the prior and the model, by the formulas and with none of the library's code."""
    inputs = rng.normal(size=(N_ROWS, 2)) @ [[1.0, 0.6], [0.0, 0.8]]
    inputs -= inputs.mean(axis=0)
    structure = inputs.T @ inputs / N_ROWS
    if coef_prior != "covariance":
        structure = np.diag(structure.diagonal())
    precisions = rng.gamma(SHAPE, size=3 if coef_prior == "ard" else 2) / RATE
    coef = rng.multivariate_normal([0, 0], np.linalg.inv(structure * precisions[:-1]), n_units)
    ties = np.exp(-(np.subtract.outer(range(4), range(4)) ** 2) / WIDTH)
    rough = precisions[-1] * (np.diag(ties.sum(axis=1)) - ties) + 1 / (4 * LEVEL_SD) ** 2
    log_hazard = rng.multivariate_normal(np.zeros(4), np.linalg.inv(rough), n_units)

    hazard = np.exp(inputs @ coef.T) @ np.exp(log_hazard)
    entry = rng.uniform(0, 1, N_ROWS) * (rng.random(N_ROWS) < 0.3)
    times = np.maximum(EDGES[:-1], entry[:, None]) + rng.exponential(1 / hazard)
    exit = np.where(times < EDGES[1:], times, EDGES[-1]).min(axis=1)
    outcome = SurvivalOutcome(entry, exit, exit < EDGES[-1], np.ones(N_ROWS), None)
    gamma = Gamma(SHAPE, RATE)
    prior = SurvivalPrior(coef_prior, gamma, gamma, WIDTH, level_mean=0.0, level_sd=LEVEL_SD)
    model = linear_model(inputs, outcome, EDGES, n_units, prior=prior)
    return model, np.hstack([coef, log_hazard]), precisions


def rotated(model, sampler, dtype, seed, n_threads):
    """Return the plan in the rotation, with its adaptive sweep."""
    cost = Cost(replace(model, n_hidden=1))
    return rotated_plan(model, cost, cost.find_mode(LOOSE), dtype)


def drift(coef_prior, n_units, updates, shape_error=0.0, n_sweeps=200, make_plan=rotated):
    """With `updates` of None, test those that the plan chooses."""

    def replicate(rng):
        model, units, precisions = simulate(coef_prior, n_units, rng)
        plan = make_plan(model, NUTS() if updates else "auto", "float64", None, 1)
        start = Start(plan.locate(units.ravel()), precisions)
        target = replace(plan.target(), start=lambda _: start)
        shape = target.prior.hyperprior.shape + shape_error
        planted = Hyperprior.independent(shape, shape / RATE)
        target = replace(target, prior=replace(target.prior, hyperprior=planted))
        draws = Sweep(target, updates or plan.steps, n_chains=1, random_state=rng).run(n_sweeps)
        outcome = model.outcome
        data = (model.inputs, outcome.entry, outcome.exit, outcome.event, outcome.weight, EDGES)

        def functions(weights, precisions):
            return np.hstack([np.log(precisions), weights[..., :6], weights[..., :6] ** 2])

        # Averaging over the chain leaves only the prior draw's noise in each change.
        before = functions(units.ravel(), precisions)
        after = functions(draws.weights[0], draws.precisions[0]).mean(axis=0)
        return (
            np.append(before, survival_log_likelihood(units.ravel(), *data)),
            np.append(after, draws.statistics["log_likelihood"].mean()),
        )

    return largest_drift(replicate, 400, seed=0)


SPLIT, ADAPTIVE = [Gibbs(), SplitHMC()], [Gibbs(), Interweave(), NUTS()]
# Without Gibbs draws, which would hide a fault in how these move the precisions.
ONE_STEP, TWO_STEPS = [SplitHMC(1, fused=True, coupled=True)], [SplitHMC(2, fused=True)]


@pytest.mark.parametrize(
    "case",
    [
        ("covariance", 1, SPLIT),
        ("covariance", 1, ONE_STEP),
        ("ridge", 1, TWO_STEPS),
        ("ridge", 2, ADAPTIVE),
        ("ard", 1, ADAPTIVE),
    ],
    ids=["one unit", "one fused step", "two fused steps", "two units", "ard"],
)
def test_the_sweep_keeps_the_joint_distribution(case):
    assert drift(*case) < LIMIT


@pytest.mark.parametrize("case", [("ridge", 2), ("ard", 1)])
def test_the_adaptive_default_keeps_the_joint_distribution(case):
    assert drift(*case, None, n_sweeps=12) < LIMIT


@pytest.mark.parametrize("case", [("covariance", 1, SPLIT), ("ridge", 2, ADAPTIVE)])
def test_a_wrong_gibbs_shape_is_caught(case):
    # One weight too many in a group's count.
    assert drift(*case, shape_error=0.5) > LIMIT
