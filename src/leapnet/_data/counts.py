"""Reading counts, and the offsets of their log means."""

import warnings
from typing import Any

import numpy as np
from scipy.special import logsumexp, xlogy

from leapnet._data.columns import Table, check_aligned, resolve
from leapnet._data.messages import in_rows, listing
from leapnet._data.moments import center_and_scale
from leapnet._data.targets import read_nonnegative, read_numbers
from leapnet._data.vectors import Vector
from leapnet._typing import Floats

# Past this the terms of a count's log probability cancel to less than a few digits.
_LARGEST_COUNT = 1e11
_LARGEST_OFFSET = 50.0
# The log-likelihood by which an offset's log must fit better, for it to look like an exposure.
_CLEAR_GAIN = 20.0


def read_counts(column: Vector) -> Floats:
    """Read whole numbers from zero up."""
    values = read_nonnegative(column, "y")
    if (fractional := values % 1 != 0).any():
        raise ValueError(
            f"{column.title} must hold counts, but has fractions {in_rows(fractional)}: "
            f"{listing(values[fractional], 3)}. For rates, pass the counts as y and the log of "
            "the exposure as offset."
        )
    if (huge := values > _LARGEST_COUNT).any():
        raise ValueError(
            f"{column.title} has counts above the limit of {_LARGEST_COUNT:g} {in_rows(huge)}. "
            "Fit their logs with likelihood='gaussian'."
        )
    return values


def read_offset(offset: Any, X: Any) -> Floats:
    """Read an array, a column's name or one number, for the rows of ``X``."""
    if np.isscalar(offset) and not isinstance(offset, str):
        offset = np.full(Table(X).n_rows, offset)
    check_aligned(X=X, offset=offset)
    vector = resolve(X, offset, "offset")
    if vector.levels is None and (unexposed := np.isneginf(vector.values)).any():
        raise ValueError(
            f"offset is -inf, the log of an exposure of 0, {in_rows(unexposed)}. Such rows can "
            "have no counts: drop them."
        )
    values = read_numbers(vector, "offset")
    if (huge := np.abs(values) > _LARGEST_OFFSET).any():
        raise ValueError(
            f"offset is added to the log of the mean, and is beyond +-{_LARGEST_OFFSET:g} "
            f"{in_rows(huge)}: {listing(values[huge], 3)}. Pass the log of the exposure."
        )
    return values


def log_rate(counts: Floats, offset: Floats, weight: Floats) -> float:
    """Return the log of the mean count at an offset of zero, over (rows, targets) counts."""
    return float(np.log(weight @ counts.mean(axis=1) + 0.5) - logsumexp(offset, b=weight))


def check_offset(offset: Floats, counts: Floats, inputs: Floats, weight: Floats) -> None:
    """Refuse an offset that a scaler has standardised, or that is an exposure and not its log."""
    meant = 'If it is meant as it is, create the estimator with trust="offset".'
    if len(np.unique(offset)) > 2 and np.allclose([offset.mean(), offset.std()], [0, 1], 0, 1e-6):
        raise ValueError(
            "offset has mean 0 and sd 1, as if a scaler had standardised it, so it is no log of an "
            f"exposure. Let that column pass the scaler. {meant}"
        )
    if not (offset > 0).all():
        return
    # The inputs get their say too, since rates can fall as exposures rise, as they do with age.
    for columns in (inputs[:, :0], inputs):
        as_given, logged = (
            _half_deviance(counts.mean(axis=1), logs, columns, weight)
            for logs in (offset, np.log(offset))
        )
        if not as_given > 2 * logged + _CLEAR_GAIN:
            return
    raise ValueError(
        "offset is added to the log of the mean, but the counts are nearly proportional to the "
        f"offset itself. If it is an exposure, pass its log. {meant}"
    )


def _half_deviance(counts: Floats, offset: Floats, inputs: Floats, weight: Floats) -> float:
    """Return half the deviance of a Poisson regression."""
    means = np.exp(offset + log_rate(counts[:, None], offset, weight))
    if inputs.size and counts.any():
        from sklearn.linear_model import PoissonRegressor  # slow to import, and seldom needed

        center, scale, _ = center_and_scale(inputs, weight)
        scaled, regression = (inputs - center) / scale, PoissonRegressor(alpha=1e-8, max_iter=300)
        with warnings.catch_warnings(action="ignore"):
            means *= regression.fit(scaled, counts / means, weight * means).predict(scaled)
    return float(weight @ (xlogy(counts, counts) - xlogy(counts, means) + means - counts))
