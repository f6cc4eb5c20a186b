"""A basis for a linear term's prior that no coding, shift or scale changes."""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple, Self

import numpy as np

from leapnet._additive.formula.variables import Values, Variable
from leapnet._additive.terms.features import level_codes
from leapnet._additive.terms.linear import Linear, LinearTerm
from leapnet._data.contrasts import Contrasts
from leapnet._data.limits import check_n_cells
from leapnet._data.moments import weighted_quantiles
from leapnet._typing import Booleans, Floats

# The sd, among standardised columns, below which a direction is taken for rounding error.
_NULL_SD = 1e-7
# What a unit weight adds to an empty cell: as much as it adds to the contrast of two equal arms.
_EMPTY_CELL_SD = 2.0

# A number's prior is stated per sd, unless that is outside these multiples of its usual step.
_LEAST_SD, _MOST_SD = 0.5, 2.0


class Steps(NamedTuple):
    """How the linear terms' columns vary among most rows, of which their sds can say little.

    A long tail inflates an sd, so that a prior per sd is tight. A rare level has a small sd, so
    that such a prior is vast, and one row's one-sided likelihood keeps half of it.

    Attributes
    ----------
    factor : (columns,) float
        What a number's prior sd is multiplied by.
    excess : (columns,) float
        How far its mean lies beyond most rows.
    is_discrete : (columns,) bool
        Whether it has two values, and its prior is to be stated for the step between them.
    """

    factor: Floats
    excess: Floats
    is_discrete: Booleans

    @classmethod
    def of(cls, linear: Linear, inputs: Floats, weight: Floats, may_narrow: bool) -> Self:
        """Measure the main effects. The usual step is the median nonzero distance to the median."""
        size = len(linear.names)
        steps = cls(np.ones(size), np.zeros(size), np.zeros(size, dtype=bool))
        for term in linear.terms:
            if len(term.factors) > 1 or term.margins or linear.constant[term.columns].all():
                continue
            if term.is_ridge or (term.is_dotted and size > len(weight)):  # Their sd is learnt.
                continue
            own, j = np.array(inputs[:, term.columns.start]), term.columns.start
            if term.columns.stop > j + 1 or ((own == own.min()) | (own == own.max())).all():
                steps.is_discrete[term.columns] = may_narrow
                steps.factor[j] = 1 / (_LEAST_SD * np.ptp(own) or 1) if may_narrow else 1
                continue
            median = weighted_quantiles(own, weight, [0.5, 0.5 + 1e-9]).mean()
            distances = np.abs(own - median)
            step = weighted_quantiles(distances, weight * (distances > _NULL_SD), 0.5) or 1.0
            steps.factor[j] = 1 / np.clip(1, _LEAST_SD * step * may_narrow, _MOST_SD * step)
            steps.excess[j] = max(
                abs(np.average(own, weights=weight) - median) - _MOST_SD * step, 0
            )
        return steps

    def basis(
        self,
        term: LinearTerm,
        linear: Linear,
        variables: Sequence[Variable],
        inputs: Floats,
        weight: Floats,
        fixed: Collection[str],
    ) -> tuple[list[int], Floats]:
        """Return what :func:`term_basis` does, under which the cells of categories count alike."""
        first, arguments = term.columns.start, (term, linear, variables, inputs)
        if len(term.factors) == 1 and not term.margins:
            columns, vectors = term_basis(*arguments, weight, fixed)
            if term.columns.stop == first + 1 or not self.is_discrete[first]:
                return columns, vectors * self.factor[first]
            # A unit weight adds as much to a difference of levels as it would for two equal arms.
            differences = np.linalg.norm(vectors, axis=1) / linear.scale[columns]
            return columns, vectors / (_LEAST_SD * differences.max())
        mains = [linear.terms[k] for k in term.margins if len(linear.terms[k].factors) == 1]
        factor, cells = 1.0, np.zeros(len(weight), np.intp)
        for own in (main.columns for main in mains):
            if self.is_discrete[own.start]:
                codes = level_codes(inputs[:, own] > inputs[:, own].min(axis=0))
                cells = np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)[1]
            else:
                factor *= self.factor[own.start]
        if cells.any():
            factor *= np.sqrt(2 / (cells.max() + 1))
            weight = weight / np.bincount(cells, weight)[cells]
        columns, vectors = term_basis(*arguments, weight, fixed, is_centred=not cells.any())
        return columns, vectors * factor


def term_basis(
    term: LinearTerm,
    linear: Linear,
    variables: Sequence[Variable],
    inputs: Floats,
    weight: Floats,
    fixed: Collection[str],
    is_centred: bool = True,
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
    rows, share = inputs[:, lower + own], weight / weight.sum()
    rows = (rows if is_centred else rows - share @ rows) * np.sqrt(share[:, None])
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
