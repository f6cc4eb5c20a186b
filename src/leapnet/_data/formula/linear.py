"""Linear terms: R's treatment coding, and a basis for priors that no coding changes."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from leapnet._data.formula.layout import LinearTerm
from leapnet._data.formula.variables import Variable
from leapnet._data.moments import center_and_scale
from leapnet._typing import Floats, Integers

# The sd, among standardised columns, below which a direction is taken for rounding error.
_NULL_SD = 1e-7


@dataclass(frozen=True)
class Product:
    """How a linear term's columns are made.

    Attributes
    ----------
    factors : tuple of int
        Its variables. The levels of the first change fastest, as in R.
    is_full : tuple of bool
        Per factor: the reference level has a column too, as no earlier term stands in for it.
    margins : tuple of int
        The earlier terms that it contains, or that stand in for its reference levels.
    """

    factors: tuple[int, ...]
    is_full: tuple[bool, ...]
    margins: tuple[int, ...]

    def width(self, variables: Sequence[Variable]) -> int:
        """Count the columns, without making them."""
        return math.prod(map(len, self._parts(variables)))

    def names(self, variables: Sequence[Variable]) -> list[str]:
        """Label the columns."""
        names, *rest = self._parts(variables)
        for parts in rest:
            names = [f"{name}:{part}" for part in parts for name in names]
        return names

    def columns(self, variables: Sequence[Variable], values: Sequence[Floats]) -> Floats:
        """Make the columns from each variable's values."""
        blocks = []
        for factor, is_full in zip(self.factors, self.is_full, strict=True):
            block = values[factor]
            if is_full:
                block = np.column_stack([1 - block.sum(axis=1), block])
                block = block[:, : len(variables[factor].levels or ())]
            blocks.append(block)
        product, *rest = blocks
        for block in rest:
            product = np.hstack([product * column[:, None] for column in block.T])
        return product

    def _parts(self, variables: Sequence[Variable]) -> list[list[str]]:
        parts = []
        for factor, is_full in zip(self.factors, self.is_full, strict=True):
            label, levels = variables[factor].label, variables[factor].levels
            shown = levels if is_full or levels is None else levels[1:] or levels
            parts.append([label] if shown is None else [f"{label}={level}" for level in shown])
        return parts


def code_terms(terms: Sequence[tuple[int, ...]], variables: Sequence[Variable]) -> list[Product]:
    """Choose the coding of each term's factors. The terms come in order of degree."""
    index = {frozenset(factors): position for position, factors in enumerate(terms)}
    # The first term whose columns, with those of its margins, span each set of variables.
    spanned_by: dict[frozenset[int], int | None] = {frozenset(): None}
    products: list[Product] = []
    for position, factors in enumerate(terms):
        whole = frozenset(factors)
        categorical = [factor for factor in factors if variables[factor].levels is not None]
        is_full = tuple(f in categorical and whole - {f} not in spanned_by for f in factors)
        margins = {index[part] for part in _subsets(factors) if part != whole and part in index}
        for factor in categorical:
            if (other := spanned_by.get(whole - {factor})) is not None:
                margins |= {other, *products[other].margins}
        products.append(Product(factors, is_full, tuple(sorted(margins))))
        for dropped in _subsets(categorical):
            spanned_by.setdefault(whole - dropped, position)
    return products


def linear_columns(
    products: Sequence[Product],
    variables: Sequence[Variable],
    values: Sequence[Floats],
    n_rows: int,
) -> Floats:
    """Return all the terms' columns, as a new matrix in C order."""
    blocks = [product.columns(variables, values) for product in products]
    return np.ascontiguousarray(np.hstack([np.empty((n_rows, 0)), *blocks]))


def prior_basis(
    terms: Sequence[LinearTerm],
    products: Sequence[Product],
    linear: Floats,
    weight: Floats | None,
    fixed: Collection[str],
) -> tuple[Floats, Integers]:
    """Return the map from independent scores to coefficients, and each score's term."""
    width = linear.shape[1]
    basis, owner = np.zeros((width, width)), np.zeros(width, dtype=np.intp)
    center, sd, constant = center_and_scale(linear, weight)
    root = np.sqrt(1 / len(linear) if weight is None else weight[:, None] / weight.sum())
    varying = [
        [j for j in range(t.columns.start, t.columns.stop) if not constant[j]] for t in terms
    ]
    rank = 0
    for index, (term, product, own) in enumerate(zip(terms, products, varying, strict=True)):
        lower = [j for k in product.margins if terms[k].label not in fixed for j in varying[k]]
        block: Floats
        if term.label in fixed or not own:
            lower, block = [], np.eye(len(own))
        elif len(own) == 1 and not lower:
            block = 1 / sd[own, None]
        else:
            rows = (linear[:, lower + own] - center[lower + own]) * root
            block = _whitened_residual(np.asarray(np.linalg.qr(rows, mode="r")), len(lower))
        scores = slice(rank, rank + block.shape[1])
        basis[lower + own, scores], owner[scores] = block, index
        rank = scores.stop
    return np.ascontiguousarray(basis[:, :rank]), owner[:rank]


def _whitened_residual(columns: Floats, n_lower: int) -> Floats:
    """Return orthonormal combinations of the columns that are orthogonal to the first ones."""
    lower, own = columns[:, :n_lower], columns[:, n_lower:]
    fit = np.linalg.lstsq(lower, own, rcond=_NULL_SD)[0]
    _, sds, directions = np.linalg.svd(own - lower @ fit, full_matrices=False)
    whitening = directions[sds > _NULL_SD].T / sds[sds > _NULL_SD]
    return np.vstack([-fit @ whitening, whitening])


def _subsets(items: Sequence[int]) -> Iterator[frozenset[int]]:
    return (frozenset(part) for size in range(len(items) + 1) for part in combinations(items, size))
