"""The multitask model's fit by empirical Bayes, and its stored form."""

from dataclasses import dataclass, replace
from typing import Any, Self

from leapnet._contracts import Fit, Settings
from leapnet._data.messages import warn
from leapnet._io.archive import Content
from leapnet._io.tree import Record, pick
from leapnet._multitask.likelihood.marginal import Shared
from leapnet._multitask.model import MultitaskModel
from leapnet._multitask.predicting.intervals import Intervals
from leapnet._multitask.predicting.posterior import OccasionEffects, TaskPosterior, nearest_line
from leapnet._multitask.predicting.widening import Widening
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.reporting.readout import TaskWeights
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning

_WIDENING = ("mean_root", "variances", "error", "level_df", "effect_df")


@dataclass(frozen=True, eq=False)
class TaskFit(Fit[TaskProblem]):
    """The shared parameters at their estimate, and every task's posterior under them.

    Attributes
    ----------
    mean_covariance, robust_covariance : (columns, columns) float
        Of the estimate of the population's coefficients: by the model, and from the scatter
        between tasks if the units may have missed some of it.
    search_figures : dict
        What the search reports, by the name of the estimator's attribute.
    has_grown : bool
        Whether rows have been added since the search.
    intervals : Intervals or None
        None in old files, whose intervals take the shared parameters as known.
    least_squares : (tasks + 1, weights) float or None
        Each task's own best weights, once the rows are no longer at hand.
    """

    kind = "tasks"
    method = "empirical_bayes"

    problem: TaskProblem
    tasks: TaskPosterior
    mean_covariance: Floats
    robust_covariance: Floats | None
    search_figures: dict[str, Any]
    has_grown: bool = False
    intervals: Intervals | None = None
    least_squares: Floats | None = None

    @classmethod
    def at(
        cls, problem: TaskProblem, shared: Shared, figures: dict[str, Any], n_threads: int
    ) -> Self:
        """Return the fit at an estimate of the shared parameters."""
        model = problem.model
        likelihood = model.likelihood(n_threads)
        tasks = TaskPosterior.infer(model, shared, likelihood)
        effects = TaskWeights.of_population(tasks, problem.reader.scales).table_effects()
        widening = Widening.of(likelihood, shared, effects)
        return cls(
            TaskProblem(problem.reader, model),
            tasks,
            widening.mean_root @ widening.mean_root.T,
            likelihood.robust_covariance(shared),
            figures,
            intervals=Intervals.infer(tasks, widening, likelihood),
        )

    def grown(self, problem: TaskProblem, n_threads: int) -> Self:
        """Return the fit for a problem with more rows, at the same shared parameters."""
        model, old = problem.model, self.intervals
        likelihood = model.likelihood(n_threads)
        tasks = TaskPosterior.infer(model, self.tasks.shared, likelihood)
        intervals = old and Intervals.infer(tasks, old.widening, likelihood)
        return replace(self, problem=problem, tasks=tasks, intervals=intervals, has_grown=True)

    def least_squares_weights(self, n_threads: int) -> Floats:
        """Return each task's own best weights."""
        if self.least_squares is not None:
            return self.least_squares
        return self.tasks.least_squares_weights(self.problem.model.likelihood(n_threads))

    def without_rows(self, settings: Settings) -> Self:
        problem, old = self.problem.without_rows(), self.intervals
        return replace(
            self,
            problem=problem,
            tasks=self.tasks.without_rows(problem.model),
            intervals=old and replace(old, tasks=old.tasks.without_rows(problem.model)),
            least_squares=self.least_squares_weights(settings.n_threads),
        )

    @property
    def posterior(self) -> None:
        return None

    @property
    def figures(self) -> dict[str, Any]:
        total = self.problem.reader.unscaled_log_density(
            self.tasks.log_likelihood, self.problem.model.rows.counts.sum()
        )
        return self.search_figures | {"log_marginal_likelihood_": float(total)}

    def extended(self, n_draws: int, settings: Settings) -> Fit[TaskProblem]:
        warn(f"method={self.method!r} has no draws to extend.", IgnoredOptionWarning)
        return self

    def warn_of_trouble(self, settings: Settings) -> None:
        if not self.search_figures["converged_"]:
            warn(
                "The marginal likelihood was still rising after "
                f"max_iter={settings.options['max_iter']} steps. Raise max_iter, or use "
                + (
                    "solver='auto'."
                    if settings.options["solver"] == "em"
                    else "more starts, by n_init."
                ),
                ConvergenceWarning,
            )

    def content(self) -> Content:
        record = _record(self.tasks) | {"figures": self.search_figures}
        record |= pick(self, "mean_covariance", "robust_covariance", "has_grown", "least_squares")
        record["intervals"] = None
        if (intervals := self.intervals) is not None:
            record["intervals"] = {
                "tasks": _record(intervals.tasks),
                "widening": pick(intervals.widening, *_WIDENING),
                **pick(intervals, "coupling", "occasion_coupling"),
            }
        return Content(record)

    @classmethod
    def from_content(cls, problem: TaskProblem, content: Content) -> Self:
        record = content.durable
        if intervals := record["intervals"]:
            wide = _posterior(problem.model, intervals["tasks"])
            widening = Widening(wide.shared, **intervals["widening"])
            intervals = Intervals(**intervals | {"tasks": wide, "widening": widening})
        return cls(
            problem,
            _posterior(problem.model, record),
            record["mean_covariance"],
            record["robust_covariance"],
            record["figures"],
            record["has_grown"],
            intervals,
            record["least_squares"],
        )


def _record(tasks: TaskPosterior) -> Record:
    effects = tasks.occasions
    return {
        "shared": pick(tasks.shared, "units", "prior", "noise", "occasion_sd", "direct"),
        "occasions": effects and pick(effects, "mean", "cov", "sensitivity", "with_tasks"),
        **pick(tasks, "mean", "cov", "log_likelihood", "nearest_line"),
    }


def _posterior(model: MultitaskModel, record: Record) -> TaskPosterior:
    shared, line = Shared(**record["shared"]), record["nearest_line"]
    if model.form.tanh and line is None:
        line = nearest_line(model.likelihood(1), shared)
    effects = record["occasions"] and OccasionEffects(**record["occasions"])
    return TaskPosterior(
        model, shared, record["mean"], record["cov"], effects, record["log_likelihood"], line
    )
