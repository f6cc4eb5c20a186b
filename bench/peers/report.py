"""From draws to records, and from records to tables, verdicts and a chart."""

import json

import numpy as np
from matplotlib.figure import Figure

from bench.mixing import bulk_ess, per_quantity
from bench.timing import against_target

TARGETS = {"S1": 20, "S2": 10, "R1": 5, "R2": 5}
# From random starts NUTS stays in one of R1's two modes, and on R2 its precisions still drift when
# the run ends. So the "-warm" workloads decide agreement; they do not judge speed.
_DECIDED_WARM = ("R1", "R2")
# Among some 500 comparisons, exact normal errors pass this with probability 0.997.
_MOST_ERRORS = 4.5
# Beyond this R-hat, neither the ESS nor the Monte Carlo error of a run can be trusted.
_MOST_RHAT = 1.05


def summarise(run, workload):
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
        # Adding up each chain's own ESS forgives a run too short for its chains to meet.
        "lenient_ess": max(ess, typical(sum(bulk_ess(chain[None]) for chain in draws))),
        "rhat": -typical(-rhat),
        "each_rhat": rhat,
        "mean": mean,
        "sd": sd,
        "mean_error": error(draws - mean),
        "sd_error": error((draws - mean) ** 2 - sd**2) / (2 * sd),
    }
    return {key: np.asarray(value).tolist() for key, value in record.items()}


def describe_run(record):
    return (
        "  seed {seed} {sampler:16}{seconds:9.3f} s  ESS {ess:6.0f}  R-hat {rhat:.3f}  "
        "{gradients:,} gradients".format(**record)
    )


def read(path, workloads):
    """Return {workload: {sampler: {seed: record}}}, keeping the latest of each."""
    results = {name: {} for name in workloads}
    for record in map(json.loads, path.read_text().splitlines()):
        if record["workload"] in results:
            results[record["workload"]].setdefault(record["sampler"], {})[record["seed"]] = record
    return {name: runs for name, runs in results.items() if runs}


def column(runs, key):
    return np.array([record[key] for record in runs.values()])


def rates(runs, key="ess"):
    return column(runs, key) / column(runs, "seconds")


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
    gap, mixed = gaps(ours, theirs), mixed_in_both(ours, theirs)
    text = f"{gap.max():.1f} errors"
    if mixed.any() and not mixed.all():
        text += f"; {gap[mixed].max():.1f} on the {mixed.sum()} of {len(mixed)} that mix"
    return text


def speed_ratio(ours, peers, key="ess"):
    """Return the best peer, the ratio of median ESS/s, and its extremes over pairs of runs.

    ``key`` chooses the peers' ESS; leapnet's is never the lenient one.
    """
    best = max(peers, key=lambda name: np.median(rates(peers[name], key)))
    a, b = rates(ours), rates(peers[best], key)
    return best, np.median(a) / np.median(b), a.min() / b.max(), a.max() / b.min()


def print_workload(name, samplers):
    """Print medians over seeds and the ratios; return False if a peer's posterior disagrees."""
    ours, peers = samplers.get("leapnet"), _peers(samplers)
    processors = {cpu for runs in samplers.values() for cpu in column(runs, "processor")}
    print(f"\n{name} on {' and '.join(sorted(processors))}: medians over seeds")
    print(
        f"{'':16}{'length':>15}{'seeds':>6}{'seconds':>9}{'ESS':>7}{'R-hat':>7}{'worst':>7}"
        f"{'diverged':>9}{'grad/ESS':>10}{'ESS/s':>10}  {'range':20}posterior"
    )
    verdicts = []
    for sampler, runs in samplers.items():
        seconds, ess, rhat, diverged = (
            np.median(column(runs, key)) for key in ("seconds", "ess", "rhat", "divergences")
        )
        cost, rate = np.median(column(runs, "gradients") / column(runs, "ess")), rates(runs)
        note = ""
        if ours and sampler in peers:
            verdicts.append(agreement(ours, runs))
            note = f"{verdicts[-1]} ({describe_gaps(ours, runs)})"
        print(
            f"{sampler:16}{_length(runs):>15}{len(runs):6}{seconds:9.3f}{ess:7.0f}{rhat:7.3f}"
            f"{column(runs, 'each_rhat').max():7.3f}{diverged:9.0f}{cost:10.1f}"
            f"{np.median(rate):10.2f}  {f'{rate.min():.2f} to {rate.max():.2f}':20}{note}".rstrip()
        )
    if ours and peers and name in TARGETS:
        for key, kind in (("ess", ""), ("lenient_ess", " lenient ESS/s")):
            best, ratio, low, high = speed_ratio(ours, peers, key)
            label, detail = f"{name} ESS/s over {best}'s{kind}", f"{low:.1f} to {high:.1f}"
            against_target(label, ratio, least=TARGETS[name], style=".1f", detail=detail)
    if unmixed := [sampler for sampler, runs in samplers.items() if not has_mixed(runs)]:
        print(f"R-hat is above {_MOST_RHAT} for {', '.join(unmixed)}: their ESS is rough.")
    if name in _DECIDED_WARM and "DISAGREES" in verdicts:
        print(f"The peers may not have reached the posterior: {name}-warm decides.")
        return True
    return "DISAGREES" not in verdicts


def _peers(samplers):
    return {name: runs for name, runs in samplers.items() if name != "leapnet"}


def _length(runs):
    words = {
        "{n_warmup}+{n_draws}, d{max_depth}".format(**length) if length else "defaults"
        for length in column(runs, "length")
    }
    return words.pop() if len(words) == 1 else "mixed"


def draw_chart(results, path):
    """Draw each sampler's median ESS/s as a bar, and each seed's as a dot."""
    figure = Figure(figsize=(7, 0.6 + 1.6 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False)[:, 0]
    for axes, (name, samplers) in zip(panels, results.items(), strict=True):
        for row, (sampler, runs) in enumerate(samplers.items()):
            rate, colour = rates(runs), "tab:blue" if sampler == "leapnet" else "silver"
            axes.barh(row, np.median(rate), color=colour)
            axes.plot(rate, [row] * len(rate), "k.", markersize=3)
            figures = f"{np.median(rate):,.{0 if np.median(rate) >= 100 else 1}f}"
            text = f"  {figures} (R-hat {np.median(column(runs, 'rhat')):.2f})"
            axes.text(rate.max(), row, text, va="center", fontsize=8)
        title = name
        if "leapnet" in samplers and _peers(samplers):
            _, ratio, _, _ = speed_ratio(samplers["leapnet"], _peers(samplers))
            title += f": {ratio:.1f} times the best peer"
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_yticks(range(len(samplers)), list(samplers))
        axes.set_xlim(0, 1.3 * max(rates(runs).max() for runs in samplers.values()))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Effective samples per second on one core")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
