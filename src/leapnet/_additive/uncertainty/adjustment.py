"""An affine map that gives a posterior's draws another mean and covariance.

Williams and Savitsky (2021, arXiv 1807.11796) do so for sampling weights. The same map adds the
variance between completed tables, by Rubin's rules. The draws keep the posterior's shape, and every
method is served alike.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from leapnet._additive.model import AdditiveModel
from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._contracts import Plan
from leapnet._core.linear import BlockMap
from leapnet._io.tree import Record
from leapnet._mcmc.sampler import Step
from leapnet._mcmc.target import Target
from leapnet._typing import Floats

# The map is a dense matrix, which every draw is multiplied by.
MAX_ADJUSTED_WEIGHTS = 2000


class Adjustment(NamedTuple):
    """It takes ``centre + z @ root`` to ``centre + shift + z @ stretch @ root``.

    The first is the Gaussian at the mode, for standard normal z.
    """

    centre: Floats
    root: Floats
    shift: Floats
    stretch: Floats

    @classmethod
    def of(cls, mode: Gaussian, variance: Floats | None, modes: Floats | None) -> Self:
        """Return the map to z of this ``variance``, plus that of other tables' ``modes``."""
        centre, root = _finite(mode.mean), whole_root(mode)
        variance, shift = np.eye(len(root)) if variance is None else variance, 0 * centre
        if modes is not None:
            shift, count = _finite(modes).mean(axis=0) - centre, len(modes)
            scores = (_finite(modes) - centre - shift) @ np.linalg.pinv(root)
            variance = variance + (1 + 1 / count) / (count - 1) * scores.T @ scores
        return cls(centre, root, shift, spectral(variance, lambda x: np.sqrt(x.clip(1e-12))))

    def never_narrower(self) -> Self:
        """Return the map that widens the posterior where this one does, and nowhere narrows it."""
        return self._replace(stretch=spectral(self.stretch, lambda x: x.clip(1)))

    @property
    def matrix(self) -> Floats:
        """What multiplies the weights less the centre, from the right."""
        change = (self.stretch - np.eye(len(self.root))) @ self.root
        return np.eye(len(self.centre)) + np.linalg.pinv(self.root) @ change

    def scores(self, weights: Floats) -> Floats:
        """Return the z of some rows of adjusted weights."""
        return (weights - self.centre - self.shift) @ np.linalg.pinv(self.stretch @ self.root)

    def of_estimate(self, estimate: Estimate) -> Estimate:
        """Adjust an optimiser's result."""
        own = estimate.gaussian
        root = whole_root(own) @ self.matrix
        gaussian = replace(own, mean=own.mean + self.shift, root=root, local=None, local_root=None)
        return replace(estimate, gaussian=gaussian)


@dataclass(frozen=True)
class AdjustedPlan:
    """A plan whose draws are adjusted as they are recorded."""

    plan: Plan
    adjustment: Adjustment

    @property
    def steps(self) -> list[Step]:
        return list(self.plan.steps)

    @property
    def n_warmup(self) -> int:
        return self.plan.n_warmup

    @property
    def n_gradients(self) -> int:
        return self.plan.n_gradients

    def target(self) -> Target:
        target, (centre, _, shift, _) = self.plan.target(), self.adjustment
        assert target.report is not None
        matrix, columns, start = self.adjustment.matrix.T, [], 0
        for part in target.report.parts:
            block = part if isinstance(part, np.ndarray) else np.eye(part)
            columns.append(matrix[:, start : (start := start + len(block))] @ block)
        offset = centre + shift + matrix @ (target.report.offset - centre)
        return replace(target, report=BlockMap([np.hstack(columns)], offset))

    def locate(self, weights: Floats) -> Floats:
        centre, _, shift, _ = self.adjustment
        return self.plan.locate(
            centre + np.linalg.solve(self.adjustment.matrix.T, weights - centre - shift)
        )

    def record(self) -> Record:
        return self.plan.record()


def adjusted(plan: Plan, adjustments: tuple[Adjustment, ...]) -> Plan:
    """Return the plan under a model's one adjustment, if it has one."""
    return AdjustedPlan(plan, *adjustments) if adjustments else plan


def check_adjustable(model: AdditiveModel, what: str, remedy: str) -> None:
    """Refuse a model whose posterior has no one centre, or is too large."""
    n_weights = model.layout.groups.stop
    for reason, holds in {
        "several hidden units": model.n_hidden > 1,
        "more inputs than rows": model.span is not None,
        f"more than {MAX_ADJUSTED_WEIGHTS:,} weights": (
            n_weights > MAX_ADJUSTED_WEIGHTS and model.coef_prior != "flat"
        ),
    }.items():
        if holds:
            raise ValueError(f"The intervals cannot allow for {what} with {reason}. {remedy}")


def whole_root(gaussian: Gaussian) -> Floats:
    """Return one (directions, weights) root of a Gaussian's covariance."""
    root = gaussian.require_root()
    root = np.pad(root, [(0, 0), (0, len(gaussian.mean) - root.shape[1])])
    if gaussian.local is None or gaussian.local_root is None:
        return root
    blocks = np.zeros((*gaussian.local_root.shape[:2], root.shape[1]))
    places = np.broadcast_to(gaussian.local[:, None], gaussian.local_root.shape)
    np.put_along_axis(blocks, places, gaussian.local_root, axis=2)
    return np.vstack([root, *blocks])


def spectral(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    """Apply a function to the eigenvalues of a symmetric matrix."""
    values, axes = np.linalg.eigh(matrix)
    return axes * function(values) @ axes.T


def _finite(weights: Floats) -> Floats:
    """Maximum likelihood gives an interval without events a log hazard of minus infinity."""
    return np.where(np.isfinite(weights), weights, 0.0)
