"""A dense NumPy version of one survival unit with all its terms, written from the formulas."""

import numpy as np


def overlaps(start, stop, edges):
    """Return the (rows, intervals) time that each window spends in each interval."""
    ends = np.append(edges[1:-1], np.inf)
    return np.maximum(np.minimum(stop[:, None], ends) - np.maximum(start[:, None], edges[:-1]), 0)


def log_hazards(weights, inputs, n_intervals, terms):
    """Return (rows, intervals) log hazards; `terms` holds any of `KernelTerms`'s arguments."""
    n_rows = len(inputs)
    varying = terms.get("varying", np.zeros((n_rows, 0)))
    waves = terms.get("time_basis", np.zeros((0, n_intervals)))
    sizes = [inputs.shape[1], varying.shape[1] * len(waves), terms.get("n_strata", 1) * n_intervals]
    coef, timed, baselines, effects = np.split(weights, np.cumsum(sizes))
    steady = inputs @ coef + terms.get("offset", 0)
    if "groups" in terms:
        steady = steady + (effects[terms["groups"]] * terms["slopes"]).sum(axis=1)
    baseline = baselines.reshape(-1, n_intervals)[terms.get("stratum", np.zeros(n_rows, int))]
    changes = varying @ timed.reshape(varying.shape[1], len(waves)) @ waves
    return steady[:, None] + baseline + changes


def row_log_likelihoods(log_hazard, entry, exit, event, edges, upper=None):
    hazard, rows = np.exp(log_hazard), np.arange(len(exit))
    start = np.zeros(len(exit)) if entry is None else entry
    values = event * log_hazard[rows, (exit[:, None] > edges[1:-1]).sum(axis=1)]
    values -= (overlaps(start, exit, edges) * hazard).sum(axis=1)
    if upper is not None:
        seen = np.isfinite(upper)
        within = (overlaps(exit[seen], upper[seen], edges) * hazard[seen]).sum(axis=1)
        values[seen] += np.log(-np.expm1(-within))
    return values


def log_likelihood(weights, inputs, entry, exit, event, weight, edges, terms):
    log_hazard = log_hazards(weights, inputs, len(edges) - 1, terms)
    return weight @ row_log_likelihoods(log_hazard, entry, exit, event, edges, terms.get("upper"))
