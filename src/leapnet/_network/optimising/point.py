"""Point estimates: maximum likelihood, and the mode under a weight decay, with pruning."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._approx.optimize import Minimum, newton
from leapnet._families.numeric import Counts
from leapnet._network.layers import split_layers
from leapnet._network.likelihood.output_layer import OutputLayer
from leapnet._network.model import NetworkModel
from leapnet._network.optimising.pruning import pruning_path
from leapnet._network.optimising.selection import (
    CRITERIA,
    held_out_rows,
    prediction_error,
    validation_loss,
)
from leapnet._network.optimising.training import (
    MOST_DENSE_WEIGHTS,
    NetworkCost,
    Trainer,
    require_dense,
)
from leapnet._network.prior.hierarchy import network_parameters
from leapnet._typing import Booleans, Floats
from leapnet.priors import NetworkPrior

DECAY_GRID = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)
# Fits that only rank candidates stop at this share of the usual iterations.
_SEARCH_EFFORT = 0.1
# Noise variances stay above this share of the target's variance, so that exact fits are finite.
_LEAST_NOISE = 1e-14
_NOISE_ROUNDS, _HELD_ROUNDS = 100, 10

_Candidates = Iterable[tuple[NetworkCost, Floats]]


@dataclass(frozen=True)
class Regularisation:
    """How a point estimate is regularised.

    Attributes
    ----------
    decays : tuple of float, or None
        The weight decays to choose from, where (0,) is maximum likelihood. None takes the
        model's own prior, whose precisions must be fixed. The noise is estimated unless it is too.
    selection : "auto", "gpe", "fpe", int or float
    pruning : "obd", "obs" or None
    """

    decays: tuple[float, ...] | None
    selection: Any = "auto"
    pruning: str | None = None


def fit_point(trainer: Trainer, search: Regularisation, rng: np.random.Generator) -> Estimate:
    """Choose the decay, train from each start, prune, and add Wald error bars."""
    model = trainer.model
    if search.pruning == "obs" or search.selection == "gpe":
        require_dense(model, "OBS or GPE", "pruning='obd' with selection by validation")
    starts = [trainer.random_start(rng) for _ in range(trainer.count_starts())]
    figures: dict[str, Any] = {}
    decay = None if search.decays is None else search.decays[0]
    if search.decays is not None and len(search.decays) > 1:
        decay, figures["decay_path_"] = _choose_decay(trainer, search, starts[0])

    fits = (_train_afresh(trainer, decay, start) for start in starts)
    cost, minimum = min(fits, key=lambda fit: fit[1].cost)
    if search.pruning:
        cost, weights, figures["pruning_path_"] = _choose_size(cost, minimum.point, search, decay)
        minimum = _train(cost, weights)
    noise_matters = decay is None or (decay == 0 and model.sizes[-1] > 1)
    if (noise_matters and _estimates_noise(model, decay)) or _fits_noise(trainer, decay):
        cost, minimum = _fit_noise_too(cost, minimum)

    gaussian, n_effective = _wald(cost, minimum.point, decay)
    figures |= {"loss_curve_": minimum.costs, "n_iter_": len(minimum.costs) - 1}
    if decay is not None:
        figures["weight_decay_"] = decay
    if n_effective is not None:
        figures["effective_parameters_"] = n_effective
    problems = []
    if not minimum.converged:
        problems.append(
            f"The optimiser ({trainer.optimizer}) was still improving after "
            f"{len(minimum.costs) - 1:,} iterations. Raise max_iter, or use more weight decay."
        )
    if decay == 0 and np.isfinite(cost.precisions).sum() >= trainer.n_rows * model.sizes[-1]:
        problems.append(
            "There are at least as many weights as target values, so maximum likelihood can "
            "fit them exactly and its noise and intervals mean little. Use method='map'."
        )
    return Estimate(gaussian, figures, problems)


def separating_inputs(model: NetworkModel) -> Booleans:
    """Mark the inputs along which a linear model of classes or counts has no optimum.

    A network can imitate the linear model, so it has no finite optimum either.
    """
    outputs, n_inputs = model.outputs.classes, model.sizes[0]
    if isinstance(counts := model.outputs.numeric, Counts):
        outputs = OutputLayer([Counts(counts.n_targets)])
    if not 0 < (n_inputs + 1) * outputs.n_outputs <= MOST_DENSE_WEIGHTS:
        return np.zeros(n_inputs, dtype=bool)
    spread = model.inputs.std(axis=0)
    standard = (model.inputs - model.inputs.mean(axis=0)) / np.where(spread > 0, spread, 1)
    parameters = network_parameters(NetworkPrior(), outputs.layout(n_inputs, ()), n_real=0)
    linear = NetworkModel(
        standard, model.targets[:, model.n_real :], model.weight, (), outputs, parameters
    )
    cost = _cost(Trainer(linear), 0.0)
    minimum = newton(cost, np.zeros(linear.n_weights), tolerance=1e-6)
    step = split_layers(minimum.step.copy(), linear.sizes)[0]
    for family, own in outputs:
        if family.has_free_shift:
            step[:, own] -= step[:, own].mean(axis=1, keepdims=True)
    drifting = replace(minimum, step=step.ravel()).drifting.reshape(step.shape)
    return np.count_nonzero(drifting[:-1], axis=1) > 0


def _cost(trainer: Trainer, decay: float | None) -> NetworkCost:
    parameters = trainer.model.parameters
    if decay is None:
        precisions = parameters.weight_precisions(parameters.hyperprior.typical())
        is_learnt = np.isfinite(parameters.noise.shape)
        noise = np.where(is_learnt, 1 / trainer.target_variances(), parameters.noise.mean)
        return NetworkCost(trainer, precisions, np.diag(noise))
    precisions = np.zeros(parameters.n_weights)
    for block in parameters.blocks:
        precisions[block.index] = decay if "weights" in block.name else 0.0
    return NetworkCost(trainer, precisions, np.eye(trainer.model.n_real))


def _tolerance(cost: NetworkCost) -> float:
    """Return the gain in cost that is not worth more iterations."""
    trainer = cost.trainer
    n_others = len(trainer.model.outputs.families) - bool(trainer.model.n_real)
    null_cost = cost.noise.diagonal() @ trainer.target_variances() + n_others
    return trainer.n_rows * float(null_cost) * (1e-7 if trainer.model.hidden else 1e-13)


def _train(cost: NetworkCost, start: Floats, effort: float = 1.0) -> Minimum:
    return cost.minimise(start, _tolerance(cost) / effort, effort)


def _train_afresh(
    trainer: Trainer, decay: float | None, start: Floats, effort: float = 1.0
) -> tuple[NetworkCost, Minimum]:
    cost = _cost(trainer, decay)
    if not _fits_noise(trainer, decay):
        return cost, _train(cost, start, effort)
    # Under the first, too wide, noise the tails look light, and would grow lighter without bound.
    held = replace(cost, precisions=cost.precisions.copy())
    trainer.model.layout.constants(held.precisions)[:] = trainer.n_rows
    held, minimum = _fit_noise_too(held, _train(held, start, _SEARCH_EFFORT), _HELD_ROUNDS)
    return _fit_noise_too(replace(cost, noise=held.noise), minimum, round(_NOISE_ROUNDS * effort))


def _fits_noise(trainer: Trainer, decay: float | None) -> bool:
    """Tell whether the weights' optimum depends on the noise, which says what an outlier is."""
    model = trainer.model
    return _estimates_noise(model, decay) and not model.parameters.noise.is_conjugate


def _estimates_noise(model: NetworkModel, decay: float | None) -> bool:
    is_learnt = bool(np.isfinite(model.parameters.noise.shape).any())
    return model.n_real > 0 and (decay is not None or is_learnt)


def _choose_decay(
    trainer: Trainer, search: Regularisation, start: Floats
) -> tuple[float, dict[str, Floats]]:
    decays = np.array(search.decays)

    def candidates(part: Trainer) -> _Candidates:
        # Each starts afresh: a unit that one decay has killed would not revive under the next.
        for decay in decays:
            cost, minimum = _train_afresh(part, decay, start, _SEARCH_EFFORT)
            yield cost, minimum.point

    scores = _score(trainer, search.selection, candidates)
    best = np.lexsort((-decays, scores))[0]
    return float(decays[best]), {"weight_decay": decays, "score": scores}


def _choose_size(
    cost: NetworkCost, weights: Floats, search: Regularisation, decay: float | None
) -> tuple[NetworkCost, Floats, dict[str, Any]]:
    rule, tolerance = str(search.pruning), _tolerance(cost) / _SEARCH_EFFORT
    path = list(pruning_path(cost, weights, rule, tolerance))

    def candidates(part: Trainer) -> _Candidates:
        if part is cost.trainer:
            return path
        # A fold trains from scratch, since the weights above have seen its held-out rows.
        start = part.random_start(np.random.default_rng(0))
        fold_cost, minimum = _train_afresh(part, decay, start, _SEARCH_EFFORT)
        return pruning_path(fold_cost, minimum.point, rule, tolerance)

    scores = _score(cost.trainer, search.selection, candidates)
    sizes = np.array([np.isfinite(step.precisions).sum() for step, _ in path])
    # Dead weights change the score only by rounding, and the smaller network should then win.
    best = np.flatnonzero(scores <= scores.min() + 1e-6 * abs(scores.min()))[-1]
    losses = [validation_loss(cost.trainer, kept, cost.noise) for _, kept in path]
    record = {
        "n_weights": sizes,
        "training_loss": np.array(losses) / cost.trainer.n_rows,
        "score": scores,
        "weights": np.array([kept for _, kept in path]),
        "chosen": int(best),
    }
    cost, weights = path[best]
    return cost, weights, record


def _score(
    trainer: Trainer, selection: Any, candidates: Callable[[Trainer], _Candidates]
) -> Floats:
    """Score the networks that ``candidates`` trains on the rows it is given."""
    if selection in CRITERIA:
        return np.array([prediction_error(*fit, selection) for fit in candidates(trainer)])
    losses, n_held_out = [], 0.0
    for rows in held_out_rows(trainer.model, selection):
        part, held_out = trainer.on_rows(~rows), trainer.on_rows(rows)
        losses.append([validation_loss(held_out, w, cost.noise) for cost, w in candidates(part)])
        n_held_out += held_out.n_rows
        trainer.n_gradients += part.n_gradients
    return np.sum(losses, axis=0) / n_held_out


def _noise_estimate(cost: NetworkCost, weights: Floats, degrees: Floats) -> Floats:
    """Return the noise precision from the residuals, with each target's degrees of freedom."""
    trainer = cost.trainer
    covariance = trainer.scatter(weights, cost.noise) / np.sqrt(np.outer(degrees, degrees))
    variances = covariance.diagonal() * (1 + 1e-10) + _LEAST_NOISE * trainer.target_variances()
    if not trainer.model.parameters.noise.full:
        return np.diag(1 / variances)
    np.fill_diagonal(covariance, variances)
    precision = np.linalg.inv(covariance)
    return (precision + precision.T) / 2


def _fit_noise_too(
    cost: NetworkCost, minimum: Minimum, n_rounds: int = _NOISE_ROUNDS
) -> tuple[NetworkCost, Minimum]:
    """Alternate weights and noise, which under maximum likelihood sets each target's say."""
    trainer = cost.trainer
    degrees = np.full(trainer.model.n_real, trainer.n_rows)
    tolerance = trainer.n_rows * (1e-5 if trainer.model.hidden else 1e-12)
    for _ in range(n_rounds):
        cost = replace(cost, noise=_noise_estimate(cost, minimum.point, degrees))
        minimum = cost.minimise(minimum.point, tolerance, _SEARCH_EFFORT, after=minimum)
        if minimum.converged and minimum.costs[0] - minimum.cost < 10 * tolerance:
            return cost, minimum
    return cost, replace(minimum, converged=False)


def _wald(cost: NetworkCost, weights: Floats, decay: float | None) -> tuple[Gaussian, float | None]:
    """Estimate the noise, and return the Gaussian at the mode and its effective parameters."""
    trainer, model = cost.trainer, cost.trainer.model
    degrees = np.full(model.n_real, trainer.n_rows if _estimates_noise(model, decay) else np.inf)
    gaussian = cost.gaussian(weights) if model.n_weights <= MOST_DENSE_WEIGHTS else None
    n_effective = float(gaussian.determined.sum()) if gaussian else None
    root = gaussian.root if gaussian else None
    if _estimates_noise(model, decay):
        if decay != 0 and gaussian:
            degrees = np.maximum(
                degrees - (cost.noise * gaussian.output_scatter()).diagonal(), 1e-3 * degrees
            )
        noise = _noise_estimate(cost, weights, degrees)
        # The decay was relative to unit noise. Other likelihoods fix its scale instead.
        is_relative = decay is not None and model.outputs.is_gaussian
        unit = 1 / np.linalg.inv(noise).diagonal().mean() if is_relative else 1.0
        cost = replace(cost, precisions=cost.precisions * unit, noise=noise)
        if root is not None:  # with one output, the whole curvature has just been rescaled
            is_rescaled = is_relative and model.layout.width == 1
            root = root / np.sqrt(unit) if is_rescaled else cost.gaussian(weights).root
    shape = np.maximum(degrees, model.n_real + 1) / 2
    full = model.parameters.noise.full
    fit = Gaussian(
        weights, root, noise=cost.noise, noise_shape=shape, full_noise=full, linearised=True
    )
    return fit, n_effective
