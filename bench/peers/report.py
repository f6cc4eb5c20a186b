"""From draws to records, and from records to tables and verdicts."""

import json

import numpy as np

from bench.mixing import bulk_ess, per_quantity
from bench.peers.scores import held_out_scores
from bench.timing import against_target

_LEAST_RATIO = {"S1": 40, "S2": 40, "S3": 10, "S4": 10, "T1": 10}
_USUAL_LEAST_RATIO = 5
_MOST_GRADIENTS = {"S3": 15, "S4": 30, "T1": 15}
# Among some 500 comparisons, exact normal errors pass this with probability 0.997.
_MOST_ERRORS = 4.5
# Beyond this R-hat, neither the ESS nor the Monte Carlo error of a run can be trusted.
_MOST_RHAT = 1.05


def summarise(run, workload, scored=False):
    """Return all that the report needs of a run."""
    (draws, counted), typical = workload.compared(run.draws), workload.typical
    ess, rhat = typical(bulk_ess(draws)), per_quantity("rhat", draws)
    mean, sd = draws[counted].mean(axis=0), draws[counted].std(axis=0)

    def error(deviations):
        """The Monte Carlo error of a mean over the counted draws, which is a ratio of two means."""
        return per_quantity("mcse", deviations * counted[..., None], method="mean") / counted.mean()

    record = {
        "seconds": run.seconds,
        "gradients": int(run.n_gradients),
        "divergences": int(run.n_divergences),
        "ess": ess,
        "rhat": -typical(-rhat),
        "each_rhat": rhat,
        "mean": mean,
        "sd": sd,
        "mean_error": error(draws - mean),
        "sd_error": error((draws - mean) ** 2 - sd**2) / (2 * sd),
    }
    if scored:
        record |= held_out_scores(run.draws, workload.y_test)
    return {key: np.asarray(value).tolist() for key, value in record.items()}


def describe_run(record):
    return (
        "  seed {seed} {sampler:46}{seconds:9.3f} s  ESS {ess:6.0f}  R-hat {rhat:.3f}  "
        "{gradients:,} gradients".format(**record)
    )


def read(path, workloads):
    """Return {workload: {sampler: {seed: record}}}, all from the latest comparison of each."""
    records = list(map(json.loads, path.read_text().splitlines() if path.exists() else []))
    latest = {record["workload"]: record["started"] for record in records}
    results = {name: {} for name in workloads if name in latest}
    for record in records:
        if (name := record["workload"]) in results and record["started"] == latest[name]:
            results[name].setdefault(record["sampler"], {})[record["seed"]] = record
    return results


def column(runs, key):
    return np.array([record[key] for record in runs.values()])


def rates(runs):
    return column(runs, "ess") / column(runs, "seconds")


def gaps(ours, theirs):
    """Return each quantity's larger gap, in mean or in sd, in Monte Carlo errors."""

    def pooled(runs, moment):
        values, errors = column(runs, moment), column(runs, f"{moment}_error")
        variance = (errors**2).mean(axis=0)
        if len(values) > 1:
            # The seeds can differ by more than each admits, when modes are rarely visited.
            variance = np.maximum(variance, values.var(axis=0, ddof=1))
        return values.mean(axis=0), variance / len(values)

    by_moment = []
    for moment in ("mean", "sd"):
        (a, variance_a), (b, variance_b) = pooled(ours, moment), pooled(theirs, moment)
        by_moment.append(np.abs(a - b) / np.sqrt(variance_a + variance_b))
    return np.max(by_moment, axis=0)


def has_mixed(runs):
    return np.median(column(runs, "rhat")) <= _MOST_RHAT


def agreement(ours, theirs):
    """Return "agrees", "DISAGREES" or, for gaps that poor mixing may explain, "undecided"."""
    apart = gaps(ours, theirs) > _MOST_ERRORS
    if not apart.any():
        return "agrees"
    return "DISAGREES" if (apart & mixed_in_both(ours, theirs)).any() else "undecided"


def mixed_in_both(ours, theirs):
    """Say of each quantity whether both samplers' Monte Carlo errors can be trusted."""
    rhats = [np.median(column(runs, "each_rhat"), axis=0) for runs in (ours, theirs)]
    return np.max(rhats, axis=0) <= _MOST_RHAT


def describe_gaps(ours, theirs):
    ours_mean, their_mean = (column(runs, "mean").mean(axis=0) for runs in (ours, theirs))
    in_sds = np.abs(ours_mean - their_mean) / column(ours, "sd").mean(axis=0)
    return f"{gaps(ours, theirs).max():.1f} errors; means within {in_sds.max():.2f} sd"


def speed_ratio(ours, peers):
    """Return the fastest peer, and the ratio of median ESS/s with its extremes over pairs of runs.

    There is no ratio unless both have mixed, and to the same posterior.
    """
    best = max(peers, key=lambda name: np.median(rates(peers[name])))
    theirs = peers[best]
    if not (has_mixed(ours) and has_mixed(theirs) and agreement(ours, theirs) == "agrees"):
        return best, None
    a, b = rates(ours), rates(theirs)
    return best, (np.median(a) / np.median(b), a.min() / b.max(), a.max() / b.min())


def is_scored(samplers):
    return all("log_density" in record for record in samplers["leapnet"].values())


def print_workload(name, samplers):
    """Print medians over seeds and the ratios; return False if a peer's posterior disagrees."""
    ours = samplers["leapnet"]
    peers = {sampler: runs for sampler, runs in samplers.items() if runs is not ours}
    print(f"\n{name} on {column(ours, 'processor')[0]}: medians over {len(ours)} seeds")
    _print_mixing(ours, peers)
    if is_scored(samplers):
        _print_scores(samplers)
    if name in _MOST_GRADIENTS:
        label = f"{name}: gradients per effective sample"
        against_target(label, _cost(ours), most=_MOST_GRADIENTS[name], style=".1f")
    unaided = {peer: runs for peer, runs in peers.items() if not column(runs, "is_aided").any()}
    if peers:
        _print_ratio(name, "the best peer's", ours, peers)
    if 0 < len(unaided) < len(peers):
        _print_ratio(name, "the best unaided form's", ours, unaided)
    # Runs of a set time are not expected to reach the posterior.
    return is_scored(samplers) or all(agreement(ours, r) != "DISAGREES" for r in peers.values())


def _cost(runs):
    return np.median(column(runs, "gradients") / column(runs, "ess"))


def _print_mixing(ours, peers):
    print(
        f"{'':46}{'CPU s':>8}{'ESS':>7}{'R-hat':>7}{'worst':>7}{'diverged':>9}{'grad/ESS':>10}"
        f"{'ESS/s':>9}  {'range':20}posterior"
    )
    for sampler, runs in ({"leapnet": ours} | peers).items():
        seconds, ess, rhat, diverged = (
            np.median(column(runs, key)) for key in ("seconds", "ess", "rhat", "divergences")
        )
        rate, worst = rates(runs), column(runs, "each_rhat").max()
        note = "" if runs is ours else f"{agreement(ours, runs)} ({describe_gaps(ours, runs)})"
        print(
            f"{sampler:46}{seconds:8.3f}{ess:7.0f}{rhat:7.3f}{worst:7.3f}{diverged:9.0f}"
            f"{_cost(runs):10.1f}{np.median(rate):9.1f}  "
            f"{f'{rate.min():.1f} to {rate.max():.1f}':20}{note}".rstrip()
        )


def _print_scores(samplers):
    def spread(values):
        return f"{np.median(values):.4f} ({values.min():.4f} to {values.max():.4f})"

    print(f"{'':46}{'test log density':32}test RMSE")
    for sampler, runs in samplers.items():
        density, rmse = (spread(column(runs, key)) for key in ("log_density", "rmse"))
        print(f"{sampler:46}{density:32}{rmse}")


def _print_ratio(name, whose, ours, peers):
    (best, ratios), label = speed_ratio(ours, peers), f"{name}: ESS/s over {whose}"
    if ratios is None:
        print(f"{label} is withheld: leapnet and {best} have not both mixed and agreed.")
        return
    ratio, low, high = ratios
    least, detail = _LEAST_RATIO.get(name, _USUAL_LEAST_RATIO), f"{low:.1f} to {high:.1f}; {best}"
    against_target(label, ratio, least=least, style=".1f", detail=detail)
