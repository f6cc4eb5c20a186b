"""What a fit without sampling leaves: a Gaussian over the weights, and Gamma factors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from leapnet._io.tree import Record, pick
from leapnet._memory import check_draws_fit
from leapnet._results.draws import Draws
from leapnet._typing import Booleans, Floats, Integers

# Draws come in blocks with a seed each, so that a longer table begins with the shorter one.
_BLOCK = 125
# Sets these streams apart from those that a fit spawns from the same entropy.
_STREAM = 0xD4A35


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A Gaussian over a model's weights, and independent factors for its precisions and noise.

    Attributes
    ----------
    mean : (weights,) float
    root : (free weights, weights) or (weights,) float, or None
        R with covariance R'R; or the standard deviations; None if there are no error bars. A
        point estimate may have them for its first weights only.
    precisions, precision_shape : (precisions,) float
        The mean and shape of each precision's Gamma factor. An infinite shape fixes it.
    noise : (targets, targets) float
        The expected noise precision matrix.
    noise_shape : (targets,) float
        The Gamma shapes; with ``full_noise``, half the Wishart's degrees of freedom.
    full_noise : bool
    linearised : bool
        Whether the Gaussian belongs to the model's tangent at ``mean``, as a network's Laplace
        approximation does. Its draws would fit badly in the network itself.
    class_spread : float
        What the tangent's standard deviations are multiplied by, in the outputs for classes.
    local, local_root : (blocks, b) int and (blocks, b, b) float, optional
        Small blocks of weights, and the root of the further covariance within each.
    precision_root, is_sd : (free weights, precisions) float and (precisions,) bool, optional
        What each row of ``root`` adds to the log precisions. Where ``is_sd``, that is taken as a
        change in ``log(sd + its estimate)``, so that an uncertain sd reaches zero.
    """

    mean: Floats
    root: Floats | None
    precisions: Floats = field(default_factory=lambda: np.zeros(0))
    precision_shape: Floats = field(default_factory=lambda: np.zeros(0))
    noise: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    noise_shape: Floats = field(default_factory=lambda: np.zeros(0))
    full_noise: bool = False
    linearised: bool = False
    class_spread: float = 1.0
    local: Integers | None = None
    local_root: Floats | None = None
    precision_root: Floats | None = None
    is_sd: Booleans | None = None

    def record(self) -> Record:
        """Return the constructor's arguments, for a file."""
        return pick(
            self,
            *("mean", "root", "precisions", "precision_shape"),
            *("noise", "noise_shape", "full_noise", "linearised", "class_spread"),
            *("local", "local_root", "precision_root", "is_sd"),
        )

    def sds(self) -> Floats:
        """Return each weight's standard deviation."""
        root = self.require_root()
        variances = root**2 if root.ndim == 1 else np.einsum("ij,ij->j", root, root)
        if self.local_root is not None:
            variances[self.local] += np.square(self.local_root).sum(axis=1)
        return np.sqrt(variances)

    def require_root(self) -> Floats:
        """Return ``root``, or explain why there is none."""
        if self.root is None:
            raise ValueError(
                f"This point estimate of {len(self.mean):,} weights is too large for Wald error "
                "bars. Use fewer units, or method='variational' or 'mcmc'."
            )
        return self.root

    def draws(self, entropy: int, n_chains: int, n_draws: int) -> Draws:
        """Return independent draws laid out like chains. More of them begin with the same."""
        centre = self.centre()
        width = centre.values.shape[2]
        check_draws_fit(n_chains, n_draws, width, can_stream=False)
        values = np.empty((n_chains, n_draws, width))
        for first in range(0, n_draws, _BLOCK):
            rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(_STREAM, first)))
            block = self._draw(rng, n_chains * _BLOCK).values.reshape(n_chains, _BLOCK, width)
            values[:, first : first + _BLOCK] = block[:, : n_draws - first]
        return replace(centre, values=values)

    @property
    def _is_diagonal(self) -> bool:
        return len(self.noise) > 1 and not self.full_noise

    @property
    def _stored_noise(self) -> Floats:
        return self.noise.diagonal() if self._is_diagonal else self.noise

    def _draw(self, rng: np.random.Generator, n: int) -> Draws:
        root = self.require_root()
        n_shared = 0 if self.precision_root is None else len(self.precision_root)
        standard = rng.standard_normal((n, max(len(root), n_shared)))
        weights = standard * root if root.ndim == 1 else standard[:, : len(root)] @ root
        weights += self.mean
        if self.local_root is not None:
            scores = rng.standard_normal((n, *self.local_root.shape[:2]))
            weights[:, self.local] += np.einsum("ngi,gij->ngj", scores, self.local_root)
        precisions = self.precisions * _unit_gamma(self.precision_shape, rng, n)
        if self.precision_root is not None and self.is_sd is not None:
            changes = standard[:, :n_shared] @ self.precision_root
            of_sds = np.maximum(np.square(2 * np.exp(-changes / 4) - 1), 1e-100)
            precisions *= np.where(self.is_sd, 1 / of_sds, np.exp(changes))
        if not (size := len(self.noise)):
            return self._table(weights, precisions, self.noise)
        if self._is_diagonal:
            levels = self.noise.diagonal() * _unit_gamma(self.noise_shape, rng, n)
            return self._table(weights, precisions, levels)
        # Bartlett's decomposition, which for one target is a Gamma.
        shape = self.noise_shape - self.full_noise * np.arange(size) / 2
        factor = np.sqrt(_unit_gamma(shape, rng, n))[..., None] * np.eye(size)
        if self.full_noise and np.isfinite(shape).all():
            factor *= np.sqrt(shape / shape[0])
            factor += np.tril(rng.standard_normal(factor.shape), -1) / np.sqrt(2 * shape[0])
        factor = np.linalg.cholesky(self.noise) @ factor
        return self._table(weights, precisions, factor @ factor.transpose(0, 2, 1))

    def centre(self) -> Draws:
        """Return the means as a table of one draw."""
        return self._table(self.mean[None], self.precisions, self._stored_noise[None])

    def probes(self, step: float) -> Draws:
        """Return the points ``step`` standard deviations out along each independent direction."""
        root = self.require_root()
        stretch = 1 + step * np.diag(0.5 / np.sqrt(self.noise_shape))
        offsets = np.vstack([step * root, np.zeros((len(stretch), len(self.mean)))])
        stretch = np.vstack([np.ones((len(root), len(stretch))), stretch])
        factors = stretch**2 if self._is_diagonal else stretch[:, None] * stretch[..., None]
        return self._table(self.mean + offsets, self.precisions, self._stored_noise * factors)

    def _table(self, weights: Floats, precisions: Floats, noise: Floats) -> Draws:
        precisions = np.broadcast_to(precisions, (len(weights), len(self.precisions)))
        values = np.hstack(
            [weights, precisions, noise.reshape(len(weights), self._stored_noise.size)]
        )
        sizes = (len(self.mean), len(self.precisions), len(self.noise))
        return Draws(values[None], *sizes, self._is_diagonal)


@dataclass(frozen=True)
class Estimate:
    """The result of any method that optimises.

    Attributes
    ----------
    gaussian : Gaussian
    figures : dict
        What the method reports, by the name of the estimator's attribute.
    problems : list of str
        Warnings for the user.
    n_gradients : int
    """

    gaussian: Gaussian
    figures: dict[str, Any]
    problems: list[str] = field(default_factory=list)
    n_gradients: int = 0


def joined(estimates: Sequence[Estimate]) -> Estimate:
    """Return the estimates of independent models of one shape, without noise, as one."""
    if len(estimates) == 1:
        return estimates[0]
    parts = [estimate.gaussian for estimate in estimates]
    size, roots = len(parts[0].mean), [part.require_root() for part in parts]

    def stacked(name: str) -> Floats:
        return np.concatenate([getattr(part, name) for part in parts])

    gaussian = Gaussian(
        stacked("mean"),
        block_diag(*(np.pad(root, [(0, 0), (0, size - root.shape[1])]) for root in roots)),
        stacked("precisions"),
        stacked("precision_shape"),
    )
    if (local := parts[0].local) is not None:
        places = np.concatenate([local + k * size for k in range(len(parts))])
        gaussian = replace(gaussian, local=places, local_root=stacked("local_root"))
    if parts[0].precision_root is not None:
        logs = block_diag(*(part.precision_root for part in parts))
        gaussian = replace(gaussian, precision_root=logs, is_sd=stacked("is_sd") > 0)
    combine: dict[str, Any] = {"converged_": all, "n_iter_": max}
    figures = {
        name: combine.get(name, sum)(estimate.figures[name] for estimate in estimates)
        for name in estimates[0].figures
    }
    problems = [problem for estimate in estimates for problem in estimate.problems]
    return Estimate(gaussian, figures, problems, sum(each.n_gradients for each in estimates))


def _unit_gamma(shape: Floats, rng: np.random.Generator, n: int) -> Floats:
    """Draw Gamma variables of mean one, which are constant where the shape is infinite."""
    free = np.isfinite(shape)
    draws = np.ones((n, len(shape)))
    draws[:, free] = rng.standard_gamma(shape[free], (n, free.sum())) / shape[free]
    return np.maximum(draws, 1e-100)
