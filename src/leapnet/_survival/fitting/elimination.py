"""Backward elimination of the survival network's inputs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from leapnet._approx.curvature import Curvature
from leapnet._approx.gaussian import Estimate, Gaussian
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats, Integers


@dataclass(frozen=True)
class Step:
    """A model on the path, and the input that is dropped from it to make the next.

    ``support`` is positive if the data favour the drop: it is the log Bayes factor, or half the
    fall in AIC. At the end of the path there is nothing to drop, and the support is minus infinity.
    """

    model: SurvivalModel
    estimate: Estimate
    drop: str | None
    support: float


def elimination_path(
    model: SurvivalModel,
    groups: Mapping[str, Integers],
    needs: Mapping[str, Collection[str]],
    refit: Callable[[SurvivalModel], Estimate],
) -> Iterator[Step]:
    """Drop the least useful of the named groups of inputs, refit, and so on until none is left.

    A group stays while another that ``needs`` it does. Under the covariance prior and for maximum
    likelihood, no input may be aliased.
    """
    remaining = dict(groups)
    while True:
        fit = refit(model)
        if not remaining:
            yield Step(model, fit, None, -np.inf)
            return
        needed = {other for name in remaining for other in needs.get(name, ())}
        free = {name: inputs for name, inputs in remaining.items() if name not in needed}
        if model.prior is None:
            rivals = [_without(model, inputs) for inputs in free.values()]
            supports = (
                np.array([aic(model, fit) - aic(rival, refit(rival)) for rival in rivals]) / 2
            )
        else:
            supports = log_bayes_factors(model, fit.gaussian, list(free.values()))
        name = list(free)[int(supports.argmax())]
        yield Step(model, fit, name, float(supports.max()))
        model = _without(model, remaining.pop(name))


def log_bayes_factors(model: SurvivalModel, fit: Gaussian, groups: list[Integers]) -> Floats:
    """Return the log Bayes factor for dropping each group of inputs from all units.

    It is the Savage-Dickey ratio, at the fitted precisions: the posterior density of the group's
    coefficients at zero over their marginal prior density there.
    """
    whitened = model.coordinates.parameters
    prior_root = model.coef_basis.vectors / np.sqrt(
        whitened["coef"].take(whitened.weight_precisions(fit.precisions))[0]
    )
    means, roots = model.split(fit.mean)[0], model.split(fit.require_root())[0]
    factors = []
    for inputs in groups:
        mean, root = means[:, inputs].ravel(), roots[..., inputs].reshape(len(roots), -1)
        posterior = Curvature(root.T @ root)
        prior = Curvature(prior_root[inputs] @ prior_root[inputs].T)
        shrinkage = model.n_hidden * prior.log_determinant - posterior.log_determinant
        factors.append((shrinkage - mean @ posterior.solve(mean)) / 2)
    return np.array(factors)


def aic(model: SurvivalModel, estimate: Estimate) -> float:
    """Return Akaike's criterion, counting coefficients only: all rivals have the same rates."""
    n_coefficients = model.n_hidden * len(model.varying_inputs())
    return 2 * (n_coefficients - estimate.figures["log_likelihood_"])


def _without(model: SurvivalModel, inputs: Integers) -> SurvivalModel:
    return replace(model, excluded=(*model.excluded, *inputs.tolist()))
