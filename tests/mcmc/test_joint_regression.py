"""Every family and every structure of groups, under the planned sweep and the general updates."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from leapnet import Regression, datasets
from leapnet._additive.sampling.choosing import plan_sampling
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start
from leapnet._regression import model as module
from leapnet.samplers import HMC, NUTS, Gibbs, Interweave
from leapnet.sweep import model_target
from tests.mcmc.joint import LIMIT, largest_drift
from tests.regression import twin

OWN_SD = 0.4
# The terms, and the sizes of the arrow's parts.
STRUCTURES = {
    "none": ((), [0]),
    "one": (("(1 | c)",), [5]),
    "nested": (("(1 | a)", "(1 | b)"), [12]),
    "crossed": (("(1 | b)", "(1 | c)"), [8]),
    "in turn": (("(1 | b)", "(1 | c)"), [8, 5]),
    "independent slopes": (("(1 | c)", "(0 + z | c)"), [10]),
    "correlated": (("(1 + x + z | c)",), [15]),
    "correlated in the corner": (("(1 + x + z | b)", "(1 + x | c)"), [24]),
}
GENERAL = {
    "nuts": [Gibbs(), NUTS(0.15)],
    "interweaving": [Gibbs(overrelaxation=3), Interweave(), HMC(8, 0.1)],
}
QUICK = {
    ("gaussian", "correlated"),
    ("poisson", "correlated in the corner"),
    ("ordinal", "nested"),
}


def correlations(size, rng):
    """Return a matrix that is uniform among all, and the odds of its partial correlations."""
    while True:
        upper = np.triu(rng.uniform(-1, 1, (size, size)), 1)
        if np.linalg.eigvalsh(matrix := upper + upper.T + np.eye(size))[0] > 0:
            break
    partial = []
    for later, earlier in zip(*np.tril_indices(size, -1), strict=True):
        own = [*range(earlier + 1), later]
        inverse = np.linalg.inv(matrix[np.ix_(own, own)])
        partial.append(-inverse[-1, -2] / np.sqrt(inverse[-1, -1] * inverse[-2, -2]))
    return matrix, (1 + np.array(partial)) / (1 - np.array(partial))


def draw_prior(model, rng):
    """Return weights and precisions. Of the library's prior, only the stated scales are read."""
    blocks = model.terms.blocks
    scales = [np.sqrt(block.rate / block.tail / twin.FREEDOM) for block in blocks]
    sds = np.abs(rng.standard_t(twin.FREEDOM, len(blocks))) * scales
    effects, odds = [rng.normal(size=block.size) for block in blocks], []
    for tie in dict.fromkeys(block.tie for block in blocks if block.tie):
        own = [k for k, block in enumerate(blocks) if block.tie == tie]
        matrix, own_odds = correlations(len(own), rng)
        effects[own[0] : own[-1] + 1] = np.linalg.cholesky(matrix) @ [effects[k] for k in own]
        odds.append(own_odds)
    coef = model.terms.basis @ rng.normal(size=model.terms.basis.shape[1])
    weights = [coef, rng.normal(model.own_mean, OWN_SD), *map(np.multiply, sds, effects)]
    return np.concatenate(weights), np.concatenate([sds**-2, *odds]) if blocks else np.ones(1)


def functions(model, weights, precisions):
    layout = model.layout
    parts = [weights[..., : layout.groups.start], weights[..., : layout.groups.start] ** 2]
    effects = [block.take(weights) for block in model.parameters.blocks[2:]]
    if effects:
        parts += [np.log(precisions), np.abs(np.log(precisions))]
    for node, own in enumerate(effects):
        parts += [
            np.tanh(own[..., :1]),
            np.mean(own**2 * precisions[..., node, None], -1)[..., None],
        ]
    return np.concatenate(parts, axis=-1)


def drift(family, structure, monkeypatch, steps=None, spoil=lambda prior: prior, **hinted):
    groups, sizes = STRUCTURES[structure]
    monkeypatch.setattr(module, "_PRIOR_SDS", dict.fromkeys(module._PRIOR_SDS, OWN_SD))
    if structure == "in turn":
        monkeypatch.setattr("leapnet._additive.sampling.partition._LEAST_WORK", 0)
        monkeypatch.setattr("leapnet._additive.sampling.partition._WORK_PER_ROW", 0)
    if structure == "nested":
        monkeypatch.setattr("leapnet._additive.sampling.partition._DENSE_SPEED", 0.1)
    model = twin.model_of(family, " + ".join(["x", *groups]), groups=groups)
    own_mean = 0.2 * (np.array(model.baseline.labels) != "sigma")
    model = replace(model, own_mean=own_mean, level_sd=OWN_SD)

    def simulate(rng):
        weights, precisions = draw_prior(model, rng)
        law = twin.distribution(model, weights)
        return replace(model, targets=twin.sample(law, rng)), weights, precisions, law

    first = simulate(np.random.default_rng(1))[0]
    plan = plan_sampling(first, "auto", "float64", np.random.SeedSequence(0), 1)
    assert list(map(len, plan.gaussian.parts)) == sizes
    plan = replace(plan, gaussian=replace(plan.gaussian, **hinted))

    def replicate(rng):
        own, weights, precisions, law = simulate(rng)
        start = Start(plan.locate(weights), precisions)
        target = replace(plan, basis=replace(plan.basis, model=own), spare=[]).target()
        target = replace(target, start=lambda _: start, prior=spoil(target.prior))
        # Gibbs draws would hide a fault in how the split update moves the precisions.
        sweep = Sweep(target, steps or [SplitHMC(3)], n_chains=1, random_state=rng, n_threads=1)
        draws = sweep.run(24)
        before = functions(model, weights, precisions)
        after = functions(model, draws.weights[0], draws.precisions[0]).mean(axis=0)
        return (
            np.append(before, twin.log_likelihood(model, own.targets, law)),
            np.append(after, draws.statistics["log_likelihood"].mean()),
        )

    return largest_drift(replicate, 250, seed=0)


@pytest.mark.parametrize(
    ("family", "structure"),
    [
        pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow)
        for case in ((family, structure) for family in twin.FAMILIES for structure in STRUCTURES)
        if case in QUICK or case[0] in ("gaussian", "binomial") or case[1] in ("none", "correlated")
    ],
)
def test_the_split_update_keeps_the_joint_distribution(family, structure, monkeypatch):
    assert drift(family, structure, monkeypatch) < LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("steps", GENERAL)
def test_so_do_the_general_updates(steps, monkeypatch):
    assert drift("binomial", "correlated", monkeypatch, GENERAL[steps]) < LIMIT


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_so_does_the_reflection_of_an_sd(family, monkeypatch):
    assert drift(family, "one", monkeypatch, reflects=True) < LIMIT


def test_a_wrong_tail_is_caught(monkeypatch):
    def spoil(prior):
        hyperprior = replace(prior.hyperprior, tail=prior.hyperprior.tail + 1)
        return replace(prior, hyperprior=hyperprior)

    assert drift("gaussian", "correlated", monkeypatch, spoil=spoil) > LIMIT


def test_the_priors_are_half_t_and_lkj():
    model = twin.model_of("poisson", "x + (1 + x + z | c)", groups=["(1 + x + z | c)"])
    prior, rng, gaps = model.parameters, np.random.default_rng(0), []
    for _ in range(5):
        precisions = np.exp(rng.normal(size=prior.n_precisions))
        root = model.group_root(model.terms.blocks[0].tie, precisions)
        sds, odds = np.linalg.norm(root, axis=1), precisions[3:]
        # The Jacobian from the log odds to the correlations, whose density is constant.
        lefts = 4 * odds / (1 + odds) ** 2
        expected = np.log(stats.t.pdf(sds, twin.FREEDOM, 0, twin.SCALE) * sds).sum()
        expected += np.log(lefts) @ [1.5, 1.5, 1]
        gaps.append(prior.hyperprior.log_density(precisions) - expected)
    assert np.ptp(gaps) < 1e-10


def test_a_regression_gives_its_target_to_a_sweep_of_ones_own():
    table = datasets.load_sleepstudy(as_frame=True).frame
    target = model_target(Regression("Reaction ~ Days + (1 | Subject)", random_state=0), table)
    draws = Sweep(target, target.updates, n_warmup=target.n_warmup, random_state=0).run(200)
    assert target.fitted(draws).coef_ == pytest.approx([10.467], abs=0.15)  # lme4's, se 0.80
