"""A normal multiplier for each cluster and draw, from which a robust baseline takes its noise.

To first order, the error of any estimate is the sum over the clusters of their influence, times
independent standard normals (Lin, Fleming and Wei 1994). The draws of the coefficients tell part of
those multipliers, so the baselines of all strata err together with them and with each other.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from leapnet._additive.uncertainty.clusters import cluster_scores, cluster_sums
from leapnet._survival.cox.model import CoxModel
from leapnet._typing import Booleans, Floats, Integers

# More clusters share multipliers, with random signs. That errs by 1% in an sd.
_MOST_CLUSTERS = 4000


class Multipliers:
    """Those of one cause's model, given (draws, weights) and a generator for each chain.

    ``cluster`` is of all the fit's rows, of which the model has those ``at_risk``.
    """

    def __init__(
        self,
        model: CoxModel,
        points: Floats,
        chains: list[np.random.Generator],
        cluster: Integers,
        at_risk: Booleans,
    ) -> None:
        (adjustment,), sums = model.adjustments, cluster_sums(cluster, model.coef_prior)
        if (count := sums.shape[0]) > _MOST_CLUSTERS:
            signs, own = np.random.default_rng(0).choice([-1.0, 1.0], count), np.arange(count)
            sums = sparse.csr_array((signs, (own % _MOST_CLUSTERS, own))) @ sums
        self._sums = sums.tocsc()
        size = len(points) // len(chains), sums.shape[0]
        self._free = np.vstack([rng.standard_normal(size, np.float32) for rng in chains])
        terms = partial(model.row_terms, model.kernel_maker()("float64"))
        scores = cluster_scores(terms, self._sums[:, at_risk], adjustment.centre, adjustment.root)
        whitened = np.linalg.solve(adjustment.stretch, scores.T).T
        self._axes, shares, directions = np.linalg.svd(whitened, full_matrices=False)
        shares = np.minimum(shares, 1)
        self._tied = adjustment.scores(points) @ directions.T * shares
        self._tied += self._free @ self._axes.astype(np.float32) * (np.sqrt(1 - shares**2) - 1)

    def noise(self, rows: Any, influence: Floats) -> Floats:
        """Return (spans, draws) factors of mean one, given some rows' (rows, spans) influence.

        They are as skewed as Gammas, by Wilson and Hilferty's cube.
        """
        own = self._sums[:, rows] @ influence
        errors = self._free @ own.astype(np.float32) + self._tied @ (self._axes.T @ own)
        variances = np.minimum(np.square(own).sum(axis=0), 3)
        return np.maximum(1 - variances / 9 + errors / 3, 1e-2).T ** 3
