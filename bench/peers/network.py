"""A network's posterior as a careful user would write it for a general sampler."""

import numpy as np

from bench.workloads import N_CHAINS, fit
from leapnet._mcmc.target import Start


class Network:
    """x = (input weights, hidden biases, output weights, output bias, four log precisions).

    The prior is fbm's ``ih=0.05:0.5 bh=0.05:0.5 ho=x0.05:0.5 bo=100`` with noise ``0.05:0.5``.
    """

    stan_program = "network.stan"

    def __init__(self, workload):
        self.workload = workload
        self.p, self.H = workload.X.shape[1], workload.n_hidden
        self.edges = [0, self.p * self.H, (self.p + 1) * self.H, (self.p + 2) * self.H]
        self.size = self.edges[-1] + 5

    def variants(self):
        """Return the options of `log_density` that change only its speed."""
        return [{"via_exp": True}, {"via_exp": False}]

    def predict(self, xp, x, X, via_exp=False):
        first, second = x[: self.edges[2]].reshape((self.p + 1, self.H)), x[self.edges[2] : -5]
        sums = xp.dot(_with_ones(X), first)
        hidden = 1 - 2 / (xp.exp(2 * sums) + 1) if via_exp else xp.tanh(sums)
        return xp.dot(hidden, second) + x[-5]

    def form(self, settings, general=False):
        """Return how far the weights are non-centred. A ``general`` form states even a zero."""
        share = float(settings.form == "non-centred")
        return {"share": np.array(share)} if share or general else {}

    def _scales(self, xp, x, form):
        """Return the factors that turn x into weights."""
        by_group = xp.exp(-form["share"] / 2 * x[..., -4:-1])
        groups = np.repeat(np.eye(3), np.diff(self.edges), axis=1)
        return 1 + xp.dot(by_group - 1, np.hstack([groups, np.zeros((3, 5))]))

    def log_density(self, xp, x, form=None, via_exp=False):
        log_precision, rate = x[-4:], 0.25 * 0.05**2 * np.array([1, 1, 1 / self.H, 1])
        total = (0.25 * log_precision - rate * xp.exp(log_precision)).sum() - x[-5] ** 2 / 2e4
        weights = x
        if form:
            weights = x * self._scales(xp, x, form)
            log_precision = log_precision * (1 - form["share"] * np.array([1, 1, 1, 0]))
        error = self.predict(xp, weights, self.workload.X, via_exp) - self.workload.y
        groups = [x[self.edges[g] : self.edges[g + 1]] for g in range(3)] + [error]
        for g, count in enumerate([*np.diff(self.edges).tolist(), len(self.workload.y)]):
            squares = (groups[g] ** 2).sum()
            total += (count * log_precision[g] - xp.exp(log_precision[g]) * squares) / 2
        return total

    def quantities(self, x, form):
        test, weights = self.workload.X_test, x * self._scales(np, x, form) if form else x
        means = np.array([[self.predict(np, draw, test) for draw in chain] for chain in weights])
        return np.dstack([means, np.exp(-x[..., -1] / 2), np.exp(x[..., -3])])

    def starts(self, seed, form):
        """Return weights, precisions and noise from the rule that starts leapnet's chains."""
        target, rng = self.workload.target(), np.random.default_rng(seed)

        def as_vector(start):
            precisions = target.prior.weight_precisions(start.precisions)[self.edges[:3]]
            return np.concatenate([start.weights, np.log(precisions), np.log(start.noise[0])])

        starts = [target.start(rng) for _ in range(N_CHAINS)]
        if self.workload.in_main_mode:
            fitted = fit(self.workload, seed)
            _, counted = self.workload.compared(self.workload.quantities(fitted))
            picks = tuple(rng.choice(np.argwhere(counted), N_CHAINS, replace=False).T)
            draws = fitted.posterior_.draws
            starts = map(Start, draws.weights[picks], draws.precisions[picks], draws.noise[picks])
        x = np.array([as_vector(start) for start in starts])
        return x / self._scales(np, x, form) if form else x

    def stan_variants(self, form):
        """Return the Stan program's data, once for each way in which it can be written."""
        X, y = self.workload.X, self.workload.y
        sizes = {"N": len(y), "p": self.p, "H": self.H, "is_scaled": int(form.get("share", 0))}
        return [sizes | {"X": _with_ones(X), "y": y}]

    def to_stan(self, x):
        first = x[: self.edges[2]].reshape(self.p + 1, self.H)
        return {"W": first, "v": x[self.edges[2] : -5], "c": x[-5], "log_precision": x[-4:]}

    def from_stan(self, columns):
        """Stan writes a matrix column by column."""
        order = np.arange(self.size)
        order[: self.edges[2]] = order[: self.edges[2]].reshape(self.H, self.p + 1).T.ravel()
        return columns[..., order]


def _with_ones(X):
    return np.column_stack([X, np.ones(len(X))])
