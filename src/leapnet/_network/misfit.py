"""Checks of a fitted regression's residuals against its likelihood."""

from dataclasses import replace

import numpy as np

from leapnet._data.messages import in_rows
from leapnet._network.model import NetworkModel
from leapnet._network.numeric import Counts, Scaled
from leapnet._network.predict import Predictor
from leapnet._network.problem import NetworkProblem
from leapnet._results.draws import Draws
from leapnet._results.paging import thinned
from leapnet._typing import Floats, Integers

_FEWEST_ROWS = 20
# The fit is averaged over so many draws of so many chains.
_DRAWS, _CHAINS = 4, 4
# Outliers are gross if they lie so many robust sds out, and make up most of the squared error.
_GROSS, _GROSS_SHARE = 5.0, 0.5
_SD_PER_MEDIAN_DEVIATION = 1.4826
# Below this share of a target's sd, the bulk of the residuals is rounding or ties, and not noise.
_LEAST_NOISE = 1e-3
# Poisson's variance is refused if Pearson's ratio exceeds one by this, and by so many of its sds.
_OVERDISPERSION, _ERRORS = 0.5, 5.0


def misfit(
    problem: NetworkProblem, predictor: Predictor, draws: Draws, counted: Integers
) -> str | None:
    """Say what the training rows' residuals show to be wrong with the likelihood.

    ``counted`` holds the positions of the model's rows in the user's table.
    """
    model, names = problem.model, problem.targets.real_names
    family = model.outputs.numeric
    if family is None or model.outputs.n_constants or len(model.inputs) < _FEWEST_ROWS:
        return None
    some = thinned(replace(draws, values=draws.values[:_CHAINS]), _DRAWS)
    outputs = predictor.mean_outputs(model.inputs, some)
    if isinstance(family, Counts):
        return _overdispersion(model, family.mean(outputs + model.targets[:, -1:]), names)
    residuals = model.real - family.mean(outputs)
    floors = _LEAST_NOISE * model.real.std(axis=0)
    if isinstance(family, Scaled):
        scales = family.scales(outputs)
        residuals *= np.median(scales, axis=0) / scales
    for name, values, floor in zip(names, residuals.T, floors, strict=True):
        deviations = np.abs(values - np.median(values))
        sd, squares = _SD_PER_MEDIAN_DEVIATION * np.median(deviations), model.weight * deviations**2
        gross = deviations > _GROSS * sd * (1 + _FEWEST_ROWS / len(values))  # sd is rough on few
        if sd > floor and squares[gross].sum() > _GROSS_SHARE * squares.sum():
            mask = np.zeros(counted[-1] + 1, dtype=bool)
            mask[counted[gross]] = True
            return (
                f"{name} has gross outliers {in_rows(mask)}, which make up "
                f"{squares[gross].sum() / squares.sum():.0%} of the squared error. Under Gaussian "
                "noise they distort the fit and widen every interval. Check them, or use "
                'NetworkRegressor(likelihood="student").'
            )
    return None


def _overdispersion(model: NetworkModel, means: Floats, names: list[str]) -> str | None:
    share = model.weight / model.weight.sum()
    # The small constant keeps one count at a tiny mean from ruling the ratio.
    ratios = share @ ((model.targets[:, :-1] - means) ** 2 / (means + 0.1))
    limit = 1 + max(_OVERDISPERSION, _ERRORS * np.sqrt(3 / model.weight.sum()))
    if (worst := ratios.max()) <= limit:
        return None
    return (
        f"{names[ratios.argmax()]} varies {worst:.3g} times as much about the fit as Poisson "
        'counts would, so the intervals are too narrow. Use likelihood="negative_binomial".'
    )
