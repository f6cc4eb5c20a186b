"""The baseline hazard of each stratum and cause."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from leapnet._data.formula import Rows
from leapnet._results.summary import check_prob
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.predictor import mean_of_draws
from leapnet._typing import Integers
from leapnet.plots._canvas import (
    BAND,
    add_legend,
    axes_or_new,
    evenly,
    mark_extrapolation,
    percent,
    require_fitted,
    steps_from,
    wrapped,
)
from leapnet.plots._survival import time_name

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
    problem, predictor, edges = model._fit.problem, model._predictor(), model.edges_
    fitted, strata = problem.model, problem.design.strata if problem.design else ()
    shown = evenly(fitted.n_strata, _MOST_STRATA)
    rows = _mean_rows(fitted, shown)
    is_crowded = len(strata) > 1 and len(strata) * len(problem.parts) > _MOST_NAMED_LINES
    has_band = model._fit.posterior is not None and not is_crowded
    crowd = f"{len(shown)} of " * (len(shown) < len(strata)) + f"{len(strata):,} strata"

    ax = axes_or_new(ax)
    for number, cause_name in enumerate(problem.causes or [""]):
        cause = number if problem.causes else None
        rates = predictor.hazard(rows, edges[1:], mean_of_draws, cause)[..., 0]
        rates, color = np.where(rates > 0, rates, np.nan), None
        for k, origin in enumerate(fitted.origins(rows)):
            x, intervals = steps_from(edges, origin)
            if is_crowded and k:
                ax.plot(x, rates[k, intervals], color=color, alpha=0.4, linewidth=0.7)
                continue
            stratum = crowd if is_crowded else strata[shown[k]] if strata else ""
            name = wrapped(", ".join(str(part) for part in (label, cause_name, stratum) if part))
            style = {"alpha": 0.4, "linewidth": 0.7} if is_crowded else {}
            color = ax.plot(x, rates[k, intervals], label=name, **style)[0].get_color()  # type: ignore[arg-type]
            if has_band:
                ends = predictor.hazard(rows.take([k]), edges[1:], model._interval(prob), cause)
                ax.fill_between(x, *ends[0, intervals].T, color=color, **BAND)
    mark_extrapolation(ax, fitted.last_time, edges[-1])
    quantity = "hazard at the mean input" + " and no offset" * (fitted.rows.offset is not None)
    quantity += f", {percent(prob)} band" * has_band
    ax.set(xlabel=time_name(model), ylabel=quantity, yscale="log")
    add_legend(ax)
    return ax


def _mean_rows(model: SurvivalModel, strata: Integers) -> Rows:
    """Return a row of each stratum in which every term adds nothing."""
    rows = model.rows.take(np.zeros_like(strata))
    zeros = {name: 0 * getattr(rows, name) for name in ("inputs", "varying", "slopes")}
    return replace(rows, **zeros, offset=None, stratum=None if rows.stratum is None else strata)
