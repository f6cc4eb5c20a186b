"""One unit's cost with any terms: the kernel's gradient, and a Hessian that stays sparse.

All second derivatives follow from the expected events of each row in each interval. Weights of
columns are *dense*. Those of strata and groups are *indexed*: each row touches only a few.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from leapnet._approx.curvature import ArrowCurvature, Factorised
from leapnet._approx.gaussian import Gaussian
from leapnet._data.moments import weighted_gram
from leapnet._memory import row_blocks
from leapnet._model.arrow import Arrow
from leapnet._survival.cost import SurvivalCost
from leapnet._survival.likelihood.exposure import dense_exposure, interval_of
from leapnet._survival.likelihood.kernel_terms import with_brackets
from leapnet._survival.model import NO_BLOCKS, SurvivalModel
from leapnet._additive.sampling.basis import TermBasis
from leapnet._typing import Floats, Integers


class Hessian(NamedTuple):
    """A symmetric matrix as its dense part, the (indexed, dense) part, and a sparse rest."""

    dense: Floats
    cross: Floats
    indexed: Any

    def arrow(self, local: Integers, left_out: Integers = NO_BLOCKS) -> Arrow:
        """Return the matrix with these blocks, and without the weights ``left_out``."""
        n_dense = len(self.dense)
        blocks = local - n_dense
        shared = np.setdiff1d(np.arange(len(self.cross)), np.append(blocks, left_out - n_dense))
        indexed, side = self.indexed[:, shared], self.cross[shared]
        corner = np.block([[self.dense, side.T], [side, indexed[shared].toarray()]])
        cross = np.hstack([self.cross[blocks.ravel()], indexed[blocks.ravel()].toarray()])
        rows, columns = np.broadcast_arrays(blocks[:, :, None], blocks[:, None])
        within = self.indexed[rows.ravel(), columns.ravel()] if local.size else []
        return Arrow(
            np.append(np.arange(n_dense), n_dense + shared),
            local,
            corner,
            cross.reshape(*local.shape, len(corner)),
            np.reshape(within, rows.shape),
        )


class TermCost:
    """The negative log-likelihood at points in a :class:`TermBasis`.

    Attributes
    ----------
    local : (blocks, b) int
        The weights that its Hessians keep out of their dense corner.
    """

    def __init__(self, model: SurvivalModel, n_threads: int = 1) -> None:
        self.model, self.n_threads, self.n_passes = model, n_threads, 0
        self.basis = TermBasis.of(model)
        self.coordinates = self.basis.coordinates
        self._likelihood = self.basis.likelihood("float64")
        self.local = model.local_blocks(self.coordinates.parameters)

        # Each window at risk is a row here, and they are sorted by stratum.
        outcome, n_rows = model.outcome, len(model.outcome)
        source, start, stop = with_brackets(*model.window(), outcome.upper)
        stratum = np.zeros(n_rows, np.intp) if model.rows.stratum is None else model.rows.stratum
        order = np.argsort(stratum[source], kind="stable")
        source, rows = source[order], model.rows.take(source[order])
        self._stratum, self._is_bracketed = stratum[source], order >= n_rows
        bounds = np.searchsorted(self._stratum, np.arange(model.n_strata + 1))
        self._strata = [slice(*ends) for ends in pairwise(bounds)]
        self._inputs, self._varying = self.basis.inputs(rows.inputs), rows.varying
        self._offset, self._weight = model.fixed_offset()[source], outcome.weight[source]
        self._exposure = dense_exposure(start[order], stop[order], model.edges)
        self._events = self._weight * outcome.event[source] * ~self._is_bracketed
        self._exit_interval = interval_of(outcome.exit[source], model.edges)
        places = (rows.groups + model.first_effects()).ravel()
        starts = np.arange(len(source) + 1) * rows.groups.shape[1]
        n_effects = model.layout.groups.stop - model.layout.groups.start
        self._groups = sparse.csr_array(
            (rows.slopes.ravel(), places, starts), (len(source), n_effects)
        )

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        self.n_passes += 1
        value, gradient = self._likelihood.evaluate(point, n_threads=self.n_threads)
        return -value, -gradient

    def curvature(self, point: Floats) -> Arrow:
        """Return the Hessian."""
        return self.hessian(point).arrow(self.local)

    def hessian(self, point: Floats) -> Hessian:
        """Return the Hessian before any choice of blocks."""
        self.n_passes += 1
        expected = self._expected(self._log_hazards(point))
        if not self._is_bracketed.any():
            return self._sum_of_squares(expected * self._weight[:, None])
        # A bracketed row's cost is -log(1 - exp(-m)) for its expected events m.
        bracketed = np.flatnonzero(self._is_bracketed)
        own = expected[bracketed]
        with np.errstate(over="ignore"):
            odds = 1 / np.expm1(np.maximum(own.sum(axis=1), 1e-300))
        expected[bracketed] *= -odds[:, None]
        first = self._sum_of_squares(expected * self._weight[:, None])
        own *= (np.sqrt(self._weight[bracketed] * odds) * np.sqrt(1 + odds))[:, None]
        dense, indexed = self._row_sums(own, bracketed)
        return Hessian(
            first.dense + dense.T @ dense,
            first.cross + indexed.T @ dense,
            first.indexed + indexed.T @ indexed,
        )

    def expectation(self, mean: Floats, gaussian: Factorised) -> tuple[float, Floats, Arrow]:
        """Return the cost, gradient and Hessian averaged over a Gaussian. No row is bracketed."""
        value, gradient, hessian = self.averaged(mean, gaussian)
        return value, gradient, hessian.arrow(self.local)

    def averaged(self, mean: Floats, gaussian: Factorised) -> tuple[float, Floats, Hessian]:
        """Return the same before any choice of blocks."""
        assert isinstance(gaussian, ArrowCurvature)
        self.n_passes += 1
        log_hazards, rows = self._log_hazards(mean), np.arange(len(self._weight))
        with np.errstate(over="ignore", invalid="ignore"):
            expected = self._expected(log_hazards + self._variances(gaussian) / 2)
            expected *= self._weight[:, None]
            value = expected.sum() - self._events @ log_hazards[rows, self._exit_interval]
            hessian = self._sum_of_squares(expected)
            expected[rows, self._exit_interval] -= self._events
            return float(value), self._total(expected), hessian

    def locate(self, weights: Floats) -> Floats:
        """Return the point of the model's weights."""
        return self.basis.locate(weights)

    def null_start(self) -> Floats:
        """Return the prior mean, but with each stratum's crude rate as its level."""
        model, point = self.model, np.zeros(self.coordinates.parameters.n_weights)
        expected = self._weight * self._expected(self._log_hazards(point)).sum(axis=1)
        observed = self._events + self._weight * self._is_bracketed
        events, totals = (
            np.bincount(self._stratum, part, model.n_strata) + 0.5 for part in (observed, expected)
        )
        levels = self.coordinates.parameters["log_hazard"].index[:, 0]
        point[levels] = np.log(events / totals) * np.sqrt(model.n_intervals)
        return point

    def gaussian(self, mean: Floats, factorised: Factorised, precisions: Floats) -> Gaussian:
        """Return a Gaussian in these coordinates as one over the model's weights."""
        assert isinstance(factorised, ArrowCurvature)
        coordinates, parameters = self.coordinates, self.coordinates.parameters
        # The marginal's Fisher information. A count of the weights would overstate it, by far
        # for many small groups.
        shares = 1 - parameters.weight_precisions(precisions) * factorised.variances
        information = np.bincount(
            parameters.group, (parameters.penalty > 0) * shares**2, len(precisions)
        )
        shapes = parameters.hyperprior.factor_shapes(information.astype(float))
        local_root = factorised.local_root
        if self.local.size and self.local[0, 0] == parameters["log_hazard"].index[0, 0]:
            local_root = local_root @ self.basis.hazard.T
        return Gaussian(
            coordinates.weights(mean),
            coordinates.push_forward(factorised.inverse_root),
            precisions,
            shapes,
            local=self.local + self.model.parameters.n_weights - parameters.n_weights,
            local_root=local_root,
        )

    def _parts(self, values: Any) -> tuple[Any, Any, Any, Any]:
        """Split the last axis of coordinates by the kinds of weight."""
        dropped = self.model.n_inputs - self._inputs.shape[1]
        ends = [0, *(place.stop - dropped for place in self.model.layout)]
        inputs, varying, hazard, groups = (values[..., a:b] for a, b in pairwise(ends))
        lead, model = values.shape[:-1], self.model
        varying = varying.reshape(*lead, self._varying.shape[1], len(model.waves))
        return inputs, varying, hazard.reshape(*lead, model.n_strata, model.n_intervals), groups

    def _log_hazards(self, point: Floats) -> Floats:
        coef, varying, hazard, effects = self._parts(point)
        baseline = hazard @ self.basis.hazard.T + self.model.parameters["log_hazard"].mean
        log_hazards = baseline[self._stratum]
        log_hazards += (self._inputs @ coef + self._groups @ effects + self._offset)[:, None]
        if varying.size:
            log_hazards += self._varying @ (varying @ self.model.waves)
        return log_hazards

    def _expected(self, log_hazards: Floats) -> Floats:
        # Outside a row's window the hazard does not matter, and may be huge.
        return np.exp(np.minimum(log_hazards, 300.0)) * self._exposure

    def _variances(self, gaussian: ArrowCurvature) -> Floats:
        """Return the variance of each row's log hazard in each interval."""
        coef, varying, hazard, effects = self._parts(gaussian.inverse_root)
        waves = np.vstack([np.ones(self.model.n_intervals), self.model.waves])
        variances, hazard = np.empty(self._exposure.shape), hazard @ self.basis.hazard.T
        products, effects = np.einsum("ak,bk->abk", waves, waves), np.ascontiguousarray(effects.T)
        for stratum, members in enumerate(self._strata):
            for part in row_blocks(
                members.stop - members.start, len(waves) * len(coef), size=1 << 20
            ):
                rows = slice(
                    members.start + part.start, min(members.start + part.stop, members.stop)
                )
                steady = self._inputs[rows] @ coef.T + self._groups[rows] @ effects
                roots = np.stack(
                    [steady, *(self._varying[rows] @ varying.transpose(2, 1, 0))], axis=1
                )
                variances[rows] = np.tensordot(roots @ roots.mT, products, 2)
                variances[rows] += 2 * np.einsum(
                    "rak,ak->rk", np.tensordot(roots, hazard[:, stratum], 1), waves
                )
        variances += np.square(hazard).sum(axis=0)[self._stratum]
        if not self.local.size:
            return variances
        if self.local[0, 0] == self.coordinates.parameters["log_hazard"].index[0, 0]:
            own = np.square(gaussian.local_root @ self.basis.hazard.T).sum(axis=1)
            return variances + own[self._stratum]
        roots = self._groups @ gaussian.sparse_local_root()[:, -self._groups.shape[1] :].T
        return variances + roots.power(2).sum(axis=1)[:, None]

    def _total(self, values: Floats) -> Floats:
        """Return the sum over rows and intervals of the values times the log hazard's gradient."""
        by_row = values.sum(axis=1)
        by_stratum = np.array([values[rows].sum(axis=0) for rows in self._strata])
        parts = (by_row @ self._inputs, self._varying.T @ values @ self.model.waves.T)
        return np.concatenate(
            [*parts, by_stratum @ self.basis.hazard, self._groups.T @ by_row], axis=None
        )

    def _row_sums(self, values: Floats, rows: Integers) -> tuple[Floats, Any]:
        """Return the same sum for each of some rows: its dense part and its indexed part."""
        by_row = values.sum(axis=1)[:, None]
        varying = self._varying[rows, :, None] * (values @ self.model.waves.T)[:, None]
        dense = np.hstack([self._inputs[rows] * by_row, varying.reshape(len(rows), -1)])
        indexed = [self._in_strata(values, rows), self._groups[rows].multiply(by_row)]
        return dense, sparse.hstack(indexed, format="csr")

    def _in_strata(self, values: Floats, rows: Integers | slice) -> Any:
        """Return (rows, intervals) values against the hazard's basis, in each row's own stratum."""
        n_rows, n = values.shape
        columns = (self._stratum[rows, None] * n + np.arange(n)).ravel()
        entries = ((values @ self.basis.hazard).ravel(), columns, np.arange(n_rows + 1) * n)
        return sparse.csr_array(entries, shape=(n_rows, self.model.n_strata * n))

    def _sum_of_squares(self, expected: Floats) -> Hessian:
        """Return the sum of the expected events times the outer product of that gradient."""
        inputs, varying, waves, vectors = (
            self._inputs,
            self._varying,
            self.model.waves,
            self.basis.hazard,
        )
        by_row, n_varying = expected.sum(axis=1), varying.shape[1] * len(waves)
        # Each row's expected events times its gradient in the varying weights.
        timed = (varying[:, :, None] * (expected @ waves.T)[:, None]).reshape(
            len(by_row), n_varying
        )
        among = np.zeros((varying.shape[1], len(waves)) * 2)
        for a, b in zip(*np.tril_indices(len(waves)), strict=True):
            block = varying.T * (expected @ (waves[a] * waves[b])) @ varying
            among[:, a, :, b] = among[:, b, :, a] = block
        side = timed.T @ inputs
        dense = np.block(
            [[weighted_gram(inputs, by_row), side.T], [side, among.reshape(n_varying, n_varying)]]
        )

        cross, blocks = [], []
        for rows in self._strata:
            own = expected[rows].T
            by_wave = ((own @ varying[rows])[:, :, None] * waves.T[:, None]).reshape(
                len(own), n_varying
            )
            cross.append(vectors.T @ np.hstack([own @ inputs[rows], by_wave]))
            blocks.append(vectors.T * own.sum(axis=1) @ vectors)
        indexed = sparse.bsr_array(
            (np.array(blocks), np.arange(len(blocks)), np.arange(len(blocks) + 1))
        )
        if self._groups.shape[1]:
            groups = self._groups.T.tocsr()
            weighted = groups.multiply(by_row).tocsr()
            cross.append(np.hstack([weighted @ inputs, groups @ timed]))
            mixed = groups @ self._in_strata(expected, slice(None))
            indexed = sparse.block_array([[indexed, mixed.T], [mixed, weighted @ self._groups]])
        return Hessian(dense, np.vstack(cross), sparse.csr_array(indexed))


def cost_of(model: SurvivalModel, n_threads: int = 1) -> SurvivalCost | TermCost:
    """Return the cheapest cost that can express the model."""
    is_simple = model.is_plain or model.prior is None
    return (SurvivalCost if is_simple else TermCost)(model, n_threads)
