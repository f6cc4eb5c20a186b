"""The fits that optimise: a Gaussian with its draws, and a point with its error bars."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._contracts import Fit, P, Settings
from leapnet._data.messages import warn
from leapnet._io.archive import Content
from leapnet._io.tree import Record, pick
from leapnet._options import entropy_from
from leapnet._results.draws import Draws
from leapnet._results.posterior import Posterior
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats, Integers
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning


@dataclass(frozen=True, eq=False)
class PointFit(Fit[P]):
    """An estimate that predicts from its mean alone. ``entropy`` seeds its Gaussian's draws."""

    kind = "point"

    problem: P
    method: str
    estimate: Estimate
    entropy: int

    @classmethod
    def of(cls, problem: P, estimate: Estimate, settings: Settings) -> Self:
        """Return the fit for an optimiser's result."""
        return cls(problem, settings.method, estimate, entropy_from(settings.random_state))

    @property
    def posterior(self) -> Posterior | None:
        return None

    @property
    def figures(self) -> dict[str, Any]:
        return self.estimate.figures

    def draws(self) -> Draws:
        return self.estimate.gaussian.centre()

    def mean_weights(self) -> Floats:
        return self.estimate.gaussian.mean

    def weight_sds(self) -> Floats:
        return self.estimate.gaussian.sds()

    def sds_of(self, index: Integers, combinations: Floats) -> Floats:
        root = self.estimate.gaussian.require_root()
        return np.linalg.norm(root[:, index] @ combinations.T, axis=0)

    def gaussian_draws(self, n_chains: int, n_draws: int) -> Draws:
        """Return draws from the Gaussian, which for a point estimate is Wald's."""
        with one_blas_thread():
            return self.estimate.gaussian.draws(self.entropy, n_chains, n_draws)

    def extended(self, n_draws: int, settings: Settings) -> Fit[P]:
        warn(f"method={self.method!r} has no draws to extend.", IgnoredOptionWarning)
        return self

    def notes(self, settings: Settings) -> list[str]:
        return self.estimate.problems

    def warn_of_trouble(self, settings: Settings) -> None:
        for problem in self.estimate.problems:
            warn(problem, ConvergenceWarning)

    def content(self) -> Content:
        record = pick(self.estimate, "figures", "problems", "n_gradients")
        return Content(
            record | {"gaussian": self.estimate.gaussian.record(), "entropy": self.entropy}
        )

    @classmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        record = content.durable
        return cls(problem, record["method"], _estimate(record), record["entropy"])


@dataclass(frozen=True, eq=False)
class GaussianFit(PointFit[P]):
    """An estimate that predicts from independent draws of its Gaussian."""

    kind = "gaussian"

    table: Draws

    @classmethod
    def of(cls, problem: P, estimate: Estimate, settings: Settings) -> Self:
        point = PointFit.of(problem, estimate, settings)
        table = point.gaussian_draws(settings.n_chains, settings.n_draws)
        return cls(problem, point.method, estimate, point.entropy, table)

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.table, self.problem.readout, self.estimate.n_gradients)

    def draws(self) -> Draws:
        return self.table

    def extended(self, n_draws: int, settings: Settings) -> Fit[P]:
        n_chains, n_old, _ = self.table.values.shape
        table = self.gaussian_draws(n_chains, n_old + n_draws)
        # Another version or machine may have made the first ones.
        np.copyto(table.values[:, :n_old], self.table._laid_out_like(table).values)
        return replace(self, table=table)

    def thinned(self, n_draws: int, settings: Settings) -> Fit[P]:
        # The draws are independent, and extending them makes the next ones in order.
        return replace(self, table=self.table.select(slice(n_draws)))

    def notes(self, settings: Settings) -> list[str]:
        return [*Fit.notes(self, settings), *self.estimate.problems]

    def content(self) -> Content:
        return Content(super().content().durable | {"draws": self.table._record()})

    @classmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        record = content.durable
        table = Draws._from_record(record["draws"])
        return cls(problem, record["method"], _estimate(record), record["entropy"], table)


def _estimate(record: Record) -> Estimate:
    gaussian = Gaussian(**record["gaussian"])
    return Estimate(gaussian, record["figures"], record["problems"], record["n_gradients"])
