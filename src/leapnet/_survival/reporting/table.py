"""The table of a survival network's summary."""

import numpy as np
from scipy.special import gammainccinv, ndtr, ndtri

from leapnet._approx.fit import PointFit
from leapnet._contracts import Fit
from leapnet._results.summary import describe
from leapnet._survival.predicting.predictor import Predictor
from leapnet._survival.problem import SurvivalProblem
from leapnet._survival.reporting.wide_table import describe_wide, describe_wide_slopes, wide_sds
from leapnet._typing import Floats

Described = tuple[list[str], dict[str, Floats]]


def coef_sds(fit: Fit[SurvivalProblem]) -> Floats:
    """Return the (causes, linear) posterior sds or standard errors of one unit's coefficients."""
    readout, scale = fit.problem.readout, fit.problem.design.linear.scale
    if fit.problem.model.span is not None:
        return wide_sds(fit) / scale
    if (trend := readout.trend) is None:
        return fit.weight_sds()[readout.input_index[:, : len(scale)]] / scale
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
    """Return the same for the sd of each group term's effects."""
    if not (sds := fit.problem.readout.group_sds):
        return [], {}
    labels = by_cause(fit.problem, list(sds))
    index = np.stack([index for index, _ in sds.values()], axis=-1)
    scale = np.array([scale for _, scale in sds.values()])
    if not isinstance(fit, PointFit):
        draws = fit.draws().precisions[..., index] ** -0.5 / scale
        return labels, describe(draws, prob, chains=fit.has_chains)
    gaussian = fit.estimate.gaussian
    sd = (gaussian.precisions[index] ** -0.5 / scale).ravel()
    shape = gaussian.precision_shape[index].ravel()
    lower, upper = (sd * np.sqrt(shape / gammainccinv(shape, (1 + s * prob) / 2)) for s in (-1, 1))
    return labels, {"mean": sd, "sd": sd / (2 * np.sqrt(shape)), "lower": lower, "upper": upper}


def joined(*parts: Described) -> Described:
    """Join descriptions of log hazard ratios into the summary's rows and columns."""
    filled = [part for part in parts if part[0]] or parts[:1]
    rest = {name: np.concatenate([part[1][name] for part in filled]) for name in filled[0][1]}
    columns = {"coef": rest.pop("mean")} | ({"sd": rest.pop("sd")} if "sd" in rest else {})
    with np.errstate(over="ignore"):
        columns["hazard_ratio"] = np.exp(columns["coef"])
        columns |= {end: np.exp(rest.pop(end)) for end in ("lower", "upper") if end in rest}
    return [label for part in filled for label in part[0]], columns | rest


def by_cause(problem: SurvivalProblem, labels: list[str]) -> list[str]:
    """Return the labels once for each cause."""
    return [f"{cause}: {label}" for cause in problem.causes for label in labels] or labels


def _wald_columns(coef: Floats, sd: Floats, prob: float, *, test: bool) -> dict[str, Floats]:
    margin = ndtri((1 + prob) / 2) * sd
    columns = {"mean": coef, "sd": sd, "lower": coef - margin, "upper": coef + margin}
    if test:
        z = np.divide(np.abs(coef), sd, out=np.zeros_like(sd), where=sd > 0)
        columns["p_value"] = 2 * ndtr(-z)
    return columns
