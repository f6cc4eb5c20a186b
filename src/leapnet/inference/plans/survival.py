"""Sampling the survival network in a basis that diagonalises its Laplace approximation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, eigh

from leapnet._core.linear import MappedLikelihood, UnitMap
from leapnet._kernels.survival import SurvivalLikelihood
from leapnet._records import stored
from leapnet._typing import Floats
from leapnet.inference.survival.laplace import find_mode
from leapnet.inference.sweep import Sweep
from leapnet.inference.target import Start, Target
from leapnet.inference.updates import SplitHMC, whole_sweep
from leapnet.models.groups import GroupedPrior
from leapnet.models.survival.model import SurvivalModel
from leapnet.samplers import NUTS, Gibbs, Interweave

_SPLIT_WARMUP = 50
_ADAPTIVE_WARMUP = 500
# The split sampler sticks where the Gaussian is far off, as when a column separates the outcome.
# A short trial at fixed settings shows that; adapting the step first would hide it.
_TRIAL_CHAINS, _TRIAL_SWEEPS = 4, 25
_LEAST_ACCEPTANCE = 0.8
_LEAST_CHAIN_ACCEPTANCE = 0.6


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
        outcome, level = model.outcome, np.full(model.n_intervals, model.level_mean)
        kernel = SurvivalLikelihood(
            model.inputs,
            outcome.entry,
            outcome.exit,
            outcome.event,
            outcome.weight,
            model.edges,
            n_units,
            model.exposure,
            self.dtype,
            transform=lambda rows: (rows - basis.centre) @ basis.coef,
        )
        to_kernel = UnitMap(basis.hazard, level, n_units, n_kept=basis.coef.shape[1])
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
            MappedLikelihood(kernel, to_kernel),
            prior,
            start,
            anchors=np.kron(np.eye(n_units), basis.anchor),
            report=UnitMap(to_model, np.append(np.zeros(model.n_inputs), level), n_units),
            curvature=curvature,
            pull=pull,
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
    basis, n_passes = _find_basis(model)
    adaptive = _sweep_around(NUTS(target_accept=0.9)) if updates is None else updates
    plan = SurvivalPlan(model, basis, dtype, adaptive, _ADAPTIVE_WARMUP, n_passes)
    if updates is not None or model.n_hidden > 1 or model.prior.coef == "ard":
        return plan

    split = [Gibbs(), SplitHMC()]
    seeds = seed.spawn(_TRIAL_CHAINS)
    trial = Sweep(
        plan.target(), split, n_chains=len(seeds), random_state=seeds, n_threads=n_threads
    )
    acceptance = trial.run(_TRIAL_SWEEPS).statistics["acceptance"].mean(axis=1)
    plan = replace(plan, n_gradients=n_passes + trial.n_gradients)
    if acceptance.mean() < _LEAST_ACCEPTANCE or acceptance.min() < _LEAST_CHAIN_ACCEPTANCE:
        return plan
    return replace(plan, updates=split, n_warmup=_SPLIT_WARMUP)


def _sweep_around(update: Any) -> list[Any]:
    return [Gibbs(), Interweave(), update]


def _sheared(coef: Floats, hazard: Floats, centre: Floats) -> Floats:
    """Return the matrix from a unit's coordinates to its weights, less the mean level."""
    matrix = block_diag(coef, hazard)
    matrix[len(coef) :, : coef.shape[1]] = -centre @ coef
    return matrix


def _find_basis(model: SurvivalModel) -> tuple[Basis, int]:
    """Return the basis, and the passes over the data that it took."""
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
    diagonal = np.maximum(np.einsum("ik,ik->k", axes, curvature @ axes), 0.0)
    pull = gradient @ axes + diagonal * np.linalg.solve(axes, point)
    structure = np.append(coef_shares, hazard_shares)
    basis = Basis(
        whitening @ coef_axes,
        hazard_axes,
        centre,
        structure,
        anchor @ axes,
        diagonal,
        pull,
        mode.precisions,
    )
    return basis, mode.n_passes


def _diagonalise(structure: Floats, curvature: Floats, precision: float) -> tuple[Floats, Floats]:
    """Return s and T with T'(structure)T = diag(s) and T'(curvature + precision structure)T = I.

    Either matrix alone can be singular, so the problem is posed against their sum.
    """
    if not len(structure):
        return np.zeros(0), np.zeros((0, 0))
    shares, axes = eigh(structure, curvature + precision * structure, check_finite=False)
    return np.maximum(shares, np.finfo(float).tiny), axes
