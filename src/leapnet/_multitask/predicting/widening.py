"""Allowing for the error in estimated variances, where nothing is sampled.

Maximum likelihood makes variances too small and often zero, so intervals come from wider ones. Each
takes the step to its REML estimate, and stays above a floor of about its own standard error. The
steps are in closed form, in units of the variance of one task's own estimate.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from leapnet._multitask.likelihood.marginal import Shared, TaskLikelihood
from leapnet._typing import Floats

# Up to this many random inputs, the directions that linear units leave out get a variance too.
_MOST_DIRECTIONS = 50
# Directions that the rows hardly see are widened as if they told this much, on a target of size 1.
_LEAST_INFORMATION = 1e-3
# Beyond this, the error in the correlations adds under 2% to any standard error.
_MEMBERS_PER_WEIGHT = 50


class Level(NamedTuple):
    """What the tasks, or the occasions, tell of their covariance.

    ``unit`` is a root of the covariance of a typical member's own estimate. In those units come
    each member's ``information``, its ``pulls`` on the mean's standardised error, and the share of
    the members' scatter that fitting the mean has used up.
    """

    unit: Floats
    information: Floats
    pulls: Floats
    leverage: Floats

    @classmethod
    def of(cls, information: Floats, pulls: Floats) -> Self:
        """Take F' V^-1 F, and F' V^-1 X times a root of the mean's covariance, for each member."""
        values, axes = np.linalg.eigh(information.mean(axis=0))
        unit = axes / np.sqrt(np.maximum(values, _LEAST_INFORMATION))
        pulls, n = unit.T @ pulls, len(pulls)
        used, turn = np.linalg.eigh(np.tensordot(pulls, pulls, ([0, 2], [0, 2])) / n)
        leverage = (turn * np.clip(used, 0.0, 1 - 1 / (n + 1))) @ turn.T
        return cls(unit, unit.T @ information @ unit, pulls, leverage)

    @property
    def df(self) -> float:
        """The degrees of freedom for the members' scatter."""
        return max(len(self.pulls) * float(1 - np.linalg.eigvalsh(self.leverage)[-1]), 1.0)

    def widened(
        self, root: Floats, scores: Floats, *, intercept: bool = False
    ) -> tuple[Floats, Floats]:
        """Return a root of the wider covariance, and its columns' variances in these units.

        ``scores`` are the members' F' V^-1 r. They scatter too much along what units have missed.
        """
        root, identity = np.linalg.solve(self.unit, root), np.eye(len(self.unit))
        scores = scores @ self.unit
        missed, axes = np.linalg.eigh(scores.T @ scores / len(scores) - identity)
        missed = (axes * np.maximum(missed, 0.0)) @ axes.T
        restricted = root @ root.T + missed + np.linalg.inv(identity - self.leverage) - identity
        if intercept and (kept := 2 * (1 - (len(root) - 1) / (self.df + 1))) < 1:
            # So many slopes foretell the levels of so few members by chance.
            cov, shrink = self.unit @ restricted @ self.unit.T, np.sqrt(max(kept, 0.0))
            cov[0, 1:] *= shrink
            cov[1:, 0] *= shrink
            restricted = np.linalg.solve(self.unit, np.linalg.solve(self.unit, cov).T)
        values, axes = np.linalg.eigh(restricted)
        values = np.hypot(values, len(self.pulls) ** -0.5)
        return self.unit @ axes * np.sqrt(values), values

    def covariates(self) -> Floats:
        """Return how many covariates each coefficient is in effect adjusted for, as a matrix.

        An effect on the members' levels is adjusted for their slopes, by estimated correlations.
        The count is Kackar and Harville's (1984) term times the number of members.
        """
        pulls, information = self.pulls, self.information
        n, size, width = pulls.shape
        if size == 1 or n > _MEMBERS_PER_WEIGHT * size:
            return np.zeros((width, width))
        weighted = np.trace(information, axis1=1, axis2=2)[:, None, None] * pulls
        count = np.tensordot(pulls, weighted + information @ pulls, ([0, 1], [0, 1]))
        for k in range(width):
            overlap = np.tensordot(pulls, pulls[:, :, k], (0, 0)).transpose(1, 0, 2)
            count -= np.tensordot(overlap, overlap + overlap.mT, ([1, 2], [1, 2]))
        return count

    def parts(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return this level's share of each unit contrast's variance, and that share's df."""
        shares, dfs = np.empty((2, len(contrasts)))
        for k, contrast in enumerate(contrasts):
            pulls = self.pulls @ contrast
            scatter = pulls.T @ pulls + 1e-30 * np.eye(len(self.unit))
            shares[k] = np.trace(scatter)
            # Only members whose rows bear on these directions count.
            told = np.tensordot(self.information, scatter / shares[k])
            n_members = told.sum() ** 2 / (told @ told + 1e-300)
            dfs[k] = n_members * (1 - np.vdot(self.leverage, scatter) / shares[k])
        return np.minimum(shares, 1.0), np.maximum(dfs, 1.0)


@dataclass(frozen=True)
class Widening:
    """The variances that intervals use, and how well they are known.

    Attributes
    ----------
    mean_root : (columns, columns) float
        A root of the covariance of the population's coefficients, under those variances.
    variances : (weights,) float
        Along each z, over the variance of a typical task's own estimate.
    error : float
        The variance that error in the covariance adds to a typical task's unshrunk weights, in
        the same units.
    level_df : (3,) float
        The degrees of freedom of the tasks, the occasions and the residuals.
    effect_df : (effects,) float
        Satterthwaite's, for each row of the summary.
    """

    shared: Shared
    mean_root: Floats
    variances: Floats
    error: float
    level_df: Floats
    effect_df: Floats

    @classmethod
    def of(cls, likelihood: TaskLikelihood, estimate: Shared, effects: Floats) -> Self:
        """Widen an estimate. ``effects`` maps the population's coefficients to the summary's."""
        shared, rows = _on_all_directions(likelihood, estimate), likelihood.rows
        latents, features = likelihood.latents(shared), likelihood.features(shared.units)[0]
        solved, mean_root = likelihood.solve_design(shared, latents)
        solved = solved @ mean_root
        own = rows.cross_products(features, likelihood.solve(features, latents, shared.noise))
        levels = [Level.of(own, rows.cross_products(features, solved))]
        scores = rows.sums(features * latents.residual[:, None]) / shared.noise
        root, variances = levels[0].widened(shared.root, scores, intercept=likelihood.intercept)
        fitted = np.sum(len(root) - np.trace(latents.cov, axis1=1, axis2=2))
        occasion_sd, occasion_df = 0.0, np.inf
        if latents.occasions is not None:
            own = latents.occasions.information
            levels.append(Level.of(own[:, None, None], (likelihood.incidence.T @ solved)[:, None]))
            occasion_sd = (
                levels[1].widened(np.array([[shared.occasion_sd]]), np.zeros((1, 1)))[0].item()
            )
            occasion_df = levels[1].df
            fitted += shared.occasion_sd**2 * own.sum()
        unrestricted = max(likelihood.count - fitted, 1.0)
        residual_df = max(unrestricted - shared.noise * np.vdot(solved, solved), 1.0)

        contrasts = effects / (np.abs(effects).max(axis=1, keepdims=True) + 1e-300) @ mean_root
        contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True) + 1e-300
        shares, dfs = np.transpose([level.parts(contrasts) for level in levels], (1, 0, 2))
        # As in a regression, each covariate costs a degree of freedom, and twice its share of the
        # variance: once by the error that it adds, and once by the scatter that it hides.
        counts, axes = np.linalg.eigh(levels[0].covariates())
        left = 1 - np.clip(counts / (levels[0].df + 2), 0.0, 0.5)
        dfs[0] = np.maximum(dfs[0] * ((contrasts @ axes) ** 2 @ left), 1.0)
        # Where one level is nested in the other, the coarser one's share includes the finer's.
        coarse = int(np.argmin([len(level.pulls) for level in levels]))
        shares[np.arange(len(levels)) != coarse] = np.minimum(
            shares[coarse - 1], 1 - shares[coarse]
        )
        inverse_df = np.sum(shares**2 / dfs, axis=0) + (1 - shares.sum(axis=0)) ** 2 / residual_df
        wide = replace(
            shared,
            prior=np.column_stack([root, shared.mean]),
            noise=float(shared.noise * unrestricted / residual_df),
            occasion_sd=occasion_sd,
        )
        wide_root = likelihood.solve_design(wide, likelihood.latents(wide))[1]
        # Of all roots of the wider covariance, this one's columns are nearest to the first's.
        turns = np.linalg.svd(np.linalg.solve(wide_root, mean_root))
        return cls(
            wide,
            wide_root @ turns.U @ turns.Vh @ axes / left,
            variances,
            # Twice the Wishart's term: once more for the bias that it gives the plugged-in
            # variance (Prasad and Rao 1990).
            2 * (len(estimate.prior) + 1) / rows.n_tasks,
            np.array([levels[0].df, occasion_df, residual_df]),
            1 / inverse_df,
        )

    def with_error(self, cov: Floats) -> Floats:
        """Add to the covariances of the tasks' z what the error in their shrinkage adds."""
        told = np.mean((1 - np.diagonal(cov, axis1=1, axis2=2)) / self.variances, axis=1)
        return cov + self.error * np.maximum(told, 0.0)[:, None, None] * cov / self.variances @ cov


def _on_all_directions(likelihood: TaskLikelihood, shared: Shared) -> Shared:
    """Restate linear units as one for each random input, since the units are estimates too."""
    n_random = likelihood.n_random
    if likelihood.tanh or not shared.units.shape[1] or n_random > _MOST_DIRECTIONS:
        return shared
    prior = (likelihood.expansion(shared.units) @ shared.prior)[: likelihood.intercept + n_random]
    root = np.pad(prior[:, :-1], ((0, 0), (0, len(prior) - len(shared.prior))))
    units = np.eye(len(shared.units), n_random)
    return replace(shared, units=units, prior=np.column_stack([root, prior[:, -1]]))
