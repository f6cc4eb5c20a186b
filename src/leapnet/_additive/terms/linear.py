"""Linear terms: the columns of R's treatment coding."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod
from typing import NamedTuple, Self

import numpy as np

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values, Variable
from leapnet._additive.terms.base import Training
from leapnet._additive.terms.strata import aliased_within
from leapnet._data.features import Encoding
from leapnet._data.messages import is_trusted, listing, warn
from leapnet._data.moments import aliased_columns, center_and_scale
from leapnet._data.oddities import warn_of_gross_errors
from leapnet._data.passes import standardise
from leapnet._io.tree import Record, pick
from leapnet._typing import Booleans, Floats, Integers

# What every main effect has; there may be tens of thousands.
_AGAINST_REFERENCE: tuple[bool, ...] = (False,)
_NO_MARGINS: set[int] = set()


class LinearTerm(NamedTuple):
    """A run of the linear columns: one variable, or the product of several.

    Attributes
    ----------
    variables : tuple of str
        The table's columns behind it.
    factors : tuple of int
        Its variables. The levels of the first change fastest, as in R.
    is_full : tuple of bool
        Per factor: the reference level has a column too, as no earlier term stands in for it.
    margins : tuple of int
        The earlier terms that it contains, or that stand in for its reference levels.
    is_dotted : bool
        Whether only a ``.`` brought it in.
    """

    label: str
    columns: slice
    variables: tuple[str, ...]
    is_ridge: bool
    factors: tuple[int, ...]
    is_full: tuple[bool, ...]
    margins: tuple[int, ...]
    is_dotted: bool = False

    def names(self, variables: Sequence[Variable]) -> list[str]:
        """Label the columns."""
        names, *rest = map(Variable.names, (variables[k] for k in self.factors), self.is_full)
        for parts in rest:
            names = [f"{name}:{part}" for part in parts for name in names]
        return names

    def evaluate(self, values: Values) -> Floats:
        """Make the columns, in their own units."""
        blocks = []
        for factor, is_full in zip(self.factors, self.is_full, strict=True):
            block = values[factor]
            if is_full:
                block = np.column_stack([1 - block.sum(axis=1), block])
                block = block[:, : values.variables[factor].width(is_full)]
            blocks.append(block)
        product, *rest = blocks
        for block in rest:
            product = np.hstack([product * column[:, None] for column in block.T])
        return product


@dataclass(frozen=True, eq=False)
class Linear:
    """All the linear terms, whose columns are ``(columns - center) / scale``.

    Attributes
    ----------
    names, center, scale, constant, aliased
        Per column, as in :class:`Encoding`. A column is also aliased if it is linear in earlier
        ones and the strata. A constant one is zero in the training rows, but not in others.
    """

    terms: tuple[LinearTerm, ...]
    names: tuple[str, ...]
    center: Floats
    scale: Floats
    constant: Booleans
    aliased: Booleans

    @classmethod
    def fit(
        cls,
        terms: Sequence[LinearTerm],
        values: Values,
        encoding: Encoding | None,
        weight: Floats,
        stratum: Integers | None,
        trust: Collection[str],
        has_intercept: bool,
    ) -> tuple[Self, Floats]:
        """Learn the scales, and return the columns too. They may overwrite the ``values``."""
        columns = _columns(terms, values)
        center, scale, constant = center_and_scale(columns, weight)
        if not has_intercept:
            names = tuple(name for term in terms for name in term.names(values.variables))
            # Beside their negatives, columns have a mean of zero and keep their dependences.
            mirrored, twice = np.vstack([columns, -columns]), np.tile(weight, 2)
            _, size, is_zero = center_and_scale(mirrored, twice)
            aliased = aliased_columns(mirrored, twice, 0 * size, size, is_zero)
        elif encoding is not None and columns is values.encoded:
            names, aliased = encoding.names, encoding.aliased
        else:
            names = tuple(name for term in terms for name in term.names(values.variables))
            aliased = aliased_columns(columns, weight, center, scale, constant)
        if stratum is not None:
            aliased = aliased_within(stratum, (columns - center) / scale, weight, constant)
        _warn_of_redundancy(names, (constant if has_intercept else is_zero) | aliased, encoding)
        checked = [
            None if is_constant or (trust and is_trusted([name], trust)) else name
            for name, is_constant in zip(names, constant.tolist(), strict=True)
        ]
        warn_of_gross_errors(checked, columns, weight, center, scale)
        if not has_intercept:
            center, constant = 0 * center, is_zero
            # A level of each row makes up for the intercept, so that the others' spread counts.
            scale = scale if any(all(term.is_full) for term in terms) else size
        linear = cls(tuple(terms), names, center, scale, constant, aliased)
        linear.standardised(columns)[:, constant] = 0
        return linear, columns

    def columns(self, values: Values) -> Floats:
        """Make the columns of new rows. They may overwrite the ``values``."""
        return self.standardised(_columns(self.terms, values))

    def standardised(self, columns: Floats) -> Floats:
        """Standardise columns in place."""
        standardise(columns, self.center, self.scale)
        return columns

    @cached_property
    def source(self) -> tuple[str, ...]:
        """The label of the term behind each column."""
        return tuple(term.label for term in self.terms for _ in self.names[term.columns])

    def record(self) -> Record:
        """Return plain values and arrays, for a file."""
        terms = {"terms": [tuple(term) for term in self.terms]}
        return terms | pick(self, "names", "center", "scale", "constant", "aliased")

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return stored terms."""
        fields: Record = record | {"terms": tuple(LinearTerm(*term) for term in record["terms"])}
        return cls(**fields)


def code_terms(
    calls: Sequence[Call], data: Training, count: Callable[[int, Call], None], has_intercept: bool
) -> list[LinearTerm]:
    """Choose the coding of each term's factors, and ``count`` its columns.

    The terms come in order of degree. Without an intercept, the first category has all its levels.
    """
    variables, terms, start = data.values.variables, list[LinearTerm](), 0
    all_factors = [data.values.positions(call.symbols) for call in calls]
    crossed = {factor for factors in all_factors if len(factors) > 1 for factor in factors}
    index = {frozenset(own): k for k, own in enumerate(all_factors) if own[0] in crossed}
    # The first term whose columns, with those of its margins, span each set of variables.
    spanned_by: dict[frozenset[int], int | None] = {frozenset(): None} if has_intercept else {}
    spanned_by |= {whole: position for whole, position in index.items() if len(whole) == 1}
    # A function of a column contains the column's earlier terms, as a square contains the line.
    derived: dict[str, list[int]] = {v.column: [] for v in variables if v.computed or v.is_log}
    for position, (call, factors) in enumerate(zip(calls, all_factors, strict=True)):
        first = variables[factors[0]]
        is_full, margins, width = _AGAINST_REFERENCE, _NO_MARGINS, first.width()
        if len(factors) > 1:
            whole = frozenset(factors)
            categorical = [factor for factor in factors if variables[factor].levels is not None]
            is_full = tuple(f in categorical and whole - {f} not in spanned_by for f in factors)
            margins = {index[part] for part in _subsets(factors) if part != whole and part in index}
            for factor in categorical:
                if (other := spanned_by.get(whole - {factor})) is not None:
                    margins |= {other, *terms[other].margins}
            for dropped in _subsets(categorical):
                spanned_by.setdefault(whole - dropped, position)
            width = prod(map(Variable.width, (variables[k] for k in factors), is_full))
        elif first.column in derived:
            margins = set(derived[first.column])
            derived[first.column].append(position)
        elif first.levels is not None and frozenset() not in spanned_by:
            is_full, width, spanned_by[frozenset()] = (True,), first.width(True), position
        count(width, call)
        place, coding = slice(start, start := start + width), (is_full, tuple(sorted(margins)))
        terms.append(
            LinearTerm(
                call.label, place, call.columns, call.is_ridge, factors, *coding, bool(call.dotted)
            )
        )
    labels = Counter(term.label for term in terms)
    for call, term in zip(calls[::-1], terms[::-1], strict=True):
        if labels[term.label] > 1:
            message = f"Two terms would be labelled {term.label!r}. Rename that column."
            raise data.formula.error(call.at, message)
    return terms


def _columns(terms: Sequence[LinearTerm], values: Values) -> Floats:
    """Return all the terms' columns. If they are the encoded ones, they are not copied."""
    width = terms[-1].columns.stop if terms else 0
    firsts = (values.variables[term.factors[0]] for term in terms)
    if width == values.encoded.shape[1] and all(
        len(term.factors) == 1 and first.place == term.columns and not first.is_derived
        for term, first in zip(terms, firsts, strict=True)
    ):
        return values.encoded
    columns = np.empty((len(values.encoded), width))
    for term in terms:
        columns[:, term.columns] = term.evaluate(values)
    return columns


def _subsets(items: Sequence[int]) -> Iterator[frozenset[int]]:
    return (frozenset(part) for size in range(len(items) + 1) for part in combinations(items, size))


def _warn_of_redundancy(
    names: Sequence[str], is_redundant: Booleans, encoding: Encoding | None
) -> None:
    """Report the redundant columns that the encoding has not reported already."""
    found = [names[k] for k in np.flatnonzero(is_redundant).tolist()]
    if found and encoding is not None:
        reported = set(np.array(encoding.names, dtype=object)[encoding.constant | encoding.aliased])
        found = [name for name in found if name not in reported]
    if found:
        warn(
            "Some of the formula's columns are constant, or linear in earlier ones and any strata: "
            f"{listing(found, 12)}. The data cannot tell their own effects. Write a * b for a:b, "
            "merge levels whose combinations have no rows, or drop the term."
        )
