"""A likelihood that the engine does not know: logistic regression, with an intercept a stratum."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from leapnet._additive.likelihood import Baseline, CellCurvature, Expansion
from leapnet._additive.model import AdditiveModel
from leapnet._mcmc.custom import PythonDensity


@dataclass(frozen=True, eq=False, kw_only=True)
class Logistic(AdditiveModel):
    y: np.ndarray

    baseline = Baseline("intercept", "cell", ["all"], mean=0.0, level_sd=3.0)

    @property
    def weight(self):
        return np.ones(len(self.y))

    @property
    def information(self):
        return self.weight / 4

    def kernel_maker(self):
        def make(dtype, transform=np.asarray, *, by_cell=False, n_threads=1):
            rows = replace(self.rows, inputs=transform(self.inputs), offset=self.fixed_offset())
            design = self._design(rows)
            offset = 0 if rows.offset is None else rows.offset

            def log_likelihood(weights):
                value, slopes, _ = self._derivatives(design @ weights + offset, 0)
                return value, slopes @ design

            return PythonDensity(log_likelihood, design.shape[1])

        return make

    def expand(self, kernel, weights, variances, n_threads):
        design, offset = self._design(self.rows), self.fixed_offset()
        predictor = design @ weights + (0 if offset is None else offset)
        value, slopes, bends = self._derivatives(predictor, 0 if variances is None else variances)
        return Expansion(value, slopes @ design, CellCurvature(bends[:, None], self.members))

    def _design(self, rows):
        stratum = np.zeros(len(rows), int) if rows.stratum is None else rows.stratum
        parts = [rows.inputs, np.eye(self.n_strata)[stratum]]
        for block, codes, slopes in zip(
            self.terms.of_kind("groups"), rows.groups.T, rows.slopes.T, strict=True
        ):
            parts.append(np.eye(block.size)[codes] * slopes[:, None])
        return np.hstack(parts)

    def _derivatives(self, predictor, variances):
        """Average the log-likelihood, and each row's slope and curvature, by quadrature."""
        nodes, shares = (HERMITE[0], HERMITE[1] / HERMITE[1].sum()) if np.any(variances) else POINT
        points = predictor[:, None] + np.sqrt(variances) * nodes
        value = self.y @ predictor - (np.logaddexp(0, points) @ shares).sum()
        chance = expit(points)
        return value, self.y - chance @ shares, chance * (1 - chance) @ shares


HERMITE, POINT = np.polynomial.hermite_e.hermegauss(15), (np.zeros(1), np.ones(1))
