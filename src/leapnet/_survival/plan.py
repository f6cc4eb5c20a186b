"""Sampling the survival network in a basis that diagonalises its Laplace approximation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, eigh

from leapnet._core.linear import MappedLikelihood, UnitMap
from leapnet._mcmc.target import Coupling, Start, Target
from leapnet._mcmc.updates import SplitHMC, whole_sweep
from leapnet._model.groups import GroupedPrior
from leapnet._records import stored
from leapnet._survival.hazard_kernel import SurvivalLikelihood
from leapnet._survival.laplace import find_mode
from leapnet._survival.model import SurvivalModel
from leapnet._survival.split_trials import choose_split
from leapnet._typing import Floats
from leapnet.samplers import HMC, Gibbs, Interweave, Repeat

_SPLIT_WARMUP, _ADAPTIVE_WARMUP = 30, 400
# Leapfrog steps for a quarter period of a direction with unit precision, and the limits on them.
_STEPS_PER_SD, _FEWEST_STEPS, _MOST_STEPS = 3, 12, 200


@stored("survival_basis")
@dataclass(frozen=True)
class Basis:
    """One unit's coordinates u = (a, b), each of unit precision at the one-unit Laplace fit.

    The unit's coefficients are ``v = coef @ a`` and its log hazards are ``level_mean + hazard @ b
    - centre @ v``. Centring the inputs on those at risk takes away most of the coupling between
    a and b, and leaves the smoothness prior as it was.

    Attributes
    ----------
    coef : (inputs, rank) float
    hazard : (intervals, intervals) float
    centre : (inputs,) float
    structure, anchor : (rank + intervals,) float
        The prior: each coordinate's multiple of its precision, and the level in prior sds.
    curvature, pull : (rank + intervals,) float
        The Gaussian approximation, as in :class:`Target`.
    coupling : (rank, intervals) float
        The curvature between a and b.
    mode : (rank + intervals,) float
    precisions : (precisions,) float
        Those of the Laplace fit.
    """

    coef: Floats
    hazard: Floats
    centre: Floats
    structure: Floats
    anchor: Floats
    curvature: Floats
    pull: Floats
    coupling: Floats
    mode: Floats
    precisions: Floats


@stored("survival_plan")
@dataclass(frozen=True)
class SurvivalPlan:
    """The survival model with its basis and its sweep."""

    model: SurvivalModel
    basis: Basis
    dtype: str
    updates: list[Any]
    n_warmup: int
    n_gradients: int

    def target(self) -> Target:
        """Return the posterior over every unit's coordinates."""
        model, basis, n_units = self.model, self.basis, self.model.n_hidden
        level = np.full(model.n_intervals, model.level_mean)
        to_kernel = UnitMap(basis.hazard, level, n_units, n_kept=basis.coef.shape[1])
        likelihood, guide = MappedLikelihood(self._kernel(self.dtype), to_kernel), None
        has_inner_kicks = any(isinstance(u, SplitHMC) and u.n_steps > 1 for u in self.updates)
        if self.dtype == "float64" and has_inner_kicks:
            guide = MappedLikelihood(self._kernel("float32"), to_kernel)
        to_model = _sheared(basis.coef, basis.hazard, basis.centre)
        prior = self._prior()
        # Each unit explains its share of the events.
        curvature, pull = (
            np.tile(part, n_units) / n_units for part in (basis.curvature, basis.pull)
        )

        def start(rng: np.random.Generator) -> Start:
            precision = curvature + prior.weight_precisions(basis.precisions)
            weights = pull / precision + rng.standard_normal(len(pull)) / np.sqrt(precision)
            return Start(weights, basis.precisions)

        return Target(
            likelihood,
            prior,
            start,
            anchors=np.kron(np.eye(n_units), basis.anchor),
            report=UnitMap(to_model, np.append(np.zeros(model.n_inputs), level), n_units),
            guide=guide,
            curvature=curvature,
            pull=pull,
            coupling=Coupling(basis.coupling, basis.mode) if n_units == 1 else None,
        )

    def _kernel(self, dtype: str) -> SurvivalLikelihood:
        model, basis, outcome = self.model, self.basis, self.model.outcome
        return SurvivalLikelihood(
            model.inputs,
            outcome.entry,
            outcome.exit,
            outcome.event,
            outcome.weight,
            model.edges,
            model.n_hidden,
            model.exposure,
            dtype,
            transform=lambda rows: (rows - basis.centre) @ basis.coef,
        )

    def _prior(self) -> GroupedPrior:
        model = self.model
        is_ard = model.prior.coef == "ard"
        inputs = model.varying_inputs() if is_ard else np.zeros(self.basis.coef.shape[1], int)
        group = np.append(inputs, np.full(model.n_intervals, model.n_precisions - 1))
        shape, rate = model.hyperprior()
        return GroupedPrior(
            np.tile(group, model.n_hidden),
            np.tile(self.basis.structure, model.n_hidden),
            shape,
            shape / rate,
            np.full(len(shape), -1),
        )


def plan_survival(
    model: SurvivalModel, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
) -> SurvivalPlan:
    """Choose the basis and, for ``sampler="auto"``, the split sampler wherever it works."""
    updates = whole_sweep(sampler, _sweep_around)
    basis, widest_sd, n_passes = _find_basis(model)
    n_steps = int(np.clip(_STEPS_PER_SD * widest_sd, _FEWEST_STEPS, _MOST_STEPS))
    trajectory = HMC(n_steps, target_accept=0.85, window=2, persistence=0.5, retries=3)
    adaptive = [Repeat([Gibbs(), Interweave(4), trajectory], 3)] if updates is None else updates
    plan = SurvivalPlan(model, basis, dtype, adaptive, _ADAPTIVE_WARMUP, n_passes)
    if updates is not None or model.n_hidden > 1 or model.prior.coef == "ard":
        return plan

    split, n_gradients = choose_split(model, plan.target(), seed, n_threads)
    plan = replace(plan, n_gradients=n_passes + n_gradients)
    if split is None:
        return plan
    return replace(plan, updates=[Gibbs(), split], n_warmup=_SPLIT_WARMUP)


def _sweep_around(update: Any) -> list[Any]:
    return [Gibbs(), Interweave(), update]


def _sheared(coef: Floats, hazard: Floats, centre: Floats) -> Floats:
    """Return the matrix from a unit's coordinates to its weights, less the mean level."""
    matrix = block_diag(coef, hazard)
    matrix[len(coef) :, : coef.shape[1]] = -centre @ coef
    return matrix


def _find_basis(model: SurvivalModel) -> tuple[Basis, float, int]:
    """Return the basis, the Laplace fit's largest sd in it, and the passes over the data."""
    # Several units share out the one unit's hazard, so each has the same coordinates about its
    # own mean level.
    single = replace(model, n_hidden=1)
    mode = find_mode(single)
    p, n, whitening = model.n_inputs, model.n_intervals, model.whitening()
    rank = whitening.shape[1]
    centre = mode.curvature[:p, p:].sum(axis=1) / mode.curvature[p:, p:].sum()

    shear = _sheared(whitening, np.eye(n), centre)
    anchor = shear[p:].mean(axis=0) / model.prior.level_sd
    curvature = shear.T @ mode.curvature @ shear + np.outer(anchor, anchor)
    coef, log_hazard = mode.weights[:p], mode.weights[p:]
    point = np.append(
        coef @ whitening / (whitening**2).sum(axis=0),
        log_hazard - single.level_mean + centre @ coef,
    )
    gradient = mode.gradient @ shear - anchor * (anchor @ point)

    if model.prior.coef == "ard":
        # Each input has its own precision, so the coefficients can be scaled but not rotated.
        coef_shares = 1 / (curvature.diagonal()[:rank] + mode.precisions[model.varying_inputs()])
        coef_axes = np.diag(np.sqrt(coef_shares))
    else:
        coef_shares, coef_axes = _diagonalise(
            np.eye(rank), curvature[:rank, :rank], mode.precisions[0]
        )
    hazard_shares, hazard_axes = _diagonalise(
        model.smoothness_structure(), curvature[rank:, rank:], mode.precisions[-1]
    )
    hazard_shares[0] = 0.0  # A constant log hazard has no roughness.

    axes = block_diag(coef_axes, hazard_axes)
    rotated = axes.T @ curvature @ axes
    diagonal = np.maximum(rotated.diagonal(), 0.0)
    np.fill_diagonal(rotated, 1.0)  # The prior's precision makes up the rest.
    least_precision = max(np.linalg.eigvalsh(rotated)[0], np.finfo(float).eps)
    rotated_point = np.linalg.solve(axes, point)
    pull = gradient @ axes + diagonal * rotated_point
    structure = np.append(coef_shares, hazard_shares)
    basis = Basis(
        whitening @ coef_axes,
        hazard_axes,
        centre,
        structure,
        anchor @ axes,
        diagonal,
        pull,
        rotated[:rank, rank:].copy(),
        rotated_point,
        mode.precisions,
    )
    return basis, least_precision**-0.5, mode.n_passes


def _diagonalise(structure: Floats, curvature: Floats, precision: float) -> tuple[Floats, Floats]:
    """Return s and T with T'(structure)T = diag(s) and T'(curvature + precision structure)T = I.

    Either matrix alone can be singular, so the problem is posed against their sum.
    """
    if not len(structure):
        return np.zeros(0), np.zeros((0, 0))
    shares, axes = eigh(structure, curvature + precision * structure, check_finite=False)
    return np.maximum(shares, np.finfo(float).tiny), axes
