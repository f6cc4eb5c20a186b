"""The columns that a formula names, read as its variables."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leapnet._additive.formula.arithmetic import Tree, compute
from leapnet._additive.formula.expansion import Call, Symbol
from leapnet._additive.formula.syntax import VARIABLES, Formula, Node, nearest, spelled
from leapnet._data.columns import Table
from leapnet._data.features import Encoding
from leapnet._data.labels import label_text, respelled
from leapnet._data.messages import in_rows, listing
from leapnet._data.text import text_error
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats


class Variable(NamedTuple):
    """A :class:`Symbol` with its levels; ``place`` holds its columns in the encoding's matrix."""

    column: str
    is_log: bool
    levels: tuple[str, ...] | None
    place: slice
    computed: tuple[str, Tree] | None = None

    @property
    def label(self) -> str:
        """The name in reports."""
        return (
            Symbol(self.column, self.is_log, self.computed).label
            if self.is_derived
            else self.column
        )

    @property
    def is_derived(self) -> bool:
        """Whether it is a function of its column."""
        return self.is_log or self.computed is not None

    def width(self, is_full: bool = False) -> int:
        """Count its columns. If ``is_full``, the reference level has one too."""
        return len(self.levels or ()) if is_full else self.place.stop - self.place.start

    def names(self, is_full: bool) -> list[str]:
        """Label those columns."""
        if self.levels is None:
            return [self.label]
        return [f"{self.label}={level}" for level in self.levels[-self.width(is_full) :]]


@dataclass(frozen=True, eq=False)
class Values:
    """Some rows' variables by position: one column of numbers, or indicators of the later levels.

    Attributes
    ----------
    encoded : (rows, encoded columns) float
        In their own units.
    vector : callable
        Reads a column of the table as it is, for groups and the like.
    counted : (rows,) bool or None
        The rows whose weight is not 0, if there are others.
    """

    variables: tuple[Variable, ...]
    encoded: Floats
    vector: Callable[[str], Vector] = NotImplemented
    counted: Booleans | None = None

    def __getitem__(self, position: int) -> Floats:
        column, is_log, _, place, computed = self.variables[position]
        values = self.encoded[:, place]
        if computed:
            return _computed(*computed, values[:, 0], self.counted)[:, None]
        return logarithm(values[:, 0], column, self.counted)[:, None] if is_log else values

    def positions(self, symbols: Sequence[Symbol]) -> tuple[int, ...]:
        """Find some variables."""
        return tuple([self._positions[symbol] for symbol in symbols])

    def of(self, column: str) -> Floats:
        """Return a view of a column's encoded values."""
        return self.encoded[:, next(v.place for v in self.variables if v.column == column)]

    def along(self, column: str, grid: Floats) -> "Values":
        """Return the first row once for each row of ``grid``, with the column set to that."""
        values = Values(self.variables, self.encoded[[0] * len(grid)])
        values.of(column)[...] = grid
        return values

    def averaged(
        self, make: Callable[["Values"], Floats], share: Floats, column: str, grid: Floats
    ) -> Floats:
        """Return the means of some columns over the rows, with a column at each row of ``grid``."""
        changed, means = Values(self.variables, self.encoded.copy()), []
        for value in grid:
            changed.of(column)[...] = value
            means.append(share @ make(changed))
        return np.array(means)

    @cached_property
    def _positions(self) -> dict[tuple[Any, ...], int]:
        return {(v.column, v.is_log, v.computed): k for k, v in enumerate(self.variables)}


def _computed(label: str, tree: Tree, values: Floats, counted: Booleans | None) -> Floats:
    """Return some arithmetic on a column, which must be finite in the rows that count."""
    results = compute(tree, lambda _: values)
    results = results if counted is None else np.where(counted, results, 0.0)
    if (is_bad := ~np.isfinite(results)).any():
        raise ValueError(
            f"{label} is undefined or infinite {in_rows(is_bad)}, where the column holds "
            f"{listing(values[is_bad], 3)}. Correct those rows, or change the term."
        )
    return results


def logarithm(values: Floats, column: str, counted: Booleans | None) -> Floats:
    """Return the logarithms, which must exist in the rows that count."""
    if counted is not None:
        values = np.where(counted, values, 1.0)
    if (is_bad := values <= 0).any():
        raise ValueError(
            f"log({spelled(column)}) needs positive values, but column {column!r} is zero or "
            f"negative {in_rows(is_bad)}: {listing(values[is_bad], 3)}. Correct those rows, or "
            "use s(...), which copes with a skewed input as it is."
        )
    return np.log(values)


class Source:
    """A training table, whose columns are read when first needed and as ``C(...)`` declares."""

    def __init__(self, formula: Formula, X: Any, table: Table, weight: Floats) -> None:
        self._formula, self._X, self._table, self._weight = formula, X, table, weight
        self._positions = {name: index for index, name in enumerate(table.names)}
        self._vectors: dict[str, Vector] = {}
        self._counts: dict[str, int] = {}
        self.declared: dict[str, Node] = {}
        uses = list(_uses(formula.root))
        for node in uses:
            if node.kind == "C":
                first = self.declared.setdefault(node.column, node)
                if first.level is None:
                    self.declared[node.column] = node
                elif node.level not in (None, first.level):
                    message = f"{node.column!r} already has the reference {first.level!r}."
                    raise formula.error(node.at, f"{message} Choose one.")
        for node in uses:
            is_mixed = node.kind != "C" and node.column in self.declared
            if is_mixed and self.raw(node.column).levels is None:
                raise formula.error(
                    node.at,
                    f"{node.column!r} is used both as numbers and as categories. Write "
                    f"C({spelled(node.column)}) throughout, or copy the column to a new name.",
                )
            if node.kind in ("log", "I") and self.raw(node.column).levels is not None:
                raise formula.error(node.at, str(text_error(self.raw(node.column))))

    def read(
        self, calls: Sequence[Call], most_levels: int, trust: Collection[str], **reading: Any
    ) -> tuple[Encoding | None, Values]:
        """Learn the encoding of the terms' variables, and return it with their values."""
        table, counted = self._table, None if self._weight.all() else self._weight > 0
        places = {
            s: call.at for call in calls if call.kind in ("linear", "|") for s in call.symbols
        }
        used = {symbol.column: at for symbol, at in places.items()}
        if not used and (table.names or table.is_named):
            return None, Values((), np.empty((table.n_rows, 0)), self.filled, counted)
        positions = [k for k, name in enumerate(table.names) if name in used]
        is_whole = len(positions) == len(table.names) and not (table.is_named or self.declared)
        columns = [] if is_whole else table.columns(positions)
        vectors = {table.names[k]: v for k, v in zip(positions, columns, strict=False)}
        vectors |= {name: self.vector(name) for name in vectors.keys() & self.declared}
        n_levels = 0
        for name, vector in vectors.items():
            # Refuse before the indicators take up the memory. The encoding limits plain text.
            n_levels += len(np.unique(vector.values)) - 2 if vector.declared else 0
            if n_levels > most_levels:
                raise self._formula.too_wide(used[name], most_levels)
        encoding, encoded = Encoding.fit(
            self._X if is_whole else vectors,
            weight=self._weight,
            standardize=False,
            trust=[*trust, *self.declared],  # C(x) says that x is categories.
            **reading,
        )
        levels = dict(zip(encoding.columns, encoding.levels, strict=True))
        own = dict(zip(encoding.columns, encoding.places, strict=True))
        variables = tuple(
            Variable(name, is_log, levels[name], own[name], how) for name, is_log, how in places
        )
        return encoding, Values(variables, encoded, self.filled, counted)

    def raw(self, column: str) -> Vector:
        """Return a column as the table has it."""
        if column not in self._vectors:
            self._vectors[column] = self._table.column(self._positions[column]).merged()
        return self._vectors[column]

    def filled(self, column: str) -> Vector:
        """Return a column that must be complete, with the gaps in rows of weight 0 filled."""
        vector = self.raw(column)
        gaps = vector.gaps()
        if not (idle := gaps & (self._weight == 0)).any():
            return vector
        return replace(vector, values=np.where(idle, vector.values[gaps.argmin()], vector.values))

    def vector(self, column: str) -> Vector:
        """Return a column as the formula means it, with any chosen reference first."""
        if (node := self.declared.get(column)) is None:
            return self.raw(column)
        vector = self.raw(column).as_labels()
        assert vector.levels is not None
        order = np.arange(len(vector.levels))
        if node.level is not None:
            used = np.unique(vector.values[(vector.values >= 0) & (self._weight > 0)])
            positions = {label_text(vector.levels[index]): index for index in used}
            if (level := respelled([node.level], positions)[0]) not in positions:
                near = nearest(node.level, positions)
                raise self._formula.error(
                    node.at,
                    f"{column!r} has no rows of level {node.level[:80]!r}. "
                    f"{'' if near is None else f'Did you mean {near!r}? '}"
                    f"Its levels are {listing(positions, 12)}.",
                )
            order = np.argsort(order != positions[level], kind="stable")
        codes = np.append(np.argsort(order), -1)[vector.values]
        return replace(vector, values=codes, levels=vector.levels[order], declared=True)

    def n_numbers(self, column: str) -> int:
        """Count the different numbers in the rows that count; categories have none."""
        vector = self.raw(column)
        if vector.levels is not None or column in self.declared:
            return 0
        if column not in self._counts:
            counted = vector.values[~vector.gaps() & (self._weight > 0)]
            self._counts[column] = len(np.unique(counted))
        return self._counts[column]


def _uses(node: Node) -> list[Node]:
    """List the mentions of columns as inputs."""
    if node.kind in VARIABLES:
        return [node]
    if node.kind in ("-", "strata", "offset"):
        return []
    return [use for part in node.parts for use in _uses(part)]
