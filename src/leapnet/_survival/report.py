"""What a survival network reports: the quantities to diagnose, and its summary's contents."""

import numpy as np
from scipy.special import ndtr, ndtri

from leapnet._data.moments import weighted_quantiles
from leapnet._results.posterior import Posterior
from leapnet._survival.approximation import GaussianFit, LikelihoodFit
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predict import Predictor
from leapnet._typing import Floats

METHOD_NAMES = {
    "mcmc": "MCMC",
    "variational": "variational Bayes",
    "laplace": "Laplace approximation",
    "map": "posterior mode",
    "ml": "maximum likelihood",
}
_MONITORED_ROWS = 12


def event_quantiles(model: SurvivalModel, probabilities: list[float]) -> Floats:
    """Return the distinct times by which these shares of the events had happened."""
    events = model.outcome.take(model.outcome.event)
    return np.unique(weighted_quantiles(events.exit, events.weight, probabilities))


def monitored(model: SurvivalModel, posterior: Posterior) -> dict[str, Floats]:
    """Return what chains are judged by. Several units can swap labels, so never their weights."""
    if model.n_hidden == 1:
        precisions = {n: np.log(posterior[n]) for n in ("coef_precision", "smoothness")}
        return {"coef": posterior["coef"], "log_hazard": posterior["log_hazard"], **precisions}
    weights = posterior.draws.weights
    inputs = model.inputs[:: max(len(model.inputs) // _MONITORED_ROWS, 1)][:_MONITORED_ROWS]
    survival = Predictor(model, weights.reshape(-1, model.n_weights)).survival(
        inputs,
        event_quantiles(model, [0.15, 0.5, 0.85]),
        np.zeros(len(inputs)),
        lambda draws: draws,
    )
    return {
        "survival": np.moveaxis(survival, -1, 0).reshape(*weights.shape[:2], len(inputs), -1),
        "log_likelihood": posterior.statistics["log_likelihood"],
    }


def wald_columns(coef: Floats, sd: Floats, prob: float, *, test: bool) -> dict[str, Floats]:
    """Return the columns of :func:`describe` for Gaussians, with p-values if ``test``."""
    margin = ndtri((1 + prob) / 2) * sd
    columns = {"mean": coef, "sd": sd, "lower": coef - margin, "upper": coef + margin}
    if test:
        z = np.divide(np.abs(coef), sd, out=np.zeros_like(sd), where=sd > 0)
        columns["p_value"] = 2 * ndtr(-z)
    return columns


def hazard_ratio_columns(described: dict[str, Floats]) -> dict[str, Floats]:
    """Turn the description of log hazard ratios into the summary's columns."""
    rest = dict(described)
    columns = {"coef": rest.pop("mean")} | ({"sd": rest.pop("sd")} if "sd" in rest else {})
    with np.errstate(over="ignore"):
        columns["hazard_ratio"] = np.exp(columns["coef"])
        columns |= {end: np.exp(rest.pop(end)) for end in ("lower", "upper") if end in rest}
    return columns | rest


def data_note(model: SurvivalModel) -> str:
    """Say what was fitted."""
    rows, events = len(model.outcome), int(model.outcome.event.sum())
    return f"{rows:,} rows, {events:,} events, {model.n_intervals:,} intervals."


def fit_note(method: str, fit: GaussianFit | LikelihoodFit) -> str:
    """Give a deterministic fit's objective and verdict."""
    if isinstance(fit, LikelihoodFit):
        objective = f"Log-likelihood {fit.log_likelihood:.2f}"
    else:
        objective = (
            f"{'ELBO' if method == 'variational' else 'Log evidence'} {fit.log_evidence:.2f}"
        )
    verdict = "Converged" if fit.converged else "Not converged"
    if isinstance(fit, LikelihoodFit) and fit.drifting.any():
        verdict = "Some coefficients are infinite; stopped"
    return f"{objective}. {verdict} after {fit.n_iterations} iterations."
