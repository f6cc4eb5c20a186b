"""All that plots may ask of a fitted regression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leapnet._additive.reporting.effects import ColumnEffect
from leapnet._additive.reporting.predictor_draws import PredictorDraws
from leapnet._contracts import Fit, require_rows
from leapnet._data.targets import read_weights
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._regression.problem import RegressionProblem
from leapnet._regression.reporting.tables import WORDS
from leapnet._regression.targets import Observed
from leapnet._results.paging import thinned
from leapnet._typing import Floats, Integers


class RegressionView:
    """A fit's names, effects and new targets.

    Attributes
    ----------
    design : Design
    readout : RegressionReadout
    draws : Draws
    targets : Targets
    is_ratio : bool
        Whether effects are best shown as ratios.
    effect_name : str
        What they then are, or else what their differences are.
    """

    def __init__(self, fit: Fit[RegressionProblem], n_threads: int) -> None:
        self._problem, self._n_threads, self.draws = fit.problem, n_threads, fit.draws()
        self.design, self.readout = fit.problem.design, fit.problem.readout
        self.targets = targets = fit.problem.targets
        self.weights = fit.problem.weights
        self.is_ratio = targets.is_logarithmic
        difference = f"difference in {targets.name}"
        self.effect_name = WORDS[targets.family][2] if self.is_ratio else difference

    def column(self, name: str) -> ColumnEffect:
        """Return the whole effect of an input."""
        return self._problem.effects[name]

    def differences(self, column: ColumnEffect, values: Floats, reference: float) -> Floats:
        """Return the (values, draws) differences of the predictor from that at the reference."""
        model = self._problem.model
        rows = model.projected(column.rows(np.append(values, reference)))
        predictors = self.readout.unit * PredictorDraws(model, self.draws).of(rows)[0]
        return predictors[:-1] - predictors[-1]

    def ranked_groups(
        self, name: str, choose: Callable[[int], Integers]
    ) -> tuple[list[str], Floats]:
        """Return the labels and (groups, draws) effects of some ranks, chosen from their number."""
        (levels,) = self.readout.dims(name).values()
        means = self.readout.read_some(name, self.draws.centre(), slice(None)).ravel()
        shown = np.argsort(means, kind="stable")[choose(len(levels))]
        draws = self.readout.read_some(name, self.draws, shown)
        return [levels[k] for k in shown], draws.reshape(-1, len(shown)).T

    def observed(self, X: Any, y: Any) -> Observed:
        """Read targets from ``y``, or from ``X`` by the formula's left side."""
        return self.targets.read(X, y, read_weights(None, X))

    def replicates(self, X: Any, y: Any, n_sets: int) -> tuple[Floats, Floats, Floats]:
        """Return the rows' targets and weights, and at most ``n_sets`` sets of new targets."""
        problem = self._problem
        if X is None:
            require_rows(problem, "A check without X")
            new, weight = NewRows.complete(problem.model.rows), problem.model.weight
            values, trials = problem.observed
        else:
            new, weight = problem.rows(X), problem.weights(X)
            values, trials = self.observed(X, y)
        if not len(values):
            raise ValueError("X has no rows to draw.")
        draws = thinned(self.draws, -(-n_sets // len(self.draws.values)))
        sets = Predictor(self.readout, draws, self._n_threads).sample(new, trials, 0)
        return values, weight, sets.reshape(-1, len(values))[:n_sets]
