"""The workloads' posteriors as a careful user would write them for a general sampler.

Both are centred, and sampled as one unconstrained vector x. A log density takes the array module
``xp``: NumPy, ``jax.numpy`` or ``pytensor.tensor``. The Stan programs are beside this file.
"""

import numpy as np

from bench.workloads import N_CHAINS, SurvivalWorkload, fit
from leapnet._mcmc.target import Start


def peer_model(workload):
    return (Survival if isinstance(workload, SurvivalWorkload) else Network)(workload)


class Survival:
    """x = (whitened coefficients, log hazards less their prior mean, two log precisions).

    Whitened inputs, sufficient statistics and cumulative hazards make a gradient O(rows x inputs).
    """

    stan_program = "survival.stan"

    def __init__(self, workload):
        self.workload = workload
        order = np.argsort(workload.y["time"], kind="stable")
        time, event = workload.y["time"][order], workload.y["event"][order].astype(float)
        inputs = workload.X[order] - workload.X.mean(axis=0)
        self.p, self.n = inputs.shape[1], workload.n_intervals
        self.size = self.p + self.n + 2
        self.whitening = np.linalg.inv(np.linalg.cholesky(inputs.T @ inputs / len(inputs))).T
        self.inputs = inputs @ self.whitening
        self.width = time.max() / self.n
        self.interval = np.ceil(time * self.n / time.max()).astype(int) - 1
        self.last_exposure = time - self.interval * self.width
        ties = np.exp(-(np.subtract.outer(np.arange(self.n), np.arange(self.n)) ** 2) / 4)
        self.roughness = np.diag(ties.sum(axis=1)) - ties
        self.events = np.bincount(self.interval, event, self.n)
        self.event_inputs = event @ self.inputs
        self.level = np.log(event.sum() / time.sum())

    def variants(self):
        """Return the options of `log_density` that change only its speed."""
        return [{}]

    def log_density(self, xp, x):
        coef, offset, log_ridge, log_smooth = x[: self.p], x[self.p : -2], x[-2], x[-1]
        log_hazard = self.level + offset
        total = log_ridge - 0.01 * xp.exp(log_ridge) + log_smooth - 0.01 * xp.exp(log_smooth)
        total -= offset.mean() ** 2 / 8
        total += (self.p * log_ridge - xp.exp(log_ridge) * (coef * coef).sum()) / 2
        rough = (offset * xp.dot(self.roughness, offset)).sum()
        total += ((self.n - 1) * log_smooth - xp.exp(log_smooth) * rough) / 2
        hazard = xp.exp(log_hazard)
        before = xp.dot(self.width * np.tri(self.n, k=-1), hazard)
        risk = xp.exp(xp.dot(coef, self.inputs.T.copy()))  # The faster layout in XLA.
        cumulative = before[self.interval] + hazard[self.interval] * self.last_exposure
        total += (log_hazard * self.events).sum() + (coef * self.event_inputs).sum()
        return total - (risk * cumulative).sum()

    def quantities(self, x):
        coef, offset, log_precisions = np.split(x, [self.p, -2], axis=-1)
        return np.concatenate([coef @ self.whitening.T, self.level + offset, log_precisions], -1)

    def starts(self, seed):
        """Return draws from the Laplace approximation, where leapnet's chains start too."""
        fitted = fit(self.workload, seed, method="laplace", n_chains=N_CHAINS, n_draws=4)
        draws = self.workload.quantities(fitted)[:, 0]
        coef, log_hazard, log_precisions = np.split(draws, [self.p, -2], axis=-1)
        whitened = np.linalg.solve(self.whitening, coef.T).T
        return np.hstack([whitened, log_hazard - self.level, log_precisions])

    def stan_data(self):
        count = np.bincount(self.interval, minlength=self.n)
        names = "p n inputs last_exposure events event_inputs width level roughness"
        data = {name: getattr(self, name) for name in names.split()}
        return data | {"N": len(self.inputs), "first": np.cumsum(count) - count + 1, "count": count}

    def to_stan(self, x):
        coef, offset = x[: self.p], x[self.p : -2]
        return {"coef": coef, "shift": offset, "log_ridge": x[-2], "log_smooth": x[-1]}

    def from_stan(self, columns):
        return columns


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

    def log_density(self, xp, x, via_exp=False):
        log_precision, rate = x[-4:], 0.25 * 0.05**2 * np.array([1, 1, 1 / self.H, 1])
        total = (0.25 * log_precision - rate * xp.exp(log_precision)).sum() - x[-5] ** 2 / 2e4
        error = self.predict(xp, x, self.workload.X, via_exp) - self.workload.y
        groups = [x[self.edges[g] : self.edges[g + 1]] for g in range(3)] + [error]
        for g, count in enumerate([*np.diff(self.edges).tolist(), len(self.workload.y)]):
            squares = (groups[g] ** 2).sum()
            total += (count * log_precision[g] - xp.exp(log_precision[g]) * squares) / 2
        return total

    def quantities(self, x):
        test = self.workload.X_test
        means = np.array([[self.predict(np, draw, test) for draw in chain] for chain in x])
        return np.dstack([means, np.exp(x[..., -3])]) if self.workload.in_main_mode else means

    def starts(self, seed):
        """Return weights, precisions and noise from the rule that starts leapnet's chains."""
        target, rng = self.workload.target(), np.random.default_rng(seed)

        def as_vector(start):
            precisions = target.prior.weight_precisions(start.precisions)[self.edges[:3]]
            return np.concatenate([start.weights, np.log(precisions), np.log(start.noise[0])])

        starts = [target.start(rng) for _ in range(N_CHAINS)]
        if self.workload.warm:
            fitted = fit(self.workload, seed)
            _, counted = self.workload.compared(self.workload.quantities(fitted))
            last = range(N_CHAINS), [np.flatnonzero(chain)[-1] for chain in counted]
            draws = fitted.posterior_.draws
            starts = map(Start, draws.weights[last], draws.precisions[last], draws.noise[last])
        return np.array([as_vector(start) for start in starts])

    def stan_data(self):
        X, y = self.workload.X, self.workload.y
        return {"N": len(y), "p": self.p, "H": self.H, "X": _with_ones(X), "y": y}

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
