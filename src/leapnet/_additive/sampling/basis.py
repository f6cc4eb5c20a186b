"""The coordinates in which chains run. The prior is diagonal in them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from leapnet._additive.model import AdditiveModel
from leapnet._core.linear import BlockMap
from leapnet._io.tree import Record
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._model.parameters import Parameters
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class ChainBasis:
    """Bases for the linear coefficients and for each baseline. Other weights are their own.

    Attributes
    ----------
    coef, baseline : Basis
    centre : (rank,) float or None
        In a linear model, the baseline may be that at these values of the coefficients' columns.
        Centring on the rows that carry the information takes away most of the coupling between
        the two, and leaves the roughness as it was.
    """

    model: AdditiveModel
    coef: Basis
    baseline: Basis
    centre: Floats | None = None

    @classmethod
    def of(cls, model: AdditiveModel) -> Self:
        """Return the model's own coordinates."""
        return cls(model, model.coef_basis, model.baseline_basis)

    @cached_property
    def prior(self) -> Parameters:
        """The prior on the coordinates."""
        if self.centre is None:
            return self._coordinates.parameters
        # The prior on a unit's average baseline now ties its coordinates together.
        model = self.model
        level = self.unit_map[model.n_linear :].mean(axis=0) / model.baseline.level_sd
        return replace(self._coordinates.parameters, anchors=block_diag(*[level] * model.n_hidden))

    @cached_property
    def unit_map(self) -> Floats:
        """The matrix from a linear unit's coordinates to its weights, less their mean."""
        matrix = block_diag(self.coef.vectors, self.baseline.vectors)
        if self.centre is not None:
            matrix[self.model.n_linear :, : len(self.centre)] = -self.centre
        return matrix

    def inputs(self, rows: Floats) -> Floats:
        """Return the columns that the coordinates multiply, for some rows of the model's inputs."""
        n_linear = self.model.n_linear
        columns = rows[:, :n_linear] @ self._coordinates.vectors["coef"]
        if self.centre is None:
            return np.hstack([columns, rows[:, n_linear:]])
        columns -= self.centre
        return columns

    def to_kernel(self) -> BlockMap:
        """Return the map to the weights of a kernel that has those inputs."""
        model, rank = self.model, self.coef.vectors.shape[1]
        mean = model.parameters.mean[model.n_linear : model.layout.groups.stop]
        offset = np.tile(np.append(np.zeros(rank), mean), model.n_hidden)
        return BlockMap([rank, *self._later_parts()] * model.n_hidden, offset)

    def to_model(self) -> BlockMap:
        """Return the map to the model's weights."""
        parts = (
            [self.coef.vectors, *self._later_parts()] if self.centre is None else [self.unit_map]
        )
        return BlockMap(parts * self.model.n_hidden, self.model.parameters.mean)

    def locate(self, weights: Floats) -> Floats:
        """Return the coordinates of the model's weights."""
        if self.centre is None:
            return self._coordinates.locate(weights)
        units = (weights - self.model.parameters.mean).reshape(self.model.n_hidden, -1)
        return np.linalg.lstsq(self.unit_map, units.T)[0].T.ravel()

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        return {"coef": tuple(self.coef), "baseline": tuple(self.baseline), "centre": self.centre}

    @classmethod
    def from_record(cls, model: AdditiveModel, record: Record) -> Self:
        """Return a stored basis."""
        return cls(model, Basis(*record["coef"]), Basis(*record["baseline"]), record["centre"])

    @cached_property
    def _coordinates(self) -> Coordinates:
        bases = {"coef": self.coef, self.model.baseline.name: self.baseline}
        return Coordinates(self.model.parameters, **bases)

    def _later_parts(self) -> list[Floats | int]:
        model = self.model
        _, _, baseline, groups = model.layout
        baselines = [self.baseline.vectors] * model.baseline_shape[0]
        parts = [baseline.start - model.n_linear, *baselines, groups.stop - groups.start]
        return [part for part in parts if np.ndim(part) or part]
