"""Coordinates for one unit in which the whole prior is diagonal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from leapnet._core.linear import BlockMap, MappedLikelihood
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class TermBasis:
    """The model's own basis for its linear coefficients, and the roughness's for its log hazards.

    Attributes
    ----------
    coef : (linear, rank) float
    hazard, roughness : (intervals, intervals) and (intervals,) float
        Orthonormal, and the first vector is the level.
    """

    model: SurvivalModel
    coef: Floats
    hazard: Floats
    roughness: Floats

    @classmethod
    def of(cls, model: SurvivalModel) -> Self:
        """Find the bases."""
        matrix = model.parameters["log_hazard"].matrix
        assert matrix is not None
        roughness, vectors = np.linalg.eigh(matrix)
        roughness[0], vectors[:, 0] = 0.0, model.n_intervals**-0.5
        return cls(model, model.coef_basis.vectors, vectors, roughness)

    @cached_property
    def coordinates(self) -> Coordinates:
        """The parameters in this basis."""
        model, level = self.model, np.zeros(self.model.n_intervals)
        assert model.prior is not None
        level[0] = 1 / (model.n_intervals * model.prior.level_sd**2)
        return Coordinates(
            replace(model.parameters, anchors=None),
            coef=model.coef_basis._replace(vectors=self.coef),
            log_hazard=Basis(
                self.hazard, model.parameters["log_hazard"].precision, self.roughness, level
            ),
        )

    def inputs(self, rows: Floats) -> Floats:
        """Return the columns that the coordinates multiply, for some rows of the model's inputs."""
        return np.hstack([rows[:, : len(self.coef)] @ self.coef, rows[:, len(self.coef) :]])

    def likelihood(self, dtype: str) -> MappedLikelihood:
        """Return the compiled log-likelihood of the coordinates."""
        mean, rank = self.model.parameters.mean[len(self.coef) :], self.coef.shape[1]
        to_kernel = BlockMap([rank, *self._later_parts()], np.append(np.zeros(rank), mean))
        return MappedLikelihood(self.model.likelihood(dtype, self.inputs), to_kernel)

    def report(self) -> BlockMap:
        """Return the map to the model's weights."""
        return BlockMap([self.coef, *self._later_parts()], self.model.parameters.mean)

    def locate(self, weights: Floats) -> Floats:
        """Return the coordinates of the model's weights."""
        offset = weights - self.model.parameters.mean
        point = self.coordinates.pull_back(offset)  # right for the orthonormal parts
        point[: self.coef.shape[1]] = np.linalg.lstsq(self.coef, offset[: len(self.coef)])[0]
        return point

    def _later_parts(self) -> list[Floats | int]:
        _, _, hazard, groups = self.model.layout
        return [
            hazard.start - len(self.coef),
            *[self.hazard] * self.model.n_strata,
            groups.stop - groups.start,
        ]
