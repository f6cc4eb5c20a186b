"""The columns that a formula names, read as its variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leapnet._data.columns import Table
from leapnet._data.features import Encoding
from leapnet._data.formula.syntax import Formula, Node, nearest, spelled
from leapnet._data.formula.terms import Symbol
from leapnet._data.labels import label_text, respelled
from leapnet._data.messages import in_rows, listing
from leapnet._data.text import text_error
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats


@dataclass(frozen=True)
class Variable:
    """A column or its logarithm; ``place`` holds its columns in the encoding's matrix."""

    column: str
    is_log: bool
    levels: tuple[str, ...] | None
    place: slice

    @property
    def label(self) -> str:
        """The name in reports."""
        return Symbol(self.column, self.is_log).label

    def values(self, encoded: Floats, counted: Booleans | None = None) -> Floats:
        """Return one column of numbers, or the indicators of the levels after the first."""
        values = encoded[:, self.place]
        return logarithm(values[:, 0], self.column, counted)[:, None] if self.is_log else values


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


def locate_variables(symbols: Sequence[Symbol], encoding: Encoding) -> tuple[Variable, ...]:
    """Find each symbol in an encoding."""
    places: dict[str, slice] = {}
    for index, column in enumerate(encoding.source):
        places[column] = slice(places[column].start if column in places else index, index + 1)
    levels = dict(zip(encoding.columns, encoding.levels, strict=True))
    return tuple(Variable(name, is_log, levels[name], places[name]) for name, is_log in symbols)


class Source:
    """A training table, whose columns are read when first needed and as ``C(...)`` declares."""

    def __init__(self, formula: Formula, table: Table, weight: Floats) -> None:
        self._formula, self._table, self._weight = formula, table, weight
        self._positions = {name: index for index, name in enumerate(table.names)}
        self._vectors: dict[str, Vector] = {}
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
            if node.kind == "log" and self.raw(node.column).levels is not None:
                raise formula.error(node.at, str(text_error(self.raw(node.column))))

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
        return len(np.unique(vector.values[~vector.gaps() & (self._weight > 0)]))


def as_column(vector: Vector) -> Vector:
    """Return a vector in a form that a table can hold, which is as it is."""
    return vector


def _uses(node: Node) -> list[Node]:
    """List the mentions of columns as inputs."""
    if node.kind in ("name", "log", "C"):
        return [node]
    if node.kind in ("-", "strata", "offset"):
        return []
    return [use for part in node.parts for use in _uses(part)]
