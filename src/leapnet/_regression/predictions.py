"""What a fitted regression says of new rows."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from leapnet._additive.reporting.changed_rows import with_value
from leapnet._additive.reporting.subgroups import Subgroups
from leapnet._data.columns import Table
from leapnet._data.labels import label_text
from leapnet._data.targets import read_weights
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._options import check_choice, entropy_from
from leapnet._regression.predicting import contrast
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._regression.problem import RegressionProblem
from leapnet._results.summary import Summary, check_prob
from leapnet._typing import Floats


def _has_classes(estimator: Any) -> bool:
    fit = estimator._last_fit
    if (fit.problem.targets.family if fit else estimator.family) not in ("binomial", "ordinal"):
        raise AttributeError("predict_proba is for family='binomial' or 'ordinal'.")
    return True


class RegressionPredictions(SamplingEstimator[RegressionProblem]):
    """The predictions of :class:`Regression`.

    A group that the fit did not see, or whose column is absent from ``X``, is averaged over.
    """

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return each row's mean target and, if asked, the sd of a new one.

        For a binomial that is the probability of success in one trial, and under ``log(y)`` the
        mean of the log. Ordinal levels count as their own numbers, or else as 1, 2, ... A mean
        count is capped at the upper quartile of its draws, lest a few vast ones swamp it.
        """
        predictor, new = self._predictor(), self._rows(X)
        return (predictor.mean(new), predictor.sd(new)) if return_std else predictor.mean(new)

    @available_if(_has_classes)
    def predict_proba(self, X: Any) -> Floats:
        """Return the (rows, classes) probabilities, in the order of ``classes_``."""
        return self._predictor().probabilities(self._rows(X))

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, noise: bool = True, trials: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central intervals.

        Parameters
        ----------
        X : data frame or array_like
        prob : float
            The probability inside each interval.
        noise : bool
            True gives the interval for a new target, False that for its mean. Intervals for new
            counts and levels end at whole numbers, and so hold at least ``prob``.
        trials : int, array_like or column name, optional
            For new counts of successes. By default those that ``cbind`` implies, or else one.
        """
        check_prob(prob)
        predictor, new, levels = (
            self._predictor(),
            self._rows(X),
            np.array([1 - prob, 1 + prob]) / 2,
        )
        if noise:
            ends = predictor.quantiles(new, levels, self._fit.problem.targets.trials(X, trials))
        else:
            ends = predictor.mean_quantiles(new, levels)
        return ends[0], ends[1]

    def predict_draws(self, X: Any) -> Floats:
        """Return (chain, draw, rows) draws of the mean target.

        An unseen label gets the draws of one new group. An absent column gets the mean of all.
        """
        return self._predictor().mean_draws(self._rows(X))

    def sample_predictive(self, X: Any, *, trials: Any = None, random_state: Any = None) -> Floats:
        """Return (chain, draw, rows) new targets. ``trials`` is as in ``predict_interval``."""
        counts = self._fit.problem.targets.trials(X, trials)
        return self._predictor().sample(self._rows(X), counts, entropy_from(random_state))

    def log_predictive(self, X: Any, y: Any = None, sample_weight: Any = None) -> Floats:
        """Return the log of each row's posterior mean likelihood, times its weight if given.

        Without ``y`` the targets are the formula's left side. Rows are taken one by one, so the
        sum over a new group is not its joint density. Under ``log(y)`` it is the density of y.
        """
        new, weight = self._rows(X), read_weights(sample_weight, X)
        observed = self._fit.problem.targets.read(X, y, weight)
        return weight * self._predictor().log_predictive(new, *observed)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of ``predict``; for a binomial, per trial.

        The weights are by default the column that weighted the fit.
        """
        mean = self._predictor().mean(self._rows(X))
        weight = self._fit.problem.weights(X, sample_weight)
        values, trials = self._fit.problem.targets.read(X, y, weight)
        return float(r2_score(values / np.maximum(trials, 1), mean, sample_weight=weight * trials))

    def contrast(
        self,
        X: Any,
        column: Any,
        first: Any,
        second: Any,
        *,
        what: str = "difference",
        by: Any = None,
        prob: float = 0.95,
        sample_weight: Any = None,
    ) -> Summary:
        """Compare the mean outcome of all rows with a column at ``second``, and at ``first``.

        Parameters
        ----------
        X : data frame or array_like
            The rows to average over. With a column of groups the result is for those groups, and
            without it for the population of all groups.
        column : str, or int for an array
        first, second : scalar
            The reference value, and the one to compare with it.
        what : {"difference", "ratio"}
            Under ``log(y)``, the difference of mean logs, or the ratio of geometric means.
        by : array_like or column name, optional
            Gives a row for each subgroup, with its rows, any events in ``X``, and the probability
            that its effect exceeds the first's.
        prob : float
            The probability inside the intervals.
        sample_weight : array_like or column name, optional
            The rows' weights in the means; by default the column that weighted the fit. Under
            ``cbind``, a row's trials do not weigh it.
        """
        check_choice("what", what, ("difference", "ratio"))
        check_prob(prob)
        problem, predictor = self._fit.problem, self._predictor()
        if not Table(X).n_rows:
            raise ValueError("X has no rows to average over.")
        weight = problem.weights(X, sample_weight)

        def events() -> Floats:
            if problem.targets.is_real or problem.targets.family == "ordinal":
                raise ValueError("This family has no events.")
            return problem.targets.read(X, None, weight).values

        groups = Subgroups(X, by, weight, events)
        tables = (with_value(problem.design, X, column, value) for value in (first, second))
        sides = (problem.rows(table, X) for table in tables)
        means = [contrast.standardised(predictor, new, weight, groups.members) for new in sides]
        kind = "mean logs" if problem.targets.is_log else "mean outcomes"
        if problem.targets.is_log and what == "ratio":
            kind, means = "geometric means", [np.exp(logs) for logs in means]
        title = (
            f"{what.title()} of {kind}, {column}={label_text(second)} against {label_text(first)}"
        )
        notes = groups.notes(problem.design, column)
        return contrast.contrast_table(title, groups, means, what, prob, notes)

    def _rows(self, X: Any) -> NewRows:
        return self._fit.problem.rows(X)

    def _predictor(self) -> Predictor:
        return Predictor(self._fit.problem.readout, self._fit.draws(), self._threads())
