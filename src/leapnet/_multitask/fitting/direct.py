"""L-BFGS on the marginal likelihood, in coordinates scaled by its average information.

In its own coordinates the problem is as ill-conditioned as the tasks' sizes and the ratio of signal
to noise make it. So the search runs in rounds, each in fresh coordinates in which one unit is about
one standard error.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from leapnet._multitask.likelihood.marginal import (
    NOISE_FLOOR,
    Latents,
    Shared,
    TaskLikelihood,
    inverse_root,
)
from leapnet._multitask.likelihood.task_rows import cross_products
from leapnet._typing import Floats, Integers

_JACOBIAN_ENTRIES = 2**19  # built for a few tasks at a time, so that memory does not grow
_MOST_ROWS = 1000
_MAX_LOG_NOISE_STEP = 30.0


class Solution(NamedTuple):
    """Where a search ended, and minus the log marginal likelihood there."""

    shared: Shared
    cost: float
    n_steps: int
    converged: bool


class Chart:
    """Coordinates around one point, in which the cost is roughly half the squared distance."""

    def __init__(self, likelihood: TaskLikelihood, origin: Shared) -> None:
        origin = likelihood.folded(origin)
        if likelihood.tanh:
            self.moves: Floats = np.eye(len(origin.units), 1 + likelihood.n_random)
        elif not likelihood.can_turn(origin.units):
            self.moves = np.empty((len(origin.units), 0))
        else:
            # A move within the span of linear units only renames the task weights, so such moves
            # are left out.
            first, n_hidden = int(likelihood.intercept), origin.units.shape[1]
            axes, triangle = np.linalg.qr(origin.units, mode="complete")
            prior = np.vstack([origin.prior[:first], triangle[:n_hidden] @ origin.prior[first:]])
            origin = replace(origin, units=axes[:, :n_hidden], prior=prior)
            self.moves = axes[:, n_hidden : likelihood.n_random]
        self.origin = origin
        self.n_moves = self.moves.shape[1] * origin.units.shape[1]
        self.prior_part = slice(self.n_moves, self.n_moves + origin.prior.size)

        latents = likelihood.latents(origin)
        n_weights, information = len(origin.prior), self._information(likelihood, latents)
        # Beside a direct path, linear units need no mean of their own.
        free = np.ones(len(information), dtype=bool)
        if len(origin.direct) and not likelihood.tanh:
            free[self._means[likelihood.intercept :]] = False
        self.scaling = np.zeros((len(free), free.sum()))
        self.scaling[free] = inverse_root(information[np.ix_(free, free)])
        fitted = likelihood.multiplicity @ (n_weights - np.trace(latents.cov, axis1=1, axis2=2))
        self.noise_step = np.sqrt(2.0 / max(likelihood.count - fitted, 0.01 * likelihood.count, 1))
        self.occasion_step = 0.0
        if likelihood.n_occasions:
            variance = origin.occasion_sd**2
            precisions = 1.0 / (variance + origin.noise / likelihood.occasion_counts)
            squares = float(precisions @ precisions)
            self.occasion_step = (2 * variance * squares + np.sqrt(squares)) ** -0.5

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.scaling.shape[1] + 2

    @property
    def _means(self) -> Integers:
        """The places of the weights' means in a step."""
        n_weights = len(self.origin.prior)
        return self.n_moves + np.arange(n_weights) * (n_weights + 1) + n_weights

    def bounds(self) -> optimize.Bounds:
        """Return the bounds that keep the noise above its floor."""
        lower = np.full(self.size, -np.inf)
        lower[-2] = min(np.log(NOISE_FLOOR / self.origin.noise), 0.0) / self.noise_step
        return optimize.Bounds(lower, np.inf)

    def point(self, coordinates: Floats) -> Shared:
        """Return the parameters at these coordinates."""
        origin, step = self.origin, self.scaling @ coordinates[:-2]
        turn = step[: self.n_moves].reshape(self.moves.shape[1], origin.units.shape[1])
        log_step = min(self.noise_step * coordinates[-2], _MAX_LOG_NOISE_STEP)
        return Shared(
            origin.units + self.moves @ turn,
            origin.prior + step[self.prior_part].reshape(origin.prior.shape),
            float(origin.noise * np.exp(log_step)),
            float(origin.occasion_sd + self.occasion_step * coordinates[-1]),
            origin.direct + step[self.prior_part.stop :],
        )

    def slope(self, shared: Shared, gradient: Shared) -> Floats:
        """Return a gradient at `shared` in these coordinates."""
        by_moves = self.moves.T @ gradient.units
        joined = np.concatenate([by_moves.ravel(), gradient.prior.ravel(), gradient.direct])
        by_noise = self.noise_step * shared.noise * gradient.noise
        by_occasion = self.occasion_step * gradient.occasion_sd
        return np.concatenate([joined @ self.scaling, [by_noise, by_occasion]])

    def _information(self, likelihood: TaskLikelihood, latents: Latents) -> Floats:
        """Return J' C^-1 J, where J is the Jacobian of the fitted values at fixed latents."""
        origin, starts = self.origin, likelihood.rows.starts
        n_weights, size = len(origin.prior), self.prior_part.stop + len(origin.direct)
        padded = np.column_stack([latents.mean, np.ones(len(latents.mean))])
        unit_weights = padded @ origin.prior[likelihood.intercept :].T
        information = np.zeros((size, size))
        for tasks in _task_chunks(starts, max(_JACOBIAN_ENTRIES // size, min(size, _MOST_ROWS))):
            part = slice(starts[tasks.start], starts[tasks.stop])
            task = likelihood.task[part]
            features, slopes = likelihood.features(origin.units, part)
            jacobian = np.hstack(
                [
                    _row_products(
                        likelihood.inputs[part] @ self.moves, slopes * unit_weights[task]
                    ),
                    _row_products(features, padded[task]),
                    likelihood.bare_inputs[part, : len(origin.direct)],
                ]
            )
            # C is taken given the occasion effects, so that the parts add up over tasks.
            jacobian *= np.sqrt(likelihood.multiplicity[task, None])
            heads = starts[tasks.start : tasks.stop + 1] - part.start
            explained = cross_products(latents.explained[part], jacobian, heads).reshape(-1, size)
            information += jacobian.T @ jacobian / origin.noise - explained.T @ explained

        # Near a variance of zero the latents vanish, and J with them. What curvature remains in
        # the root is sampling error in the gradient, which grows as the root of the task count.
        means, by_prior = self._means, self.prior_part
        floor = np.diag([likelihood.n_tasks**-0.5] * n_weights + [0.0])
        information[by_prior, by_prior] += np.kron(information[np.ix_(means, means)], floor)
        # A unit that no task uses may turn freely, but not by more than its own length.
        information[np.diag_indices(self.n_moves)] += 1.0
        return information


def descend(likelihood: TaskLikelihood, start: Solution, max_iter: int, tol: float) -> Solution:
    """Go on from a solution for one round."""
    chart, flat = Chart(likelihood, start.shared), 0.1 * np.sqrt(tol)
    best, least = start.shared, start.cost

    def objective(coordinates: Floats) -> tuple[float, Floats]:
        nonlocal best, least
        shared = chart.point(coordinates)
        try:
            evaluation = likelihood.evaluate(shared)
            slope = chart.slope(shared, evaluation.gradient)
            if np.isfinite(evaluation.cost) and np.isfinite(slope).all():
                if evaluation.cost < least:
                    best, least = shared, evaluation.cost
                return evaluation.cost - start.cost, slope
        except linalg.LinAlgError:
            pass
        # The line search went too far. It can back away from a steep bowl, but not from NaN.
        return float(coordinates @ coordinates), 2 * coordinates

    with np.errstate(all="ignore"):
        result = optimize.minimize(
            objective,
            np.zeros(chart.size),
            jac=True,
            method="L-BFGS-B",
            bounds=chart.bounds(),
            options={"maxiter": max_iter, "maxcor": 30, "gtol": flat, "ftol": 0.0},
        )
    # The chart's scales, by which flatness is judged, hold only near its origin.
    at_optimum = bool(np.abs(result.jac).max() <= flat and np.abs(result.x).max() < 1.0)
    # A line search that gives up forgets the progress it made, which would pass for convergence.
    n_steps = max(result.nit, 1) if least < start.cost else 0
    return Solution(best, least, start.n_steps + n_steps, at_optimum)


def _task_chunks(starts: Integers, n_rows: int) -> Iterator[slice]:
    cuts = sorted({*np.searchsorted(starts, [*range(0, starts[-1], n_rows), starts[-1]])})
    return map(slice, cuts[:-1], cuts[1:])


def _row_products(left: Floats, right: Floats) -> Floats:
    return np.einsum("ri,rj->rij", left, right).reshape(len(left), -1)
