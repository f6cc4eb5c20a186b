"""The contents of a survival network's summary."""

import numpy as np
from scipy.special import ndtr, ndtri

from leapnet._contracts import Fit
from leapnet._results.summary import describe
from leapnet._survival.predict import Predictor
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Floats

_OBJECTIVES = {
    "log_likelihood_": "Log-likelihood",
    "log_evidence_": "Log evidence",
    "elbo_": "ELBO",
}


def describe_effects(fit: Fit[SurvivalProblem], prob: float) -> tuple[list[str], dict[str, Floats]]:
    """Return labels, and the columns of :func:`describe` for the log hazard ratios."""
    model, encoding, posterior = fit.problem.model, fit.problem.encoding, fit.posterior
    if model.n_hidden == 1:
        if posterior is not None and fit.has_chains:
            return list(encoding.names), describe(posterior["coef"], prob, chains=True)
        coef, sd = (fit.problem.coef_of(part) for part in (fit.mean_weights(), fit.weight_sds()))
        return list(encoding.names), _wald_columns(coef, sd, prob, test=model.prior is None)
    times = model.outcome.event_quantiles([0.25, 0.75])
    labels = [f"{name}, t={time:.6g}" for name in encoding.names for time in times]
    slopes = Predictor(model, fit.draws().weights).log_hazard_slopes(times)
    slopes /= encoding.scale[:, None, None]
    if posterior is None:
        return labels, {"mean": slopes.ravel()}
    draws = slopes.reshape(len(labels), -1).T.reshape(posterior.n_chains, -1, len(labels))
    return labels, describe(draws, prob, chains=fit.has_chains)


def hazard_ratio_columns(described: dict[str, Floats]) -> dict[str, Floats]:
    """Turn the description of log hazard ratios into the summary's columns."""
    rest = dict(described)
    columns = {"coef": rest.pop("mean")} | ({"sd": rest.pop("sd")} if "sd" in rest else {})
    with np.errstate(over="ignore"):
        columns["hazard_ratio"] = np.exp(columns["coef"])
        columns |= {end: np.exp(rest.pop(end)) for end in ("lower", "upper") if end in rest}
    return columns | rest


def data_note(problem: SurvivalProblem) -> str:
    """Say what was fitted."""
    outcome, n_intervals = problem.model.outcome, problem.model.n_intervals
    return f"{len(outcome):,} rows, {int(outcome.event.sum()):,} events, {n_intervals:,} intervals."


def objective_notes(fit: Fit[SurvivalProblem]) -> list[str]:
    """Give an optimiser's objective and verdict."""
    figures = fit.figures
    return [
        f"{words} {figures[name]:.2f}. {'Converged' if figures['converged_'] else 'Not converged'} "
        f"after {figures['n_iter_']} iterations."
        for name, words in _OBJECTIVES.items()
        if name in figures
    ]


def _wald_columns(coef: Floats, sd: Floats, prob: float, *, test: bool) -> dict[str, Floats]:
    margin = ndtri((1 + prob) / 2) * sd
    columns = {"mean": coef, "sd": sd, "lower": coef - margin, "upper": coef + margin}
    if test:
        z = np.divide(np.abs(coef), sd, out=np.zeros_like(sd), where=sd > 0)
        columns["p_value"] = 2 * ndtr(-z)
    return columns
