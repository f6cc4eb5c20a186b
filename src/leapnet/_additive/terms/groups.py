"""``(1 + x | g)`` and its kin: effects for each level of a column, under learnt sds.

Each column of effects is a term of its own. Those that are correlated share a ``tie``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from hashlib import blake2b
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leapnet._additive.formula.expansion import Call, Grouping
from leapnet._additive.formula.syntax import spelled
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._additive.terms.features import level_codes, level_order
from leapnet._additive.terms.linear import LinearTerm, code_terms
from leapnet._additive.terms.strata import distinct_rows, find_cells
from leapnet._data.labels import as_read, label_text
from leapnet._data.messages import refuse
from leapnet._data.moments import center_and_scale
from leapnet._data.targets import match_groups, read_groups
from leapnet._data.vectors import Vector
from leapnet._io.tree import Record
from leapnet._typing import Booleans, Floats, Integers
from leapnet.priors import HalfT

MAX_TIED = 20
# This many sds from an input's mean, the intercept at zero and the slope cannot be independent.
_FARTHEST_ZERO = 4.0
# The share of a column's size that must be left when the columns before it are taken out.
_LEAST_RESIDUAL = 1e-9


class GroupSet(NamedTuple):
    """The group terms whose effects are correlated, or one that is independent.

    Attributes
    ----------
    group, tie : str
    positions : tuple of int
        Among the design's group terms.
    labels : tuple of str
        Of the effects in lme4's coding: ``1`` for the intercept, and then the slopes.
    matrix : (effects, effects) float
        Those effects are ``matrix @ weights``, for one group's weights in the terms.
    """

    group: str
    tie: str
    positions: tuple[int, ...]
    labels: tuple[str, ...]
    matrix: Floats

    @classmethod
    def all_of(cls, terms: Sequence["Groups"]) -> list[Self]:
        """Sort a design's group terms into sets."""
        members: dict[str, list[int]] = {}
        for position, term in enumerate(terms):
            members.setdefault(term.tie or term.name, []).append(position)
        sets = []
        for positions in members.values():
            own = [terms[position] for position in positions]
            matrix = np.array([(t.mix if t.tie else np.ones(1)) / t.scale for t in own]).T  # type: ignore[operator]
            labels = tuple(term.slope or "1" for term in own)
            sets.append(cls(own[0].column, own[0].tie, tuple(positions), labels, matrix))
        return sets

    @property
    def sd_labels(self) -> list[str]:
        """The name of each effect's sd."""
        return [f"sd({'' if x == '1' else f'{x} | '}{self.group})" for x in self.labels]

    @property
    def cor_labels(self) -> list[str]:
        """The name of each correlation, in the order of ``np.triu_indices(k, 1)``."""
        return [f"cor({a}, {b} | {self.group})" for a, b in combinations(self.labels, 2)]


@dataclass(frozen=True, eq=False)
class Groups(Term, kind="|"):
    """An effect for each group, which multiplies some column less ``origin``, over ``scale``.

    Attributes
    ----------
    column : str
        The column of groups, or several joined by colons.
    levels : ndarray
    slope : str or None
        The label of the effect, unless it is the intercept.
    products, mix
        The column is ``mix`` times those of ``products``, after any intercept. Without them it is
        the table's column ``slope``, or one.
    factors, cells
        With several columns of groups: each one's labels, and their positions in each level.
    tie, text : str
        The name of the correlated set that it is in, if any; the term as it was written.
    """

    column: str
    levels: NDArray[Any]
    scale: float
    slope: str | None
    origin: float
    products: tuple[LinearTerm, ...] = ()
    mix: Floats | None = None
    factors: tuple[NDArray[Any], ...] = ()
    cells: Integers | None = None
    tie: str = ""
    text: str = ""

    slot = "groups"

    @classmethod
    def learn(cls, call: Call, data: Training) -> list[Self]:
        by = call.by
        assert isinstance(by, Grouping)
        read = [read_groups(data.values.vector(c), "group", weight=data.share) for c in by.columns]
        group, variables = ":".join(by.columns), (*by.columns, *call.columns)
        term = cls(group, variables, group, read[0][1], 1.0, None, 0.0, text=call.text)
        if len(read) > 1:
            cells, _ = distinct_rows([codes[data.share > 0] for codes, _ in read])
            factors = tuple(levels for _, levels in read)
            texts = [np.array([*map(label_text, levels)], dtype=object) for levels in factors]
            parts = [own[codes] for own, codes in zip(texts, cells.T, strict=True)]
            levels = reduce(lambda left, right: left + ":" + right, parts)
            term = replace(term, levels=levels, factors=factors, cells=cells)
        return term._with_slopes(call, by, data) if by.slopes else [term]

    def evaluate(self, values: Values) -> tuple[Integers, Floats, Integers]:
        """Return the rows' ``groups``, ``slopes`` and ``new_groups``."""
        slopes = (self._column(values) - self.origin) / self.scale
        vectors = [values.vector(column) for column in self.columns]
        pairs = zip(vectors, self.factors or [self.levels], strict=True)
        found = [match_groups(vector, levels, "group") for vector, levels in pairs]
        codes = found[0] if self.cells is None else find_cells(found, self.cells)
        keys = [_label_keys(vector, codes < 0) for vector in vectors]
        return codes, slopes, reduce(lambda left, right: (31 * left + right) % 2**56, keys)

    def unknown(self, values: Values) -> tuple[Integers, Floats, Integers]:
        """Do the same for rows that do not name their groups."""
        slopes = (self._column(values) - self.origin) / self.scale
        return np.full(len(slopes), -1, np.intp), slopes, np.zeros(len(slopes), np.int64)

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that make the groups."""
        return self.variables[: len(self.factors) or 1]

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def name(self) -> str:
        return f"(1 | {self.label})" if self.slope is None else f"(0 + {self.label})"

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.text, self.tie)))

    @property
    def prior(self) -> HalfT:
        return HalfT(3.0, 2.5)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        products = tuple(LinearTerm(*each) for each in record.get("products", ()))
        fields: Record = record | {"products": products}
        return cls(**fields)

    def _column(self, values: Values) -> Floats:
        if self.mix is not None:
            return _side_by_side(self.products, values, len(self.mix)) @ self.mix
        return values.of(self.slope)[:, 0] if self.slope else np.ones(len(values.encoded))

    def _with_slopes(self, call: Call, by: Grouping, data: Training) -> list[Self]:
        """Return this term once for each column of effects."""
        slopes = [Call("linear", symbols, at=call.at) for symbols in by.slopes]
        own = [data.values.variables[k] for k in data.values.positions(call.symbols)]
        is_single = all(v.width() == 1 and (v.levels is None or by.has_partner) for v in own)
        if by.has_partner:
            _check_pivots(call, self.column, data)
        if is_single and len(slopes) == 1 and not by.has_intercept:
            return [self._independent(slopes[0], data)]
        width = int(by.has_intercept)

        def count(n_columns: int, _: Call) -> None:
            nonlocal width
            if (width := width + n_columns) > MAX_TIED:
                message = f"A group term can have {MAX_TIED} correlated effects. Use fewer, or "
                raise data.formula.error(call.at, f"{message}(1 | g:f) for a factor f.")

        products = tuple(code_terms(slopes, data, count, by.has_intercept))
        names = [name for term in products for name in term.names(data.values.variables)]
        effects = " + ".join([str(int(by.has_intercept)), *(slope.label for slope in slopes)])
        tied = replace(self, products=products, tie=f"({effects} | {self.column})")
        if (mixes := _standardising(products, width, data)) is None:
            raise data.formula.error(
                call.at,
                f"The effects of {call.text} are constant or linear in each other, so the data "
                "cannot tell how each varies. Drop one.",
            )
        return [
            replace(tied, label=f"{x} | {self.column}" if x else self.column, slope=x, mix=mix)
            for x, mix in zip([None] * by.has_intercept + [*names], mixes, strict=True)
        ]

    def _independent(self, slope: Call, data: Training) -> Self:
        """Return one slope. Two levels lie on either side of its pivot, so neither is special."""
        term = replace(self, label=f"{slope.label} | {self.column}", slope=slope.label)
        factors = data.values.positions(slope.symbols)
        own = [data.values.variables[k] for k in factors]
        is_full = tuple(len(variable.levels or ()) == 2 for variable in own)
        if len(own) == 1 and not own[0].is_derived:
            term = replace(term, origin=0.5 * is_full[0])
        else:
            mix = reduce(np.kron, [np.array([-0.5, 0.5] if two else [1.0]) for two in is_full])
            coding = slice(0, len(mix)), slope.columns, False, factors, is_full, ()
            term = replace(term, products=(LinearTerm(slope.label, *coding),), mix=mix)
        column = term._column(data.values)[:, None] - term.origin
        mean, sd, constant = center_and_scale(column, data.share)
        return replace(term, scale=float(np.hypot(mean, sd * ~constant)[0]) or 1.0)


def _side_by_side(products: Sequence[LinearTerm], values: Values, width: int) -> Floats:
    """Return the products' columns, after a column of ones if ``width`` leaves room for it."""
    ones = np.ones((len(values.encoded), width - products[-1].columns.stop))
    return np.hstack([ones, *(product.evaluate(values) for product in products)])


def _standardising(products: Sequence[LinearTerm], width: int, data: Training) -> Floats | None:
    """Return the mixes of lme4's columns that no origin, unit or reference level changes.

    Each has a mean square of one, and is free of the intercept and of the terms that it contains.
    """
    values, root = data.values, np.sqrt(data.share)[:, None]
    ordered = replace(values, encoded=values.encoded.copy())
    for k in {k for product in products for k in product.factors}:
        if len(levels := values.variables[k].levels or ()) > 1:
            codes = level_codes(values[k])
            ordered[k][...] = codes[:, None] == level_order(data, codes)[1 : len(levels)]
    given, columns = (root * _side_by_side(products, each, width) for each in (values, ordered))
    sizes, first = np.linalg.norm(given, axis=0), width - products[-1].columns.stop
    if not sizes.all() or np.linalg.matrix_rank(given / sizes, _LEAST_RESIDUAL) < width:
        return None
    places = [range(first + p.columns.start, first + p.columns.stop) for p in products]
    for product, own in zip(products, places, strict=True):
        block = [*range(first), *(j for k in product.margins for j in places[k]), *own]
        basis, triangle = np.linalg.qr(columns[:, block])
        columns[:, own] = (basis * np.sign(triangle.diagonal()))[:, -len(own) :]
    mixes = np.linalg.lstsq(given / sizes, columns)[0].T / sizes
    mixes[:first] = np.eye(first, width)
    return np.ascontiguousarray(mixes)


def _check_pivots(call: Call, group: str, data: Training) -> None:
    """Refuse a slope that is independent of the intercept at a zero far from the data."""
    for symbol, k in zip(call.symbols, data.values.positions(call.symbols), strict=True):
        values = data.values[k][data.share > 0]
        mean, sd, constant = (x[0] for x in center_and_scale(values, data.share[data.share > 0]))
        low, high, x = values.min(), values.max(), spelled(symbol.column)
        if low * high > 0 and abs(mean) > _FARTHEST_ZERO * sd and not constant:
            x = symbol.label if symbol.is_log or symbol.computed else x
            refuse(
                f"Independent intercepts and slopes for {group} pivot where {x} is 0, but it runs "
                f"from {low:.4g} to {high:.4g}, so the slopes' sd would be far too small. Write "
                f"(1 + {x} | {group}), which no origin changes, or centre {x} in the table.",
                [symbol.column],
                data.trust,
            )


def _label_keys(vector: Vector, wanted: Booleans) -> Integers:
    """Return a hash of the wanted rows' labels. As in matching, 12 is 12.0 but not "12"."""
    if not wanted.any():
        return np.zeros(len(wanted), dtype=np.int64)
    labels = vector.as_labels()
    assert labels.levels is not None
    keys = np.zeros(len(labels.levels), dtype=np.int64)
    for code in np.unique(labels.values[wanted]):
        label = as_read(labels.levels[code])
        text = ascii((isinstance(label, str), label_text(label)))
        keys[code] = int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "little")
    return keys[labels.values]
