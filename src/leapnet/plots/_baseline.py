"""The baseline hazard of each stratum and cause."""

from typing import TYPE_CHECKING

import numpy as np

from leapnet._results.summary import check_prob
from leapnet._survival.estimator import SurvivalNetwork
from leapnet.plots._canvas import (
    BAND,
    add_legend,
    axes_or_new,
    evenly,
    literal,
    mark_extrapolation,
    percent,
    require_fitted,
    steps_from,
    wrapped,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_LINES, _MOST_STRATA = 10, 100


def baseline_hazard(
    model: SurvivalNetwork, *, prob: float = 0.9, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the hazard at the mean input, on a log scale, with a credible band.

    Each stratum and cause has a line, from its first entry. Offsets and groups' effects are 0.
    Strata that make more than 10 lines get no names or bands, and at most 100 are drawn.

    Parameters
    ----------
    model : SurvivalNetwork
        Point estimates get no band. A rate of zero, as maximum likelihood can give, leaves a gap.
    prob : float
        The probability inside the band.
    label : str, optional
        For the legend, when several models share the Axes.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    require_fitted(model, SurvivalNetwork, "a SurvivalNetwork")
    check_prob(prob)
    view = model._view()
    strata, shown = view.design.strata, evenly(max(len(view.design.strata), 1), _MOST_STRATA)
    is_crowded = len(strata) > 1 and len(strata) * max(len(view.causes), 1) > _MOST_NAMED_LINES
    has_band = view.has_draws and not is_crowded
    crowd = f"{len(shown)} of " * (len(shown) < len(strata)) + f"{len(strata):,} strata"

    ax = axes_or_new(ax)
    for number, cause_name in enumerate(view.causes or [""]):
        cause = number if view.causes else None
        rates = view.baseline(shown, cause, None)[..., 0]
        rates, color = np.where(rates > 0, rates, np.nan), None
        for k, origin in enumerate(view.follow_up.first_entries[shown]):
            x, intervals = steps_from(view.edges, origin)
            if is_crowded and k:
                ax.plot(x, rates[k, intervals], color=color, alpha=0.4, linewidth=0.7)
                continue
            stratum = crowd if is_crowded else strata[shown[k]] if strata else ""
            name = wrapped(", ".join(str(part) for part in (label, cause_name, stratum) if part))
            style = {"alpha": 0.4, "linewidth": 0.7} if is_crowded else {}
            color = ax.plot(x, rates[k, intervals], label=name, **style)[0].get_color()  # type: ignore[arg-type]
            if has_band:
                ends = view.baseline(shown[[k]], cause, prob)
                ax.fill_between(x, *ends[0, intervals].T, color=color, **BAND)
    mark_extrapolation(ax, view.follow_up.last_time, view.edges[-1])
    has_offset = any(term.slot == "offset" for term in view.design.terms)
    quantity = "hazard at the mean input" + " and no offset" * has_offset
    quantity += f", {percent(prob)} band" * has_band
    ax.set(xlabel=literal(view.time_column), ylabel=quantity, yscale="log")
    add_legend(ax)
    return ax
