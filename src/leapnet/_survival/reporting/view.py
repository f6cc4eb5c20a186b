"""All that plots may ask of a fitted survival model."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._additive.reporting.effects import ColumnEffect
from leapnet._additive.rows import Rows
from leapnet._contracts import Fit
from leapnet._data.columns import Table, is_table
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._survival.predicting.contrast import population, standardised
from leapnet._survival.predicting.occupancy import Occupancy
from leapnet._survival.predicting.over_draws import Quantiles
from leapnet._survival.predicting.predictor import Predictor, mean_of_draws
from leapnet._survival.problem import SurvivalProblem
from leapnet._survival.reporting.effects import log_ratios
from leapnet._survival.reporting.table import Described, describe_effects
from leapnet._typing import Booleans, Floats, Integers

__all__ = ["ColumnEffect", "SurvivalView"]


class SurvivalView:
    """A fit's names, times and curves. None of it needs the training rows.

    Attributes
    ----------
    design : Design
    causes : list of str
    states : States or None
    follow_up : FollowUp
    edges : (intervals + 1,) float
    draws : Draws
    has_draws : bool
        Whether those are more than a point estimate.
    n_hidden : int
    time_column : str
        The name of the time at fit, or "time".
    """

    def __init__(self, fit: Fit[SurvivalProblem], n_threads: int) -> None:
        self._fit, self._problem, self._n_threads = fit, fit.problem, n_threads
        self._model = model = fit.problem.model
        self.design, self.causes = fit.problem.design, fit.problem.causes
        self.follow_up, self.edges, self.n_hidden = model.follow_up, model.edges, model.n_hidden
        self.in_days, self.readout = fit.problem.in_days, fit.problem.readout
        self.draws, self.has_draws = fit.draws(), fit.posterior is not None
        self.cause_index, self.rows, self.origins = (
            fit.problem.cause_index,
            fit.problem.rows,
            model.origins,
        )
        self.states, self.start_index = model.states, fit.problem.start_index
        self._thinned: dict[int, Predictor] = {}
        columns = fit.problem.arguments.columns
        # Of two columns that bracket the event, neither names the time.
        self.time_column = "time" if "time_upper" in columns else columns.get("time", "time")

    def has_outcome(self, X: Any) -> bool:
        """Tell whether a table has the column of times that the fit named."""
        name = self._problem.arguments.columns.get("time")
        return name is not None and is_table(X) and Table(X).has(name)

    def outcome(self, X: Any, y: Any) -> SurvivalOutcome:
        """Read outcomes from ``y``, or from the columns of ``X`` that the fit named."""
        return self._problem.outcome(X, y)

    def subjects(self, X: Any, rows: Rows) -> tuple[Booleans, Floats]:
        """Mark one row for each subject of a table, and return all rows' weights."""
        return population(self._problem, X, [rows], None)

    def coefficients(self, prob: float) -> Described:
        """Return the summary's rows of log hazard ratios."""
        self.design.require_effects()
        return describe_effects(self._fit, prob)

    def column(self, name: str) -> ColumnEffect:
        """Return the whole effect of an input."""
        return self._problem.effects[name]

    def log_ratios(
        self,
        column: ColumnEffect,
        values: Floats,
        reference: float,
        times: Floats | None,
        cause: int,
    ) -> Floats:
        """Return its (values, times, draws) log hazard ratios; without times, their steady part."""
        rows = self._model.projected(column.rows(np.append(values, reference)))
        return log_ratios(self._model, self.draws, rows, times, cause)

    def group_effects(self, term: int, cause: int) -> Floats:
        """Return the estimates of one group term's effects."""
        effects = self.readout.read_some(
            self.design.groups[term].name, self.draws.centre(), slice(None)
        )
        return effects.reshape(-1, self.design.groups[term].size)[cause]

    def baseline(self, strata: Integers, cause: int | None, prob: float | None) -> Floats:
        """Return (strata, intervals, mean or two ends) hazards where every term adds nothing."""
        model, n = self._model, len(strata)
        inputs, varying = np.zeros((n, model.n_inputs)), np.zeros((n, model.rows.varying.shape[1]))
        groups = np.zeros((n, model.rows.groups.shape[1]), np.intp)
        rows = Rows(inputs, varying, None, strata, groups, 0.0 * groups)
        reduce = mean_of_draws if prob is None else Quantiles((1 - prob) / 2, (1 + prob) / 2)
        return Predictor.of(self._fit, self._n_threads, rows).hazard(
            rows, self.edges[1:], reduce, cause
        )

    def risks(self, rows: Rows, time: float, given: float, cause: int | None) -> Floats:
        """Return each row's mean survival to a time, or its incidence of one cause."""
        self._problem.require_no_states()
        arguments = rows, np.array([time]), np.full(len(rows), given)
        if cause is None:
            return Predictor.of(self._fit, self._n_threads, rows).survival(
                *arguments, mean_of_draws
            )[..., 0]
        return Predictor.of(self._fit, self._n_threads, rows).incidence(
            *arguments, cause, mean_of_draws
        )[..., 0]

    def mean_curves(
        self,
        rows: Rows,
        weight: Floats,
        times: Floats,
        given: float,
        cause: int | None,
        n_draws: int,
    ) -> Floats:
        """Return (times, draws) means of the same over rows, under ``n_draws`` or a few more."""
        self._problem.require_no_states()
        n_chains, length, _ = self.draws.values.shape
        predictor = Predictor.of(self._fit, self._n_threads, rows)
        if (step := n_chains * length // n_draws) > 1:
            predictor = self._thinned.setdefault(
                step,
                Predictor(
                    self._model,
                    replace(self.draws, values=self.draws.values[:, ::step]),
                    self._n_threads,
                ),
            )
        what = "survival" if cause is None else "incidence"
        return standardised(predictor, rows, weight, what, times, np.full(len(rows), given), cause)

    def mean_states(
        self, rows: Rows, weight: Floats, times: Floats, start: int, given: float, n_draws: int
    ) -> Floats:
        """Return the (times, states) mean chances, under ``n_draws`` or a few more."""
        predictor = Predictor.of(self._fit, self._n_threads, rows)
        thin = max(predictor.n_draws // n_draws, 1)
        occupancy = Occupancy(self._model, predictor, times, start, thin=thin)
        return occupancy.mean(rows, weight, np.full(len(rows), given)).mean(axis=-1)
