"""What is kept of the training rows in a file that does not hold them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leapnet._data.moments import weighted_quantiles
from leapnet._network.model import NetworkModel
from leapnet._network.reading.inputs import InputMap
from leapnet._typing import Floats, Integers

_MOST_ROWS, _MOST_BINS, _FEWEST_IN_BIN = 20_000, 50, 5
# On few rows for each column, correlations would tell of the rows themselves.
_MOST_CORRELATED, _ROWS_PER_CORRELATED = 100, 5
_N_SIMULATED = 2000


@dataclass(frozen=True, eq=False)
class Margins:
    """Each column's distribution, as the means of bins of several rows, and their correlations.

    Attributes
    ----------
    values, shares : (bins,) float
        The bins of all columns in turn.
    n_bins : (columns,) int
    correlation : (columns, columns) float or None
        Of the ranks.
    has_lone_value : bool
        Whether one row alone has some level, or one of a column's only two values.
    """

    values: Floats
    shares: Floats
    n_bins: Integers
    correlation: Floats | None
    has_lone_value: bool

    @classmethod
    def of(cls, model: NetworkModel, input_map: InputMap) -> Self:
        """Describe a model's training rows."""
        # A fixed shuffle, since every so many rows could all be of one level.
        rows = np.random.default_rng(0).permutation(len(model.inputs))[:_MOST_ROWS]
        table, weight = input_map.columns(model.inputs[rows]), model.weight[rows]
        share, values, shares = weight / weight.sum(), [np.empty(0)], [np.empty(0)]
        ranks, has_lone_value = np.empty_like(table), False
        for k, levels in enumerate(input_map.encoding.levels):
            bins = _bins(table[:, k], is_category=levels is not None)
            has_lone_value |= bool(np.bincount(bins).min() == 1)
            shares.append(np.bincount(bins, share).astype(float))
            means = np.bincount(bins, share * table[:, k]) / shares[-1]
            values.append(means if levels is None else means.round())
            ranks[:, k] = (shares[-1].cumsum() - shares[-1] / 2)[bins] - 0.5
        correlation = None
        if table.shape[1] <= min(_MOST_CORRELATED, len(table) / _ROWS_PER_CORRELATED):
            ranks /= np.sqrt(np.maximum(share @ ranks**2, 1e-12))
            correlation = ranks.T * share @ ranks
        n_bins = np.array([len(own) for own in values[1:]], dtype=np.intp)
        return cls(
            np.concatenate(values), np.concatenate(shares), n_bins, correlation, has_lone_value
        )

    def simulate(self) -> Floats:
        """Return (rows, columns) values with these margins, joined by a Gaussian copula."""
        table = np.random.default_rng(0).standard_normal((_N_SIMULATED, len(self.n_bins)))
        if self.correlation is not None:
            variances, axes = np.linalg.eigh(self.correlation)
            table = table @ (axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)
        steps = (np.arange(_N_SIMULATED) + 0.5) / _N_SIMULATED
        for column, last, size in zip(table.T, self.n_bins.cumsum(), self.n_bins, strict=True):
            own = slice(last - size, last)
            column[column.argsort()] = weighted_quantiles(self.values[own], self.shares[own], steps)
        return table


@dataclass(frozen=True, eq=False)
class Totals:
    """The numbers that summaries and plots take from the training rows.

    Attributes
    ----------
    n_rows : int
    weight : float or None
        The rows' total weight, unless each has weight 1.
    offset : float or None
        The median offset, if the fit had one.
    mean_log_target : float
        The mean of a row's summed log targets, if they are lognormal.
    """

    n_rows: int
    weight: float | None
    offset: float | None
    mean_log_target: float = 0.0


def _bins(column: Floats, is_category: bool) -> Integers:
    """Number bins of neighbouring values. Ties are not split, and two values are not merged."""
    _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
    if is_category or len(counts) <= 2:
        return places
    least, totals = max(_FEWEST_IN_BIN, len(column) / _MOST_BINS), counts.cumsum()
    starts, end = np.zeros(len(counts), dtype=np.intp), np.searchsorted(totals, least)
    while end < len(counts) and totals[-1] - totals[end] >= _FEWEST_IN_BIN:
        starts[end + 1] = 1
        end = np.searchsorted(totals, totals[end] + least)
    return starts.cumsum()[places]
