"""The sweeps that plans choose for survival models with terms, causes or interval censoring.

The joint-distribution test checks the prior and the likelihood as well as the updates. A long run
beside NUTS on one data set checks only the updates, but sees a far smaller bias.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from leapnet._data.outcomes import SurvivalOutcome
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start
from leapnet._survival.fitting.plans import CausesPlan, make_plan
from leapnet.priors import Gamma, Normal, SurvivalPrior
from leapnet.samplers import NUTS, Gibbs, Interweave
from tests.kernels.term_twin import log_hazards, row_log_likelihoods
from tests.mcmc.joint import LIMIT, largest_drift
from tests.survival.trials import EXACT, problem_of, terms_of, trial

N_ROWS, EDGES, VISITS = 36, np.array([0.0, 0.4, 1.0, 2.0]), np.array([0.0, 0.3, 0.8, 1.4, 2.0])
SHAPE, RATE, LEVEL, LEVEL_SD, WIDTH = 3.0, 1.0, -0.5, 0.5, 4.0
GAMMA, FIXED = Gamma(SHAPE, RATE), Normal(0.2, 0.15)
TABLE = trial(N_ROWS, n_centres=12)
ENTRY = np.linspace(0, 1, N_ROWS) * (np.arange(N_ROWS) % 3 == 0)


class Case(NamedTuple):
    """`place` is where Laplace puts groups or strata. Those "outside" are also sampled in turn."""

    formula: str
    learnt: tuple[str, ...] = ()
    place: str = "corner"
    outcome: str = "exact"
    coef: str = "ridge"
    is_fixed: bool = False


FRAILTY, SLOPE, CROSSED = "(1 | centre)", "(0 + dose | centre)", "(1 | site)"
CASES = {
    "smooths": Case("s(age) + net(age, dose) + ridge(sex)", ("s(age)", "net(age, dose)", "ridge")),
    "tv": Case("age + tv(sex)", ("tv(sex)",)),
    "strata": Case("age + strata(site) + offset(known)"),
    "strata in blocks": Case(f"age + strata(sex) + {CROSSED}", (CROSSED,), "blocks"),
    "frailty": Case(f"age + {FRAILTY}", (FRAILTY,)),
    "frailty in blocks": Case(f"age + {FRAILTY}", (FRAILTY,), "blocks"),
    "crossed frailties": Case(f"age + {FRAILTY} + {CROSSED}", (FRAILTY, CROSSED), "outside"),
    "slopes": Case(f"dose + {FRAILTY} + {SLOPE}", (FRAILTY, SLOPE), "blocks"),
    "slopes outside": Case(
        f"{SLOPE} + (0 + known | site)", (SLOPE, "(0 + known | site)"), "outside"
    ),
    "fixed prior": Case("age + dose", is_fixed=True),
    "ard": Case("age + dose + arm", coef="ard"),
    "visits": Case("age + tv(sex)", ("tv(sex)",), outcome="visits"),
    "visits and frailty": Case(f"age + {FRAILTY}", (FRAILTY,), "blocks", "visits"),
    "causes": Case("age + sex", outcome="causes"),
    "causes and frailty": Case(f"tv(sex) + {FRAILTY}", ("tv(sex)", FRAILTY), "blocks", "causes"),
}
QUICK = ("frailty in blocks", "visits")


def model_of(case, monkeypatch):
    if case.place != "corner":
        monkeypatch.setattr("leapnet._additive.model.FEW_WEIGHTS", 1)
    if case.place == "outside":
        monkeypatch.setattr("leapnet._additive.sampling.partition._LEAST_WORK", 0)
        monkeypatch.setattr("leapnet._additive.sampling.partition._WORK_PER_ROW", 0)
    terms = dict.fromkeys(case.learnt, GAMMA) | ({"dose": FIXED} if case.is_fixed else {})
    prior = SurvivalPrior(case.coef, GAMMA, GAMMA, WIDTH, LEVEL, LEVEL_SD, terms=terms)
    table = TABLE.assign(time=np.linspace(0.1, 2, N_ROWS))
    return problem_of(table, EXACT, formula=case.formula, intervals=EDGES, prior=prior).model


def draw_prior(model, case, rng):
    """Return weights and precisions. Only the linear terms' basis is taken from the library."""
    terms = model.terms
    precisions = rng.gamma(SHAPE, size=len(terms.blocks) + 1) / RATE
    coef = terms.basis @ (rng.normal(size=len(terms.owner)) / np.sqrt(precisions[terms.owner]))
    if case.is_fixed:
        coef[1] = rng.normal(FIXED.mean, FIXED.sd) * TABLE.dose.std(ddof=0)
    ties = np.exp(-(np.subtract.outer(range(3), range(3)) ** 2) / WIDTH)
    rough = precisions[-1] * (np.diag(ties.sum(axis=1)) - ties) + 1 / (3 * LEVEL_SD) ** 2
    root = np.linalg.inv(np.linalg.cholesky(rough))
    baselines = LEVEL + rng.normal(size=(model.n_strata, 3)) @ root

    def effects(kind, each=1):
        pairs = zip(terms.blocks, precisions, strict=False)
        return [rng.normal(0, p**-0.5, e.size * each) for e, p in pairs if e.kind == kind]

    timed = effects("varying", len(model.time_basis))
    parts = [coef, *effects("inputs"), *timed, baselines, *effects("groups")]
    return np.concatenate(parts, axis=None), precisions


def twin_log_hazards(model, weights):
    return log_hazards(weights, model.inputs, 3, terms_of(model, model.rows))


def simulate(model, case, rng):
    """Return the model of each cause with a new outcome, and the parameters behind them."""
    truths = [draw_prior(model, case, rng) for _ in range(1 + (case.outcome == "causes"))]
    hazards = np.exp([twin_log_hazards(model, weights) for weights, _ in truths])
    times = np.maximum(EDGES[:-1], ENTRY[:, None]) + rng.exponential(1 / hazards)
    times = np.where(times < EDGES[1:], times, np.inf).min(axis=2)
    first = times.min(axis=0)
    exit, events, upper = np.minimum(first, EDGES[-1]), (times == first) & (first < np.inf), None
    if case.outcome == "visits":
        unseen, visit = events[0] & (np.arange(N_ROWS) % 4 > 0), np.searchsorted(VISITS, exit)
        exit = np.where(unseen, np.maximum(VISITS[visit - 1], ENTRY), exit)
        events, upper = events & ~unseen, np.where(unseen, VISITS[visit], np.inf)
    outcomes = [SurvivalOutcome(ENTRY, exit, own, np.ones(N_ROWS), None, upper) for own in events]
    return [replace(model, outcome=outcome) for outcome in outcomes], truths


def plan_for(models, sampler="auto"):
    return make_plan(models, sampler, "float64", np.random.SeedSequence(0), 1)


def with_data(plan, models):
    """Return the plan for other outcomes. Its hints stay."""
    if isinstance(plan, CausesPlan):
        return CausesPlan([with_data(p, [m]) for p, m in zip(plan.parts, models, strict=True)])
    (model,) = models
    return replace(plan, basis=replace(plan.basis, model=model), spare=[])


def functions(model, weights, precisions):
    """Return the log precisions, and each block's first weight, sum and sum of squares."""
    units = weights.reshape(*weights.shape[:-1], -1, model.layout.groups.stop)
    blocks = [units[..., block.index.ravel()] for block in model.parameters.blocks]
    parts = [np.log(precisions)]
    for block in filter(np.size, blocks):
        parts += [block[..., 0], block.sum(axis=-1), np.log1p(np.square(block).sum(axis=-1))]
    return np.concatenate(parts, axis=-1)


def each_case(quick):
    slow = [pytest.param(name, marks=pytest.mark.slow) for name in CASES if name not in quick]
    return pytest.mark.parametrize("name", [*quick, *slow])


@each_case((*QUICK, "causes and frailty"))
def test_the_plans_sweep_keeps_the_joint_distribution(name, monkeypatch):
    case = CASES[name]
    model = model_of(case, monkeypatch)
    first_plan = plan_for(simulate(model, case, np.random.default_rng(1))[0])

    def replicate(rng):
        models, truths = simulate(model, case, rng)
        weights, precisions = map(np.concatenate, zip(*truths, strict=True))
        plan = with_data(first_plan, models)
        start = Start(plan.locate(weights), precisions)
        target = replace(plan.target(), start=lambda _: start)
        draws = Sweep(target, plan.steps, n_chains=1, random_state=rng, n_threads=1).run(16)
        log_likelihood = 0
        for part, (own, _) in zip(models, truths, strict=True):
            data = (ENTRY, part.outcome.exit, part.outcome.event, EDGES, part.outcome.upper)
            log_likelihood += row_log_likelihoods(twin_log_hazards(model, own), *data).sum()
        after = functions(model, draws.weights[0], draws.precisions[0]).mean(axis=0)
        return (
            np.append(functions(model, weights, precisions), log_likelihood),
            np.append(after, draws.statistics["log_likelihood"].mean()),
        )

    assert largest_drift(replicate, 250, seed=0) < LIMIT


def long_run(model, target, steps, seed, n_draws):
    """Return the means of the functions and of their squares, and those means' variances."""
    sweep = Sweep(target, steps, n_chains=1, n_warmup=400, random_state=seed, n_threads=1)
    draws = sweep.run(n_draws)
    values = functions(model, draws.weights[0], draws.precisions[0])
    batches = np.hstack([values, values**2]).reshape(100, n_draws // 100, -1).mean(axis=1)
    return batches.mean(axis=0), batches.var(axis=0, ddof=1) / len(batches)


@each_case((*QUICK, "frailty", "crossed frailties"))
def test_the_plans_sweep_agrees_with_nuts(name, monkeypatch):
    case = CASES[name]
    model = model_of(case, monkeypatch)
    models, _ = simulate(model, case, np.random.default_rng(1))
    plan = plan_for(models)
    reference = plan_for(models, [Gibbs(), Interweave(), NUTS()])
    expected, variance = long_run(model, reference.target(), reference.steps, 0, 10_000)
    sweeps = [plan.steps]
    if hasattr(getattr(plan, "gaussian", None), "parts"):
        assert (len(plan.gaussian.parts) > 1) == (case.place == "outside")
        # Gibbs draws would hide a fault in how these move the precisions.
        sweeps += [[SplitHMC(3)], [SplitHMC(2, fused=True)]]
    for seed, steps in enumerate(sweeps, 1):
        means, own_variance = long_run(model, plan.target(), steps, seed, 10_000)
        assert max(abs(means - expected) / np.sqrt(variance + own_variance)) < LIMIT, steps
