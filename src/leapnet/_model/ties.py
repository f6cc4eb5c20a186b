"""Sets of weights that are correlated a priori, as a group's intercept and slopes are."""

from typing import NamedTuple

import numpy as np

from leapnet._typing import Floats, Integers


class Tie(NamedTuple):
    """Some precisions with equally many weights of penalty one, whose n-th weights correlate.

    Attributes
    ----------
    nodes : (k,) int
        Those precisions. Each is one over its weights' marginal variance.
    odds : (k (k - 1) / 2,) int
        The "precisions" that hold (1 + r) / (1 - r) for each canonical partial correlation r, row
        by row of the lower triangle (Lewandowski, Kurowicka and Joe 2009).
    """

    nodes: Integers
    odds: Integers

    def root(self, precisions: Floats) -> Floats:
        """Return the (..., k, k) lower Cholesky factors of the covariance."""
        size, odds = len(self.nodes), precisions[..., self.odds]
        root = np.broadcast_to(np.eye(size), (*odds.shape[:-1], size, size)).copy()
        left, (rows, columns) = np.ones_like(root), np.tril_indices(size, -1)
        root[..., rows, columns] = (odds - 1) / (odds + 1)
        left[..., rows, columns + 1] = 2 * np.sqrt(odds) / (odds + 1)
        return root * left.cumprod(axis=-1) / np.sqrt(precisions[..., self.nodes, None])

    def excess(self, precisions: Floats) -> Floats:
        """Return what the precision matrix has beyond that of independent weights."""
        inverse = np.linalg.inv(self.root(precisions))
        return inverse.T @ inverse - np.diag(precisions[self.nodes])

    def log_volume(self, precisions: Floats) -> float:
        """Return half the log determinant of the correlation matrix."""
        odds = precisions[self.odds]
        return float(np.log(2 * np.sqrt(odds) / (odds + 1)).sum())


def lkj_shapes(size: int, concentration: float) -> Floats:
    """Return b for each of a tie's partial correlations, which is Beta(b, b) on (-1, 1)."""
    return concentration + (size - 2 - np.tril_indices(size, -1)[1]) / 2
