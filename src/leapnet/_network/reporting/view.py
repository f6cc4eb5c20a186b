"""All that plots may ask of a fitted network."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leapnet._data.targets import target_columns
from leapnet._network.predicting.predictor import NetworkPredictor
from leapnet._network.problem import NetworkProblem
from leapnet._results.draws import Draws
from leapnet._results.paging import thinned
from leapnet._typing import Floats


class NetworkView:
    """A fit's columns, targets and predictions. None of it needs the training rows.

    Attributes
    ----------
    levels : dict
        For each column of X, its labels, or None for numbers.
    target_names : tuple of str
    classes : dict
        The labels of each class target.
    median_offset : float or None
        None unless the fit had an offset.
    is_count, has_rows : bool
    has_draws : bool
        Whether the fit is more than a point estimate.
    """

    def __init__(
        self,
        problem: NetworkProblem,
        predictor: NetworkPredictor,
        draws: Callable[[], Draws],
        has_draws: bool,
    ) -> None:
        self._problem, self._predictor, self._draws = problem, predictor, draws
        encoding, targets = problem.encoding, problem.targets
        self.levels = dict(zip(encoding.columns, encoding.levels, strict=True))
        self.target_names, self.is_count = targets.names, targets.distribution.is_count
        self.classes = dict(zip(targets.class_names, targets.classes, strict=True))
        self.median_offset = problem.totals.offset
        self.has_rows, self.has_draws = problem.has_rows, has_draws

    @property
    def means_per_row(self) -> int:
        """The size of a row's predictions, over all draws and targets."""
        n_draws = self._draws().values[..., 0].size if self.has_draws else 1
        return n_draws * self._problem.model.layout.width

    def columns(self, X: Any = None) -> tuple[Floats, Floats]:
        """Return (rows, columns) values, with levels as their positions, and the rows' weights.

        They are those of ``X``, or else of the training rows, or else simulated.
        """
        model, input_map, kept = self._problem.model, self._problem.input_map, self._problem.kept
        if X is not None:
            table = input_map.columns(input_map.read(X))
        elif kept:
            table = kept[1].simulate()
        else:
            return input_map.columns(model.inputs), model.weight
        return table, np.ones(len(table))

    def means(self, X: Any, target: str) -> Floats:
        """Return a target's (draws, rows, 1 or classes) means or probabilities, at no offset."""
        targets, predictor = self._problem.targets, self._predictor
        rows = self._problem.rows(X, 0.0 if self.is_count else None)
        if self.has_draws:
            means = np.concatenate(predictor.mean_draws(rows, self._draws()))
        else:
            shares = [predictor.probabilities(rows)] if self.classes else []
            means = np.hstack([predictor.mean(rows), *shares])[None]
        return targets.by_name(targets.in_units(means))[target]

    def real_targets(self, X: Any, y: Any) -> Floats:
        """Return a regressor's ``y`` as (rows, targets), in the order of the fit."""
        targets = self._problem.targets
        return targets.numbers(targets.match(*target_columns(y, X)[:2]))

    def new_counts(self, X: Any, offset: Any, n_draws: int) -> Floats:
        """Return (chain, draw, rows, targets) predictive counts, ``n_draws`` from each chain."""
        rows, draws = self._problem.rows(X, offset), thinned(self._draws(), n_draws)
        return self._predictor.sample(rows, draws, np.random.default_rng(0))
