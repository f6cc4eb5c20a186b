"""The table of a survival network's summary."""

from dataclasses import replace

import numpy as np
from scipy.special import gammainccinv, ndtr, ndtri

from leapnet._approx.fit import PointFit
from leapnet._contracts import Fit
from leapnet._results.draws import Draws
from leapnet._results.summary import describe
from leapnet._survival.predicting.predictor import Predictor
from leapnet._survival.problem import SurvivalProblem
from leapnet._survival.reporting.wide_table import describe_wide, describe_wide_slopes, wide_sds
from leapnet._typing import Floats

_SD_DRAWS = 2000

Described = tuple[list[str], dict[str, Floats]]


def coef_sds(fit: Fit[SurvivalProblem]) -> Floats:
    """Return the (causes, linear) posterior sds or standard errors of one unit's coefficients."""
    readout, scale = fit.problem.readout, fit.problem.design.linear.scale
    if fit.problem.model.span is not None:
        return wide_sds(fit) / scale
    if (trend := readout.trend) is None:
        sds = fit.weight_sds()[readout.input_index[:, : len(scale)]] / scale
        # Without a prior, nothing is known of an input that was constant among those at risk.
        is_unknown = fit.problem.design.linear.constant | (sds * scale < 1e-10)
        return np.where(is_unknown & (fit.problem.model.prior is None), np.nan, sds)
    return np.array([fit.sds_of(index, trend) for index in readout.input_index]) / scale


def describe_effects(fit: Fit[SurvivalProblem], prob: float) -> Described:
    """Return labels, and the columns of :func:`describe` for the log hazard ratios."""
    problem, posterior = fit.problem, fit.posterior
    model, linear = problem.model, problem.design.linear
    if model.n_hidden == 1:
        labels = by_cause(problem, list(linear.names))
        if posterior is not None and fit.has_chains and labels:
            if model.span is None:
                return labels, describe(posterior["coef"], prob, chains=True)
            coef = problem.readout.model_coef(posterior.draws.weights)
            columns = describe_wide(fit, coef, model.outside_sds(posterior.draws), prob)
            return labels, {name: values.ravel() for name, values in columns.items()}
        coef, sd = problem.readout.coef(fit.mean_weights()).ravel(), coef_sds(fit).ravel()
        return labels, _wald_columns(coef, sd, prob, test=model.prior is None)
    times = model.follow_up.event_quantiles([0.25, 0.75])
    labels = [f"{name}, t={time:.6g}" for name in linear.names for time in times]
    if model.span is not None:
        return labels, describe_wide_slopes(fit, times, prob)
    slopes = Predictor.of(fit).hazards.log_hazard_slopes(times)
    slopes /= linear.scale[:, None, None]
    if posterior is None or not labels:
        return labels, {"mean": slopes.ravel()}
    draws = slopes.reshape(len(labels), -1).T.reshape(posterior.n_chains, -1, len(labels))
    return labels, describe(draws, prob, chains=fit.has_chains)


def describe_group_sds(fit: Fit[SurvivalProblem], prob: float) -> Described:
    """Return the same for the sds and correlations of the groups' effects."""
    readout, draws = fit.problem.readout, fit.draws()
    if not (names := list(readout.spreads)):
        return [], {}

    def values(draws: Draws) -> Floats:
        return np.stack([readout.read(name, draws) for name in names], axis=-1)

    if not isinstance(fit, PointFit):
        return by_cause(fit.problem, names), describe(values(draws), prob, chains=fit.has_chains)
    if (gaussian := fit.estimate.gaussian).precision_root is None:  # Format 2 has Gamma factors.
        sd, named = values(gaussian.centre()).ravel(), readout.parameters.named_precisions
        nodes = [named[f"{term.name}_precision"] for term in readout.design.groups]
        shape = np.stack([node.take(gaussian.precision_shape) for node in nodes], axis=-1).ravel()
        low, high = (sd * np.sqrt(shape / gammainccinv(shape, (1 + s * prob) / 2)) for s in (-1, 1))
        columns = {"mean": sd, "sd": sd / (2 * np.sqrt(shape)), "lower": low, "upper": high}
        return by_cause(fit.problem, names), columns
    gaussian = replace(gaussian, root=np.zeros((0, draws.n_weights)), local_root=None)
    columns = describe(values(gaussian.draws(0, 1, _SD_DRAWS)), prob, chains=False)
    return by_cause(fit.problem, names), columns | {"mean": values(gaussian.centre()).ravel()}


def joined(*parts: Described) -> Described:
    """Join descriptions of log hazard ratios into the summary's rows and columns."""
    filled = [part for part in parts if part[0]] or parts[:1]
    rest = {name: np.concatenate([part[1][name] for part in filled]) for name in filled[0][1]}
    columns = {"coef": rest.pop("mean")} | ({"sd": rest.pop("sd")} if "sd" in rest else {})
    with np.errstate(over="ignore"):
        columns["hazard_ratio"] = np.exp(columns["coef"])
        columns |= {end: np.exp(rest.pop(end)) for end in ("lower", "upper") if end in rest}
    labels = [label for part in filled for label in part[0]]
    is_correlation = ["cor(" in label and label not in parts[0][0] for label in labels]
    for name in columns.keys() & {"hazard_ratio", "lower", "upper"}:
        columns[name][is_correlation] = np.nan
    return labels, columns | rest


def by_cause(problem: SurvivalProblem, labels: list[str]) -> list[str]:
    """Return the labels once for each cause."""
    return [f"{cause}: {label}" for cause in problem.causes for label in labels] or labels


def _wald_columns(coef: Floats, sd: Floats, prob: float, *, test: bool) -> dict[str, Floats]:
    margin = ndtri((1 + prob) / 2) * sd
    columns = {"mean": coef, "sd": sd, "lower": coef - margin, "upper": coef + margin}
    if test:
        z = np.divide(np.abs(coef), sd, out=0 * sd, where=sd > 0)
        columns["p_value"] = 2 * ndtr(-z)
    return columns
