"""A posterior that needs no set-up, for provisional predictions when there was no time for one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leapnet._additive.model import AdditiveModel
from leapnet._core.linear import BlockMap, MappedLikelihood
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.product import product_target
from leapnet._mcmc.target import Start, Target
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Parameters
from leapnet._typing import Floats

# Every effect has a precision of at least this, and else of the number of columns, which gives the
# predictor an sd of about one.
_LEAST_PRECISION = 10.0
# Starts lie this many sds from the prior's mean, which is enough to part equal units.
_START_SHARE = 0.1


def provisional_target(models: Sequence[AdditiveModel]) -> Target:
    """Return the likelihood under a fixed, diagonal prior, so that nothing need be factorised."""
    targets = [_target(model) for model in models]
    whole = targets[0] if len(targets) == 1 else product_target(targets)
    curvature = np.concatenate([_curvature(model) for model in models])
    return replace(whole, hints=(MassHint(curvature),))


def _curvature(model: AdditiveModel) -> Floats:
    total = model.information.sum() / model.n_hidden
    curvature = np.full(model.parameters.n_weights, total)
    curvature[model.parameters[model.baseline.name].index] /= np.prod(model.baseline_shape)
    return curvature


def _target(model: AdditiveModel) -> Target:
    parameters = model.parameters
    size, mean = parameters.n_weights, parameters.mean
    precisions = np.full(parameters.n_precisions, max(model.all_inputs.shape[1], _LEAST_PRECISION))
    fixed = np.full(size, precisions[0], dtype=float)
    fixed[parameters[model.baseline.name].index] = 1.0
    prior = Parameters(
        (Block("weights", np.arange(size), penalty=0.0, fixed=fixed),),
        Hyperprior.independent(np.full(len(precisions), np.inf), precisions),
    )
    # The kernel counts the coefficients from their prior mean.
    offset = mean.copy()
    offset[parameters["coef"].index] = 0
    sd = (fixed + _curvature(model)) ** -0.5
    return Target(
        MappedLikelihood(model.kernel_maker()("float32"), BlockMap([size], offset)),
        prior,
        lambda rng: Start(_START_SHARE * sd * rng.standard_normal(size), precisions),
        report=BlockMap([size], mean),
    )
