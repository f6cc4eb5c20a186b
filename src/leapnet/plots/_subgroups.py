"""The forest plot of a contrast in subgroups."""

from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._additive.reporting.subgroups import may_differ
from leapnet._data.columns import Table
from leapnet._regression.estimator import Regression
from leapnet._survival.estimator import SurvivalNetwork
from leapnet.plots._canvas import GUIDE, axes_or_new, literal, percent, require_fitted, wrapped
from leapnet.plots._forest import ratios_of, tick_ratios
from leapnet.plots._margins import add_table_beside

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 150


def subgroups(
    model: SurvivalNetwork | Regression,
    X: Any,
    column: Any,
    first: Any,
    second: Any,
    *,
    by: str | list[str],
    what: str | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Axes":
    """Draw a forest plot of ``model.contrast`` in all rows, and in the subgroups of some columns.

    Beside it stand each subgroup's rows and any events in ``X``, its estimate, and the probability
    that its effect exceeds that of the first subgroup under its heading. A star marks a heading
    that the formula does not let change the effect, which gets no such probability.

    Parameters
    ----------
    model : SurvivalNetwork or Regression
    X, column, first, second, prob
        As in ``contrast``.
    by : str or list of str
        The columns that make the subgroups.
    what : str, optional
        As in ``contrast``; by default a hazard ratio, or for a regression a difference.
    ax : matplotlib Axes, optional
    **options
        The rest of ``contrast``'s. ``at`` is one time, by default the median of the event times.

    Returns
    -------
    Axes
    """
    require_fitted(model, (SurvivalNetwork, Regression), "a SurvivalNetwork or a Regression")
    names, view, when = [by] if isinstance(by, str) else list(by), model._view(), ""
    if not all(isinstance(name, str) for name in names):
        raise TypeError("by must be the name of a column of X, or a list of names.")
    is_free = False
    if isinstance(model, SurvivalNetwork):
        what, is_free = what or "hazard_ratio", model._view().n_hidden > 1
        if options.get("at") is None:
            options["at"] = model._view().follow_up.event_quantiles([0.5])
        if np.size(options["at"]) != 1:
            raise ValueError(f"A forest shows one time, and at has {np.size(options['at'])}.")
    options |= {"what": what or "difference", "prob": prob}
    splits = [np.zeros(Table(X).n_rows), *names]
    tables = [model.contrast(X, column, first, second, by=split, **options) for split in splits]
    if sum(map(len, tables)) > _MOST_ROWS:
        raise ValueError(f"At most {_MOST_ROWS} subgroups can be drawn. Cut numbers into ranges.")
    is_steady = not is_free and all(term.slot != "varying" for term in view.design.terms)
    if "time" in tables[0].columns and not (what == "hazard_ratio" and is_steady):
        when = f", at {tables[0]['time'][0]:.6g}"

    labels, heights, headings, chances = ["All"], [0], [0], [np.nan]
    stars = [not (is_free or may_differ(view.design, X, column, name)) for name in names]
    for name, table, star in zip(names, tables[1:], stars, strict=True):
        headings.append(len(labels))
        heights += range(len(labels) + 1, len(labels) + 1 + len(table))
        chances += list(
            table["p_exceeds_first"] if len(table) > 1 and not star else [np.nan] * len(table)
        )
        labels += [name + " *" * star, *(f"    {label}" for label in table.index)]

    def joined(name: str) -> Any:
        return np.concatenate([t[name] if name in t.columns else [np.nan] for t in tables])

    ends = np.array([joined(name) for name in ("estimate", "lower", "upper")])
    is_ratio = options["what"].endswith("ratio")
    ax = axes_or_new(ax, len(labels) + 2, labels=labels, wider=1.6)
    x = ratios_of(np.log(np.maximum(ends, 1e-300))) if is_ratio else ends
    counts = {
        name.title(): joined(name) for name in ("rows", "events") if name in tables[0].columns
    }
    share = [*counts.values()][-1] / max([*counts.values()][-1][0], 1)
    ax.hlines(heights, x[1], x[2], color="0.1", linewidth=1)
    ax.scatter(x[0, 1:], heights[1:], 10 + 70 * share[1:], "0.1", marker="s", zorder=3)
    ax.scatter(x[0, :1], [0], 50, "0.1", marker="D", zorder=3)
    ax.axvline(int(is_ratio), color="0.3", linewidth=0.8)
    ax.axvline(x[0, 0], **GUIDE)
    if is_ratio:
        ax.set_xscale("log")
        tick_ratios(ax.xaxis)
    else:
        ax.locator_params("x", nbins=4)
    note = "\n* assumed not to change the effect: the formula has no interaction" * any(stars)
    ax.set(xlabel=wrapped(tables[0].title + when, 45) + note, ylim=(len(labels) - 0.4, -0.7))
    ax.spines[["left", "top", "right"]].set_visible(False)
    ax.set_yticks(range(len(labels)), map(literal, labels), ha="left")
    texts = ax.get_yticklabels()
    for k in headings:
        texts[k].set_fontweight("bold")
    widest = max(text.get_window_extent().width for text in texts) * 72 / ax.figure.dpi
    ax.tick_params("y", length=0, pad=widest + 6)

    decimals = int(np.clip(1 - np.floor(np.log10(max(np.min(ends[2] - ends[1]), 1e-8))), 0, 8))
    decimals = max(decimals, 2 * is_ratio)
    columns = {name: [f"{count:,}" for count in own] for name, own in counts.items()}
    columns[f"Estimate ({percent(prob)} interval)"] = [
        "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(*row, n=decimals).replace("-", "\N{MINUS SIGN}")
        for row in ends.T
    ]
    columns["P(exceeds\nthe first)"] = [
        "" if np.isnan(p) else ">0.99" if p > 0.99 else "<0.01" if p < 0.01 else f"{p:.2f}"
        for p in chances
    ]
    add_table_beside(ax, heights, columns)
    return ax
