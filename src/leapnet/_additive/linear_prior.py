"""A basis for a linear term's prior that no coding, shift or scale changes."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from leapnet._additive.formula.variables import Values, Variable
from leapnet._additive.terms.linear import Linear, LinearTerm
from leapnet._data.contrasts import Contrasts
from leapnet._data.limits import check_n_cells
from leapnet._typing import Floats

# The sd, among standardised columns, below which a direction is taken for rounding error.
_NULL_SD = 1e-7
# What a unit weight adds to an empty cell: as much as it adds to the contrast of two equal arms.
_EMPTY_CELL_SD = 2.0


def term_basis(
    term: LinearTerm,
    linear: Linear,
    variables: Sequence[Variable],
    inputs: Floats,
    weight: Floats,
    fixed: Collection[str],
) -> tuple[list[int], Floats]:
    """Return some columns and ``B``, where the term adds ``B @ u`` to their coefficients.

    The ``u`` are iid. A category's levels all have one prior. An interaction's ``u`` are the
    weights of its whitened columns, less their fit on the terms that it contains, but for those
    labelled in ``fixed``. An empty cell gets what those terms predict, plus a ``u`` of its own.
    """
    own = list(range(term.columns.start, term.columns.stop))
    if len(term.factors) == 1 and not term.margins:
        if len(own := own[term.is_full[0] :]) < 2:
            return own, np.eye(len(own))
        place = slice(own[0], own[-1] + 1)
        contrasts = Contrasts.of([place], linear.center, linear.scale, inputs, weight)
        return own, contrasts.factors[0].coefficients(np.eye(len(own))).T
    margins = [linear.terms[k] for k in term.margins if linear.terms[k].label not in fixed]
    lower = [j for margin in margins for j in range(margin.columns.start, margin.columns.stop)]
    rows = inputs[:, lower + own] * np.sqrt(weight[:, None] / weight.sum())
    contained, columns = np.hsplit(np.asarray(np.linalg.qr(rows, mode="r")), [len(lower)])
    inverse, lower_unseen = _whitening(contained)
    fit = inverse @ (contained @ inverse).T @ columns
    seen, unseen = (np.vstack([-fit @ x, x]) for x in _whitening(columns - contained @ fit))
    if not (unseen.size or lower_unseen.size):
        return lower + own, seen

    # The rows cannot measure these directions, so a table with every cell does.
    cells = _all_cells([*margins, term], linear, variables)

    def white(directions: Floats) -> Floats:
        return directions @ _whitening(cells @ directions)[0]

    def without(directions: Floats, others: Floats) -> Floats:
        return directions - others @ ((cells @ others).T @ (cells @ directions))

    lower_unseen = white(np.pad(lower_unseen, [(0, len(own)), (0, 0)]))
    unseen = white(without(unseen, lower_unseen))
    seen = without(seen, np.hstack([lower_unseen, unseen]))
    return lower + own, np.hstack([seen, unseen * _EMPTY_CELL_SD / np.sqrt(len(cells))])


def _whitening(columns: Floats) -> tuple[Floats, Floats]:
    """Return the mixes of some columns that are orthonormal, and those that are zero."""
    _, sizes, directions = np.linalg.svd(columns, full_matrices=len(columns) < columns.shape[1])
    rank = np.count_nonzero(sizes > _NULL_SD)
    return directions[:rank].T / sizes[:rank], directions[rank:].T


def _all_cells(
    terms: Sequence[LinearTerm], linear: Linear, variables: Sequence[Variable]
) -> Floats:
    """Return the terms' standardised columns over all combinations, each row times its root share.

    A number counts as two levels, one sd to either side of its mean.
    """
    mains = {t.factors[0]: t.columns.start for t in terms if len(t.factors) == 1}
    factors = sorted({k for term in terms for k in term.factors})
    sizes = [2 if variables[k].levels is None else len(variables[k].levels or ()) for k in factors]
    places = np.r_[tuple(term.columns for term in terms)]
    check_n_cells(prod(sizes), len(places), n_copies=3)
    plain, blocks, start = list(variables), [], 0
    for k, codes in zip(factors, np.indices(sizes).reshape(len(sizes), -1, 1), strict=True):
        own, width = variables[k], variables[k].width()
        if own.levels is not None:
            blocks.append(1.0 * (codes == np.arange(1, width + 1)))
        elif k in mains:
            blocks.append(linear.center[mains[k]] + linear.scale[mains[k]] * (2 * codes - 1))
        else:
            blocks.append(2.0 * codes - 1)
        plain[k] = Variable(own.column, False, own.levels, slice(start, start := start + width))
    values = Values(tuple(plain), np.hstack(blocks))
    columns = np.hstack([term.evaluate(values) for term in terms])
    return (columns - linear.center[places]) / linear.scale[places] / np.sqrt(len(columns))
