"""The group-wise update alone, against quadrature.

It moves the other weights only along a line, by the precision. Along that line the groups are
independent, so the precision's marginal is a product of integrals over one effect each.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from leapnet._mcmc.chain import Chain
from leapnet._mcmc.group_wise import GroupWise
from leapnet._mcmc.groups import GroupMoves
from leapnet._mcmc.prior import Prior
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start
from leapnet._survival.fitting.plans import make_plan
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.samplers import NUTS
from tests.kernels.term_twin import log_hazards, overlaps, row_log_likelihoods
from tests.mcmc.joint import LIMIT
from tests.survival.trials import EXACT, problem_of, terms_of, trial

# Wide frailties on single rows are skewed, which is where the update has most to get right.
SHAPE, RATE, N_GROUPS = 2.0, 8.0, 20


def frailties():
    prior = SurvivalPrior(terms={"(1 | centre)": Gamma(SHAPE, RATE)})
    table = trial(N_GROUPS, n_centres=N_GROUPS)
    outcome = EXACT | {"sample_weight": np.where(table.index % 5, 1, 2)}
    model = problem_of(table, outcome, formula="age + (1 | centre)", intervals=3, prior=prior).model
    plan = make_plan([model], NUTS(), "float64", None, 1)
    return model, plan, *np.split(plan.starts[0], [len(plan.scatter)])


def test_the_precisions_move_has_the_ratio_of_densities_times_its_jacobian():
    _, plan, centre, typical = frailties()
    (groups,), target = plan.groups, plan.target()
    prior, node = target.prior, target.prior.group[groups.first]
    chain = Chain(target.likelihood, Prior(prior), np.random.PCG64(0), 0, 1, np.zeros(1, np.intc))
    moves, candidate = GroupMoves(chain, *groups), 3 * typical[node]
    chain.arrays["precisions"][:] = typical

    def proposal(weights):
        chain.arrays["weights"][:] = weights
        moved, log_ratio = moves.proposal(candidate)
        return np.array(moved), log_ratio

    def log_density(weights, precision):
        precisions = np.where(np.arange(prior.n_precisions) == node, precision, typical)
        value = target.likelihood.evaluate(weights)[0] - prior.cost(weights, precisions)[0]
        return value + (SHAPE + N_GROUPS / 2) * np.log(precision) - RATE * precision

    start = centre - 0.5 * (np.arange(len(centre)) >= groups.first)
    steps = 1e-5 * np.eye(len(start))
    jacobian = [(proposal(start + h)[0] - proposal(start - h)[0]) / 2e-5 for h in steps]
    moved, log_ratio = proposal(start)
    expected = log_density(moved, candidate) - log_density(start, typical[node])
    assert log_ratio == pytest.approx(expected + np.linalg.slogdet(jacobian)[1], abs=1e-6)


def test_group_moves_sample_their_conditional():
    model, plan, centre, typical = frailties()
    (groups,), outcome = plan.groups, model.outcome
    # Any direction is valid, and this one runs up against the other weights' prior.
    drift = groups.drift + 0.5 * (np.arange(len(centre)) < groups.first)
    start = Start(centre, typical)
    target = replace(plan, groups=[groups._replace(drift=drift)]).target()
    target, node = replace(target, start=lambda _: start), target.prior.group[groups.first]
    draws = Sweep(target, [GroupWise()], n_chains=1, n_warmup=100, random_state=0).run(100_000)

    precisions, effects = np.geomspace(1e-3, 30, 120), np.linspace(-60, 20, 1601)
    counts, terms = outcome.weight * outcome.event, terms_of(model, model.rows)
    at_risk = overlaps(0 * outcome.exit, outcome.exit, model.edges) * outcome.weight[:, None]
    densities, moments = [], []
    for precision in precisions:
        point = centre + drift * (np.log1p(1 / precision) - np.log1p(1 / typical[node]))
        point[groups.first :] = 0
        log_hazard = log_hazards(model.coordinates.weights(point), model.inputs, 3, terms)
        expected = (np.exp(log_hazard) * at_risk).sum(axis=1)
        rows = row_log_likelihoods(log_hazard, None, outcome.exit, outcome.event, model.edges)
        each = np.outer(counts, effects) - np.outer(expected, np.expm1(effects))
        each += (np.log(precision) - precision * effects**2) / 2
        density = outcome.weight @ rows + logsumexp(each, axis=1).sum()
        density -= target.prior.weight_precisions(typical) @ point**2 / 2
        densities.append(density + SHAPE * np.log(precision) - RATE * precision)
        shares = softmax(each, axis=1).mean(axis=0)
        moments.append([*np.log(precision) ** [1, 2], shares @ effects, shares @ effects**2])

    logs, drawn = np.log(draws.precisions[0, :, node]), draws.weights[0, :, -N_GROUPS:]
    values = np.array([logs, logs**2, drawn.mean(axis=1), np.square(drawn).mean(axis=1)])
    batches = values.reshape(4, 100, -1).mean(axis=2)
    errors = batches.mean(axis=1) - softmax(densities) @ moments
    assert max(abs(errors) / batches.std(axis=1, ddof=1) * 10) < LIMIT
