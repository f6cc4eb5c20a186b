"""Maximum likelihood for the survival network; with one unit, Cox regression."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import concluded
from leapnet._additive.fitting.products import Products
from leapnet._approx.curvature import Curvature
from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._approx.optimize import bfgs, lbfgs, levenberg_marquardt, newton
from leapnet._data.messages import listing
from leapnet._data.moments import weighted_gram
from leapnet._survival.fitting.units_cost import UnitsCost
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Booleans, Floats

# With more weights than this, Newton's matrices cost more than quasi-Newton's extra steps.
_MAX_NEWTON_WEIGHTS = 400
_QUASI_NEWTON_STEPS = 12
# A drift ends far short of this. A larger coefficient has long steps by rounding alone.
_FURTHEST_DRIFT = 1e3


class ProfileCost:
    """One unit's cost in the coefficients' ``basis``, at the best rates for them.

    The best rate of an interval is its events over its risk-weighted exposure, so no matrix has
    a row and a column for each interval.
    """

    def __init__(self, model: SurvivalModel, basis: Floats | None = None) -> None:
        self.model, self.basis = model, model.coef_basis.vectors if basis is None else basis
        self.kernel: Any = model.kernel_maker()("float64")
        # A free baseline has no rates to find.
        n_rates = model.layout.baseline.stop - model.layout.baseline.start
        self.events = np.zeros(n_rates)
        if model.is_sum_over_rows:
            self.events += np.bincount(model.exit_cells, model.information, n_rates)
        self._used, self._ones = np.flatnonzero(self.events), np.ones((len(model.rows), 1))
        self._recent = b"", np.zeros(0)
        self._products: Products | None = None
        self._evaluated: tuple[bytes | None, float, Floats] = None, 0.0, np.zeros(0)

    def weights(self, point: Floats) -> Floats:
        """Return the coefficients and the best log rates."""
        model, coef = self.model, self.basis @ point
        if not model.is_sum_over_rows:
            return np.append(coef, self.events)
        if point.size and self._recent[0] == point.tobytes():  # A Hessian follows a gradient.
            return self._recent[1].copy()
        log_risk = model.inputs @ coef + (0.0 if model.rows.offset is None else model.rows.offset)
        peak, log_hazard = log_risk.max(), np.full(len(self.events), -np.inf)
        with np.errstate(all="ignore"):
            at_risk = self.kernel.accumulate(model.weight * np.exp(log_risk - peak), self._ones)
            log_hazard[self._used] = np.log(self.events[self._used] / at_risk[self._used, 0]) - peak
        self._recent = point.tobytes(), np.concatenate([coef, log_hazard])
        return self._recent[1].copy()

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """Return the cost and its gradient."""
        if self._evaluated[0] != point.tobytes():  # Each optimiser starts where the last ended.
            value, gradient = self.kernel.evaluate(self.weights(point))
            self._evaluated = point.tobytes(), value, gradient
        _, value, gradient = self._evaluated
        with np.errstate(all="ignore"):
            return -value, -gradient[: len(self.basis)] @ self.basis

    def curvature(self, point: Floats) -> Floats:
        """Return the Hessian."""
        model, used = self.model, self._used
        rows: Any = model.expand(self.kernel, self.weights(point), None, 1).curvature
        if model.is_sum_over_rows:
            sums = rows.by_cell(model.inputs).reshape(len(self.events), -1)[used]
            matrix = weighted_gram(model.inputs, rows.by_row)
            matrix -= weighted_gram(sums, 1 / self.events[used])
        else:
            self._products = self._products or Products(model, None, rows.order)
            matrix = self._products.hessian(rows)[0]
        return self.basis.T @ matrix @ self.basis


def estimate_by_likelihood(model: SurvivalModel, n_threads: int = 1, entropy: int = 0) -> Estimate:
    """Return the weights of greatest likelihood; of least norm, if inputs are aliased.

    With one unit, the log hazard of an interval without events is minus infinity, and the
    Gaussian gives the coefficients' standard errors.
    """
    single = model if model.n_hidden == 1 else replace(model, n_hidden=1)
    estimate, drifting = _fit_one_unit(ProfileCost(single))
    if model.n_hidden > 1:
        estimate = _fit_several_units(UnitsCost(model, n_threads, entropy), Cost(single))
    if not drifting.any():
        return estimate
    names = listing(np.array(model.input_names, dtype=object)[drifting], 12)
    problem = (
        f"The likelihood has no maximum: the coefficients of {names} grow without bound, because "
        "they separate the events from the rows still at risk. Their values and standard errors "
        "mean nothing. Use method='laplace' or 'mcmc', whose prior keeps them finite, or drop "
        "inputs."
    )
    return replace(estimate, problems=[problem])


def _fit_one_unit(profile: ProfileCost) -> tuple[Estimate, Booleans]:
    """Also return the inputs whose coefficient has its optimum at infinity."""
    model, basis = profile.model, profile.basis
    point: Floats = np.zeros(basis.shape[1])
    root, drifting = basis.T, np.zeros(len(basis), dtype=bool)
    n_iterations, converged, shift = 0, True, np.zeros(len(basis))
    if len(point):
        # Whitened, the problem is so well conditioned that cheap gradients do most of the work.
        tolerance = 1e-5 * model.outcome.weight.mean()  # the scale of the weights is no matter
        near = bfgs(
            profile,
            point,
            model.information.sum(),
            tolerance=tolerance / 10,
            max_iterations=_QUASI_NEWTON_STEPS,
        )
        minimum = newton(profile, near.point, tolerance=tolerance)
        information, step = _last_step(profile, minimum.point)
        if replace(minimum, step=step).drifting.any():
            # A few extreme values of an input also keep the steps long, but not for ever. Nor may
            # that input be mixed with the others: its curvature would be lost in their rounding.
            varying = model.varying_inputs()
            axes = np.eye(len(basis))[:, varying] if len(varying) == len(point) else basis
            # Its mean lies far from the rows that matter, so it is centred on the events.
            centre = model.information @ model.inputs / model.information.sum()
            centred = replace(model, rows=replace(model.rows, inputs=model.inputs - centre))
            unmixed = ProfileCost(centred, axes)
            start = np.linalg.lstsq(axes, basis @ minimum.point)[0]
            further = newton(unmixed, start, tolerance=1e-4 * tolerance)
            there = _last_step(unmixed, further.point)
            relative = there[1] / np.maximum(np.abs(further.point) / _FURTHEST_DRIFT, 1)
            if not replace(further, step=relative).drifting.any():
                profile, basis, minimum, (information, step) = unmixed, axes, further, there
                shift = centre
            else:
                drifting = np.abs(basis @ step) > 0.05 * np.abs(basis @ step).max()
        point, converged = minimum.point + step * (not drifting.any()), minimum.converged
        n_iterations = len(near.costs) + len(minimum.costs) - 2
        root = information.inverse_root @ basis.T
    weights = profile.weights(point)
    weights[len(basis) :] -= shift @ weights[: len(basis)]
    gaussian = Gaussian(weights, root)
    figures = {"log_likelihood_": -profile.evaluate(point)[0]}
    return concluded(gaussian, figures, converged, n_iterations, 0), drifting


def _last_step(profile: ProfileCost, point: Floats) -> tuple[Curvature, Floats]:
    """Return the matrix for the standard errors, and the Newton step that it gives for free."""
    information = Curvature(profile.curvature(point))
    return information, -information.solve(profile.evaluate(point)[1])


def _fit_several_units(cost: UnitsCost, single: Cost) -> Estimate:
    start = cost.scattered(single.coordinates.weights(single.start()))
    # The optimum usually has some rates at zero, so only the cost, not the point, can converge.
    if len(start) <= _MAX_NEWTON_WEIGHTS:
        minimum = levenberg_marquardt(cost, start, tolerance=1e-4, max_iterations=500)
    else:
        minimum = lbfgs(cost, start, tolerance=1e-4)
    gaussian = Gaussian(cost.coordinates.weights(minimum.point), root=None)
    figures = {"log_likelihood_": -minimum.cost}
    return concluded(gaussian, figures, minimum.converged, len(minimum.costs) - 1, cost.n_passes)
