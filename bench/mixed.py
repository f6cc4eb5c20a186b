"""Mixed models on the defaults: agreement with NumPyro, and mixing on MixedBench.

    python -m bench.mixed DATA {samplers,suite} [NAME ...]

DATA holds the folders ``mixed`` and ``mixedbench``. Times are CPU seconds on one core.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from bench import workloads
from bench.mixing import bulk_ess
from bench.peers.mixed import Mixed
from bench.peers.samplers import Peer, Settings, leapnet
from bench.timing import against_target, timed, use_one_core
from leapnet import Regression

PEER_DRAWS = 3000


def fitted(formula, family, table):
    """Return the seconds, the model, its summary's table and the warnings."""
    model = Regression(formula, family=family, random_state=0, n_threads=1, progress=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds, _ = timed(lambda: model.fit(table), time.process_time)
    return seconds, model, model.summary().to_frame(), caught


def described(seconds, model, summary, caught):
    """Return whether a fit meets the bar, and a line about it."""
    posterior = model.posterior_
    ess, r_hat = summary.ess_bulk.min(), summary.r_hat.max()
    divergences = int(posterior.draws.statistics["diverging"].sum())
    line = (
        f"{seconds:6.2f} s, {posterior.draws.values.shape[1]:5} draws, ESS {ess:5.0f}, "
        f"R-hat {r_hat:.3f}, {posterior.n_gradients / ess:5.1f} passes per ESS, "
        f"{divergences} divergences, {len(caught)} warnings"
    )
    return ess >= 400 and r_hat < 1.01 and not divergences, line


def samplers(data, names):
    """Compare long runs. A name can say NumPyro's form, metric and acceptance."""
    for name in names or ("M1", "M2:non-centred:diagonal:0.97", "M3", "M4"):
        name, *chosen = name.split(":")
        form, metric, acceptance = chosen or ("partial", "diagonal", 0.8)
        workload = workloads.load(name, data)
        settings = Settings("numpyro", form, metric, acceptance=float(acceptance))
        peer = Peer(Mixed(workload), settings, PEER_DRAWS)
        run, ours = peer.run(peer.chains(1)), leapnet(workload, 0, n_draws=5000).draws
        sd, ess = ours.std(axis=(0, 1)), bulk_ess(run.draws)
        gap = np.abs(ours.mean(axis=(0, 1)) - run.draws.mean(axis=(0, 1))) / sd
        errors, ratios = gap / np.sqrt(1 / ess + 1 / bulk_ess(ours)), sd / run.draws.std((0, 1))
        print(
            f"{name}: means within {gap.max():.3f} sds and {errors.max():.1f} Monte Carlo errors; "
            f"sds {ratios.min():.2f} to {ratios.max():.2f} of NumPyro's, whose ESS is "
            f"{ess.min():.0f} with {run.n_divergences} divergences"
        )


def against_stored(summary, peer):
    """Word the largest gap from the stored coefficients, and count the sds outside our intervals.

    A stored sd under a hundredth of its interval's top is a singular fit, and is not counted.
    """
    if not peer:
        return ""
    coef = pd.Series(peer["coef"], dtype=float)
    gap = ((summary.coef - coef) / summary.sd)[coef.index].abs().max()
    stored = {f"sd({group})": sds[0] for group, sds in peer["sd"].items()}
    rows = summary.loc[list(stored)].assign(peer=stored.values()).query("peer > upper / 100")
    n_outside = (~rows.peer.between(rows.lower, rows.upper)).sum()
    return f"; gap {np.nan_to_num(gap):.2f} sds, {n_outside} sds outside"


def suite(data, names):
    folder, results = data / "mixedbench", []
    for problem in json.loads((folder / "problems.json").read_text()):
        if names and not any(name in problem["name"] for name in names):
            continue
        table = pd.read_csv(folder / f"{problem['name']}.csv.gz")
        run = fitted(problem["formula"], problem["family"], table)
        is_met, line = described(*run)
        results.append((is_met, run[0]))
        line += against_stored(run[2], problem.get("peer") or {}) + "  MISSED" * (not is_met)
        print(f"{problem['name']:34}{problem['family']:9}{line}", flush=True)
    against_target("Problems that meet the bar", sum(r[0] for r in results), least=82, style="d")
    against_target("Median seconds", np.median([r[1] for r in results]), most=0.3)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (samplers, suite)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    use_one_core()
    parts[arguments.part](arguments.data, arguments.names)
