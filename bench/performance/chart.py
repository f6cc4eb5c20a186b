"""The page's chart: how many times as fast leapnet is as samplers, and as R's point estimates."""

from matplotlib.figure import Figure

from bench.performance import estimates, samplers
from bench.performance.results import figure

_PANELS = {
    samplers: "Against the fastest of Stan, nutpie and NumPyro: effective samples per second",
    estimates: "Against R: leapnet's whole posterior, R's point estimate",
}
_FASTER, _SLOWER = "#1f6fb2", "#d9822b"


def draw(records, path):
    """Draw a bar from 1 to each ratio, so that a loss points the other way."""
    panels = {section: _bars(section, records) for section in _PANELS}
    heights = [len(bars) + 0.4 for bars in panels.values()]
    picture = Figure(figsize=(8.6, 1.3 + 0.235 * sum(heights)), layout="constrained")
    all_axes = picture.subplots(2, sharex=True, height_ratios=heights)
    for axes, (section, bars) in zip(all_axes, panels.items(), strict=True):
        for row, (_, ratio, peer) in enumerate(bars):
            axes.barh(row, ratio - 1, 0.7, left=1, color=_FASTER if ratio >= 1 else _SLOWER)
            words = f"{figure(ratio)} \N{MULTIPLICATION SIGN} {peer}"
            place = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(words, (max(ratio, 1), row), fontsize=9, **place)
        axes.set_yticks(range(len(bars)), [label for label, *_ in bars], fontsize=9.5)
        axes.set_ylim(len(bars) - 0.3, -0.7)
        axes.set_title(_PANELS[section], loc="left", x=-0.32, fontsize=11, fontweight="bold")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.tick_params(which="both", length=0)
        axes.grid(axis="x", color="0.9")
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
    ratios = [1, *(ratio for bars in panels.values() for _, ratio, _ in bars)]
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(min(ratios) / 1.2, max(ratios) * 6)
    axes.set_xlabel("Times as fast, on one core (log scale). Left of 1, leapnet is slower.")
    picture.savefig(path, dpi=110)


def _bars(section, records):
    return [
        (label, section.ratio(record), _peer(section, record))
        for name, (label, *_) in section.CASES.items()
        if (record := records.get(name)) and not record.get("objection")
    ]


def _peer(section, record):
    name = samplers.PEER_NAMES.get(record["peer"], record["peer"])
    return name + ", which diverged" * (section is samplers and samplers.diverged(record))
