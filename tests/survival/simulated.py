"""Small survival models, and a dense likelihood that shares no code with the package."""

import numpy as np

from leapnet._additive.priors import PriorBlock, TermPriors
from leapnet._additive.rows import Rows
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._survival.model import SurvivalModel
from leapnet.priors import SurvivalPrior

PRIOR = SurvivalPrior()


def simulated_model(
    n_rows=80, coef=(0.6, -0.4, 0.0), n_intervals=5, n_hidden=1, *, seed=0, late=False, **options
):
    """Return a model on correlated inputs; ``late`` adds delayed entry and case weights."""
    rng = np.random.default_rng(seed)
    inputs = rng.standard_normal((n_rows, len(coef))) + 0.7 * rng.standard_normal((n_rows, 1))
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    death = rng.weibull(1.3, n_rows) * np.exp(-inputs @ np.array(coef))
    exit = np.minimum(death, rng.uniform(0.5, 3, n_rows))
    entry = exit * rng.random(n_rows) * (rng.random(n_rows) < 0.7) if late else None
    weight = rng.uniform(0.5, 2, n_rows) if late else np.ones(n_rows)
    outcome = SurvivalOutcome(entry, exit, exit == death, weight)
    return linear_model(inputs, outcome, np.linspace(0, 2.5, n_intervals + 1), n_hidden, **options)


def linear_model(inputs, outcome, edges, n_hidden=1, exposure="exact", prior=PRIOR):
    """Return the model of some numbers as they are, with a prior on them per root mean square."""
    size, is_ard = inputs.shape[1], prior is not None and prior.coef == "ard"
    gamma, nodes = (prior or PRIOR).coef_precision, np.arange(size) * is_ard
    block = PriorBlock("coef_precision", "ard" if is_ard else "linear", 0, gamma.shape, gamma.rate)
    basis = np.diag(np.average(inputs**2, axis=0, weights=outcome.weight) ** -0.5)
    return SurvivalModel(
        rows=Rows.plain(inputs),
        terms=TermPriors(basis, np.zeros(size), nodes, nodes, (block,) * (size if is_ard else 1)),
        input_names=tuple(f"x{k}" for k in range(size)),
        time_basis=np.zeros((0, len(edges) - 1)),
        n_hidden=n_hidden,
        outcome=outcome,
        edges=np.asarray(edges, dtype=float),
        exposure=exposure,
        prior=prior,
    )


def with_inputs(model, columns):
    return linear_model(model.inputs[:, columns], model.outcome, model.edges, prior=model.prior)


def dense_log_likelihoods(model, weights):
    """Return each row's unweighted log-likelihood, (draws, rows), under exact exposure."""
    outcome, edges = model.outcome, np.append(model.edges[:-1], np.inf)
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    units = np.reshape(weights, (-1, model.n_hidden, model.n_inputs + model.n_cells))
    risk = np.exp(units[..., : model.n_inputs] @ model.inputs.T)
    hazard = np.einsum("djr,dji->dri", risk, np.exp(units[..., model.n_inputs :]))
    exposure = np.diff(np.clip(edges, entry[:, None], outcome.exit[:, None]), axis=1)
    at_exit = hazard[:, np.arange(len(outcome)), np.searchsorted(edges, outcome.exit) - 1]
    return outcome.event * np.log(at_exit) - (hazard * exposure).sum(axis=2)


def dense_log_likelihood(model, weights):
    return dense_log_likelihoods(model, weights) @ model.outcome.weight


def central_differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in steps]) / (2 * step)
