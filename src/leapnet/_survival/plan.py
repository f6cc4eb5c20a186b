"""Sampling the survival network in a rotation that diagonalises its Laplace approximation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from leapnet._approx.curvature import Curvature
from leapnet._approx.laplace import Laplace
from leapnet._core.linear import MappedLikelihood, UnitMap
from leapnet._io.tree import Record, pick
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Step, whole_sweep
from leapnet._mcmc.split_hmc import Coupling, QuadraticHint, SplitHMC
from leapnet._mcmc.target import Start, Target
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._survival.cost import SurvivalCost
from leapnet._survival.laplace import LOOSE, find_mode
from leapnet._survival.model import SurvivalModel
from leapnet._survival.split_trials import (
    ADAPTIVE_WARMUP,
    adaptive_sweep,
    choose_split,
    has_long_tail,
    sweep_around,
)
from leapnet._typing import Floats
from leapnet.samplers import Gibbs

_SPLIT_WARMUP = 30
# Leapfrog steps for a quarter period of a direction with unit precision, and the limits on them.
_STEPS_PER_SD, _FEWEST_STEPS, _MOST_STEPS = 3, 12, 200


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


@dataclass(frozen=True)
class SurvivalPlan:
    """The survival model with its rotation and its sweep."""

    model: SurvivalModel
    rotation: Rotation
    dtype: str
    steps: list[Step]
    n_warmup: int
    n_gradients: int

    def target(self) -> Target:
        """Return the posterior over every unit's coordinates."""
        model, rotation, n_units = self.model, self.rotation, self.model.n_hidden
        parameters, to_model = model.parameters, rotation.to_model()
        level = np.full(model.n_intervals, parameters["log_hazard"].mean)
        to_kernel = UnitMap(rotation.hazard, level, n_units, n_kept=rotation.coef.shape[1])

        def likelihood(dtype: str) -> MappedLikelihood:
            kernel = model.likelihood(dtype, lambda rows: rows @ rotation.coef - rotation.centre)
            return MappedLikelihood(kernel, to_kernel)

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

        has_inner_kicks = any(isinstance(s, SplitHMC) and s.n_steps > 1 for s in self.steps)
        coupling = Coupling(rotation.coupling, rotation.mode) if n_units == 1 else None
        return Target(
            likelihood(self.dtype),
            prior,
            start,
            report=UnitMap(to_model, parameters.mean[: len(to_model)], n_units),
            guide=likelihood("float32") if self.dtype == "float64" and has_inner_kicks else None,
            hints=(MassHint(curvature), QuadraticHint(curvature, slope, coupling)),
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights."""
        units = (weights - self.model.parameters.mean).reshape(self.model.n_hidden, -1)
        return np.linalg.lstsq(self.rotation.to_model(), units.T)[0].T.ravel()

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        return pick(self, "dtype", "steps", "n_warmup", "n_gradients") | {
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
    if not may_split:
        return plan

    split, n_gradients = choose_split(model, plan.target(), seed, n_threads)
    plan = replace(plan, n_gradients=cost.n_passes + n_gradients)
    if split is None:
        return plan
    return replace(plan, steps=[Gibbs(), split], n_warmup=_SPLIT_WARMUP)


def _sheared(coef: Floats, hazard: Floats, centre: Floats) -> Floats:
    matrix = block_diag(coef, hazard)
    matrix[len(coef) :, : coef.shape[1]] = -centre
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
    curvature = cost.curvature(fit.mode.weights)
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

    axes = block_diag(coef_axes, hazard_axes)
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
