"""The tasks' posteriors under widened variances, with the error of the population's mean."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leapnet._multitask.likelihood.marginal import TaskLikelihood
from leapnet._multitask.likelihood.rows import times_task_matrix
from leapnet._multitask.model import Cases
from leapnet._multitask.predicting.posterior import (
    Moments,
    TaskPosterior,
    occasion_codes,
)
from leapnet._multitask.predicting.widening import Widening
from leapnet._typing import Floats


@dataclass(frozen=True)
class Intervals:
    """What empirical Bayes takes its sds and degrees of freedom from.

    ``coupling`` and ``occasion_coupling`` are how far each task's z and each occasion's effect
    give way to a standardised error in the population's coefficients. Their last entries are zero.
    """

    widening: Widening
    tasks: TaskPosterior
    coupling: Floats
    occasion_coupling: Floats

    @classmethod
    def infer(cls, estimate: TaskPosterior, widening: Widening, likelihood: TaskLikelihood) -> Self:
        """Condition on the estimate's rows, given their likelihood without stand-ins."""
        shared = widening.shared
        tasks = TaskPosterior.infer(estimate.model, shared, likelihood)
        # Intervals lie about the estimate's means, so they must reach as far as these.
        mean, root, *_ = tasks.moments()
        gaps = (mean - estimate.moments().mean) @ np.linalg.pinv(root).T
        cov = widening.with_error(tasks.cov) + gaps[:, :, None] * gaps[:, None, :]
        errors = likelihood.design(shared) @ widening.mean_root
        solved, effects = likelihood.solve_with_occasions(
            errors, likelihood.latents(shared), shared.noise
        )
        loadings = likelihood.features(shared.units)[0] @ shared.root
        return cls(
            widening,
            replace(tasks, cov=cov),
            np.pad(likelihood.rows.cross_products(loadings, solved), ((0, 1), (0, 0), (0, 0))),
            np.pad(effects, ((0, 1), (0, 0))),
        )

    def moments(self, mean: Floats) -> Moments:
        """Return the moments of the tasks' coefficients, about these means."""
        _, root, cov, *_ = self.tasks.moments()
        return Moments(mean, root, cov, self.widening.mean_root, self.coupling)

    def sd_and_df(self, cases: Cases, *, noise: bool) -> tuple[Floats, Floats]:
        """Return the scale and the degrees of freedom of a new observation, or of its mean."""
        model, shared, occasion = self.tasks.model, self.tasks.shared, occasion_codes(cases)
        loadings = self.tasks.loadings(cases)
        errors = model.design(shared, cases) @ self.widening.mean_root
        errors -= times_task_matrix(loadings, self.coupling, cases.task)
        errors -= self.occasion_coupling[occasion]
        of_mean = np.sum(errors**2, axis=1)
        variance = self.tasks.variance(cases) + of_mean
        sd = model.unscaled_sd(variance, shared.noise, cases.task, with_noise=noise)

        # A new task's or occasion's variance rests on the number of those, and not of rows.
        of_tasks = (cases.task < 0) * (np.sum(loadings**2, axis=1) + of_mean)
        of_tasks += (cases.task < 0) * model.form.standardize * model.scaling.level_variance
        of_occasions = (occasion < 0) * shared.occasion_sd**2
        rest = np.maximum(variance - of_tasks - of_occasions, 0.0) + noise * shared.noise
        shares = np.column_stack([of_tasks, of_occasions, rest]) + 1e-300
        shares /= shares.sum(axis=1, keepdims=True)
        return sd, 1 / (shares**2 @ (1 / self.widening.level_df))
