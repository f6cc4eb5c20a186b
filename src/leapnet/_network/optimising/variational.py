"""A Gaussian over the weights and Gamma factors for the precisions, by stochastic ascent.

Gradients are reparametrised, w = m + R'z, in antithetic pairs. The entropy's share of the
gradient is taken from the same z (Roeder, Wu and Duvenaud's path derivative), so that the noise
vanishes where the posterior is Gaussian and the fit is then exact.
"""

import math
from dataclasses import replace

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.gaussian import Estimate
from leapnet._network.optimising.evidence import best_mode, factored
from leapnet._network.optimising.starts import loose_precisions
from leapnet._network.optimising.training import NetworkCost, Trainer, require_dense
from leapnet._typing import Floats, Integers

COVARIANCES = ("auto", "full", "diagonal")
_MOST_FULL_WEIGHTS = 600
# Up to here, starting from the evidence framework costs about as much as the ascent.
_MOST_EVIDENCE_WEIGHTS = 1000
_N_PAIRS = 8
# No step changes a variance by more than this share, or moves the mean by more sds.
_TRUST = 0.3
# The ELBO is averaged over windows of iterations; when it stops rising, the step is halved.
_WINDOW, _N_HALVINGS, _MAX_ITERATIONS = 100, 4, 20_000
_REFRESH_EVERY = 5
_N_FINAL_PAIRS = 500


class FullGaussian:
    """A Gaussian with covariance R'R, moved along the natural gradient."""

    def __init__(self, mean: Floats, root: Floats) -> None:
        self.mean, self.root = mean, root
        self.log_volume = float(np.linalg.slogdet(root)[1])

    @property
    def variances(self) -> Floats:
        """The variance of each weight."""
        return np.einsum("ij,ij->j", self.root, self.root)

    def covariance_of(self, index: Integers) -> Floats:
        """Return the covariance matrix of some weights."""
        return self.root[:, index].T @ self.root[:, index]

    def offsets(self, standard: Floats) -> Floats:
        """Turn standard normal rows into offsets from the mean."""
        return standard @ self.root

    def step(self, standard: Floats, even: Floats, odd: Floats, rate: float) -> None:
        """Move, given the half sums and half differences of the cost's gradients at each pair."""
        n_pairs, size = standard.shape
        rate *= n_pairs / (n_pairs + size)  # the estimate of the curvature has rank 2 * n_pairs
        slope = self.root @ even.mean(axis=0)
        length = rate / max(1.0, rate * float(np.linalg.norm(slope)) / _TRUST)
        self.mean = self.mean - length * slope @ self.root
        # The whitened curvature less the identity is estimated in the span of these few rows.
        residual = odd @ self.root.T - standard
        basis, _ = np.linalg.qr(np.vstack([standard, residual]).T)
        excess = (standard @ basis).T @ (residual @ basis) / n_pairs
        values, vectors = np.linalg.eigh((excess + excess.T) / 2)
        # A step linear in the covariance cannot widen it by noise alone, as an exponential would.
        exponents = np.log1p(-values * rate / max(1.0, rate * np.abs(values).max() / _TRUST)) / 2
        directions = basis @ vectors
        self.root = self.root + directions * np.expm1(exponents) @ (directions.T @ self.root)
        self.log_volume += float(exponents.sum())


class DiagonalGaussian:
    """A Gaussian with independent weights, moved by Adam in units of its standard deviations."""

    def __init__(self, mean: Floats, root: Floats) -> None:
        self.mean, self.root = mean, root
        self._momentum, self._power = np.zeros((2, len(mean))), np.ones((2, len(mean)))

    @property
    def log_volume(self) -> float:
        """Half the log determinant of the covariance."""
        return float(np.log(self.root).sum())

    @property
    def variances(self) -> Floats:
        """The variance of each weight."""
        return self.root**2

    def covariance_of(self, index: Integers) -> Floats:
        """Return the covariance matrix of some weights."""
        return np.diag(self.variances[index])

    def offsets(self, standard: Floats) -> Floats:
        """Turn standard normal rows into offsets from the mean."""
        return standard * self.root

    def step(self, standard: Floats, even: Floats, odd: Floats, rate: float) -> None:
        """Move, given the half sums and half differences of the cost's gradients at each pair."""
        spread = (standard * (odd * self.root - standard)).mean(axis=0)
        slopes = np.array([self.root * even.mean(axis=0), spread])
        self._momentum += 0.1 * (slopes - self._momentum)
        self._power += 0.01 * (slopes**2 - self._power)
        # The one in the divisor makes small slopes give plain, unbiased gradient steps.
        shift, stretch = rate * self._momentum / np.sqrt(1 + self._power)
        self.mean = self.mean - shift * self.root
        self.root = self.root * np.exp(-stretch / 10)


class Ascent:
    """The state of a variational fit: the Gaussian, and the factors that go with it."""

    def __init__(
        self,
        trainer: Trainer,
        gaussian: FullGaussian | DiagonalGaussian,
        precisions: Floats,
        noise: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.trainer, self.gaussian, self.rng = trainer, gaussian, rng
        self.precisions, self.noise = precisions, noise
        self.parameters = trainer.model.parameters
        self._scatter: Floats | None = None
        self._factor_cost = 0.0

    def sample(self, n_pairs: int) -> tuple[float, Floats, Floats, Floats]:
        """Return an estimate of the ELBO, its normal draws, and the even and odd gradients."""
        gaussian, size = self.gaussian, len(self.gaussian.mean)
        standard = self.rng.standard_normal((n_pairs, size))
        points = self._points(standard)
        values, gradients = zip(
            *(self.trainer.log_likelihood(point, self.noise) for point in points), strict=True
        )
        slopes = points * self.parameters.weight_precisions(self.precisions)
        log_joint = np.mean(values) - np.vdot(points, slopes) / (2 * len(points))
        log_joint += self.parameters.log_normaliser(self.precisions) - self._factor_cost
        entropy = gaussian.log_volume + size * (math.log(2 * math.pi) + np.mean(standard**2)) / 2
        plus, minus = np.split(slopes - np.array(gradients), 2)
        return float(log_joint + entropy), standard, (plus + minus) / 2, (plus - minus) / 2

    def refresh_factors(self, n_pairs: int, memory: float) -> None:
        """Set the precisions' factors to their optima. ``memory`` averages the residuals' R'R."""
        gaussian, trainer, parameters = self.gaussian, self.trainer, self.parameters
        sums = (parameters.ranks, parameters.squares(gaussian.mean) + parameters.traces(gaussian))
        self.precisions = parameters.hyperprior.update(self.precisions, *sums, sweeps=2)
        self._factor_cost = parameters.hyperprior.factor_cost(self.precisions, *sums)
        prior = parameters.noise
        if np.isfinite(prior.shape).any():
            standard = self.rng.standard_normal((n_pairs, len(gaussian.mean)))
            scatter = trainer.scatter(self._points(standard), self.noise)
            if self._scatter is not None:
                scatter += memory * (self._scatter - scatter)
            self._scatter, self.noise = scatter, prior.update(trainer.n_rows, scatter)
            self._factor_cost += prior.factor_cost(trainer.n_rows, scatter)

    def run(self, max_iterations: int) -> tuple[Floats, bool]:
        """Ascend until the ELBO levels off. Return its estimates, and whether it did."""
        trace: list[float] = []
        n_halvings = 0
        while len(trace) < max_iterations:
            rate = 0.5 ** (1 + n_halvings)
            value, *gradients = self.sample(_N_PAIRS)
            self.gaussian.step(gradients[0], gradients[1], gradients[2], rate)
            trace.append(value)
            if len(trace) % _REFRESH_EVERY == 0:
                self.refresh_factors(_N_PAIRS, memory=1 - rate)
            if len(trace) % (2 * _WINDOW) == 0:
                before, after = np.reshape(trace[-2 * _WINDOW :], (2, _WINDOW))
                error = math.sqrt(2 * after.var() / _WINDOW)
                n_halvings += bool(after.mean() - before.mean() < error + 0.01)
                if n_halvings > _N_HALVINGS:
                    return np.array(trace), True
        return np.array(trace), False

    def _points(self, standard: Floats) -> Floats:
        offsets = self.gaussian.offsets(standard)
        return self.gaussian.mean + np.vstack([offsets, -offsets])


def fit_variational(trainer: Trainer, covariance: str, rng: np.random.Generator) -> Estimate:
    """Maximise the ELBO, starting near the evidence framework's solution."""
    model = trainer.model
    full = covariance == "full" or (covariance == "auto" and model.n_weights <= _MOST_FULL_WEIGHTS)
    if full:
        require_dense(model, "covariance='full'", "covariance='diagonal'")
    ascent = _begin(trainer, full, rng)
    limit = _MAX_ITERATIONS if isinstance(trainer.max_iterations, str) else trainer.max_iterations
    trace, levelled = ascent.run(limit)
    ascent.refresh_factors(_N_FINAL_PAIRS, memory=0.0)
    elbo = np.mean([ascent.sample(_N_FINAL_PAIRS // 10)[0] for _ in range(10)])
    mean, root = ascent.gaussian.mean, ascent.gaussian.root
    gaussian = factored(trainer, mean, root, ascent.precisions, ascent.noise)
    figures = {"elbo_": float(elbo), "loss_curve_": -trace, "n_iter_": len(trace)}
    problem = f"The ELBO had not levelled off after {len(trace):,} iterations. Raise max_iter."
    return Estimate(gaussian, figures, [] if levelled else [problem])


def _begin(trainer: Trainer, full: bool, rng: np.random.Generator) -> Ascent:
    model = trainer.model
    if model.n_weights <= _MOST_EVIDENCE_WEIGHTS:
        fit, local = best_mode(trainer, rng, max_rounds=30)
        weights, precisions, noise = local.weights, fit.precisions, local.cost.noise
        cost = local.cost
    else:
        precisions, noise = loose_precisions(trainer)
        cost = NetworkCost(trainer, model.parameters.weight_precisions(precisions), noise)
        weights = cost.minimise(trainer.random_start(rng), tolerance=0.1, effort=0.02).point
    # Flat directions would otherwise start infinitely wide.
    cost = replace(cost, precisions=np.maximum(cost.precisions, 1e-8))
    if not full:
        gaussian = DiagonalGaussian(weights, cost.diagonal(weights) ** -0.5)
        return Ascent(trainer, gaussian, precisions, noise, rng)

    # Laplace's Gaussian reaches far along curved valleys, where the network fits badly.
    # Stiffening it costs entropy, and the ELBO says how much stiffening is best.
    matrix = cost.curvature(weights)

    def stiffened(amount: float) -> Ascent:
        root = Curvature(matrix + amount * np.diag(matrix.diagonal())).inverse_root
        return Ascent(trainer, FullGaussian(weights, root), precisions, noise, rng)

    candidates = map(stiffened, [0.0, *np.logspace(-6, 0, 7)] if model.hidden else [0.0])
    return max(candidates, key=lambda ascent: ascent.sample(4 * _N_PAIRS)[0])
