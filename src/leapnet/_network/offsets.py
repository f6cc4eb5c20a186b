"""Reading counts, and the offsets of their log means."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from leapnet._data.columns import Table, check_aligned, resolve
from leapnet._data.messages import in_rows, listing, warn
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


def warn_of_scaled_offset(offset: Floats) -> None:
    """Warn if a scaler, as in a pipeline, has standardised the offset with the inputs."""
    if len(np.unique(offset)) > 1 and np.allclose([offset.mean(), offset.std()], [0, 1], 0, 1e-6):
        warn(
            "offset has mean 0 and sd 1, as if a scaler had standardised it. It is then no log of "
            "an exposure, and the predictions are wrong. Let that column pass the scaler."
        )


def warn_of_unlogged_offset(counts: Floats, offset: Floats, weight: Floats) -> None:
    """Warn if the counts are much nearer to proportional to the offset than to its exponential."""

    def shortfall(logs: Floats) -> float:
        log_means = logs + log_rate(counts, logs, weight)
        return float(weight @ (mean * (np.log(mean + (mean == 0)) - log_means)))

    mean = counts.mean(axis=1)
    if (offset > 0).all() and shortfall(offset) > 2 * shortfall(np.log(offset)) + _CLEAR_GAIN:
        warn(
            "offset is added to the log of the mean, but the counts are nearly proportional to "
            "the offset itself. If it is an exposure, pass its log."
        )
