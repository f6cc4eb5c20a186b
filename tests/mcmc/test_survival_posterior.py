"""The survival network's samplers on real patients, and on data that strains them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leapnet import SurvivalNetwork, survival_target
from leapnet._results.diagnostics import diagnose
from leapnet.datasets import load_support, make_proportional_hazards
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.samplers import HMC, NUTS, Gibbs, Interweave, RandomWalk

SUPPORT = load_support(600)


def quantities(model):
    posterior = model.posterior_
    precisions = np.stack([posterior["coef_precision"], posterior["smoothness"]], axis=-1)
    parts = [posterior["coef"][:, :, 0], posterior["log_hazard"][:, :, 0], np.log(precisions)]
    return np.concatenate(parts, axis=-1)


@pytest.mark.parametrize(
    ("options", "n_draws"),
    [
        ({}, 2000),
        ({"dtype": "float32"}, 2000),
        ({"sampler": NUTS()}, 7000),
        ({"sampler": HMC(7)}, 8000),
        pytest.param({"sampler": RandomWalk(200)}, 12000, marks=pytest.mark.slow),
    ],
    ids=["auto", "float32", "nuts", "hmc", "random walk"],
)
def test_matches_a_long_stan_run(options, n_draws):
    reference = pd.read_csv(Path(__file__).parents[1] / "reference" / "support600_posterior.csv")
    model = SurvivalNetwork(
        intervals=30,
        prior=SurvivalPrior("covariance", Gamma(1, 0.01)),
        n_draws=n_draws,
        random_state=0,
        **options,
    )
    values = quantities(model.fit(SUPPORT.data, SUPPORT.target))
    assert diagnose(values)[1].min() > 2000
    assert (abs(values.mean(axis=(0, 1)) - reference["mean"]) < 0.1 * reference["sd"]).all()
    np.testing.assert_allclose(values.std(axis=(0, 1)), reference["sd"], rtol=0.1)


def hard_cases():
    X, time, event = SUPPORT.data, SUPPORT.time, SUPPORT.event
    rng = np.random.default_rng(0)
    wide = np.column_stack([X[:40, :10], rng.normal(size=(40, 90))])
    rare = np.column_stack([X[:, :5], np.eye(600)[:, np.flatnonzero(event == 0)[:5]]])
    return {
        "three events": (X[:500], time[:500], np.arange(500) < 3, {}),
        "a column that is the event": (np.column_stack([X, event]), time, event, {"trust": "x31"}),
        "a column that orders the times": (np.column_stack([X, -np.log(time)]), time, event, {}),
        "more inputs than rows": (wide, time[:40], event[:40], {}),
        "twenty rows": (X[:20], time[:20], event[:20], {}),
        "dummies set in one row": (rare, time, event * (rng.random(600) < 0.2), {}),
        "mostly empty intervals": (X[:100, :8], time[:100], event[:100], {"intervals": 200}),
        "one interval": (X, time, event, {"intervals": 1}),
        "ard, and a category with no event": (
            np.column_stack([X[:120, :11], (event[:120] == 0) & (np.cumsum(event[:120] == 0) < 5)]),
            time[:120],
            event[:120],
            {"prior": SurvivalPrior("ard"), "intervals": 6},
        ),
        "ard": (np.column_stack([X, X[:, 0]]), time, event, {"prior": SurvivalPrior("ard")}),
    }


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
@pytest.mark.parametrize("case", hard_cases())
def test_hard_cases_converge_on_the_defaults(case):
    X, time, event, options = hard_cases()[case]
    model = SurvivalNetwork(random_state=0, **options).fit(X, survival_target(time, event))
    assert model.convergence_.converged
    assert np.isfinite(model.posterior_["coef"]).all()


@pytest.mark.slow
def test_a_spare_unit_does_not_diverge():
    X, y = make_proportional_hazards(600, random_state=4)
    assert SurvivalNetwork(2, random_state=0).fit(X, y).convergence_.converged


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_hidden": 2, "n_warmup": 20},
        {"n_chains": 1, "n_warmup": 20, "sampler": [Gibbs(), Interweave(), NUTS()]},
    ],
)
def test_one_and_two_threads_give_equal_bits(options):
    support = load_support()
    first, second = (
        SurvivalNetwork(n_draws=10, n_threads=n_threads, random_state=3, **options)
        .fit(support.data, support.target)
        .posterior_.draws.values
        for n_threads in (1, 2)
    )
    np.testing.assert_array_equal(first, second)
