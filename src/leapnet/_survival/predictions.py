"""The survival network's predictions for each patient."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leapnet._additive.reporting.changed_rows import with_value
from leapnet._additive.reporting.subgroups import Subgroups
from leapnet._additive.rows import Rows
from leapnet._data.messages import listing, warn
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._options import check_choice
from leapnet._results.summary import Summary, check_prob
from leapnet._survival.predicting.contrast import (
    AREAS,
    QUANTITIES,
    contrast_table,
    population,
    read_target,
    standardised,
    subjects_events,
)
from leapnet._survival.predicting.occupancy import Occupancy
from leapnet._survival.predicting.over_draws import Quantiles, Reduction
from leapnet._survival.predicting.predictor import Predictor, all_draws, mean_of_draws
from leapnet._survival.predicting.survival_curve import SurvivalCurve
from leapnet._survival.predicting.times import (
    read_given,
    read_horizons,
    read_path,
    warn_if_before_entry,
)
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Floats, Integers

_QUARTILES = [0.25, 0.5, 0.75]
# The predictions that have draws, with the options of each one's private method.
_DRAWN = {
    "survival": ("given",),
    "hazard": ("cause",),
    "incidence": ("cause", "given"),
    "median": ("given",),
    "rmst": ("given",),
    "path": ("entry", "time"),
    "states": ("start", "given"),
    "time_in_state": ("start", "given"),
}


class SurvivalPredictions(SamplingEstimator[SurvivalProblem]):
    """The prediction methods of :class:`SurvivalNetwork`."""

    def predict(self, X: Any) -> Floats:
        """Return each row's risk score; higher means an earlier event.

        It is the log hazard ratio to the mean input, within the row's stratum. Where hazards need
        not be proportional (``tv`` terms, several units or causes), it is minus the restricted
        mean survival time.
        """
        problem = self._fit.problem
        problem.require_no_states()
        model = problem.model
        if model.n_hidden > 1 or problem.causes or model.terms.of_kind("varying"):
            (rows, start), end = self._rows(X), np.array([model.follow_up.last_time])
            return -self._predictor(rows).restricted_means(rows, end, start, mean_of_draws)[:, 0, 0]
        return model.predictor(problem.rows(X), self._fit.mean_weights())

    def predict_survival(self, X: Any, times: ArrayLike, *, given: Any = None) -> Floats:
        """Return the posterior mean probability of surviving past each time.

        Parameters
        ----------
        X : array-like or data frame of shape (rows, inputs)
        times : float or array-like of shape (times,)
            In any order. Past the follow-up the curve is a guess, with a warning.
        given : float, array-like of shape (rows,) or column name, optional
            Condition on survival up to this time. All times stay on the original clock. After
            delayed entry, every prediction is conditional on at least the first entry time.

        Returns
        -------
        ndarray of shape (rows, times)
            With competing risks, the probability of no event of any cause.

        Notes
        -----
        For one unit and 500 rows or more, a mean comes from moments of the draws wherever its error
        is proved to be under a tenth of the Monte Carlo error. It is typically a few thousandths of
        that, or under 1e-6. Other means, and all intervals, use every draw.
        """
        return self._survival(X, times, given, mean_of_draws)[..., 0]

    def survival_interval(
        self, X: Any, times: ArrayLike, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_survival`."""
        return ends_of(self._survival(X, times, given, self._interval(prob)))

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Return a callable survival curve for each row, as scikit-survival does.

        With ``return_array``, return the curves at ``unique_times_`` instead.
        """
        if return_array:
            return self.predict_survival(X, self.unique_times_)
        (rows, origins), times = self._forecast_rows(X), self.unique_times_
        predictor = self._predictor(rows)
        in_days = self._fit.problem.in_days
        curves = [
            SurvivalCurve(predictor, rows.take(slice(k, k + 1)), origins[k : k + 1], times, in_days)
            for k in range(len(rows))
        ]
        return np.array(curves, dtype=object)

    def predict_hazard(self, X: Any, times: ArrayLike, *, cause: Any = None) -> Floats:
        """Return the (rows, times) posterior mean hazard per unit of time, of one cause or all.

        It is capped at the 90% point of its draws, lest a few vast ones swamp it.
        """
        return self._hazard(X, times, cause, mean_of_draws)[..., 0]

    def hazard_interval(
        self, X: Any, times: ArrayLike, prob: float = 0.9, *, cause: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_hazard`."""
        return ends_of(self._hazard(X, times, cause, self._interval(prob)))

    def predict_incidence(
        self, X: Any, times: ArrayLike, cause: Any = None, *, given: Any = None
    ) -> Floats:
        """Return the (rows, times) probability of failing from one cause by each time.

        ``cause`` is one of the ``causes`` of `fit`. The incidences of all causes and
        `predict_survival` add up to one. ``given`` is as in `predict_survival`.
        """
        return self._incidence(X, times, cause, given, mean_of_draws)[..., 0]

    def incidence_interval(
        self, X: Any, times: ArrayLike, cause: Any = None, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_incidence`."""
        return ends_of(self._incidence(X, times, cause, given, self._interval(prob)))

    def predict_path(
        self, X: Any, times: ArrayLike, *, entry: Any = None, time: Any = None
    ) -> Floats:
        """Return one subject's survival at each time, along a known path of start/stop rows.

        Each row's inputs hold from its ``entry`` to its ``time``: arrays or column names, by
        default those of `fit`. The rows must join up. The curve is conditional on survival to the
        first entry, and the last row's inputs continue past its end.
        """
        return self._path(X, times, entry, time, mean_of_draws)[:, 0]

    def path_interval(
        self, X: Any, times: ArrayLike, prob: float = 0.9, *, entry: Any = None, time: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_path`."""
        return ends_of(self._path(X, times, entry, time, self._interval(prob)))

    def predict_median(self, X: Any, *, given: Any = None) -> Floats:
        """Return the posterior median of the time at which each row's survival falls to a half.

        It is infinite if that is not reached within the follow-up. ``given`` is as in
        `predict_survival`.
        """
        return self._median(X, given, Quantiles(0.5))[:, 0]

    def median_interval(
        self, X: Any, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central credible intervals on `predict_median`.

        Past the follow-up, the upper end is infinite and the lower one is the last time.
        """
        return ends_of(self._median(X, given, self._interval(prob)))

    def predict_restricted_mean(self, X: Any, horizon: Any = None, *, given: Any = None) -> Floats:
        """Return each row's posterior mean of the survival time, cut off at ``horizon``.

        The default horizon is the last training time. ``given`` is as in `predict_survival`;
        subtract it to get the time that remains.
        """
        return self._rmst(X, horizon, given, mean_of_draws)[:, 0]

    def restricted_mean_interval(
        self, X: Any, horizon: Any = None, prob: float = 0.9, *, given: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the ends of central credible intervals on `predict_restricted_mean`."""
        return ends_of(self._rmst(X, horizon, given, self._interval(prob)))

    def predict_draws(
        self, X: Any, times: Any = None, *, what: str = "survival", **options: Any
    ) -> Floats:
        """Return the draws behind a prediction, from which to form quantities of your own.

        Parameters
        ----------
        X : array-like or data frame of shape (rows, inputs)
        times : float or array-like, optional
            For ``"rmst"`` and ``"time_in_state"``, the horizon. The median takes none.
        what : str
            "survival", "hazard", "incidence", "median", "rmst", "path", "states", "time_in_state".
        **options
            That prediction's own: ``given``, ``cause``, ``start``, ``entry`` or ``time``.

        Returns
        -------
        ndarray of shape (chain, draw, ...)
            With the shape of the prediction after chain and draw.
        """
        check_choice("what", what, list(_DRAWN))
        if unknown := options.keys() - _DRAWN[what]:
            raise TypeError(f"what={what!r} takes no {listing(sorted(unknown))}.")
        if (times is None) != (what == "median") and what not in AREAS:
            raise ValueError(f"what={what!r} {'needs' if times is None else 'takes no'} times.")
        self._require_draws()
        arguments = [times] * (what != "median") + [options.get(name) for name in _DRAWN[what]]
        draws = np.moveaxis(getattr(self, f"_{what}")(X, *arguments, all_draws), -1, 0)
        return draws.reshape(self.posterior_.n_chains, self.posterior_.n_draws, *draws.shape[1:])

    def contrast(
        self,
        X: Any,
        column: Any,
        first: Any,
        second: Any,
        *,
        what: str = "rmst",
        by: Any = None,
        at: Any = None,
        prob: float = 0.95,
        cause: Any = None,
        start: Any = None,
        given: Any = None,
        sample_weight: Any = None,
    ) -> Summary:
        """Compare all rows with a column set to ``second``, against all with it set to ``first``.

        Parameters
        ----------
        X : array-like or data frame
            The population to standardise to. The start/stop rows of a subject count once.
        column : str, or int for an array
        first, second : scalar
        what : {"rmst", "survival", "incidence", "hazard_ratio", "state", "time_in_state"}
            A difference of means over the rows, or the geometric mean of the rows' ratios.
        by : array-like or column name, optional
            Each row's subgroup, to standardise within each. A subject is in that of its first row.
        at : float or array-like, optional
            The times or horizons. By default the last training time for ``"rmst"`` and
            ``"time_in_state"``, and otherwise the quartiles of the event times.
        prob : float
            The probability inside the intervals.
        cause : optional
            For ``"incidence"``, and for the ratio of one cause's or transition's hazard. For
            ``"state"`` and ``"time_in_state"``, the state.
        start : optional
            As in `predict_states`.
        given : float, array-like or column name, optional
            As in `predict_survival`.
        sample_weight : array-like or column name, optional
            The rows' weights in the means; by default the column that weighted the fit.

        Returns
        -------
        Summary
            A row for each time, with the columns ``estimate`` (the posterior median), ``lower``,
            ``upper`` and ``p_greater``: the probability that it exceeds 0, or 1 for a ratio.
            With ``by``, a row for each subgroup and time, which also has the subgroup's ``rows``
            and any ``events`` in ``X``, and ``p_exceeds_first``: the probability that its effect
            exceeds the first subgroup's.
        """
        check_choice("what", what, list(QUANTITIES))
        check_prob(prob)
        self._require_draws()
        problem, model = self._fit.problem, self._fit.problem.model
        problem.design.require_effects()
        index, places = read_target(problem, X, what, cause, start)
        if at is None:
            last = model.follow_up.last_time
            at = last if what in AREAS else model.follow_up.event_quantiles(_QUARTILES)
        if not len(times := self._times(at, "at")):
            raise ValueError("at must hold at least one time.")
        sides = [
            problem.rows(with_value(problem.design, X, column, value), X)
            for value in (first, second)
        ]
        if not (n_rows := len(sides[0])):
            raise ValueError("X has no rows to average over.")
        since = np.max(
            [read_given(given, X, n_rows, problem.in_days), *map(model.origins, sides)], axis=0
        )
        if what == "hazard_ratio":
            warn_if_before_entry(times, np.concatenate([model.origins(rows) for rows in sides]))
        is_first, weight = population(problem, X, sides * (what != "hazard_ratio"), sample_weight)
        weight, predictor = weight * is_first, self._predictor()
        groups = Subgroups(
            X, by, weight, lambda: subjects_events(problem, X, is_first, what, index)
        )

        def mean(rows: Rows, own: Integers) -> Floats:
            if places is None:
                arguments = rows.take(own), weight[own], what, times, since[own], index
                return standardised(predictor, *arguments)
            total = np.zeros((len(times), predictor.n_draws))
            for place in np.unique(places[own]).tolist():
                some = own[places[own] == place]
                occupancy = Occupancy(model, predictor, times, place, what in AREAS)
                means = occupancy.mean(rows.take(some), weight[some], since[some])
                total += weight[some].sum() * means[:, index]
            return total / weight[own].sum()

        change = np.array([mean(sides[1], own) - mean(sides[0], own) for own in groups.members])
        notes = [
            f"Standardised over {is_first.sum():,} {'rows' if is_first.all() else 'subjects'}."
        ]
        when = f"{since[is_first].min():.6g}{' or later' * bool(np.ptp(since[is_first]))}"
        if model.states is not None and places is not None:
            names = [model.states.labels[place] for place in np.unique(places[is_first])]
            notes.append(f"All are in {' or '.join(map(str, names))} at {when}.")
        elif since[is_first].any() and what != "hazard_ratio":
            notes.append(f"Given survival to {when}.")
        notes = groups.notes(problem.design, column, model.n_hidden > 1) + notes
        comparison = f"{column}={second} against {first}" + f", for {cause}" * (cause is not None)
        return contrast_table(what, comparison, times, change, prob, notes, groups)

    @property
    def unique_times_(self) -> Floats:
        """The distinct times at which training rows left; if saved without them, a fine grid."""
        model = self._fit.problem.model
        if not self._fit.problem.has_rows:
            return model.follow_up.grid()[1:]
        outcome = model.outcome
        return np.unique(outcome.exit) if outcome.upper is None else outcome.times()[1:]

    def _survival(self, X: Any, times: ArrayLike, given: Any, reduce: Reduction) -> Floats:
        rows, start = self._forecast_rows(X, given)
        return self._predictor(rows).survival(rows, self._times(times), start, reduce)

    def _hazard(self, X: Any, times: ArrayLike, cause: Any, reduce: Reduction) -> Floats:
        is_whole = cause is None and self._fit.problem.model.states is None
        index = None if is_whole else self._fit.problem.cause_index(cause)
        (rows, origins), grid = self._rows(X), self._times(times)
        warn_if_before_entry(grid, origins)
        return self._predictor(rows).hazard(rows, grid, reduce, index)

    def _incidence(
        self, X: Any, times: ArrayLike, cause: Any, given: Any, reduce: Reduction
    ) -> Floats:
        (rows, start), index = self._forecast_rows(X, given), self._fit.problem.cause_index(cause)
        return self._predictor(rows).incidence(rows, self._times(times), start, index, reduce)

    def _median(self, X: Any, given: Any, reduce: Reduction) -> Floats:
        rows, start = self._forecast_rows(X, given)
        medians = self._predictor(rows).median(rows, start, reduce)
        if reduce is all_draws:
            return medians
        ends = self._fit.problem.model.follow_up.ends[rows.stratum_codes]
        lower = np.minimum(medians[:, :-1], np.maximum(ends, start)[:, None])
        return np.column_stack([lower, np.where(medians[:, -1] <= ends, medians[:, -1], np.inf)])

    def _rmst(self, X: Any, horizon: Any, given: Any, reduce: Reduction) -> Floats:
        rows, start = self._forecast_rows(X, given)
        end = self._horizon(horizon)
        return self._predictor(rows).restricted_means(rows, end, start, reduce)[:, 0]

    def _horizon(self, horizon: Any) -> Floats:
        last = self._fit.problem.model.follow_up.last_time
        if len(end := self._times(last if horizon is None else horizon, "horizon")) != 1:
            raise ValueError(f"horizon must be one time, not {len(end)}.")
        return end

    def _path(self, X: Any, times: ArrayLike, entry: Any, time: Any, reduce: Reduction) -> Floats:
        self._fit.problem.require_no_states()
        (rows, origins), named = self._rows(X), self._fit.problem.arguments.columns
        entry = named.get("entry") if entry is None else entry
        time = named.get("time") if time is None else time
        order, start, stop = read_path(X, entry, time, origins, self._fit.problem.in_days)
        return self._predictor(rows).along_path(
            rows.take(order), start, stop, self._times(times), reduce
        )

    def _rows(self, X: Any, given: Any = None) -> tuple[Rows, Floats]:
        """Return the rows, and the time to which each is taken to have survived."""
        rows = self._fit.problem.rows(X)
        origins = self._fit.problem.model.origins(rows)
        return rows, np.maximum(read_given(given, X, len(rows), self._fit.problem.in_days), origins)

    def _forecast_rows(
        self, X: Any, given: Any = None, of_states: bool = False
    ) -> tuple[Rows, Floats]:
        """Return the same, for a prediction that holds their inputs fixed."""
        if not of_states:
            self._fit.problem.require_no_states()
        if self._fit.problem.model.follow_up.inputs_change:
            warn(
                "At fit, inputs changed within subjects, but this forecast holds them fixed. If "
                "they tend to worsen, it is too hopeful. Fit on the inputs at the start"
                + ("." if of_states else ", or use predict_path for a known course.")
            )
        return self._rows(X, given)

    def _times(self, times: ArrayLike, role: str = "times") -> Floats:
        return read_horizons(self._fit.problem, times, role)

    def _predictor(self, rows: Rows | None = None) -> Predictor:
        return Predictor.of(self._fit, self._threads(), rows)

    def _require_draws(self) -> None:
        if self._fit.posterior is None:
            raise ValueError(
                f"method={self._fit.method!r} is a point estimate, and gives no intervals on "
                "predictions. Fit with method='laplace', which is about as fast, or 'mcmc'."
            )

    def _interval(self, prob: float) -> Reduction:
        check_prob(prob)
        self._require_draws()
        return Quantiles((1 - prob) / 2, (1 + prob) / 2)


def ends_of(bounds: Floats) -> tuple[Floats, Floats]:
    """Split an interval's two statistics."""
    return bounds[..., 0], bounds[..., 1]
