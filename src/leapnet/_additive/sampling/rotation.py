"""Sampling the survival network in a rotation that diagonalises its Laplace approximation."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.laplace import Laplace
from leapnet._core.linear import MappedLikelihood, UnitMap
from leapnet._io.tree import Record, pick
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Step, whole_sweep
from leapnet._mcmc.split_hmc import Coupling, QuadraticHint, RefereeHint, SplitHMC
from leapnet._mcmc.target import Start, Target
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._survival.cost import SurvivalCost
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet._additive.fitting.laplace import LOOSE, find_mode
from leapnet._survival.model import SurvivalModel
from leapnet._additive.sampling.trials import (
    ADAPTIVE_WARMUP,
    adaptive_sweep,
    has_long_tail,
    split_candidates,
    sweep_around,
    try_sweep,
)
from leapnet._typing import Floats

# Nothing adapts, chains start in the approximation, and the trial has shown that they forget fast.
_SPLIT_WARMUP = 20
# Leapfrog steps for a quarter period of a direction with unit precision, and the limits on them.
_STEPS_PER_SD, _FEWEST_STEPS, _MOST_STEPS = 3, 12, 200
# From so many inputs in all, a pass waits for memory, and float32 is over twice as fast.
_MANY_VALUES = 100_000
# The referee's margin is a multiple of the spread of float32's errors over some draws. Past the
# widest margin it would be asked too often.
_MARGIN_DRAWS, _MARGIN_SPREADS, _WIDEST_MARGIN = 8, 30, 0.2


@dataclass(frozen=True)
class Rotation:
    """One unit's coordinates u = (a, b), each of unit precision at the one-unit Laplace fit.

    The unit's coefficients are ``v = coef @ a`` and its log hazards are ``prior mean + hazard @ b
    - centre @ a``. Centring the inputs on those at risk takes away most of the coupling between
    a and b, and leaves the smoothness prior as it was.

    Attributes
    ----------
    coef : (inputs, rank) float
    hazard : (intervals, intervals) float
    centre : (rank,) float
    coef_penalty, hazard_penalty : (rank,) and (intervals,) float
    curvature, slope : (rank + intervals,) float
        The Gaussian approximation, as in :class:`QuadraticHint`.
    coupling : (rank, intervals) float
        The curvature between a and b.
    mode : (rank + intervals,) float
    precisions : (precisions,) float
        Those of the Laplace fit.
    """

    coef: Floats
    hazard: Floats
    centre: Floats
    coef_penalty: Floats
    hazard_penalty: Floats
    curvature: Floats
    slope: Floats
    coupling: Floats
    mode: Floats
    precisions: Floats

    def to_model(self) -> Floats:
        """Return the matrix from a unit's coordinates to its weights, less their prior mean."""
        return _sheared(self.coef, self.hazard, self.centre)

    def inputs(self, rows: Floats) -> Floats:
        """Return what the coordinates a multiply, for some rows of the model's inputs."""
        rotated = rows @ self.coef
        rotated -= self.centre
        return rotated


@dataclass(frozen=True)
class SurvivalPlan:
    """The survival model with its rotation and its sweep.

    With a positive ``margin``, chains run in float32 and float64 is their referee.
    """

    model: SurvivalModel
    rotation: Rotation
    dtype: str
    steps: list[Step]
    n_warmup: int
    n_gradients: int
    margin: float = 0.0
    # Kernels by dtype that planning has made. The first target takes them, so a fit keeps none.
    spare: dict[str, SurvivalLikelihood] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        self.spare.clear()  # Workers make their own.
        return vars(self)

    def target(self) -> Target:
        """Return the posterior over every unit's coordinates."""
        kernels = self.spare.copy()
        self.spare.clear()
        return self.target_from(self.add_kernels(kernels, n_threads=1))

    def add_kernels(
        self, kernels: dict[str, SurvivalLikelihood], n_threads: int
    ) -> dict[str, SurvivalLikelihood]:
        """Return the kernels, with those added that this plan's steps need."""
        if self.dtype not in kernels:
            kernels[self.dtype] = self.model.likelihood(self.dtype, self.rotation.inputs)
        has_inner_kicks = any(isinstance(s, SplitHMC) and s.n_steps > 1 for s in self.steps)
        if (has_inner_kicks or self.margin) and "float32" not in kernels:
            make = kernels[self.dtype].maker()
            kernels["float32"] = make("float32", self.rotation.inputs, n_threads=n_threads)
        return kernels

    def target_from(self, kernels: dict[str, SurvivalLikelihood]) -> Target:
        """Return the posterior that those kernels compute."""
        model, rotation, n_units = self.model, self.rotation, self.model.n_hidden
        parameters, to_model = model.parameters, rotation.to_model()
        level = np.full(model.n_intervals, parameters["log_hazard"].mean)
        to_kernel = UnitMap(rotation.hazard, level, n_units, n_kept=rotation.coef.shape[1])
        mapped = {dtype: MappedLikelihood(kernel, to_kernel) for dtype, kernel in kernels.items()}
        rotated = Coordinates(
            parameters,
            coef=Basis(rotation.coef, model.coef_basis.precision, rotation.coef_penalty),
            log_hazard=Basis(
                rotation.hazard, parameters["log_hazard"].precision, rotation.hazard_penalty
            ),
        ).parameters
        assert parameters.anchors is not None
        by_unit = parameters.anchors.reshape(n_units, n_units, -1) @ to_model
        prior = replace(rotated, anchors=by_unit.reshape(n_units, -1))
        # Each unit explains its share of the events.
        curvature = np.tile(rotation.curvature, n_units) / n_units
        slope = np.tile(rotation.slope, n_units) / n_units

        def start(rng: np.random.Generator) -> Start:
            precision = curvature + prior.weight_precisions(rotation.precisions)
            weights = slope / precision + rng.standard_normal(len(slope)) / np.sqrt(precision)
            return Start(weights, rotation.precisions)

        coupling = Coupling(rotation.coupling, rotation.mode) if n_units == 1 else None
        hints: list[object] = [MassHint(curvature), QuadraticHint(curvature, slope, coupling)]
        if self.margin:
            hints.append(RefereeHint(mapped.pop("float64"), self.margin))
        return Target(
            mapped.pop("float32" if self.margin else self.dtype),
            prior,
            start,
            report=UnitMap(to_model, parameters.mean[: len(to_model)], n_units),
            guide=mapped.get("float32"),
            hints=tuple(hints),
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights."""
        units = (weights - self.model.parameters.mean).reshape(self.model.n_hidden, -1)
        return np.linalg.lstsq(self.rotation.to_model(), units.T)[0].T.ravel()

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        return pick(self, "dtype", "steps", "n_warmup", "n_gradients", "margin") | {
            "rotation": vars(self.rotation)
        }

    @classmethod
    def from_record(cls, model: SurvivalModel, record: Record) -> Self:
        """Return a stored plan."""
        fields: Record = record | {"rotation": Rotation(**record["rotation"])}
        return cls(model, **fields)


def plan_survival(
    model: SurvivalModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> SurvivalPlan:
    """Choose the rotation and, for ``sampler="auto"``, the split sampler wherever it works."""
    chosen = whole_sweep(sampler, sweep_around)
    # Several units share out the one unit's hazard, so each has the same coordinates about its
    # own mean level.
    single = model if model.n_hidden == 1 else replace(model, n_hidden=1)
    cost = SurvivalCost(single, n_threads)
    fit = find_mode(cost, np.random.default_rng(0), LOOSE)
    rotation, widest_sd = _find_rotation(cost, fit)
    may_split = chosen is None and model.n_hidden == 1 and model.parameters.n_precisions <= 2
    may_split = may_split and not has_long_tail(cost, fit)
    n_steps = int(np.clip(_STEPS_PER_SD * widest_sd, _FEWEST_STEPS, _MOST_STEPS))
    steps = adaptive_sweep(n_steps) if chosen is None else chosen
    plan = SurvivalPlan(model, rotation, dtype, steps, ADAPTIVE_WARMUP, cost.n_passes)
    if model.n_hidden > 1:
        return plan
    make_kernel = cost.likelihood.maker()
    del cost  # Its kernel holds a copy of the inputs.
    kernels = {dtype: make_kernel(dtype, rotation.inputs, n_threads=n_threads)}
    margin = 0.0
    if may_split and dtype == "float64" and model.rows.inputs.size >= _MANY_VALUES:
        probe = replace(plan, steps=[SplitHMC()])
        margin = _rounding_margin(probe.target_from(probe.add_kernels(kernels, n_threads)))
        plan = replace(plan, n_gradients=plan.n_gradients + 2 * _MARGIN_DRAWS)
    for steps, least_acceptance in split_candidates(model) if may_split else []:
        trial = replace(plan, steps=steps, n_warmup=_SPLIT_WARMUP, margin=margin)
        target = trial.target_from(trial.add_kernels(kernels, n_threads))
        passes, n_gradients = try_sweep(target, steps, least_acceptance, seed, n_threads)
        plan = replace(plan, n_gradients=plan.n_gradients + n_gradients)
        if passes:
            return replace(trial, n_gradients=plan.n_gradients, spare=kernels)
    return replace(plan, spare={dtype: kernels[dtype]})


def _rounding_margin(target: Target) -> float:
    """Return a wide bound on the guide's error in a log ratio, or zero if that is too wide."""
    assert target.guide is not None
    rng = np.random.default_rng(0)
    errors = [
        target.guide.evaluate(weights)[0] - target.likelihood.evaluate(weights)[0]
        for weights in (target.start(rng).weights for _ in range(_MARGIN_DRAWS))
    ]
    margin = _MARGIN_SPREADS * (max(errors) - min(errors))
    return margin if np.isfinite(errors).all() and margin < _WIDEST_MARGIN else 0.0


def _sheared(coef: Floats, hazard: Floats, centre: Floats) -> Floats:
    (n_inputs, rank), n_intervals = coef.shape, len(hazard)
    matrix = np.zeros((n_inputs + n_intervals, rank + n_intervals))
    matrix[:n_inputs, :rank], matrix[n_inputs:, :rank] = coef, -centre
    matrix[n_inputs:, rank:] = hazard
    return matrix


def _find_rotation(cost: SurvivalCost, fit: Laplace) -> tuple[Rotation, float]:
    """Return the rotation, and the Laplace fit's largest sd in it."""
    parameters, whitening = fit.parameters, cost.model.coef_basis.vectors
    coef, hazard = (parameters[name].index[0] for name in ("coef", "log_hazard"))
    roughness = parameters["log_hazard"].matrix
    assert roughness is not None and parameters.anchors is not None

    # The expansion of the likelihood and the anchor, with the inputs centred on those at risk.
    offset = fit.mode.weights - parameters.mean
    anchor = parameters.anchors[0]
    curvature = cost.last_curvature  # The search made it next to the mode.
    centre = curvature[np.ix_(coef, hazard)].sum(axis=1) / curvature[np.ix_(hazard, hazard)].sum()
    shear = _sheared(np.eye(len(coef)), np.eye(len(hazard)), centre)
    gradient = (-cost.evaluate(fit.mode.weights)[1] - anchor * (anchor @ offset)) @ shear
    curvature = shear.T @ (curvature + np.outer(anchor, anchor)) @ shear
    offset[hazard] += centre @ offset[coef]

    precisions, of_coef = fit.precisions[parameters.group], curvature[np.ix_(coef, coef)]
    if len(np.unique(parameters.group[coef])) > 1:
        # Each input has its own precision, so the coefficients can be scaled but not rotated.
        coef_penalty = 1 / (of_coef.diagonal() + precisions[coef])
        coef_axes = np.diag(np.sqrt(coef_penalty))
    else:
        coef_penalty, coef_axes = _diagonalise(np.eye(len(coef)), of_coef, precisions[coef])
    of_hazard = curvature[np.ix_(hazard, hazard)]
    hazard_penalty, hazard_axes = _diagonalise(roughness, of_hazard, precisions[hazard])
    hazard_penalty[0] = 0.0  # A constant log hazard has no roughness.

    axes = _sheared(coef_axes, hazard_axes, np.zeros(len(coef)))
    rotated = axes.T @ curvature @ axes
    diagonal = np.maximum(rotated.diagonal(), 0.0)
    np.fill_diagonal(rotated, 1.0)  # The prior's precision makes up the rest.
    least_precision = max(np.linalg.eigvalsh(rotated)[0], np.finfo(float).eps)
    mode = np.linalg.solve(axes, offset)
    rotation = Rotation(
        coef=whitening @ coef_axes,
        hazard=hazard_axes,
        centre=centre @ coef_axes,
        coef_penalty=coef_penalty,
        hazard_penalty=hazard_penalty,
        curvature=diagonal,
        slope=gradient @ axes + diagonal * mode,
        coupling=rotated[np.ix_(coef, hazard)],
        mode=mode,
        precisions=fit.precisions,
    )
    return rotation, least_precision**-0.5


def _diagonalise(penalty: Floats, curvature: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Return s and T with T'(penalty)T = diag(s) and T'(curvature + precision penalty)T = I.

    Either matrix alone can be singular, so the problem is posed against their sum.
    """
    if not len(penalty):
        return np.zeros(0), np.zeros((0, 0))
    root = Curvature(curvature + precision * penalty).inverse_root
    shares, axes = np.linalg.eigh(root @ penalty @ root.T)
    return np.maximum(shares, np.finfo(float).tiny), root.T @ axes
