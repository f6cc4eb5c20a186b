"""The multitask model's fit by empirical Bayes, and its stored form."""

from dataclasses import dataclass
from typing import Any, Self

from leapnet._contracts import Fit, Settings
from leapnet._data.messages import warn
from leapnet._io.archive import Content
from leapnet._io.tree import pick
from leapnet._multitask.likelihood import Shared
from leapnet._multitask.posterior import OccasionEffects, TaskPosterior
from leapnet._multitask.problem import TaskProblem
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning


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
    """

    kind = "tasks"
    method = "empirical_bayes"

    problem: TaskProblem
    tasks: TaskPosterior
    mean_covariance: Floats
    robust_covariance: Floats | None
    search_figures: dict[str, Any]
    has_grown: bool = False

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
                + ("solver='auto'." if settings.options["solver"] == "em" else "fewer units."),
                ConvergenceWarning,
            )

    def content(self) -> Content:
        tasks = self.tasks
        record = {
            "shared": pick(tasks.shared, "units", "prior", "noise", "occasion_sd", "direct"),
            "occasions": tasks.occasions and pick(tasks.occasions, "mean", "cov", "sensitivity"),
            "figures": self.search_figures,
        }
        record |= pick(tasks, "mean", "cov", "log_likelihood")
        return Content(record | pick(self, "mean_covariance", "robust_covariance", "has_grown"))

    @classmethod
    def from_content(cls, problem: TaskProblem, content: Content) -> Self:
        record = content.durable
        tasks = TaskPosterior(
            problem.model,
            Shared(**record["shared"]),
            record["mean"],
            record["cov"],
            record["occasions"] and OccasionEffects(**record["occasions"]),
            record["log_likelihood"],
        )
        covariances = (record["mean_covariance"], record.get("robust_covariance"))
        return cls(problem, tasks, *covariances, record["figures"], record.get("has_grown", False))
