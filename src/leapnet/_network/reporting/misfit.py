"""Checks of a fitted regression's residuals against its likelihood."""

from dataclasses import replace

import numpy as np

from leapnet._data.messages import in_rows
from leapnet._families.numeric import Counts, StudentNoise
from leapnet._network.automatic import distinct_share, point_mass
from leapnet._network.model import NetworkModel
from leapnet._network.predicting.predictor import NetworkPredictor, training_rows
from leapnet._network.problem import NetworkProblem
from leapnet._results.draws import Draws
from leapnet._results.paging import thinned
from leapnet._typing import Booleans, Floats, Integers

_FEWEST_ROWS = 20
# The fit is averaged over so many draws of so many chains, or over one on a large table.
_DRAWS, _CHAINS, _MANY_ROWS = 4, 4, 50_000
# A positive target is skewed from here on, and so many of its 90% intervals may reach below zero.
_SKEWED, _MOST_BELOW_ZERO = 1.0, 0.05
# Outliers are gross if they lie so many robust sds out, and make up most of the squared error.
_GROSS, _GROSS_SHARE = 5.0, 0.5
_SD_PER_MEDIAN_DEVIATION = 1.4826
# Below this share of a target's sd, the bulk of the residuals is rounding or ties, and not noise.
_LEAST_NOISE = 1e-3
# Poisson's variance is refused if Pearson's ratio exceeds one by this, and by so many of its sds.
_OVERDISPERSION, _ERRORS = 0.5, 5.0
# Or if the fit spends more than this share of a parameter on each row, as judged on so many.
_MOST_LEVERAGE, _PROBED_ROWS = 0.5, 200
# A mean is wild if its posterior sd is so many times its size.
_WILD = 3.0


def misfit(
    problem: NetworkProblem,
    predictor: NetworkPredictor,
    draws: Draws,
    counted: Integers,
    *,
    is_gaussian: bool,
) -> str | None:
    """Say what the training rows' residuals show to be wrong with the likelihood.

    ``counted`` holds the positions of the model's rows in the user's table, and ``is_gaussian``
    says whether the fit describes the weights by a Gaussian.
    """
    model, names = problem.model, problem.targets.real_names
    family = model.outputs.numeric
    is_checked = not model.outputs.n_constants and len(model.inputs) >= _FEWEST_ROWS
    some = thinned(replace(draws, values=draws.values[:_CHAINS]), _DRAWS)
    if model.n_real and (finding := _below_zero(problem, predictor, some)):
        return finding
    if model.hidden and not is_gaussian and (finding := _interpolation(problem, predictor)):
        return finding
    if family is None or not (is_checked or isinstance(family, Counts)):
        return None
    if len(model.inputs) > _MANY_ROWS:
        some = replace(draws, values=draws.values[:1, -1:])
    outputs = predictor.mean_outputs(model.inputs, some)
    if isinstance(family, Counts):
        means = family.mean(outputs[:, : len(names)] + model.targets[:, -1:])
        finding = _unbounded(model, predictor, means, names) if is_gaussian else None
        return finding or (_overdispersion(model, predictor, means, names) if is_checked else None)
    residuals = model.real - family.mean(outputs)
    floors = _LEAST_NOISE * model.real.std(axis=0)
    if isinstance(family, StudentNoise):
        # A noise that varies would otherwise explain away each outlier by a scale of its own.
        scales = family.scales(outputs)
        scales = np.minimum(scales, 2 * np.quantile(scales, 0.9, axis=0))
        residuals *= np.median(scales, axis=0) / scales
    for name, real, values, floor in zip(names, model.real.T, residuals.T, floors, strict=True):
        # Beside one common value, such as zero, the other rows set the scale.
        if (is_common := point_mass(real, model.weight)).all():
            continue
        deviations = np.abs(values - np.median(values))
        sd = _SD_PER_MEDIAN_DEVIATION * np.median(deviations[~is_common])
        squares = model.weight * deviations**2
        gross = deviations > _GROSS * sd * (1 + _FEWEST_ROWS / len(values))  # sd is rough on few
        gross &= deviations**2 > squares.sum() / model.weight.sum()  # not merely dragged by others
        if sd > floor and squares[gross].sum() > _GROSS_SHARE * squares.sum():
            mask = np.zeros(counted[-1] + 1, dtype=bool)
            mask[counted[gross]] = True
            return (
                f"{name} has gross outliers {in_rows(mask)}, which make up "
                f"{squares[gross].sum() / squares.sum():.0%} of the squared error. They distort "
                f"the fit and widen its intervals. {_about_outliers(problem, is_common)}"
            )
    return None


def wild_means(means: Floats, variances: Floats, typical: Floats) -> str | None:
    """Say if large means on the scale of logs rest on a few draws, given their own variances."""
    if not (is_wild := (means > typical) & ~(np.sqrt(variances) < _WILD * means)).any():
        return None
    return (
        f"The data say too little about the mean {in_rows(is_wild.sum(axis=1) > 0)}: it rests on a "
        "few extreme draws, and may be far too large. Go by predict_interval there."
    )


def _about_outliers(problem: NetworkProblem, is_common: Booleans) -> str:
    is_hybrid, (likelihood, noise) = bool(problem.targets.classes), problem.targets.distribution
    advice = "If they are errors, correct them"
    if not is_hybrid and likelihood == "gaussian":
        advice += ' or use likelihood="student", which discounts them'
    if is_common.any():
        advice += ". If they are real, this fit still gets the mean right"
    elif noise == "constant":
        advice += '. If they are real, noise="input" suits them better'
    return f"{advice}."


def _interpolation(problem: NetworkProblem, predictor: NetworkPredictor) -> str | None:
    model = problem.model
    if not model.n_real or problem.targets.row_share < 1:
        return None
    if (share := distinct_share(model.inputs, model.targets, model.weight)) == 1:
        return None
    _, variances, noise = predictor.moments(training_rows(model)[some := _probed(model)])
    if np.average(variances / noise, 0, model.weight[some]).max() < _MOST_LEVERAGE * share:
        return None
    return (
        "Rows that are repeated, or weighted above 1, seem to have no noise, and the network "
        "passes through them. Unless that is so, it predicts badly, with intervals that are too "
        'narrow. Use n_hidden="auto" by "mcmc", which allows for copies, or drop them.'
    )


def _below_zero(problem: NetworkProblem, predictor: NetworkPredictor, draws: Draws) -> str | None:
    model, targets, family = problem.model, problem.targets, problem.model.outputs.numeric
    if family is None or targets.distribution.is_logged or len(model.inputs) < _FEWEST_ROWS:
        return None
    zero, centred = -targets.center / targets.scale, model.real - model.real.mean(axis=0)
    is_skewed = np.mean(centred**3, axis=0) > _SKEWED * centred.std(axis=0) ** 3
    is_positive = (model.real > zero + 1e-9).all(axis=0)
    if not (is_suspect := is_skewed & is_positive).any():
        return None
    outputs = predictor.outputs(model.inputs[_probed(model)], draws)
    lower = family.quantile(outputs, np.concatenate(draws._noise_variances())[:, None], 0.05)
    if (shares := is_suspect * np.mean(lower < zero, axis=0)).max() <= _MOST_BELOW_ZERO:
        return None
    advice = 'Use likelihood="lognormal", which fits its logarithm and predicts in its own units'
    if not is_positive.all():
        advice = 'Fit it in a model of its own, with likelihood="lognormal"'
    return (
        f"{targets.real_names[shares.argmax()]} is positive and skewed, but {shares.max():.0%} of "
        f"its 90% intervals reach below zero. {advice}."
    )


def _probed(model: NetworkModel) -> Integers:
    return np.linspace(0, len(model.inputs) - 1, min(len(model.inputs), _PROBED_ROWS)).astype(int)


def _unbounded(
    model: NetworkModel, predictor: NetworkPredictor, means: Floats, names: list[str]
) -> str | None:
    """Counts of zero bound a log mean from above only, which no Gaussian can express."""
    lowest = np.argsort(means.min(axis=1))[:_PROBED_ROWS]
    sds = np.sqrt(predictor.moments(training_rows(model)[lowest])[1])
    counts = model.targets[lowest, :-1]
    if not (is_wild := (counts == 0) & ~(sds < 1 + model.targets[:, :-1].max(axis=0))).any():
        return None
    return (
        f"Where the counts of {names[is_wild.sum(axis=0).argmax()]} are all zero, this method's "
        'means, sds and intervals are far too large. Use method="mcmc".'
    )


def _overdispersion(
    model: NetworkModel, predictor: NetworkPredictor, means: Floats, names: list[str]
) -> str | None:
    share = model.weight / model.weight.sum()
    # The small constant keeps one count at a tiny mean from ruling the ratio.
    ratios = share @ ((model.targets[:, :-1] - means) ** 2 / (means + 0.1))
    # A flexible fit hides overdispersion by following each count, which its leverage shows.
    some = _probed(model)
    centres, variances, _ = predictor.moments(training_rows(model)[some])
    leverages = np.fmin(model.weight[some, None] * variances / (centres + 0.1), 1)
    leverage = leverages.sum(axis=0) / np.maximum(model.weight[some], 1).sum()
    remedy = 'Use likelihood="negative_binomial".'
    if leverage.max() > _MOST_LEVERAGE:
        return (
            f"The fit spends {leverage.max():.2f} parameters a row to follow the single counts of "
            f"{names[leverage.argmax()]}, as it does if they vary more than Poisson counts would. "
            f"It then predicts new rows badly. {remedy}"
        )
    ratios /= 1 - leverage
    limit = 1 + max(_OVERDISPERSION, _ERRORS * np.sqrt(3 / model.weight.sum()))
    if (worst := ratios.max()) <= limit:
        return None
    return (
        f"{names[ratios.argmax()]} varies {worst:.3g} times as much about the fit as Poisson "
        f"counts would, so the intervals are too narrow. {remedy}"
    )
