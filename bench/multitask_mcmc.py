"""Effective samples per second of MultitaskRegressor(method="mcmc") against NumPyro, on one core.

    python -m bench.multitask_mcmc

Both sample one posterior: correlated random intercepts and slopes under leapnet's priors. NumPyro's
NUTS gets the better of the centred and the non-centred form, and its time leaves out compilation.
leapnet's is that of the whole fit. The ESS is the smallest bulk ESS of the population's
coefficients, the covariance between tasks and the noise sd. A second figure adds every task's
coefficients, and for leapnet the time to draw them, which a fit leaves until they are asked for.
Times are CPU times. The exit status is 1 if the first ratio misses its target, or if the posteriors
differ.
"""

import argparse
import sys
from functools import partial
from time import process_time

import numpy as np

from bench.multitask import fit, simulate
from bench.peers.samplers import Peer, Settings
from bench.timing import against_target, timed, use_one_core
from bench.workloads import N_CHAINS
from leapnet._results.diagnostics import diagnose

LEAST_RATIO = 20
MOST_GAP = 4.5  # between posterior means, in Monte Carlo standard errors


class RandomSlopes:
    """The posterior with every task's weights in it, for inputs and a target of unit size.

    A point is the means, the lower triangle of the covariance's root (the intercept last, the
    diagonal as logarithms), the log noise sd, and the tasks' weights or their standard scores.
    """

    def __init__(self, X, y, n_tasks, centred):
        self.design = np.column_stack([X, np.ones(len(X))]).reshape(n_tasks, -1, X.shape[1] + 1)
        self.y, self.centred, self.n = y.reshape(n_tasks, -1), centred, X.shape[1] + 1
        self.n_shared = self.n + self.n * (self.n + 1) // 2 + 1
        self.size = self.n_shared + n_tasks * self.n

    def variants(self):
        return [{}]

    def form(self, settings, general):
        return {}

    def starts(self, seed, form):
        return np.random.default_rng(seed).uniform(-0.5, 0.5, (N_CHAINS, self.size))

    def unpack(self, xp, x):
        n, lead = self.n, x.shape[:-1]
        placement = np.eye(n * n)[np.tri(n, dtype=bool).ravel()]
        raw = (x[..., n : self.n_shared - 1] @ placement).reshape(*lead, n, n)
        root = xp.where(np.eye(n, dtype=bool), xp.exp(raw), raw)
        mean, own = x[..., :n], x[..., self.n_shared :].reshape(*lead, -1, n)
        weights = own if self.centred else mean[..., None, :] + own @ xp.swapaxes(root, -1, -2)
        return mean, root, xp.exp(x[..., self.n_shared - 1]), own, weights

    def log_density(self, xp, x, form):
        def half_t(square):
            return -2 * xp.log1p(square / (3 * 2.5**2))

        mean, root, sd, own, weights = self.unpack(xp, x)
        log_diagonal = xp.log(xp.diagonal(root))
        total = half_t(sd**2) + xp.log(sd) - xp.sum(mean**2) / 200
        total += log_diagonal @ np.append(np.arange(self.n - 1, 0, -1), 1.0)  # Bartlett's Jacobian
        for group, size in ((root[-1], self.n), (root[:-1], (self.n - 1) ** 2)):
            square = xp.sum(group**2)
            total += half_t(square) - (size - 1) / 2 * xp.log(square + (0.2 * sd) ** 2 / size)
        if self.centred:
            # Forward substitution, written out so that it fuses with the rest.
            scores = []
            for j in range(self.n):
                known = sum(root[j, k] * scores[k] for k in range(j))
                scores.append((own[:, j] - mean[j] - known) / root[j, j])
            total -= sum(xp.sum(score**2) for score in scores) / 2 + len(own) * xp.sum(log_diagonal)
        else:
            total -= xp.sum(own**2) / 2
        errors = self.y - sum(self.design[..., j] * weights[:, j, None] for j in range(self.n))
        return total - xp.sum(errors**2) / (2 * sd**2) - self.y.size * xp.log(sd)

    def quantities(self, x, form):
        mean, root, sd, _, weights = self.unpack(np, x)
        order = np.roll(np.arange(self.n), 1)
        root = root[..., order, :]
        return joined(mean[..., order], root @ root.mT, sd, weights[..., order])


def joined(*parts):
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)


def ours(X, y, task):
    """Return the seconds of a fit, those with the tasks' weights drawn too, and the draws."""
    fitting, model = timed(
        partial(fit, X, y, task, n_hidden=X.shape[1], method="mcmc"), process_time
    )
    names = ("intercept", "coef", "task_cov", "noise_sd", "task_effects")
    reading, parts = timed(lambda: [model.posterior_[name] for name in names], process_time)
    return fitting, fitting + reading, joined(*parts)


def measured(name, n_own, seconds, all_seconds, draws):
    """Print a run; return its two rates, its means and their standard errors."""
    ess = diagnose(draws).ess_bulk
    shared, every = ess[:-n_own].min(), ess.min()
    print(
        f"{name:22}{seconds:8.3f}{shared:7.0f}{shared / seconds:7.0f}"
        f"{all_seconds:12.3f}{every:7.0f}{every / all_seconds:7.0f}",
        flush=True,
    )
    rates = np.array([shared / seconds, every / all_seconds])
    return rates, draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)) / np.sqrt(ess)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--rows", type=int, default=20, help="in each task")
    parser.add_argument("--slopes", type=int, default=2)
    arguments = parser.parse_args()
    use_one_core()

    sizes, rng = np.full(arguments.tasks, arguments.rows), np.random.default_rng(0)
    X, y, task = simulate(sizes, arguments.slopes, arguments.slopes, rng)
    # leapnet states its priors on these scales.
    X = np.linalg.qr(X - X.mean(axis=0))[0] * np.sqrt(len(X))
    y = (y - y.mean()) / y.std()

    print(f"{'':22}{'shared parameters':>22}{'with the tasks':>26}")
    print(f"{'':22} seconds    ESS  ESS/s     seconds    ESS  ESS/s")
    runs = sorted((ours(X, y, task) for _ in range(5)), key=lambda run: run[0])
    n_own = len(sizes) * (arguments.slopes + 1)
    rates, mean, error = measured("leapnet, median of 5", n_own, *runs[2])
    settings, peers = Settings("numpyro", n_warmup=300), []
    for name, centred in (("NumPyro, centred", True), ("NumPyro, non-centred", False)):
        peer = Peer(RandomSlopes(X, y, len(sizes), centred), settings, n_draws=1000)
        run = peer.run(peer.chains(0))
        peers.append(measured(name, n_own, run.seconds, run.seconds, run.draws))
    best, their_mean, their_error = max(peers, key=lambda peer: peer[0][0])
    ratio, with_tasks = rates / best
    gap = np.max(np.abs(mean - their_mean) / np.hypot(error, their_error))
    agree = against_target("Largest gap in means, in standard errors", gap, most=MOST_GAP)
    detail = f"{with_tasks:.1f} with the tasks"
    if not (against_target("Ratio of ESS/s", ratio, least=LEAST_RATIO, detail=detail) and agree):
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
