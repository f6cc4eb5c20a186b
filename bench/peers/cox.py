"""The default survival posterior as a careful user would write it for a general sampler.

Only the Laplace fit that whitens the coefficients comes from leapnet.
"""

import numpy as np

from bench.workloads import N_CHAINS, fit


class Cox:
    """x = (whitened coefficients, their log precision), under Efron's partial likelihood."""

    stan_program = "cox.stan"
    forms = ("centred",)
    metrics = ("whitened",)

    def __init__(self, workload):
        order = np.lexsort((workload.y["event"], -workload.y["time"]))
        X, time, event = workload.X[order], workload.y["time"][order], workload.y["event"][order]
        self.scale, self.size = X.std(axis=0), X.shape[1] + 1
        self.inputs = (X - X.mean(axis=0)) / self.scale
        self.columns, self.event_sums = self.inputs.T.copy(), event @ self.inputs
        # Tied events come last, so each of Efron's sums lies between two cumulative ones.
        self.after = np.searchsorted(-time, -time[event], "right")
        _, which, counts = np.unique(self.after, return_inverse=True, return_counts=True)
        self.before = self.after - counts[which]
        self.share = (np.flatnonzero(event) - self.before) / counts[which]
        draws = fit(workload, method="laplace").posterior_["coef"].reshape(-1, X.shape[1])
        draws = draws * self.scale
        self._form = {"mode": draws.mean(axis=0), "root": np.linalg.cholesky(np.cov(draws.T))}
        self._log_precision = np.log((self.size + 1) / (3 + np.sum(draws**2, axis=1).mean()))

    def form(self, settings):
        return self._form

    def variants(self):
        return [{}]

    def starts(self, seed, form):
        starts = np.random.default_rng(seed).normal(size=(N_CHAINS, self.size))
        starts[:, -1] = self._log_precision + starts[:, -1] / 4
        return starts

    def log_density(self, xp, x, form):
        coef, log_precision = form["mode"] + xp.dot(form["root"], x[:-1]), x[-1]
        sums = xp.concatenate([xp.zeros(1), xp.cumsum(xp.exp(xp.dot(coef, self.columns)))])
        sums = (1 - self.share) * sums[self.after] + self.share * sums[self.before]
        prior = (self.size + 1) / 2 * log_precision
        prior -= xp.exp(log_precision) * (1.5 + xp.dot(coef, coef) / 2)
        return xp.dot(self.event_sums, coef) - xp.sum(xp.log(sums)) + prior

    def quantities(self, x, form):
        return np.dstack([(form["mode"] + x[..., :-1] @ form["root"].T) / self.scale, x[..., -1]])

    def stan_variants(self, form):
        names = "inputs", "event_sums", "after", "before", "share"
        sizes = {"N": len(self.inputs), "E": len(self.share), "p": self.size - 1}
        return [{name: getattr(self, name) for name in names} | sizes | form]

    def to_stan(self, x):
        return {"x": x}
