"""Small networks with every kind of output."""

import numpy as np

from leapnet._network.families import output_layer
from leapnet._network.hierarchy import network_parameters
from leapnet._network.model import NetworkModel
from leapnet.priors import NetworkPrior


def hybrid_case(hidden=(4, 3), n_rows=30):
    """Return a model with two real, a binary and a three-class target, weights and a noise."""
    rng = np.random.default_rng(0)
    n_classes, prior = np.array([2, 3]), NetworkPrior(full_noise=True)
    model = NetworkModel(
        rng.normal(size=(n_rows, 3)),
        np.hstack([rng.normal(size=(n_rows, 2)), rng.integers(n_classes, size=(n_rows, 2))]),
        rng.uniform(0.5, 2, n_rows),
        hidden,
        output_layer(2, n_classes),
        network_parameters(prior, (3, *hidden, 6), n_real=2),
    )
    return model, rng.normal(size=model.n_weights) / 2, np.array([[2.0, 0.7], [0.7, 1.0]])


def differences(function, point, step=1e-5):
    """Return central differences, with the coordinate along the first axis."""
    steps = step * np.eye(len(point))
    return np.array([(function(point + s) - function(point - s)) / (2 * step) for s in steps])
