"""How much of a Laplace approximation's width the training classes allow."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from leapnet._approx.gaussian import Gaussian
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._network.predicting.predictor import TangentPredictor

_MOST_ROWS, _MOST_OUTPUTS = 1000, 5000
_NARROWEST = 1e-3
# A Gaussian that is this nearly right is left as it is.
_WIDE_ENOUGH = 0.8


def class_spread(model: NetworkModel, fit: Gaussian) -> float:
    """Return the factor, at most one, for the standard deviations of the class outputs.

    A row that is classified with confidence has no curvature at the mode, so the Gaussian does not
    see it, and may put much of its mass where that row is wrong. The factor s maximises the bound
    on the evidence, p log s less the expected log loss, where the rows determine p directions. It
    is one if the loss is quadratic.
    """
    classes = model.outputs.classes
    if not classes.families:
        return 1.0
    n_rows = min(_MOST_ROWS, math.ceil(_MOST_OUTPUTS / classes.n_outputs), len(model.inputs))
    # A fixed shuffle, since every so many rows could all be of one class.
    sample = model.select(np.random.default_rng(0).permutation(len(model.inputs))[:n_rows])
    predictor = TangentPredictor(model, fit, is_point=False, n_threads=1)
    blocks = row_blocks(n_rows, model.n_weights * model.sizes[-1], at_least=8)
    nodes = np.hstack([predictor.points(sample.inputs[rows]) for rows in blocks])
    nodes, labels = nodes[..., model.n_real :], sample.targets[:, model.n_real :]
    centre = nodes.mean(axis=0)

    def loss(spread: float) -> float:
        each = classes.log_likelihood(centre + spread * (nodes - centre), labels, fit.noise)
        return -float(each.mean(axis=0) @ sample.weight)

    determined = 2 * (loss(_NARROWEST) - loss(0)) / _NARROWEST**2
    best = minimize_scalar(
        lambda log: loss(math.exp(log)) - determined * log,
        bounds=(math.log(_NARROWEST), 0),
        options={"xatol": 0.02},
    )
    spread = math.exp(best.x)
    return spread if spread < _WIDE_ENOUGH and determined > 0 else 1.0
