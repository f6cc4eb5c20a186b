"""Maximum likelihood for the survival network; with one unit, Cox regression on a grid."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._approx.optimize import lbfgs, levenberg_marquardt, newton
from leapnet._data.messages import listing
from leapnet._data.moments import weighted_gram
from leapnet._survival.cost import SurvivalCost
from leapnet._additive.fitting.laplace import concluded
from leapnet._typing import Booleans, Floats

# With more weights than this, Newton's matrices cost more than quasi-Newton's extra steps.
_MAX_NEWTON_WEIGHTS = 400
_QUASI_NEWTON_STEPS = 8
# A drift ends far short of this. A larger coefficient has long steps by rounding alone.
_FURTHEST_DRIFT = 1e3


class _Profile(NamedTuple):
    """Weighted risks and best rates, both relative to the peak log risk, and expected events."""

    risk: Floats
    rates: Floats
    expected: Floats
    peak: float


class ProfileCost:
    """One unit's negative log-likelihood in whitened coefficients, at the best rates for them.

    The best rate of an interval is its events over its risk-weighted exposure, so no matrix has
    a row and a column for each interval.
    """

    def __init__(self, cost: SurvivalCost, basis: Floats | None = None) -> None:
        self._offset = 0.0 if cost.model.rows.offset is None else cost.model.rows.offset
        self._row_events = cost.events
        self._model, self._exposure = cost.model, cost.exposure
        self._basis = cost.model.coef_basis.vectors if basis is None else basis
        self._event_inputs = cost.events @ cost.model.inputs
        self._used = np.flatnonzero(cost.interval_events)
        self._events = cost.interval_events[self._used]
        self._recent: tuple[bytes, _Profile] | None = None

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        coef = self._basis @ point
        with np.errstate(all="ignore"):
            _, rates, expected, peak = self._profile(coef)
            cost = self._events @ (1 + peak - np.log(rates[self._used]))
            cost -= self._event_inputs @ coef + np.sum(self._row_events * self._offset)
            return float(cost), (expected @ self._model.inputs - self._event_inputs) @ self._basis

    def curvature(self, point: Floats, timing: Floats | None = None) -> Floats:
        """Return the Hessian: the inputs' covariance in each risk set, summed over the events.

        ``timing`` multiplies each interval's events.
        """
        inputs, events = self._model.inputs, self._events
        risk, rates, expected, _ = self._profile(self._basis @ point)
        means = self._risk_set_means(risk, rates)
        if timing is not None:
            expected = risk * self._exposure.integrate((rates * timing)[:, None])[:, 0]
            events = events * timing[self._used]
        matrix = weighted_gram(inputs, expected) - weighted_gram(means, events)
        return self._basis.T @ matrix @ self._basis

    def expected_inputs(self, point: Floats, timing: Floats) -> Floats:
        """Return the sum over events of ``timing`` times the mean input of those at risk."""
        risk, rates, _, _ = self._profile(self._basis @ point)
        return (self._events * timing[self._used]) @ self._risk_set_means(risk, rates)

    def _risk_set_means(self, risk: Floats, rates: Floats) -> Floats:
        means = self._exposure.accumulate(self._model.inputs, risk)[self._used]
        return means * (rates[self._used] / self._events)[:, None]

    def log_hazard(self, point: Floats) -> Floats:
        """Return the best log rates."""
        with np.errstate(divide="ignore"):
            _, rates, _, peak = self._profile(self._basis @ point)
            return np.log(rates) - peak

    def _profile(self, coef: Floats) -> _Profile:
        if self._recent and self._recent[0] == coef.tobytes():  # curvature follows evaluate
            return self._recent[1]
        log_risk = self._model.inputs @ coef + self._offset
        peak = float(log_risk.max())
        risk = self._model.outcome.weight * np.exp(log_risk - peak)
        rates = np.zeros(self._model.n_strata * self._model.n_intervals)
        rates[self._used] = self._events / self._exposure.accumulate(risk[:, None])[self._used, 0]
        expected = risk * self._exposure.integrate(rates[:, None])[:, 0]
        self._recent = coef.tobytes(), _Profile(risk, rates, expected, peak)
        return self._recent[1]


def estimate_by_likelihood(cost: SurvivalCost, rng: np.random.Generator) -> Estimate:
    """Return the weights of greatest likelihood; of least norm, if inputs are aliased.

    With one unit, the log hazard of an interval without events is minus infinity, and the
    Gaussian gives the coefficients' standard errors.
    """
    if cost.model.n_hidden == 1:
        estimate, drifting = _fit_one_unit(cost)
    else:
        estimate = _fit_several_units(cost, rng)
        _, drifting = _fit_one_unit(SurvivalCost(replace(cost.model, n_hidden=1)))
    if not drifting.any():
        return estimate
    names = listing(np.array(cost.model.input_names, dtype=object)[drifting], 12)
    problem = (
        f"The likelihood has no maximum: the coefficients of {names} grow without bound, because "
        "they separate the events from the rows still at risk. Their values and standard errors "
        "mean nothing. Use method='laplace' or 'mcmc', whose prior keeps them finite, or drop "
        "inputs."
    )
    return replace(estimate, problems=[problem])


def _fit_one_unit(cost: SurvivalCost) -> tuple[Estimate, Booleans]:
    """Also return the inputs whose coefficient has its optimum at infinity."""
    profile, basis = ProfileCost(cost), cost.model.coef_basis.vectors
    point: Floats = np.zeros(basis.shape[1])
    root, drifting = basis.T, np.zeros(len(basis), dtype=bool)
    n_iterations, converged = 0, True
    if len(point):
        # Whitened, the problem is so well conditioned that cheap gradients do most of the work.
        rough = lbfgs(profile, point, max_iterations=_QUASI_NEWTON_STEPS)
        is_usable = np.isfinite(np.hstack(profile.evaluate(rough.point))).all()
        tolerance = 1e-5 * cost.model.outcome.weight.mean()  # the scale of the weights is no matter
        minimum = newton(profile, rough.point if is_usable else point, tolerance=tolerance)
        information, step = _last_step(profile, minimum.point)
        if replace(minimum, step=step).drifting.any():
            # A few extreme values of an input also keep the steps long, but not for ever. Nor may
            # that input be mixed with the others: its curvature would be lost in their rounding.
            varying = cost.model.varying_inputs()
            axes = np.eye(len(basis))[:, varying] if len(varying) == len(point) else basis
            unmixed, start = (
                ProfileCost(cost, axes),
                np.linalg.lstsq(axes, basis @ minimum.point)[0],
            )
            further = newton(unmixed, start, tolerance=1e-4 * tolerance)
            there = _last_step(unmixed, further.point)
            relative = there[1] / np.maximum(np.abs(further.point) / _FURTHEST_DRIFT, 1)
            if not replace(further, step=relative).drifting.any():
                profile, basis, minimum, (information, step) = unmixed, axes, further, there
            else:
                drifting = np.abs(basis @ step) > 0.05 * np.abs(basis @ step).max()
        point, converged = minimum.point + step * (not drifting.any()), minimum.converged
        n_iterations = len(rough.costs) + len(minimum.costs) - 2
        root = information.inverse_root @ basis.T
    weights = np.concatenate([basis @ point, profile.log_hazard(point)])
    gaussian = Gaussian(weights, root)
    figures = {"log_likelihood_": -profile.evaluate(point)[0]}
    return concluded(gaussian, figures, converged, n_iterations, cost.n_passes), drifting


def _last_step(profile: ProfileCost, point: Floats) -> tuple[Curvature, Floats]:
    """Return the matrix for the standard errors, and the Newton step that it gives for free."""
    information = Curvature(profile.curvature(point))
    return information, -information.solve(profile.evaluate(point)[1])


def _fit_several_units(cost: SurvivalCost, rng: np.random.Generator) -> Estimate:
    start = cost.spread_start(cost.null_start(), rng)
    # The optimum usually has some rates at zero, so only the cost, not the point, can converge.
    if len(start) <= _MAX_NEWTON_WEIGHTS:
        minimum = levenberg_marquardt(cost, start, tolerance=1e-4, max_iterations=500)
    else:
        minimum = lbfgs(cost, start, tolerance=1e-4)
    gaussian = Gaussian(cost.coordinates.weights(minimum.point), root=None)
    figures = {"log_likelihood_": -minimum.cost}
    return concluded(gaussian, figures, minimum.converged, len(minimum.costs) - 1, cost.n_passes)
