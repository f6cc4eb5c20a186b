"""What an outcome's likelihood tells the engine, beside its value and gradient.

A row has one linear predictor for each *cell* of its stratum's baseline: the intervals of a hazard,
or the one intercept of a regression. The predictor is the baseline there, plus the row's terms.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from leapnet._core.likelihood import Likelihood
from leapnet._typing import Floats, Integers
from leapnet.priors import Gamma


class Baseline(NamedTuple):
    """The likelihood's own weights: one in each cell of each stratum.

    Attributes
    ----------
    name, axis : str
        Of the weights and of their cells, among the draws.
    labels : list of str
        Of the cells.
    mean, level_sd : float
        The Gaussian prior of a stratum's average weight. Each cell may have its own mean.
    smoothness : Gamma or None
        With several cells, the prior of the precision that multiplies their roughness.
    """

    name: str
    axis: str
    labels: list[str]
    mean: Floats | float
    level_sd: float
    smoothness: Gamma | None = None


class KernelMaker(Protocol):
    """Makes the compiled log-likelihood of a model's weights."""

    def __call__(
        self,
        dtype: str,
        transform: Callable[[Floats], Floats] | None = None,
        *,
        by_cell: bool = False,
        n_threads: int = 1,
    ) -> Likelihood:
        """``transform`` maps some rows of the inputs to those that the coefficients multiply.

        The linear coefficients count from their prior mean, whose effect is in the offset. With
        ``by_cell``, its curvature must be a :class:`CellCurvature`.
        """


class RowCurvature(Protocol):
    """Minus the second derivatives of the log-likelihood in each row's predictors."""

    @property
    def by_row(self) -> Floats:
        """Their sum over each row's cells."""

    def by_cell(self, columns: Floats) -> Floats:
        """Return their (strata, cells, columns) sums over the rows, times some columns."""


class CoupledCurvature(Protocol):
    """The same derivatives where rows meet, as a matrix that can only be multiplied by.

    It maps a constant to zero. All its arrays have the rows in an ``order`` of its own.
    """

    @property
    def order(self) -> Integers:
        """The model's rows."""

    @property
    def by_row(self) -> Floats:
        """A diagonal matrix that is no smaller."""

    def times(self, columns: Floats, along: Floats | None = None) -> Floats:
        """Return the (columns, cells, rows) products, with the columns scaled along the cells.

        Without varying effects, one cell stands for all.
        """


@dataclass(frozen=True, eq=False)
class CellCurvature:
    """Those derivatives cell by cell. Only the rows ``coupled`` have any between two cells.

    Attributes
    ----------
    cells : (rows, cells) float
    members : list of slice or int array
        The rows of each stratum.
    coupled, outer : (some rows,) int and (some rows, cells) float, or None
        Each of those rows also has the outer product of a vector with itself.
    of_rows, among : (rows,) and (cells, cells) float, or None
        For a baseline of parameters that do not simply add to a row's one predictor: the curvature
        in that predictor, and among them. ``cells`` is then the curvature between the two.
    """

    cells: Floats
    members: list[slice] | list[Integers]
    coupled: Integers | None = None
    outer: Floats | None = None
    of_rows: Floats | None = None
    among: Floats | None = None

    @cached_property
    def by_row(self) -> Floats:
        return self.cells @ np.ones(self.cells.shape[1]) if self.of_rows is None else self.of_rows

    def by_cell(self, columns: Floats) -> Floats:
        return np.array([self.cells[rows].T @ columns[rows] for rows in self.members])


class Expansion(NamedTuple):
    """A log-likelihood at some weights, with its gradient and its rows' curvature."""

    value: float
    gradient: Floats
    curvature: RowCurvature | CoupledCurvature


def mean_expansion(expansions: Iterable[Expansion], count: int) -> Expansion:
    """Return the mean of so many expansions with a :class:`CellCurvature`, holding one at a time.

    Outer products do not add, so the mean vector stands for them.
    """
    totals: dict[str, Any] = {}
    for value, gradient, curvature in expansions:
        assert isinstance(curvature, CellCurvature)
        parts = {name: getattr(curvature, name) for name in ("cells", "outer", "of_rows", "among")}
        parts.update(value=value, gradient=gradient)
        for name, part in parts.items():
            if part is not None:
                totals[name] = totals.get(name, 0) + part / count
    assert isinstance(curvature, CellCurvature)
    return Expansion(totals.pop("value"), totals.pop("gradient"), replace(curvature, **totals))
