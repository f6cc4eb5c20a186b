"""What an estimator asks of its fit: attributes, predictions and the population's table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtri

from leapnet._contracts import Fit, Settings
from leapnet._multitask.fit import TaskFit
from leapnet._multitask.likelihood.marginal import TaskLikelihood
from leapnet._multitask.model import Cases
from leapnet._multitask.predicting.posterior import TaskPosterior, normal_log_density
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.reporting import tables
from leapnet._multitask.reporting.readout import POPULATION, TaskWeights
from leapnet._results.paging import thinned
from leapnet._results.summary import Summary
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

# Predictions and the tasks' moments average over at most this many draws of each chain.
_MOST_DRAWS = 2500


@dataclass(frozen=True, eq=False)
class Answers:
    """Answers at one value of the shared parameters. Predictions are on the model's scale."""

    fit: Fit[TaskProblem]
    tasks: TaskPosterior

    @cached_property
    def population(self) -> TaskWeights:
        """The population's weights in the user's units."""
        return TaskWeights.of_population(self.tasks, self.fit.problem.reader.scales)

    @cached_property
    def each_task(self) -> TaskWeights:
        """Every task's weights in the user's units."""
        assert isinstance(self.fit, TaskFit)
        readout = self.population.select(np.arange(self.tasks.model.rows.n_tasks))
        if self.fit.intervals is None:
            return readout
        return replace(readout, moments=self.fit.intervals.moments(readout.moments.mean))

    @property
    def task_df(self) -> float:
        """The degrees of freedom for intervals on those weights."""
        intervals = self.fit.intervals if isinstance(self.fit, TaskFit) else None
        return np.inf if intervals is None else float(intervals.widening.level_df[-1])

    def least_squares_weights(self, n_threads: int) -> Floats:
        """Return each task's own best weights."""
        assert isinstance(self.fit, TaskFit)
        return self.fit.least_squares_weights(n_threads)

    @cached_property
    def task_coef(self) -> tuple[Floats, Floats]:
        """The means and sds of those weights."""
        return self.each_task.means(), self.each_task.sds()

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's attributes that describe the shared parameters."""
        population, shared, form = self.population, self.tasks.shared, self.tasks.model.form
        scale = population.lines.target_scales(POPULATION).item()
        variance = shared.noise + shared.occasion_sd**2
        attributes = {
            "n_hidden_": shared.units.shape[1],
            "prior_mean_": population.means()[0],
            "prior_cov_": population.covariance(),
            "components_": population.canonical.components.T,
            "unit_bias_": population.canonical.biases,
            "direct_coef_": population.direct_path(),
            "noise_sd_": float(scale * np.sqrt(variance)),
            "residual_sd_": float(scale * np.sqrt(shared.noise)),
            "occasion_sd_": float(scale * abs(shared.occasion_sd)),
            "rho_": float(shared.occasion_sd**2 / variance),
        }
        if form.free_mean or not form.tanh:
            line = population.select(per_input=True).means()[0]
            attributes |= {"intercept_": float(line[0]), "coef_": line[1:]}
        if (labels := self.fit.problem.reader.occasions) and self.tasks.occasions:
            attributes["occasions_"] = labels.values
            attributes["occasion_effects_"] = scale * self.tasks.occasions.mean[:-1]
        return attributes

    def mean(self, cases: Cases) -> Floats:
        """Return the predictive mean."""
        return self.tasks.predict(cases)

    def sd(self, cases: Cases) -> Floats:
        """Return the sd of a new observation."""
        return self._sd_and_df(cases, noise=True)[0]

    def interval(self, cases: Cases, prob: float, *, noise: bool) -> Floats:
        """Return the ends of central intervals, with shape (2, rows)."""
        sd, df = self._sd_and_df(cases, noise=noise)
        return np.array(tables.t_interval(self.mean(cases), sd, df, prob))

    def log_predictive(self, cases: Cases, target: Floats) -> Floats:
        """Return the log density of each target on its own."""
        sd, df = self._sd_and_df(cases, noise=True)
        return np.asarray(stats.t.logpdf(target, df, self.mean(cases), sd))

    def summary(self, prob: float, settings: Settings) -> Summary:
        """Return the population's table."""
        assert isinstance(self.fit, TaskFit)
        return tables.estimate_table(self.fit, self.population, prob)

    def _sd_and_df(self, cases: Cases, *, noise: bool) -> tuple[Floats, Floats | float]:
        assert isinstance(self.fit, TaskFit)
        return (self.fit.intervals or self.tasks).sd_and_df(cases, noise=noise)


class DrawAnswers(Answers):
    """Answers averaged over draws. ``tasks`` is at the posterior mean of the shared parameters."""

    @cached_property
    def each_task(self) -> TaskWeights:
        with one_blas_thread():
            moments = self.fit.problem.readout.moments(self._points())
        return replace(self.population, moments=moments, task=np.arange(len(moments.mean) - 1))

    def least_squares_weights(self, n_threads: int) -> Floats:
        return self.tasks.least_squares_weights(_own_likelihood(self.fit.problem))

    def mean(self, cases: Cases) -> Floats:
        model, coefficients = self.tasks.model, self.each_task.moments.mean[cases.task]
        mean = np.einsum("rk,rk->r", model.columns(cases), coefficients)
        return model.unscaled_mean(mean, cases.task)

    def sd(self, cases: Cases) -> Floats:
        sd = np.empty(len(cases.task))
        for rows, means, sds in self._mixtures(cases):
            sd[rows] = np.sqrt(means.var(axis=0) + np.mean(sds**2, axis=0))
        return sd

    def interval(self, cases: Cases, prob: float, *, noise: bool) -> Floats:
        n_draws, ends = len(self._points()), np.empty((2, len(cases.task)))
        # Each draw gets another of the normal's quantiles, which is more even than chance would be.
        scores = ndtri((np.random.default_rng(0).permutation(n_draws) + 0.5) / n_draws)[:, None]
        levels = [(1 - prob) / 2, (1 + prob) / 2]
        for rows, means, sds in self._mixtures(cases, noise=noise):
            ends[:, rows] = np.quantile(means + sds * scores, levels, axis=0, method="hazen")
        return ends

    def log_predictive(self, cases: Cases, target: Floats) -> Floats:
        densities = np.empty(len(target))
        for rows, means, sds in self._mixtures(cases):
            each = normal_log_density(target[rows], means, sds)
            densities[rows] = logsumexp(each, axis=0) - np.log(len(each))
        return densities

    def summary(self, prob: float, settings: Settings) -> Summary:
        return tables.posterior_table(self.fit, self.population, prob, settings)

    def _points(self) -> Floats:
        weights = thinned(self.fit.draws(), _MOST_DRAWS).weights
        return weights.reshape(-1, weights.shape[2])

    def _mixtures(self, cases: Cases, *, noise: bool = True) -> Any:
        return self.fit.problem.readout.mixtures(self._points(), cases, noise=noise)


def answers_of(fit: Fit[TaskProblem]) -> Answers | None:
    """Return a fit's answers, or None for a run that has no draws yet."""
    if isinstance(fit, TaskFit):
        return Answers(fit, fit.tasks)
    if fit.posterior is None or not fit.posterior.n_draws:
        return None
    model, weights = fit.problem.model, thinned(fit.draws(), _MOST_DRAWS).weights
    shared = fit.problem.readout.mean_shared(np.concatenate(weights), fit.mean_weights())
    return DrawAnswers(fit, TaskPosterior.infer(model, shared, _own_likelihood(fit.problem)))


def _own_likelihood(problem: TaskProblem) -> TaskLikelihood:
    """Return a likelihood that needs no rows, and is right for the tasks' own weights alone."""
    rows = problem.readout.tasks.rows(intercept=problem.model.form.intercept)
    return TaskLikelihood(rows, problem.model.form, problem.model.n_random, 1)
