"""What a fitted multitask model answers."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from leapnet._data.messages import listing
from leapnet._data.targets import match_groups, read_weights
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._multitask.predicting.answers import Answers
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.reader import Reader, read_target
from leapnet._multitask.reporting.tables import task_table, weight_names
from leapnet._multitask.reporting.view import TaskView
from leapnet._options import check_choice
from leapnet._results.summary import Summary, check_prob
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats


class MultitaskPredictions(RegressorMixin, SamplingEstimator[TaskProblem]):
    """The methods of :class:`MultitaskRegressor` that read its fit."""

    _last_answers: Answers | None
    tasks_: NDArray[Any]

    def predict(
        self,
        X: Any,
        *,
        task: Any = None,
        occasion: Any = None,
        population: bool = False,
        estimate: str = "posterior",
        return_std: bool = False,
    ) -> Any:
        """Predict each row with its own task's weights; an unseen task gets the population's.

        Parameters
        ----------
        X : data frame or array of shape (rows, inputs)
        task, occasion : str or array of shape (rows,), optional
            By default the columns named at fit. An unseen occasion, or none, has an unknown effect.
        population : bool, default=False
            Predict for a new task. Without this or a task, the call is refused.
        estimate : {"posterior", "ml"}, default="posterior"
            "ml" uses each task's least-squares weights on the shared units, for comparison.
        return_std : bool, default=False
            Also return the sd of a new observation, noise included.

        Returns
        -------
        ndarray of shape (rows,), or two of them
        """
        cases = self._reader.cases(X, task, occasion, population)
        if return_std and estimate == "ml":
            raise ValueError("return_std needs the posterior; leave out estimate='ml'.")
        answers, weights = self._answers, self._weights(estimate)
        mean = answers.mean(cases) if weights is None else answers.tasks.predict(cases, weights)
        mean = self._reader.unscaled_target(mean)
        return (mean, self._reader.scales.target_scale * answers.sd(cases)) if return_std else mean

    def predict_interval(
        self,
        X: Any,
        prob: float = 0.9,
        *,
        task: Any = None,
        occasion: Any = None,
        population: bool = False,
        noise: bool = True,
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of a central interval for each new observation.

        With ``noise=False`` it is for the row's mean in its own task, or in a new one if that is
        unseen. It allows for the error in the shared parameters. The other arguments are those of
        :meth:`predict`.
        """
        check_prob(prob)
        cases = self._reader.cases(X, task, occasion, population)
        ends = self._answers.interval(cases, prob, noise=bool(noise))
        lower, upper = self._reader.unscaled_target(ends)
        return lower, upper

    def log_predictive(
        self,
        X: Any,
        y: Any,
        *,
        task: Any = None,
        occasion: Any = None,
        sample_weight: Any = None,
        population: bool = False,
    ) -> Floats:
        """Return each row's log predictive density, times its weight."""
        cases = self._reader.cases(X, task, occasion, population, scoring=True)
        weight = read_weights(sample_weight, X)
        target = self._reader.scaled_target(read_target(y, X, weight, self._trusted))
        densities = self._reader.unscaled_log_density(self._answers.log_predictive(cases, target))
        return weight * densities

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        task: Any = None,
        occasion: Any = None,
        population: bool = False,
    ) -> float:
        """Return the R² of :meth:`predict`, with a warning if any row's task is unseen."""
        cases = self._reader.cases(X, task, occasion, population, scoring=True)
        means = self._reader.unscaled_target(self._answers.mean(cases))
        weight = read_weights(sample_weight, X)
        target = read_target(y, X, weight, self._trusted)
        return float(r2_score(target, means, sample_weight=weight))

    def task_weights(
        self, task: Any = None, *, per_input: bool = False, estimate: str = "posterior"
    ) -> Summary:
        """Return a table of weights and their sds, with a row for each task label.

        Parameters
        ----------
        task : label or list of labels, optional
            By default all tasks.
        per_input : bool, default=False
            For linear units, give an intercept and a coefficient for each input instead.
        estimate : {"posterior", "ml"}, default="posterior"
            "ml" gives least-squares weights on the shared units, without sds.
        """
        self._reader.require_effects("task_weights")
        if per_input and self._fit.problem.model.form.tanh:
            raise ValueError("Tanh units have no coefficient per input; leave out per_input.")
        codes: Any = np.arange(len(self._reader.tasks.values))
        if task is not None:
            wanted = (
                [task] if isinstance(task, str | tuple) or not np.iterable(task) else list(task)
            )
            codes = match_groups(wanted, self.tasks_, "task")
            if unknown := [label for label, code in zip(wanted, codes, strict=True) if code < 0]:
                raise ValueError(
                    f"No task is called {listing(unknown)}; tasks_ holds {listing(self.tasks_)}."
                )
        readout = self._answers.each_task.select(codes, per_input=bool(per_input))
        if (weights := self._weights(estimate)) is not None:
            readout = replace(readout, moments=self._answers.tasks.moments(weights))
        names = weight_names(readout, self._reader.encoding.names)
        return task_table(readout, names, self.tasks_[codes], sds=weights is None)

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of the population's coefficients, and of tanh units' mean weights."""
        self._reader.require_effects("summary")
        return self._answers.summary(prob, self._settings())

    @property
    def task_coef_(self) -> Floats:
        """The posterior mean of each task's weights."""
        self._reader.require_effects("task_coef_", AttributeError)
        return self._answers.task_coef[0]

    @property
    def task_coef_sd_(self) -> Floats:
        """The posterior sd of each task's weights."""
        self._reader.require_effects("task_coef_sd_", AttributeError)
        return self._answers.task_coef[1]

    @property
    def _reader(self) -> Reader:
        return self._fit.problem.reader

    @property
    def _answers(self) -> Answers:
        if self._fit.posterior is not None:
            self._fit.draws()  # refuses a run that stopped in its warm-up
        assert self._last_answers is not None
        return self._last_answers

    def _view(self) -> TaskView:
        answers = self._answers
        return TaskView(answers.population, self._reader.encoding.names, answers.task_df)

    def _weights(self, estimate: str) -> Floats | None:
        """Return the least-squares weights if they are asked for, and None for the posterior."""
        check_choice("estimate", estimate, ("posterior", "ml"))
        if estimate == "posterior":
            return None
        with one_blas_thread():
            return self._answers.least_squares_weights(self._threads())
