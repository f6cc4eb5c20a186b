"""The largest data that is accepted, checked before anything of that size is allocated."""

from leapnet._memory import check_fits

MAX_INPUTS = 1_000_000
# A weight for each of many more inputs than this takes minutes to fit, however few the rows.
MAX_WIDE_INPUTS = 3000
MAX_LEVELS = 10_000
MAX_CELLS_OF_A_COLUMN = 500_000_000
MAX_INTERVALS = 1_000_000


def check_n_inputs(title: str, count: int) -> None:
    """Refuse too many columns, before or after encoding."""
    if count > MAX_INPUTS:
        raise ValueError(
            f"{title} has {count:,} columns, and the limit is {MAX_INPUTS:,}. Select some, or "
            "transpose it if its rows and columns are swapped."
        )


def check_n_wide_inputs(n_inputs: int, n_rows: int) -> None:
    """Refuse too many inputs that need a weight each, if they outnumber the rows."""
    if n_inputs > max(n_rows, MAX_WIDE_INPUTS):
        raise ValueError(
            f"{n_inputs:,} inputs on {n_rows:,} rows would need a weight each, and with more "
            f"inputs than rows the limit is {MAX_WIDE_INPUTS:,}. Any number of plain columns can "
            "share the 'ridge' or 'covariance' prior, or ridge(.) in a formula; not so under "
            "'ard', method='ml' or eliminate(). Use one of those priors, or select inputs first."
        )


def check_n_levels(title: str, n_levels: int, n_rows: int) -> None:
    """Refuse a categorical column whose 0/1 inputs would be too many."""
    if n_levels > MAX_LEVELS or (n_levels - 1) * n_rows > MAX_CELLS_OF_A_COLUMN:
        raise ValueError(
            f"{title} has {n_levels:,} levels in {n_rows:,} rows, and each level becomes an input. "
            f"The limits for a column are {MAX_LEVELS:,} levels and {MAX_CELLS_OF_A_COLUMN:,} "
            "cells (rows times inputs). Merge levels, or treat it as a group: task= in "
            "MultitaskRegressor, or (1 | column) in a survival formula."
        )


def check_n_cells(n_rows: int, n_inputs: int, n_copies: int) -> None:
    """Refuse a matrix of inputs if so many copies of it exceed the memory."""
    what = f"{n_rows:,} rows of {n_inputs:,} inputs"
    check_fits(8 * n_copies * n_rows * n_inputs, what, "Use fewer rows, columns or levels.")


def check_n_intervals(count: int) -> None:
    """Refuse too many intervals of time."""
    if count > MAX_INTERVALS:
        raise ValueError(
            f"{count:,} intervals are too many: the limit is {MAX_INTERVALS:,}. Use "
            'intervals="auto", or "observed" for an edge at every time.'
        )
