"""The default prior of a linear model, which leaves the coefficients nearly unshrunk."""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.linalg import pinvh

from leapnet._data.moments import center_and_scale
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._network.reading.inputs import InputMap
from leapnet._options import is_auto
from leapnet._typing import Floats
from leapnet.priors._network import NetworkPrior

_WIDTH = 2.5
# The usual noise prior would hold the noise above a thousandth or so of the target's sd.
_NOISE = "0.001:0.5"
# With fewer rows for each input, least squares errs by five times the noise's variance or more.
_FEWEST_ROWS_PER_INPUT = 1.25
# Directions with less than this share of the largest variance count as exactly aliased.
_ALIASED = 1e-10
_MOST_PAIRED_INPUTS = 2000


def can_be_weak(n_inputs: int, weight: Floats) -> bool:
    """Tell whether there are rows enough to do without shrinkage."""
    return bool(max(np.count_nonzero(weight), weight.sum()) >= _FEWEST_ROWS_PER_INPUT * n_inputs)


def weak_prior(prior: NetworkPrior) -> NetworkPrior:
    """Return the prior with its "auto" parts as a linear model has them."""
    weak = {"input_weights": _WIDTH, "noise": _NOISE}
    return copy(prior).set_params(**{k: v for k, v in weak.items() if is_auto(getattr(prior, k))})


def scaled_to_data(model: NetworkModel, input_map: InputMap) -> NetworkModel:
    """Make each coefficient's width refer to what its input adds to the other inputs.

    The coefficients of collinear inputs, such as a year and its square, can be of any size per sd.
    """
    mean, sd, constant = center_and_scale(model.inputs, model.weight)
    variance = input_map.pooled(np.where(constant, 0.0, sd**2))
    variance[variance == 0] = 1
    inflation = _variance_inflation(model, input_map, mean, np.sqrt(variance))

    # On a log scale, a rare level needs no wider prior than a common one.
    gaps = np.maximum(variance, _half_gaps(model.inputs, input_map) ** 2)
    variances = np.repeat((inflation / gaps)[:, None], model.sizes[-1], axis=1)
    for family, own in model.outputs:
        variances[:, own] /= family.unit**2
    level, spread = np.zeros(model.sizes[-1]), np.ones(model.sizes[-1])
    if n_real := model.n_real:
        if not input_map.encoding.standardize:
            level[:n_real], spread[:n_real], _ = center_and_scale(model.real, model.weight)
        variances[:, :n_real] = np.outer(inflation / variance, spread[:n_real] ** 2)

    slopes, biases, *rest = model.parameters.blocks
    slopes = replace(slopes, penalty=1 / variances[:, : slopes.index.shape[1]])
    if not input_map.encoding.standardize:  # the intercept is then far from the data
        reach = spread**2 + level**2 + mean**2 @ variances
        biases = replace(biases, penalty=biases.penalty / reach[: biases.index.size])
    return replace(model, parameters=replace(model.parameters, blocks=(slopes, biases, *rest)))


def _variance_inflation(
    model: NetworkModel, input_map: InputMap, mean: Floats, sd: Floats
) -> Floats:
    """Return each input's variance inflation factor; a category's contrasts share one."""
    if not 1 < len(mean) <= _MOST_PAIRED_INPUTS:
        return np.ones(len(mean))
    covariance, share = np.zeros((len(mean), len(mean))), model.weight / model.weight.sum()
    for rows in row_blocks(*model.inputs.shape):
        scaled = (model.inputs[rows] - mean) / sd * np.sqrt(share[rows, None])
        covariance += scaled.T @ scaled
    alone = np.ones(len(mean))
    for factor in input_map.contrasts.factors:
        own = covariance[factor.place, factor.place]
        alone[factor.place] = max(pinvh(own, rtol=_ALIASED).diagonal().mean(), 1)
    return np.maximum(input_map.pooled(pinvh(covariance, rtol=_ALIASED).diagonal()) / alone, 1)


def _half_gaps(inputs: Floats, input_map: InputMap) -> Floats:
    """Return half the distance between two levels or an input's only two values, or else zero."""
    low, high = inputs.min(axis=0), inputs.max(axis=0)
    gaps = (high - low) * ((inputs == low) | (inputs == high)).all(axis=0)
    for factor in input_map.contrasts.factors:
        gaps[factor.place] = round(2**0.5 / factor.size, 9)
    return gaps / 2
