"""The kernel's expected events, as the curvature of the rows."""

from dataclasses import dataclass, replace

import numpy as np

from leapnet._additive.likelihood import CellCurvature
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._memory import row_blocks
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet._typing import Floats

# Intervals times columns in one sum. After late entry each needs up to twenty numbers more.
_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class ProportionalCurvature:
    """Expected events that are a row's risk, times its exposure, times the interval's rate.

    Their sums take time linear in rows plus intervals. The risks include the largest rate.
    """

    kernel: SurvivalLikelihood
    log_hazard: Floats
    risk: Floats
    by_row: Floats

    def by_cell(self, columns: Floats) -> Floats:
        rates = np.exp(self.log_hazard - self.log_hazard.max())
        blocks = list(row_blocks(columns.shape[1], rates.size, size=_BLOCK_CELLS)) or [slice(0)]
        sums = np.hstack([self.kernel.accumulate(self.risk, columns[:, some]) for some in blocks])
        return rates[..., None] * sums.reshape(*rates.shape, columns.shape[1])


def with_bracket_curvature(
    curvature: CellCurvature, cells: Floats, expected: Floats, outcome: SurvivalOutcome
) -> CellCurvature:
    """Add the windows in which events are known to lie, from the kernel's numbers for them.

    Such a window costs ``-log(1 - exp(-m))`` for its expected events m, which couples its cells.
    """
    rows = np.flatnonzero(outcome.bracketed)
    weight = outcome.weight[rows]
    scale = np.exp(np.minimum(expected[rows] / weight, 600) / 2) / np.sqrt(weight)
    outer = cells[rows] * scale[:, None]
    return replace(curvature, cells=curvature.cells + cells, coupled=rows, outer=outer)
