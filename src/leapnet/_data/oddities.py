"""Numbers that are probably not what they seem: codes, misread separators, a few huge values."""

from collections.abc import Callable, Sequence

import numpy as np

from leapnet._data.messages import in_rows, listing, warn
from leapnet._data.passes import column_range
from leapnet._memory import row_blocks
from leapnet._typing import Booleans, Floats

# What messages call each column of a matrix; None for one that is not to be checked.
Titles = Sequence[str | None]

_NINES = [10.0**digits - 1 for digits in range(1, 13)]
_POSITIVE_CODES = [
    *_NINES,
    *(nines - less for nines in _NINES[1:6] for less in (1, 2)),
    *(nines // 9 * digit for nines in _NINES[1:6] for digit in (7, 8)),
    *(nines + part for nines in _NINES[1:6] for part in (0.9, 0.99)),
    *(2.0**bits - less for bits in (15, 31, 63) for less in (0, 1)),
]
_CODES = np.sort([-1.0, 2.0**16 - 1, 2.0**32 - 1, *_POSITIVE_CODES, *np.negative(_POSITIVE_CODES)])
# A column with more values than this is a measurement, and not a scale or a set of classes.
MANY_VALUES = 10
_REPEATED = 3
# In new rows, a code is one if it lies this many training sds from the mean.
_FAR = 10
_SMALLEST_FAR_CODE = 99
_FEW_ROWS, _FEW_SHARE, _NEARLY_ALL = 5, 0.01, 0.9
_MOST_FINDINGS = 6
_MARK_AS_MISSING = "read it as missing (na_values= in pandas, null_values= in polars)"


def warn_of_misread_inputs(titles: Titles, matrix: Floats, weight: Floats | None) -> Titles:
    """Look for codes and misread separators; return the titles without those that had any."""
    counted = np.ones(len(matrix), dtype=bool) if weight is None else weight > 0
    # The extremes rule out nearly every column, which saves passes over the data.
    low, high = column_range(matrix, weight)
    suspects = _is_code(low) | _is_code(high)
    # A misread thousands separator leaves a fraction, and a whole number as the largest value.
    if (maybe := (low >= 0) & (high >= 100) & (high < 1000) & (high == np.floor(high))).any():
        for rows in row_blocks(*matrix.shape):
            block = matrix[rows][:, maybe]
            suspects[maybe] |= (block != np.floor(block)).any(axis=0)
    return _report(titles, suspects, lambda k: _misreading(matrix[:, k], counted))


def warn_of_lopsided_inputs(
    titles: Titles, matrix: Floats, weight: Floats | None, mean: Floats, sd: Floats
) -> None:
    """Name the columns whose variance lies in a few rows."""
    counted = np.ones(len(matrix), dtype=bool) if weight is None else weight > 0
    n_rows = int(counted.sum())
    n_few = min(max(_FEW_ROWS, int(_FEW_SHARE * n_rows)), n_rows // 10)
    low, high = column_range(matrix, weight)
    suspects = n_few * (np.maximum(high - mean, mean - low) / sd) ** 2 > n_rows / 2
    _report(titles, suspects, lambda k: _lopsidedness(matrix[:, k], counted, n_few))


def _report(titles: Titles, suspects: Booleans, examine: Callable[[int], str | None]) -> Titles:
    findings, cleared = [], list(titles)
    for k in np.flatnonzero(suspects).tolist():
        if titles[k] is not None and (finding := examine(k)):
            findings.append(f"{titles[k]} {finding}")
            cleared[k] = None
    if len(findings) > _MOST_FINDINGS:
        findings[_MOST_FINDINGS - 1] += f" ({len(findings) - _MOST_FINDINGS} more such columns.)"
    for finding in findings[:_MOST_FINDINGS]:
        warn(finding)
    return cleared


def warn_of_misreading(title: str, values: Floats, counted: Booleans) -> None:
    """Look for codes and misread separators in a time or a target."""
    if counted.any() and (finding := _misreading(values, counted)):
        warn(f"{title} {finding}")


def warn_of_new_codes(names: Sequence[str], scaled: Floats, center: Floats, scale: Floats) -> None:
    """Look for codes for "missing" in standardised new rows."""
    if not scaled.size or max(scaled.max(), -scaled.min()) <= _FAR:
        return
    rows, columns = np.nonzero(np.abs(scaled) > _FAR)
    values = scaled[rows, columns] * scale[columns] + center[columns]
    is_code = _is_code(values) & (np.abs(values).round() >= _SMALLEST_FAR_CODE)
    for k in np.unique(columns[is_code])[:_MOST_FINDINGS]:
        here = is_code & (columns == k)
        marked = np.bincount(rows[here], minlength=len(scaled)) > 0
        warn(f"Column {names[k]!r} {_code_finding(values[here], marked)}")


def _is_code(values: Floats) -> Booleans:
    nearest = _CODES[np.searchsorted((_CODES[:-1] + _CODES[1:]) / 2, values)]
    # The slack admits a code that was stored in single precision.
    return np.abs(values - nearest) <= 1e-7 * np.abs(nearest)


def _misreading(values: Floats, counted: Booleans) -> str | None:
    kept = values[counted]
    if codes := _codes_among(kept):
        marked = np.isin(values, codes) & counted
        return _code_finding(values[marked], marked)
    if _has_thousands_as_decimals(kept):
        marked = (values != np.floor(values)) & counted
        return (
            f"has whole numbers below 1000, and small ones with three decimals {in_rows(marked)}: "
            f"{listing(values[marked], 3)}. If that point separates thousands, read the file with "
            'thousands=".", decimal=",".'
        )
    return None


def _code_finding(codes: Floats, rows: Booleans) -> str:
    return (
        f"holds {listing(np.unique(codes.round(2)), 3)} {in_rows(rows)}, far from its other "
        f'values, and that is used as a number. If it is a code for "unknown", {_MARK_AS_MISSING}.'
    )


def _codes_among(values: Floats) -> list[float]:
    """Return the usual codes for "missing" that stand apart, at either end of the values."""
    if not _is_code(np.array([values.min(), values.max()])).any():
        return []
    distinct, counts = np.unique(values, return_counts=True)
    is_code = _is_code(distinct)
    if np.count_nonzero(~is_code) < 2:
        return []
    low, high = distinct[~is_code][[0, -1]]
    is_measured = len(distinct) > MANY_VALUES
    gap = np.maximum(distinct - high, low - distinct) / (high - low)
    is_repeated, is_small = counts >= _REPEATED, np.abs(distinct) < 10
    is_apart = (gap > 1) & (is_repeated | ~is_small) & (distinct != -1)
    is_heaped = (gap > 1 / 4) & is_repeated & is_measured & ~is_small
    has_wrong_sign = (distinct < 0) & (low >= 0) & (is_measured | (distinct != -1))
    return list(distinct[is_code & (is_apart | is_heaped | has_wrong_sign)])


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
    # Eighths have three decimals too.
    return has_decimals == [False, True] and bool((parts * 8 % 1).any())


def _lopsidedness(values: Floats, counted: Booleans, n_few: int) -> str | None:
    kept = values[counted]
    # Sorting is several times faster than np.median where many values are tied.
    median = np.sort(kept)[[(len(kept) - 1) // 2, len(kept) // 2]].mean()
    distance = np.abs(kept - median)
    if np.count_nonzero(distance) <= 3 * n_few:
        return None  # A rare input, such as a mutation, varies in a few rows by its nature.
    distance /= distance.max()
    squares = np.sort(distance**2)
    if squares[:-n_few].sum() > (1 - _NEARLY_ALL) * squares.sum():
        return None
    few = np.argsort(-distance, kind="stable")[:n_few]
    share = np.cumsum(distance[few] ** 2) / squares.sum()
    few = few[: np.searchsorted(share, _NEARLY_ALL) + 1]
    marked = np.bincount(np.flatnonzero(counted)[few], minlength=len(values)) > 0
    shown = [float(f"{value:.6g}") for value in kept[few]]
    return (
        f"has {share[len(few) - 1]:.0%} of its variance {in_rows(marked)}: "
        f"{listing(shown, 3)}, where the median is {median:.4g}. So few rows would "
        "decide its effect, or hide it. Take the logarithm of a skewed input; if a value is an "
        f"error, correct it or {_MARK_AS_MISSING}."
    )
