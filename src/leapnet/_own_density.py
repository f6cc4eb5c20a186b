"""A user's own density as a target, with the checks and reports that a model has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leapnet._data.messages import listing, warn
from leapnet._mcmc.custom import PythonDensity
from leapnet._mcmc.target import Target
from leapnet._results import arviz
from leapnet._results.convergence import SWEEP_REMEDIES, Convergence, judge
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored, Predictions
from leapnet._results.posterior import Posterior
from leapnet._results.summary import Summary, describe
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning, DataWarning

# Differences are taken at these steps, times the size of a coordinate if that is above one.
_STEPS = 10.0 ** np.arange(-2, -11, -1)
_GRADIENT_TOLERANCE = 1e-4
# What rounding may do to a difference of two values, as a share of their size.
_ROUNDING = 100 * np.finfo(float).eps


@dataclass(frozen=True)
class _Coordinates:
    """The readout of a density's one vector."""

    labels: Sequence[Any]
    names = ("x",)

    def read(self, name: str, draws: Draws) -> Floats:
        return draws.weights

    def dims(self, name: str) -> Mapping[str, Any]:
        return {"coordinate": self.labels}


@dataclass(frozen=True)
class DensityFit:
    """Draws from your own density, as :meth:`DensityTarget.fitted` returns them.

    Attributes
    ----------
    posterior_ : Posterior
        Its one quantity, ``"x"``, has shape (chain, draw, coordinate).
    convergence_ : Convergence
        The verdict, from every coordinate and the log density.
    """

    posterior_: Posterior
    convergence_: Convergence

    def summary(self, prob: float = 0.95) -> Summary:
        """Return each coordinate's mean, sd, central interval, R-hat and ESS, and the verdict."""
        posterior = self.posterior_
        columns = describe(posterior["x"], prob, chains=True)
        size = (
            f"{posterior.n_chains} chains of {posterior.n_draws:,} draws. Lower and upper bound a "
            f"central {100 * prob:.10g}% interval."
        )
        labels, notes = posterior.dims("x")["coordinate"], [size, str(self.convergence_)]
        return Summary("Your own density, by MCMC", labels, columns, notes, "coordinate")

    def to_arviz(self) -> Any:
        """Return the draws and the sampler's statistics in the form that ArviZ takes."""
        return arviz.as_arviz(self._groups())

    def to_datatree(self) -> Any:
        """Return them as an xarray DataTree. The log density is ``lp`` in ``sample_stats``."""
        return arviz.as_datatree(self._groups())

    def _groups(self) -> dict[str, Any]:
        groups = arviz.make_groups(self.posterior_, None, 0.0)
        groups["sample_stats"] = groups["sample_stats"].rename(total_log_likelihood="lp")
        return groups


@dataclass(frozen=True, kw_only=True, repr=False)
class DensityTarget(Target):
    """What :func:`density_target` returns.

    Attributes
    ----------
    names : tuple
        A label for each coordinate.
    """

    names: tuple[Any, ...]

    def check_gradient(self, point: ArrayLike | None = None) -> Summary:
        """Compare the gradient with central differences of the density, and warn if they differ.

        A wrong gradient does not bias the draws, but it can make the chains very slow.

        Parameters
        ----------
        point : array_like, optional
            By default a little way from a start, since mistakes often vanish at zero.

        Returns
        -------
        Summary
            For each coordinate its ``gradient``, the nearest ``difference`` over a range of steps,
            and whether the two ``agree``.
        """
        at = self._near_a_start() if point is None else np.atleast_1d(np.array(point, dtype=float))
        if at.shape != (len(self.names),):
            raise ValueError(f"point must have shape ({len(self.names)},), not {at.shape}.")
        value, gradient = self._evaluate(at)
        if not np.isfinite(value):
            raise ValueError("The log density is not finite there. Give a point in its support.")
        found = [self._difference(at, k, value, slope) for k, slope in enumerate(gradient)]
        differences, agree = map(np.array, zip(*found, strict=True))
        note = "The gradient agrees with the differences."
        if not agree.all():
            wrong = [name for name, is_right in zip(self.names, agree, strict=True) if not is_right]
            note = (
                f"The gradient differs from the slope of the log density in the coordinates "
                f"{listing(wrong)}. Check those derivatives, and their signs."
            )
            warn(note, DataWarning)
        columns = {"point": at, "gradient": gradient, "difference": differences, "agree": agree}
        return Summary("Gradient check", self.names, columns, [note], "coordinate")

    def fitted(self, draws: Draws, thin: int = 1) -> DensityFit:
        """Return draws from ``Sweep.run`` with a summary, a verdict and export to ArviZ.

        It warns if the chains have not converged. Give the run's ``thin``, by which the verdict
        counts the sweeps.
        """
        self._check_draws(draws, thin)
        n_gradients = int(draws.statistics["n_gradients"].sum())
        posterior, x = Posterior(draws, _Coordinates(self.names), n_gradients), draws.weights
        monitored = Monitored(
            {"x": x, "the log density": draws.statistics["log_likelihood"]},
            posterior._label,
            lambda: Predictions(x, x.std(axis=(0, 1)), lambda at: posterior._label("x", at)),
            "coordinates of more even scale, once check_gradient() has passed",
            subject=("means", "posterior sd"),
        )
        verdict = judge(draws, monitored, thin=int(thin), remedies=SWEEP_REMEDIES)
        if not verdict.converged:
            warn(str(verdict), ConvergenceWarning)
        return DensityFit(posterior, verdict)

    def __repr__(self) -> str:
        return f"<Target of your own density: {self.n_weights:,} coordinates>"

    def _near_a_start(self) -> Floats:
        rng = np.random.default_rng(0)
        start = self.start(rng).weights
        shift = rng.uniform(0.5, 1, len(start)) * np.maximum(np.abs(start), 1)
        points = (start + step * shift for step in (0.1, *_STEPS))
        return next((at for at in points if np.isfinite(self._evaluate(at)[0])), start)

    def _difference(self, at: Floats, k: int, value: float, slope: float) -> tuple[float, bool]:
        """Return the difference that is nearest to a derivative, and whether it is near enough."""
        nearest, shift = np.nan, np.zeros(len(at))
        for step in _STEPS * max(abs(at[k]), 1):
            shift[k] = step
            difference = (self._evaluate(at + shift)[0] - self._evaluate(at - shift)[0]) / (
                2 * step
            )
            if not np.isfinite(difference):
                continue
            # Rounding excuses a gap only at the first step, where it is least.
            slack = _ROUNDING * abs(value) / step if np.isnan(nearest) else 0.0
            if abs(difference - slope) <= _GRADIENT_TOLERANCE * abs(slope) + slack:
                return difference, True
            if np.isnan(nearest) or abs(difference - slope) < abs(nearest - slope):
                nearest = difference
        return nearest, False

    def _evaluate(self, point: Floats) -> tuple[float, Floats]:
        likelihood = self.likelihood
        result = likelihood.evaluate(point)
        if isinstance(likelihood, PythonDensity) and (error := likelihood.error) is not None:
            likelihood.error = None
            raise error
        return result
