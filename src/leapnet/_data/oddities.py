"""Numbers that are not what they seem: codes for "missing", misread separators, gross errors.

A number is taken for a code only if it looks like one, lies at an end of its column, and stands
further apart than even a heavily skewed column would leave it. In new rows, a code is refused if it
lies four training ranges outside the training values, or is negative where none was.
"""

from collections.abc import Sequence

import numpy as np

from leapnet._data.messages import Trust, in_rows, is_trusted, listing, refuse, warn
from leapnet._data.passes import column_range
from leapnet._typing import Booleans, Floats, Integers

_NINES = [10.0**digits - 1 for digits in range(1, 13)]
_POSITIVE_CODES = [
    *_NINES,
    *(nines - less for nines in _NINES[1:6] for less in (1, 2)),
    *(nines // 9 * digit for nines in _NINES[1:6] for digit in (7, 8)),
    *(round(nines + part, 2) for nines in _NINES[1:6] for part in (0.9, 0.99)),
    *(2.0**bits - less for bits in (15, 31, 63) for less in (0, 1)),
]
_CODES = np.sort([-1.0, 2.0**16 - 1, 2.0**32 - 1, *_POSITIVE_CODES, *np.negative(_POSITIVE_CODES)])
_MIDPOINTS = (_CODES[:-1] + _CODES[1:]) / 2
# A column with more values than this is a measurement, and not a scale or a set of classes.
MANY_VALUES = 10
# The most that real values may have of standing apart, of looking like a code, and like an error.
_CHANCE_OF_GAP, _CHANCE_OF_CODE, _CHANCE_OF_ERROR = 1e-2, 1e-4, 1e-6
_REPEATED = 3
# Rows at the top of a scale, from which a count would surely have gone on to the next value.
_ABRUPT = 30
# A code is one if it lies this many ranges outside the other values, or the training values.
_FAR = 4
_FEW_ROWS, _NEARLY_ALL = 5, 0.95
_MOST_WARNINGS = 6
_MARK_AS_MISSING = "read it as missing (na_values= in pandas, null_values= in polars)"


def may_be_misread(low: Floats, high: Floats, is_whole: Booleans) -> Booleans:
    """Mark the few columns, by their extremes, in which :func:`check_numbers` may find anything."""
    # A misread thousands separator leaves a fraction, and a whole number as the largest value.
    has_separators = ~is_whole & (low >= 0) & (high >= 100) & (high < 1000) & (high % 1 == 0)
    return is_code(np.array([low, high])).any(axis=0) | has_separators


def check_numbers(
    title: str, names: Sequence[str], values: Floats, counted: Booleans, trust: Trust
) -> None:
    """Refuse codes and misread separators in one column, unless one of its names is trusted."""
    kept = values[counted]
    if not len(kept) or is_trusted(names, trust):
        return
    if is_code(np.array([kept.min(), kept.max()])).any():
        distinct, counts = np.unique(kept, return_counts=True)
        plain = ~is_code(distinct)
        (high, is_far), (low, is_far_below) = (
            _end_codes(sign * distinct[::sign], counts[::sign], plain[::sign], sign)
            for sign in (1, -1)
        )
        if codes := [*low, *high]:
            finding = _code_finding(title, values, np.isin(values, codes) & counted)
            # Close to the other values, a heap may also be where an instrument's range ends.
            refuse(finding, names, trust, is_certain=is_far or is_far_below)
            return
    if _has_thousands_as_decimals(kept):
        marked = (values != np.floor(values)) & counted
        refuse(
            f"{title} has whole numbers below 1000, and small ones with three decimals "
            f"{in_rows(marked)}: {listing(values[marked], 3)}. If that point separates thousands, "
            'read the file with thousands=".", decimal=",".',
            names,
            trust,
        )


def code_bounds(low: Floats, high: Floats, is_whole: Booleans, mean: Floats, sd: Floats) -> Floats:
    """Return, as (2, columns), the first codes below and above that no real value would be.

    They are codes themselves, so a saved model does not tell of its most extreme rows.
    """
    below, above = low - _FAR * (high - low), high + _FAR * (high - low)
    is_unlike_minus_one = (high >= MANY_VALUES) & (mean - _FAR * sd > -1)
    below = np.where(low >= 0, np.maximum(below, np.where(is_unlike_minus_one, -1, -9)), below)
    below = np.where((below >= -1) & ~is_unlike_minus_one, -9, below)
    above = np.where(is_whole, above, np.maximum(above, 100))  # A measurement may well be 99.0.
    codes = np.concatenate([[-np.inf], _CODES, [np.inf]])
    bounds = codes[[np.searchsorted(codes, below, "right") - 1, np.searchsorted(codes, above)]]
    return np.where(low < high, bounds, [[-np.inf], [np.inf]])


def check_new_inputs(names: Sequence[str], matrix: Floats, bounds: Floats) -> None:
    """Refuse the codes in new rows that lie at or past their columns' ``code_bounds``."""
    if not matrix.size:
        return
    low, high = column_range(matrix, None)
    slack = np.where(np.isfinite(bounds), np.abs(bounds), 0)
    below, above = bounds + [[1e-7], [-1e-7]] * slack
    for k in np.flatnonzero((low <= below) | (high >= above)).tolist():
        values, codes = matrix[:, k], is_code(matrix[:, k])
        # Among other values as far out, as on a grid, a code is one more value.
        near = bounds[:, k] + np.array([0.2, -0.2]) * slack[:, k]
        marked = codes & (values <= below[k]) & ~(values[~codes] <= near[0]).any()
        marked |= codes & (values >= above[k]) & ~(values[~codes] >= near[1]).any()
        if marked.any():
            finding = _code_finding(f"Column {names[k]!r}", values, marked)
            raise ValueError(f"{finding} If it is meant, fit again with trust={names[k]!r}.")


def warn_of_gross_errors(
    names: Sequence[str | None], matrix: Floats, weight: Floats | None, mean: Floats, sd: Floats
) -> None:
    """Name the columns whose variance lies in a few rows that skewness does not explain."""
    counted = np.ones(len(matrix), dtype=bool) if weight is None else weight > 0
    low, high = column_range(matrix, weight)
    farthest = np.maximum(high - mean, mean - low) / sd
    suspects = _FEW_ROWS * farthest**2 > _NEARLY_ALL**2 * (counted.sum() - _FEW_ROWS)
    n_warnings = 0
    for k in np.flatnonzero(suspects & (low < high)).tolist():
        if names[k] is None or n_warnings == _MOST_WARNINGS:
            continue
        sign = 1 if high[k] - mean[k] > mean[k] - low[k] else -1
        values = sign * matrix[:, k]
        if (marked := (values >= _first_gross_error(values[counted])) & counted).any():
            n_warnings += 1
            warn(
                f"Column {names[k]!r} has nearly all of its variance {in_rows(marked)}: "
                f"{listing(matrix[marked, k], 3)}, where the median is "
                f"{np.median(matrix[counted, k]):.4g}. So few rows would decide its effect, or "
                f"hide it. If a value is an error, correct it or {_MARK_AS_MISSING}."
            )


def is_code(values: Floats) -> Booleans:
    """Mark the numbers that are commonly written for "missing"."""
    nearest = _CODES[_MIDPOINTS.searchsorted(values)]
    # A code such as 999.9 may have been stored in single precision.
    return (values == nearest) | ((values == nearest.astype(np.float32)) & (nearest % 1 != 0))


def _code_finding(title: str, values: Floats, rows: Booleans) -> str:
    return (
        f"{title} holds {listing(np.unique(values[rows].round(2)), 3)} {in_rows(rows)}, apart from "
        f'the usual values. If that is a code for "unknown", {_MARK_AS_MISSING}.'
    )


def _chance_of_gap(distinct: Floats, value: float, n_beyond: float) -> float:
    """Return the chance that a heavy tail has no values between the largest of these and ``value``.

    In a Pareto tail, the logarithms' spacings times their ranks from the top are independent
    exponentials (Renyi), so one's ratio to the sum of m others has a known law, whatever the unit,
    the origin and the tail's index. Lighter tails make such a gap rarer still.
    """
    step = np.diff(distinct).min()
    logs = np.log(np.append(distinct[-MANY_VALUES - 1 :], value - step) - distinct[0] + step)
    *spacings, gap = np.diff(logs) * (n_beyond + np.arange(len(logs) - 1)[::-1])
    return float((1 + max(gap, 0) / max(sum(spacings), 1e-300)) ** -len(spacings))


def _end_codes(
    values: Floats, counts: Integers, is_plain: Booleans, sign: int
) -> tuple[Floats, bool]:
    """Return the codes that end a column's ascending values, and whether they lie far out.

    For the lower end, the values are the column's times ``sign``.
    """
    if is_plain[-1] or len(plain := np.flatnonzero(is_plain)) < 2:
        return values[:0], False
    if 2 * np.count_nonzero(np.abs(values[plain]) % 10 >= 9) > len(plain):  # Prices.
        return values[:0], False
    for first in range(plain[-1] + 1, len(values)):
        rest, tally = values[plain[0] : first], counts[plain[0] : first]
        code, n_rows = sign * values[first], counts[first:].sum()
        gap = (values[first] - rest[-1]) / (rest[-1] - rest[0])
        least = min(sign * rest[0], sign * rest[-1])
        has_wrong_sign = code < 0 <= least
        if code == -1 and len(rest) <= MANY_VALUES:
            continue
        is_scale = least in (0, 1) and (np.diff(rest) == 1).all() and np.ptp(counts) > 0
        if is_scale and gap >= 1 and (n_rows >= _REPEATED or tally[-1] >= _ABRUPT):
            return sign * values[first:], True
        if 0 < code < 100 and (n_rows < _REPEATED or code < 10):
            continue
        if gap > _FAR and abs(code) > 10 and tally.sum() >= _ABRUPT and not 0 < code < 100:
            return sign * values[first:], True
        # A value that belongs to a cluster repeats as its neighbours do, which is no evidence.
        n_beyond = max(n_rows / tally[-MANY_VALUES:].max(), 1)
        chance = _chance_of_gap(rest, values[first], n_beyond)
        if has_wrong_sign and (code != -1 or gap > 1 / 4):
            chance = min(chance, 1 / tally.sum())
        # Each real value out there would also have had to fall on a code.
        digit = 1 if (rest % 1 == 0).all() else 0.1
        reach = max(abs(code), values[first] - rest[-1])
        on_code = min(digit / reach * (1 if abs(code) in (1, *_NINES) else 5), 1)
        is_striking = chance < _CHANCE_OF_GAP or n_beyond >= _REPEATED
        if is_striking and chance * on_code ** min(n_beyond, _REPEATED) < _CHANCE_OF_CODE:
            if gap > 1 / 4 or has_wrong_sign:
                return sign * values[first:], True
            if sign * code >= 99 and n_beyond >= _REPEATED:
                return sign * values[first:], False
    return values[:0], False


def _has_thousands_as_decimals(values: Floats) -> bool:
    """Tell whether 1069 seems to have been read as 1.069, beside a 455 that needs no separator."""
    if values.min() < 0 or not 100 <= values.max() < 1000:
        return False
    is_whole = values == np.floor(values)
    whole, parts = values[is_whole], values[~is_whole]
    if not len(parts) or parts.min() < 1 or parts.max() >= whole.max(initial=0) / 2:
        return False
    if whole.max() < 500 and len(parts) < len(whole):
        return False  # Values that pass 1000 now and then would also come near it.
    has_decimals = [np.allclose(parts, parts.round(n), rtol=1e-7, atol=0) for n in (2, 3)]
    # Eighths have three decimals too, and so have small values written to four significant digits.
    is_rounded = np.allclose(large := parts[parts >= 10], large.round(2), rtol=1e-7, atol=0)
    return (
        has_decimals == [False, True]
        and (parts * 8 % 1).any()
        and not (len(large) > 2 and is_rounded)
    )


def _first_gross_error(values: Floats) -> float:
    """Return the least of the few largest values that dwarf the others, or infinity."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= MANY_VALUES:
        return np.inf
    squares = counts * ((distinct - np.median(values)) / np.ptp(distinct)) ** 2
    for first in range(max(len(distinct) - _FEW_ROWS, MANY_VALUES), len(distinct)):
        if (
            counts[first:].sum() <= _FEW_ROWS
            and squares[first:].sum() > _NEARLY_ALL * squares.sum()
            and _chance_of_gap(distinct[:first], distinct[first], len(distinct) - first)
            < _CHANCE_OF_ERROR
        ):
            return float(distinct[first])
    return np.inf
