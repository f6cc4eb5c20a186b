"""The span of the training rows, in which a model with more inputs than rows is fitted.

Coefficients with one Gaussian prior may be rotated at will. Those along the rows' span then carry
the whole likelihood, and those outside it keep their prior given its precision. So fits hold only
the first, and the others are drawn when they are needed, always from the same random numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._data.contrasts import Contrasts
from leapnet._io.tree import Record, pick
from leapnet._memory import row_blocks
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats, Integers

# With less than this share of the largest variance, a direction would count as aliased anyway.
_LEAST_VARIANCE = 2e-10
# A row with less than this share of its length outside the span lies in it.
_LEAST_REMAINDER = 1e-9
_BLOCK_VALUES = 1 << 21
# Sets these streams apart from those that a fit spawns from the same entropy.
_STREAM = 0x5BA2


@dataclass(frozen=True, eq=False)
class Span:
    """The map between all the inputs and the narrow ones that a model sees.

    The narrow inputs are the columns ``kept``, with the first of the wide ones replaced by the
    rows' coordinates in the span.

    Attributes
    ----------
    inputs : (rows, inputs) float
        All of the training rows'.
    wide, kept : int
        Ascending positions among those.
    mixing : (rows, directions) float
        Each direction as a combination of the rows.
    entropy : int
        Seeds the draws outside the span.
    contrasts : Contrasts
        Of the categories among the wide inputs. The span is that of the rows under them.
    stored_directions : (wide, directions) float or None
        What stands in for the rows, in a model saved without them.
    """

    inputs: Floats
    wide: Integers
    kept: Integers
    mixing: Floats
    entropy: int
    contrasts: Contrasts
    stored_directions: Floats | None = None

    @classmethod
    def of(
        cls, inputs: Floats, wide: Integers, others: Integers, entropy: int, contrasts: Contrasts
    ) -> Self:
        """Find the span of the columns ``wide``. Those in neither list get coefficients of zero."""
        block = contrasts.inputs(inputs[:, wide])
        with one_blas_thread():
            squares, vectors = np.linalg.eigh(block @ block.T)
        used = np.flatnonzero(squares > _LEAST_VARIANCE * squares[-1])[::-1]
        mixing = np.ascontiguousarray(vectors[:, used] / np.sqrt(squares[used]))
        return cls(inputs, wide, np.union1d(others, wide[: len(used)]), mixing, entropy, contrasts)

    @cached_property
    def directions(self) -> Floats:
        """The (wide, directions) orthonormal basis."""
        if self.stored_directions is not None:
            return self.stored_directions
        with one_blas_thread():
            return self.contrasts.inputs(self.inputs[:, self.wide]).T @ self.mixing

    @cached_property
    def loadings(self) -> Floats:
        """The (wide, directions) coefficients that each direction stands for."""
        return self.contrasts.coefficients(self.directions.T).T

    @cached_property
    def places(self) -> Integers:
        """The positions of the span's coordinates among the narrow inputs."""
        return np.searchsorted(self.kept, self.wide[: self.mixing.shape[1]])

    @cached_property
    def outside_variances(self) -> Floats:
        """Each wide coefficient's prior variance outside the span, under a precision of one."""
        variances = np.ones(len(self.wide))
        for factor in self.contrasts.factors:
            variances[factor.place] = 2 * (factor.scale / factor.size) ** 2
        return np.maximum(variances - np.einsum("ij,ij->i", self.loadings, self.loadings), 0)

    def without_rows(self) -> Self:
        """Return the span with its directions, from which no row can be computed."""
        none = {"inputs": self.inputs[:0].copy(), "mixing": self.mixing[:0].copy()}
        return replace(self, stored_directions=self.directions, **none)  # type: ignore[arg-type]

    def record(self) -> Record:
        """Return what :meth:`from_record` needs, beside the inputs."""
        record = pick(self, "wide", "kept", "mixing", "entropy", "stored_directions")
        return record | {"contrasts": self.contrasts.record()}

    @classmethod
    def from_record(cls, inputs: Floats, record: Record) -> Self:
        """Return a stored span."""
        fields: Record = record | {"contrasts": Contrasts.from_record(record["contrasts"])}
        return cls(inputs, **fields)

    def names(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the names of the narrow linear inputs, given those of all."""
        directions = {place: f"direction {k + 1}" for k, place in enumerate(self.places.tolist())}
        kept = self.kept[self.kept < len(names)]
        return tuple(directions.get(place, names[column]) for place, column in enumerate(kept))

    def narrow(self, inputs: Floats) -> Floats:
        """Return the narrow inputs of some rows."""
        narrow = np.ascontiguousarray(inputs[:, self.kept])
        with one_blas_thread():
            narrow[:, self.places] = inputs[:, self.wide] @ self.loadings
        return narrow

    def project(self, rows: Rows) -> "ProjectedRows":
        """Return new rows as the model sees them."""
        parts: dict[str, Any] = vars(rows) | {"inputs": self.narrow(rows.inputs)}
        return ProjectedRows(
            **parts, remainders=Remainders(self, rows.inputs), positions=np.arange(len(rows))
        )

    def widen(self, coef: Floats, n_linear: int) -> Floats:
        """Return narrow (..., linear) coefficients as all ``n_linear``, with nothing outside."""
        widened = np.zeros((*coef.shape[:-1], n_linear))
        widened[..., self.kept[: coef.shape[-1]]] = coef
        with one_blas_thread():
            widened[..., self.wide] = np.tensordot(coef[..., self.places], self.loadings.T, 1)
        return widened

    def prior_draws(self, sds: Floats) -> Iterator[tuple[tuple[int, slice], Floats]]:
        """Yield runs of a chain's draws, with (draw, unit, wide) coefficients from their prior.

        ``sds`` is (chain, draw, unit). A longer chain begins with the same numbers.
        """
        n_chains, n_draws, n_units = sds.shape
        for chain in range(n_chains):
            seed = np.random.SeedSequence(self.entropy, spawn_key=(_STREAM, chain))
            rng = np.random.Generator(np.random.SFC64(seed))
            for draws in row_blocks(n_draws, n_units * len(self.wide), size=_BLOCK_VALUES):
                own = sds[chain, draws]
                coef = rng.standard_normal((*own.shape, len(self.wide)))
                coef *= own[..., None]
                yield (chain, draws), coef

    def outside(self, values: Floats) -> Floats:
        """Return the part of (..., wide) values that lies outside the span."""
        with one_blas_thread():
            inside = np.tensordot(values, self.directions, 1)
            return values - np.tensordot(inside, self.directions.T, 1)


class Remainders:
    """What some new rows have outside the span. Drawing for all of them at once is cheapest."""

    def __init__(self, span: Span, inputs: Floats) -> None:
        self._span, self._inputs = span, inputs
        self._effects: Floats | None = None

    def effects(self, sds: Floats) -> Floats:
        """Return its (units, rows, draws) effect, under the one fit that the rows were read for."""
        if self._effects is None:
            self._effects = self._drawn(sds)
        return self._effects

    def _drawn(self, sds: Floats) -> Floats:
        inputs = self._span.contrasts.inputs(self._inputs[:, self._span.wide])
        remainders = self._span.outside(inputs)
        lengths = np.linalg.norm(inputs, axis=1)
        is_new = np.linalg.norm(remainders, axis=1) > _LEAST_REMAINDER * lengths
        effects = np.zeros((*sds.shape, len(inputs)))
        if is_new.any() and sds.any():
            remainders = remainders[is_new].T
            with one_blas_thread():
                for draws, coef in self._span.prior_draws(sds):
                    effects[draws][..., is_new] = np.tensordot(coef, remainders, 1)
        return effects.reshape(sds.shape[0] * sds.shape[1], *effects.shape[2:]).transpose(1, 2, 0)


@dataclass(frozen=True, eq=False)
class ProjectedRows(Rows):
    """New rows with narrow inputs, and their positions among some remainders."""

    remainders: Remainders
    positions: Integers

    def take(self, rows: Any) -> "ProjectedRows":
        parts = dict(vars(self))
        remainders, positions = parts.pop("remainders"), parts.pop("positions")
        taken = vars(Rows(**parts).take(rows))
        return ProjectedRows(**taken, remainders=remainders, positions=positions[rows])
