"""Time the default survival model: against R's coxph, against other samplers, and on large data.

    python -m bench.cox_sampling [--only coxph samplers sizes]

C1 is the first 600 rows of SUPPORT and C2 all 9,105, with 31 inputs. Times are CPU seconds on one
core. leapnet's is the whole of ``fit``; a sampler's leaves out compilation and its Laplace fit.
"""

import argparse
import subprocess
import tempfile
import time
import tracemalloc
from dataclasses import dataclass

import numpy as np

from bench.mixing import bulk_ess, per_quantity
from bench.peers.samplers import Peer, Settings, installed_peers, leapnet
from bench.timing import against_target, processor, timed, use_one_core
from bench.workloads import N_CHAINS, Workload, fit, simulated_survival
from leapnet import SurvivalNetwork
from leapnet.datasets import load_support

_COXPH = """
library(survival)
rows <- read.csv(commandArgs(TRUE)[1])
for (i in 0:as.integer(commandArgs(TRUE)[2])) {
  spent <- system.time(coxph(Surv(time, event) ~ ., rows))
  if (i > 0) cat(spent[["user.self"]] + spent[["sys.self"]], "\n")
}
"""


@dataclass(frozen=True, eq=False)
class CoxWorkload(Workload):
    X: object
    y: np.ndarray
    formula: str | None = None

    def estimator(self, **options):
        return SurvivalNetwork(formula=self.formula, **options)

    def quantities(self, fitted):
        logs = np.log(fitted.posterior_["coef_precision"])
        return np.dstack([fitted.posterior_["coef"][:, :, 0], logs])


class PartialLikelihood:
    """The same posterior for a peer, in coordinates that leapnet's Laplace fit has whitened."""

    def __init__(self, workload):
        order = np.lexsort((workload.y["event"], -workload.y["time"]))
        X, time, event = workload.X[order], workload.y["time"][order], workload.y["event"][order]
        self.scale, self.size = X.std(axis=0), X.shape[1] + 1
        self.inputs = (X - X.mean(axis=0)) / self.scale
        self.event_sums = event @ self.inputs
        # Tied events come last, so each of Efron's sums lies between two cumulative ones.
        self.after = np.searchsorted(-time, -time[event], "right")
        _, which, counts = np.unique(self.after, return_inverse=True, return_counts=True)
        self.before = self.after - counts[which]
        self.share = (np.flatnonzero(event) - self.before) / counts[which]
        draws = fit(workload, method="laplace").posterior_["coef"].reshape(-1, X.shape[1])
        draws = draws * self.scale
        self._form = {"mode": draws.mean(axis=0), "root": np.linalg.cholesky(np.cov(draws.T))}

    def form(self, settings, general=False):
        return self._form

    def variants(self):
        return [{}]

    def starts(self, seed, form):
        starts = np.random.default_rng(seed).normal(size=(N_CHAINS, self.size))
        return starts * np.append(np.ones(self.size - 1), 0.25) + 2 * np.eye(self.size)[-1]

    def log_density(self, xp, x, form):
        coef, log_precision = form["mode"] + xp.dot(form["root"], x[:-1]), x[-1]
        sums = xp.concatenate([xp.zeros(1), xp.cumsum(xp.exp(xp.dot(self.inputs, coef)))])
        sums = (1 - self.share) * sums[self.after] + self.share * sums[self.before]
        prior = (self.size + 1) / 2 * log_precision
        prior -= xp.exp(log_precision) * (1.5 + xp.dot(coef, coef) / 2)
        return xp.dot(self.event_sums, coef) - xp.sum(xp.log(sums)) + prior

    def quantities(self, x, form):
        return np.dstack([(form["mode"] + x[..., :-1] @ form["root"].T) / self.scale, x[..., -1]])


def support(n_rows=None):
    data = load_support(n_rows)
    workload = CoxWorkload(data.data, data.target)
    fit(workload, n_draws=100)  # Leaves out imports.
    return workload


def coxph(n_seeds):
    workload = support()
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        load_support(as_frame=True).frame.astype(float).to_csv(file.name, index=False)
        command = ["Rscript", "-", file.name, str(3 * n_seeds)]
        output = subprocess.run(command, input=_COXPH, capture_output=True, text=True, check=True)
    theirs = np.median(np.array(output.stdout.split(), float))
    own = np.median([leapnet(workload, seed).seconds for seed in range(3 * n_seeds)])
    detail = f"{own:.3f} s against {theirs:.3f}"
    against_target("C2: the posterior's time over coxph's", own / theirs, most=1, detail=detail)


def samplers(n_seeds):
    for name, workload in {"C1": support(600), "C2": support()}.items():
        runs = {"leapnet": [leapnet(workload, seed) for seed in range(n_seeds)]}
        model = PartialLikelihood(workload)
        for peer in [peer for peer in installed_peers() if peer != "cmdstan"]:
            sampler = Peer(model, Settings(peer, metric="whitened", n_warmup=100), 1000)
            runs[peer] = [sampler.run(sampler.chains(seed)) for seed in range(n_seeds)]
        rates, ours = {}, runs["leapnet"][0].draws
        for sampler, own in runs.items():
            ess = np.array([bulk_ess(run.draws).min() for run in own])
            seconds, passes = np.transpose([(run.seconds, run.n_gradients) for run in own])
            errors = np.hypot(*(per_quantity("mcse", draws) for draws in (own[0].draws, ours)))
            gap = np.abs(own[0].draws.mean(axis=(0, 1)) - ours.mean(axis=(0, 1))) / errors
            rates[sampler] = np.median(ess / seconds)
            print(
                f"{name} {sampler:8}{np.median(seconds):7.3f} s, {rates[sampler]:7.0f} ESS/s, "
                f"{np.median(passes / ess):4.1f} gradients per ESS, means within "
                f"{gap.max():.1f} Monte Carlo errors"
            )
        ratio = rates.pop("leapnet") / max(rates.values())
        against_target(f"{name}: ESS/s over the best peer's", ratio, least=50, style=".0f")


def sizes(_):
    for is_paired, n_rows in (True, 20_000), (True, 200_000), (False, 100_000), (False, 1_000_000):
        data = simulated_survival(n_rows, 5)
        X = {f"x{k}": column for k, column in enumerate(data.X.T)}
        X |= {"pair": np.arange(n_rows) // 2} if is_paired else {}
        workload = CoxWorkload(X, data.y, ". + strata(pair)" if is_paired else None)
        tracemalloc.start()
        seconds, _ = timed(lambda: fit(workload), time.process_time)  # noqa: B023
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{n_rows:9,} rows{' in pairs' * is_paired:9}{seconds:7.2f} s{peak / 1e6:7.0f} MB")


def main():
    parts = {part.__name__: part for part in (coxph, samplers, sizes)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    use_one_core()
    print(f"One core of {processor()}", flush=True)
    for name in options.only:
        parts[name](options.seeds)


if __name__ == "__main__":
    main()
