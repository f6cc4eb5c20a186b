"""The split sampler of several units, and when the plan chooses it."""

from dataclasses import replace

import numpy as np
import pytest

import leapnet
from leapnet import SurvivalNetwork, survival_target
from leapnet._additive.sampling import trials
from leapnet._additive.sampling.plan import AdditivePlan
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._results.diagnostics import diagnose
from leapnet._survival.fitting import units_plan as unit_plan
from leapnet._survival.fitting.units_plan import plan_units
from leapnet.datasets import load_support
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.samplers import NUTS
from tests.mcmc.joint import LIMIT
from tests.mcmc.test_joint_survival import drift

PRIOR = SurvivalPrior(coef_precision=Gamma(1, 0.01))


def fitted(X, y, **options):
    defaults = {"prior": PRIOR, "n_threads": 1, "random_state": 0, "progress": False}
    return SurvivalNetwork(2, **defaults | options).fit(X, y)


def forced_plan(model, sampler, dtype, _, n_threads):
    """The joint test needs a start that is not relabelled to suit the Gaussian."""
    plan = plan_units(model, sampler, dtype, np.random.SeedSequence(0), n_threads)
    assert is_split(plan)
    return AdditivePlan(**vars(replace(plan, steps=plan.steps[1:])))


def is_split(plan):
    return isinstance(plan.steps[-1], SplitHMC)


@pytest.mark.slow
@pytest.mark.parametrize("shape_error", [0.0, 0.5])
def test_the_split_sampler_keeps_the_joint_distribution(shape_error, monkeypatch):
    # So few rows never pass the plan's checks. Gibbs draws would hide a fault, and are left out.
    lax = {"_PILOT_WARMUP": 1, "_PILOT_DRAWS": 2}
    lax |= {"_LEAST_ACCEPTANCE": 0, "_MOST_AUTOCORRELATION": np.inf}
    lax |= {"_relabelled": lambda units: units, "_has_one_clear_mode": lambda *_: True}
    for name, value in lax.items():
        monkeypatch.setattr(unit_plan, name, value)
    for name in ("_SWEEPS_FOR_AUTOCORRELATION", "_CHAINS"):
        monkeypatch.setattr(trials, name, 2)
    largest = drift("ridge", 2, None, shape_error, make_plan=forced_plan)
    assert (largest > LIMIT) == bool(shape_error)


@pytest.mark.slow
def test_units_that_part_are_sampled_cheaply_and_as_by_nuts():
    support = load_support(600)
    fits = [fitted(support.data, support.target, sampler=s) for s in ("auto", NUTS())]
    assert is_split(fits[0]._fit.run.plan)
    values = []
    for fit in fits:
        curves = fit.predict_draws(support.data[:10], [10, 100, 1000]).reshape(4, 1000, -1)
        values.append(np.dstack([curves, np.log(fit.posterior_.draws.precisions)]))
    assert fits[0].posterior_.n_gradients / diagnose(values[0][..., :-2]).ess_bulk.min() < 20
    for ours, theirs in (values, [np.abs(v - values[1].mean(axis=(0, 1))) for v in values]):
        error = np.sqrt(sum(v.var(axis=(0, 1)) / diagnose(v).ess_bulk for v in (ours, theirs)))
        assert np.max(np.abs((ours - theirs).mean(axis=(0, 1))) / error) < LIMIT


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
def test_the_plan_is_stored_and_carries_on(tmp_path):
    support = load_support(600)
    fit = fitted(support.data, support.target, n_draws=5)
    assert is_split(fit._fit.run.plan)
    fit.save(tmp_path / "fit", data=True)
    draws = [f.extend(5).posterior_["coef"] for f in (leapnet.load(tmp_path / "fit"), fit)]
    np.testing.assert_array_equal(*draws)


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_units_that_do_not_part_keep_the_adaptive_sweep(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 3))
    times = rng.exponential(size=300) * np.exp(-0.7 * X[:, 0])
    fit = fitted(X, survival_target(np.minimum(times, 2), times < 2), n_warmup=0, n_draws=1)
    assert not is_split(fit._fit.run.plan)
