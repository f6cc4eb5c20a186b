"""Draws of what the terms add to the linear predictor, for known groups and new ones."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from leapnet._additive.model import AdditiveModel
from leapnet._additive.rows import Rows
from leapnet._results.draws import Draws
from leapnet._typing import Booleans, Floats, Integers


def group_roots(model: AdditiveModel, positions: Sequence[int], draws: Draws) -> Floats:
    """Return (chain, draw, copy, k, k) roots of the covariance of one set of group terms."""
    block = model.terms.of_kind("groups")[positions[0]]
    precisions = draws.precisions.reshape(
        *draws.values.shape[:2], -1, model.parameters.n_precisions
    )
    if block.tie:
        return model.group_root(block.tie, precisions)
    return precisions[..., model.parameters[block.name].precision, None, None] ** -0.5


class PredictorDraws:
    """All that a row's cells share: its inputs' effects, its offset and its groups' effects.

    The draws may hold several copies of the model's weights, such as units or causes.

    Attributes
    ----------
    n_draws, n_copies : int
    coef : (copies, inputs, draws) float
    """

    def __init__(self, model: AdditiveModel, draws: Draws) -> None:
        self._model, self._draws, layout = model, draws, model.layout
        copies = draws.weights.reshape(*draws.values.shape[:2], -1, layout.groups.stop)
        self.n_draws, self.n_copies = copies.shape[0] * copies.shape[1], copies.shape[2]
        self.coef = self._draws_last(copies[..., layout.inputs])
        self._effects, self._firsts = copies[..., layout.groups], model.first_effects()

    def prepare(self, rows: Rows) -> None:
        """Draw what wide rows have outside the span, once and before threads share it."""
        if self._model.span is not None:
            self._model.outside_predictor(rows.take(slice(0)), self._draws)

    def of(self, rows: Rows, drawn: Booleans | bool = True) -> Floats:
        """Return (copies, rows, draws) predictors. New groups count only in the ``drawn`` terms."""
        total = rows.inputs @ self.coef
        if self._model.span is not None:
            total += self._model.outside_predictor(rows, self._draws)
        for row, parts in self.completions(rows):  # The draws take them in turn.
            total[:, row] += parts[:, np.arange(self.n_draws) % len(parts[0]), range(self.n_draws)]
        if rows.offset is not None:
            total += rows.offset[:, None]
        for term, first in enumerate(self._firsts[: rows.groups.shape[1]]):
            codes, places = np.unique(np.maximum(rows.groups[:, term], 0), return_inverse=True)
            effects = self._draws_last(self._effects[..., first + codes])[:, places]
            effects *= (rows.slopes[:, term] * (rows.groups[:, term] >= 0))[:, None]
            total += effects
        for term, is_new, sds in self._new_parts(rows, drawn):
            keys = 0 * rows.groups if rows.new_groups is None else rows.new_groups
            total[:, is_new] += sds * self._dealt(term, keys[is_new, term])
        return total

    def completions(self, rows: Rows) -> Iterator[tuple[int, Floats]]:
        """Yield each row with gaps, and what their values add: (copies, completions, draws)."""
        for row, own in enumerate(() if rows.deviations is None else rows.deviations):
            if own is not None and self.n_draws > 1:
                yield row, own @ self.coef

    def spread(self, rows: Rows, terms: Booleans | bool = True) -> Floats | None:
        """Return the (copies, rows, draws) sd of what new groups add in some terms, or None."""
        if not (parts := self._new_parts(rows, terms)):
            return None
        variances = np.zeros((self.n_copies, len(rows), self.n_draws))
        for _, is_new, sds in parts:
            variances[:, is_new] += sds**2
        return np.sqrt(variances)

    def _new_parts(self, rows: Rows, terms: Booleans | bool) -> list[tuple[int, Booleans, Floats]]:
        """Return for each term its rows in new groups, and what its normal score adds to them."""
        if not (is_new := (rows.groups < 0) & terms).any():
            return []
        return [
            (term, is_new[:, term], rows.slopes[is_new[:, term]][:, positions] @ column)
            for term, (positions, column) in enumerate(self._root_columns)
            if is_new[:, term].any()
        ]

    @cached_property
    def _root_columns(self) -> list[tuple[list[int], Floats]]:
        """For each term, those tied to it, and its (copies, tied, draws) column of their root."""
        ties = [block.tie or block.name for block in self._model.terms.of_kind("groups")]
        sets = {tie: [k for k, other in enumerate(ties) if other == tie] for tie in ties}
        roots = {tie: group_roots(self._model, own, self._draws) for tie, own in sets.items()}
        return [
            (sets[tie], self._draws_last(roots[tie][..., sets[tie].index(term)]))
            for term, tie in enumerate(ties)
        ]

    def _dealt(self, term: int, keys: Integers) -> Floats:
        """Return (copies, groups, draws) normal scores for groups that the fit never saw.

        Each group deals the same scores to the draws, so that a mean over draws averages over its
        effect. Its key seeds the order: groups are independent, whatever else is in the call.
        """
        distinct, positions = np.unique(keys, return_inverse=True)
        generators = (np.random.default_rng([term, key]) for key in distinct)
        return np.stack([rng.permuted(self._scores, axis=1) for rng in generators], 1)[:, positions]

    @cached_property
    def _scores(self) -> Floats:
        """Evenly spread normal scores. A point estimate's one score is zero: the typical group."""
        return np.tile(ndtri((np.arange(self.n_draws) + 0.5) / self.n_draws), (self.n_copies, 1))

    def _draws_last(self, values: Floats) -> Floats:
        """Turn (chain, draw, copy, k) into (copy, k, draws)."""
        turned = np.ascontiguousarray(values.transpose(2, 3, 0, 1))
        return turned.reshape(*values.shape[2:], self.n_draws)
