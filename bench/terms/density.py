"""A formula's posterior as a careful user would write it for a general sampler.

Only the columns, the edges and the prior's constants come from leapnet, and the Laplace fit that
places and shapes the chains' start. None of its densities or gradients is used.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bench.terms.workloads import quantities
from bench.workloads import N_CHAINS

_LAPLACE_DRAWS = 5000


class Settings(NamedTuple):
    """The choices that change a peer's speed, but not its posterior.

    Attributes
    ----------
    form : {"centred", "non-centred", "by term", "partial"}
        "by term" centres the terms that the data determine better than their prior does.
        "partial" standardises each weight by its prior precision plus that from the data.
    metric : {"diagonal", "dense", "whitened"}
        "whitened" adapts a diagonal after whitening the weights by the Laplace fit.
    exposure : {"lookup", "matrix"}
        Whether a row's cumulative hazard is looked up, or is a product with its exposures.
    """

    form: str
    metric: str
    exposure: str
    n_warmup: int
    acceptance: float


CHOICES = {
    "form": ("centred", "non-centred", "by term", "partial"),
    "metric": ("diagonal", "dense", "whitened"),
    "exposure": ("lookup", "matrix"),
    "n_warmup": (200, 400),
    "acceptance": (0.7, 0.8, 0.9),
}


class Density:
    """x = (coefficients, smooths, log hazards in the ties' eigenvectors, groups, log precisions).

    It has the methods that `bench.peers.samplers` asks of a model.
    """

    def __init__(self, workload, settings):
        self.settings = settings
        laplace = workload.fit(0, method="laplace", n_draws=_LAPLACE_DRAWS)
        model = laplace._fit.problem.model
        draws = quantities(laplace)
        draws = draws.reshape(-1, draws.shape[-1])
        self._read_prior(model)
        self._rotate_smooths(model, draws)
        self._read_data(model)
        self._choose_coordinates(draws)

    def _read_prior(self, model):
        """Give weight j the precision ``penalty[j] * precisions[owner[j]] + fixed[j]``."""
        terms, prior, n = model.terms, model.prior, model.n_intervals
        ties = np.exp(-(np.subtract.outer(np.arange(n), np.arange(n)) ** 2) / prior.width)
        roughness, self.shapes = np.linalg.eigh(np.diag(ties.sum(axis=1)) - ties)
        roughness[0] = 0.0  # The first eigenvector is constant.
        owners = {"columns": [], "group": [], "linear": []}
        for k, effect in enumerate(terms.effects):
            owners[effect.kind] += [k] * effect.size
        hazard_owner = [len(terms.effects)] * n
        self.owner = np.array([*terms.owner, *owners["columns"], *hazard_owner, *owners["group"]])
        self.n_weights, self.p = len(self.owner), model.n_inputs
        self.hazard = slice(self.p, self.p + n)
        self.penalty, self.fixed, self.mean = (
            np.ones(self.n_weights),
            *np.zeros((2, self.n_weights)),
        )
        self.penalty[self.hazard] = roughness
        self.fixed[self.p] = 1 / (n * prior.level_sd**2)
        self.level = self.mean[self.hazard] = model.parameters["log_hazard"].mean
        gammas = [*terms.effects, prior.smoothness]
        self.shape, self.rate = np.array([(gamma.shape, gamma.rate) for gamma in gammas]).T
        self.size = self.n_weights + len(gammas)
        self.to_model = block_diag(
            terms.basis, np.eye(len(owners["columns"])), self.shapes, np.eye(len(owners["group"]))
        )

    def _rotate_smooths(self, model, draws):
        """Turn each smooth to its posterior's axes, which leaves its prior as it is."""
        for k, effect in enumerate(model.terms.effects):
            if effect.kind == "columns":
                own = np.flatnonzero(self.owner == k)
                self.to_model[np.ix_(own, own)] = np.linalg.eigh(np.cov(draws[:, own].T))[1]

    def _read_data(self, model):
        outcome, self.edges = model.outcome, model.edges
        # Rows whose event lies between two times come first, so that they are a slice.
        order = np.lexsort([outcome.exit, ~outcome.bracketed])
        self.n_bracketed = np.count_nonzero(outcome.bracketed)
        self.lower, event = outcome.exit[order], outcome.event[order].astype(float)
        self.upper = outcome.upper[order][: self.n_bracketed] if self.n_bracketed else None
        self.columns = (model.inputs[order] @ self.to_model[: self.p, : self.p]).T.copy()
        self.group = model.rows.groups[order, 0] if self.n_weights > self.hazard.stop else None
        counts = np.bincount(self._interval(self.lower), event, model.n_intervals)
        in_groups = [] if self.group is None else np.bincount(self.group, event)
        self.statistic = np.concatenate([self.columns @ event, counts @ self.shapes, in_groups])

    def _choose_coordinates(self, draws):
        """Set how far each weight is non-centred, and the whitening, from the Laplace draws."""
        weights = np.linalg.solve(self.to_model, (draws[:, : self.n_weights] - self.mean).T).T
        logs = draws[:, self.n_weights :]
        prior, total = self._precisions(np, np.median(logs, axis=0)), 1 / weights.var(axis=0)
        share = np.minimum(prior / total, 1.0)
        is_weak = np.bincount(self.owner, share) / np.bincount(self.owner) > 0.5
        # The part of each weight's scale that follows its prior precision.
        self.share = {
            "centred": 0 * share,
            "non-centred": 1 + 0 * share,
            "by term": 1.0 * is_weak[self.owner],
            "partial": share,
        }[self.settings.form]
        self.typical = prior
        # Scaled to sds near one, which suits a sampler's first metric and its regularisation.
        self.centre, self.root = weights.mean(axis=0), weights.std(axis=0)
        standard = (weights - self.centre) / self.root
        if self.settings.metric == "whitened":
            self.root = np.linalg.cholesky(np.cov(weights.T)).T
            standard = np.linalg.solve(self.root.T, (weights - self.centre).T).T
        self._starts = np.hstack([standard, logs])

    def _precisions(self, xp, logs):
        return self.penalty * xp.exp(logs)[..., self.owner] + self.fixed

    def _interval(self, times):
        return np.searchsorted(self.edges[1:-1], times)

    def _exposure(self, times):
        """Return the (intervals, rows) time at risk up to ``times``."""
        ends = np.append(self.edges[1:-1], np.inf)
        return np.maximum(np.minimum(times, ends[:, None]) - self.edges[:-1, None], 0)

    def _cumulative(self, xp, hazard, stop, start=None):
        if self.settings.exposure == "matrix":
            earlier = 0 if start is None else self._exposure(start)
            return xp.dot(hazard, self._exposure(stop) - earlier)
        k, before = self._interval(stop), xp.dot(hazard, self._exposure(self.edges[:-1]))
        total = before[k] + hazard[k] * (stop - self.edges[k])
        return total if start is None else total - self._cumulative(xp, hazard, start)

    def _weights(self, xp, x, precision):
        """Return the weights, and the factor by which their precisions scale them."""
        standard = x[..., : self.n_weights]
        spread = xp.dot(standard, self.root) if self.root.ndim == 2 else standard * self.root
        if not self.share.any():
            return self.centre + spread, np.ones(1)
        scale = 1 / xp.sqrt(1 - self.share + self.share / self.typical * precision)
        # Given the precisions, a Gaussian's mean shrinks as its variance does.
        centre = self.centre * scale if self.settings.form == "partial" else self.centre
        return (centre + spread) * scale, scale

    def variants(self):
        return [{}]

    def log_density(self, xp, x):
        logs = x[self.n_weights :]
        precision = self._precisions(xp, logs)
        weights, scale = self._weights(xp, x, precision)
        shape = self.shape + np.bincount(self.owner, self.penalty > 0) / 2
        total = (shape * logs - self.rate * xp.exp(logs)).sum() + xp.log(scale).sum()
        total += (weights * (self.statistic - precision * weights / 2)).sum()

        hazard = xp.exp(self.level + xp.dot(self.shapes, weights[self.hazard]))
        log_risk = xp.dot(weights[: self.p], self.columns)
        if self.group is not None:
            log_risk += weights[self.hazard.stop :][self.group]
        risk = xp.exp(log_risk)
        total -= (risk * self._cumulative(xp, hazard, self.lower)).sum()
        if n := self.n_bracketed:
            between = risk[:n] * self._cumulative(xp, hazard, self.upper, self.lower[:n])
            total += xp.log(-xp.expm1(-between)).sum()
        return total

    def quantities(self, x):
        logs = x[..., self.n_weights :]
        weights, _ = self._weights(np, x, self._precisions(np, logs))
        return np.concatenate([self.mean + weights @ self.to_model.T, logs], axis=-1)

    def starts(self, seed):
        """Return draws from the Laplace approximation, where leapnet's chains start too."""
        return np.random.default_rng(seed).choice(self._starts, N_CHAINS, replace=False)
