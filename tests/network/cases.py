"""Small networks with every kind of output."""

import numpy as np
from scipy import stats

from leapnet._families.numeric import Counts, StudentNoise
from leapnet._network.layers import Layout
from leapnet._network.likelihood.output_layer import OutputLayer, output_layer
from leapnet._network.model import NetworkModel
from leapnet._network.prior.hierarchy import network_parameters
from leapnet._network.reading.targets import Distribution
from leapnet.priors import NetworkPrior
from tests.kernels.twins import network_outputs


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
        network_parameters(prior, Layout((3, *hidden, 6)), n_real=2),
    )
    return model, rng.normal(size=model.n_weights) / 2, np.array([[2.0, 0.7], [0.7, 1.0]])


def differences(function, point, step=1e-5):
    """Return central differences, with the coordinate along the first axis."""
    steps = step * np.eye(len(point))
    return np.array([(function(point + s) - function(point - s)) / (2 * step) for s in steps])


DISTRIBUTIONS = {
    "student": {"likelihood": "student"},
    "input": {"noise": "input"},
    "student input": {"likelihood": "student", "noise": "input"},
    "poisson": {"likelihood": "poisson"},
    "negative binomial": {"likelihood": "negative_binomial"},
}


def family_case(options, n_rows, prior=None):
    """Return a model of two targets with a direct path, and weights and a noise for it."""
    rng, distribution = np.random.default_rng(0), Distribution(**options)
    family = StudentNoise(2, distribution.likelihood == "student", distribution.noise == "input")
    targets = rng.normal(size=(n_rows, 2))
    if distribution.is_count:
        family = Counts(2, distribution.likelihood == "negative_binomial")
        targets = np.hstack([rng.poisson(3, (n_rows, 2)), targets[:, :1] / 3])
    outputs = OutputLayer([family])
    layout = outputs.layout(2, (3,), has_direct_path=True)
    parameters = network_parameters(prior or NetworkPrior(), layout, outputs.n_real)
    inputs, weight = rng.normal(size=(n_rows, 2)), rng.uniform(0.5, 2, n_rows)
    model = NetworkModel(inputs, targets, weight, (3,), outputs, parameters, has_direct_path=True)
    return model, rng.normal(size=model.n_weights) / 3, np.diag([2.0, 0.5][: outputs.n_real])


def twin_distribution(model, weights, noise):
    """Return SciPy's (rows, targets) distribution for a model from `family_case`."""
    family, first = model.outputs.numeric, 9 + 4 * model.sizes[-1]
    outputs = network_outputs(weights[:first], model.inputs, model.sizes)
    means = outputs[:, :2] + model.inputs @ weights[first : first + 4].reshape(2, 2)
    shape = np.exp(weights[-2:])
    if isinstance(family, Counts):
        means, size = np.exp(means + model.targets[:, 2:]), np.e * shape
        dispersed = stats.nbinom(size, size / (size + means))
        return dispersed if family.is_dispersed else stats.poisson(means)
    raw = outputs[:, -2:]
    log_scales = 1.5 * np.tanh(np.minimum(raw, 0) / 1.5) + 8 * np.tanh(np.maximum(raw, 0) / 8)
    scales = noise.diagonal() ** -0.5 * np.exp(log_scales * family.varies)
    if family.is_student:
        return stats.t(2 + np.exp(1.5) * shape, means, scales)
    return stats.t(20, means, scales)
