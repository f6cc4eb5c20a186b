"""Dense NumPy versions of the compiled likelihoods, written from the formulas."""

from itertools import pairwise

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp
from scipy.stats import multivariate_normal


def survival_log_likelihood(weights, inputs, entry, exit, event, weight, edges, exposure="exact"):
    units = weights.reshape(-1, inputs.shape[1] + len(edges) - 1)
    coef, log_hazard = units[:, : inputs.shape[1]], units[:, inputs.shape[1] :]
    start = np.zeros(len(exit)) if entry is None else entry
    stop = exit
    if exposure == "interval":
        start = np.array([edges[edges <= s].max() if s <= edges[-1] else s for s in start])
        stop = np.array([edges[1:][edges[1:] >= t].min() if t <= edges[-1] else t for t in exit])
    upper = np.append(edges[1:-1], np.inf)
    overlap = np.minimum(stop[:, None], upper) - np.maximum(start[:, None], edges[:-1])
    log_rates = (inputs @ coef.T)[:, :, None] + log_hazard
    interval = (exit[:, None] > upper).sum(axis=1)
    at_exit = logsumexp(log_rates[np.arange(len(exit)), :, interval], axis=1)
    expected = np.einsum("ri,rji->r", np.maximum(overlap, 0), np.exp(log_rates))
    return weight @ (event * at_exit - expected)


def network_outputs(weights, inputs, sizes):
    units = inputs
    for layer, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        matrix, weights = np.split(weights, [(fan_in + 1) * fan_out])
        matrix = matrix.reshape(fan_in + 1, fan_out)
        units = (np.tanh(units) if layer else units) @ matrix[:-1] + matrix[-1]
    return units


def network_log_likelihood(weights, noise, inputs, real, labels, n_classes, hidden, weight):
    widths = [real.shape[1]] + [1 if count == 2 else count for count in n_classes]
    outputs = network_outputs(weights, inputs, [inputs.shape[1], *hidden, sum(widths)])
    means, *scores = np.split(outputs, np.cumsum(widths)[:-1], axis=1)
    rows = np.zeros(len(inputs))
    if real.shape[1]:
        rows += multivariate_normal(cov=np.linalg.inv(noise)).logpdf(real - means)
    for score, label, count in zip(scores, labels.T, n_classes, strict=True):
        if count == 2:
            rows += log_expit(2 * (2 * label - 1) * score[:, 0])
        else:
            rows += log_softmax(score, axis=1)[np.arange(len(label)), label]
    return weight @ rows


def finite_differences(function, point, step=1e-5):
    shifts = step * np.eye(len(point))
    return np.array([function(point + d) - function(point - d) for d in shifts]) / (2 * step)
