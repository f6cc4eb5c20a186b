"""Traces and autocorrelations of Markov chains."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import fft

from leapnet._data.messages import listing
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._options import check_count
from leapnet._results.diagnostics import diagnose
from leapnet._results.posterior import Posterior
from leapnet._typing import Floats
from leapnet.plots._canvas import GUIDE, axes_or_new, literal, require_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trace(model: Any, quantity: Any = "log_likelihood", *, ax: "Axes | None" = None) -> "Axes":
    """Draw each chain's values of one quantity, and mark divergences along the bottom.

    Parameters
    ----------
    model : estimator with a ``posterior_``
    quantity : str or array of shape (chain, draw)
        A sampler's statistic, a name in ``posterior_``, or one element of it, such as
        ``"coef[age]"``. Or values of your own, such as ``model.predict_draws(X)[:, :, 0]``.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    values, name = _read_chains(model, quantity)
    ax = axes_or_new(ax)
    for number, chain in enumerate(values):
        ax.plot(chain, linewidth=0.6, alpha=0.7, label=f"chain {number}")
    diverging = model.posterior_.statistics.get("diverging")
    if diverging is not None and len(places := np.flatnonzero(diverging.any(axis=0))):
        bottom = np.full(len(places), 0.02)
        ax.plot(places, bottom, "k|", transform=ax.get_xaxis_transform(), label="divergence")
    ax.set(xlabel="draw", ylabel=literal(name), title=_verdict(values))
    return ax


def autocorrelation(
    model: Any, quantity: Any = "log_likelihood", *, max_lag: int = 50, ax: "Axes | None" = None
) -> "Axes":
    """Draw each chain's autocorrelation of one quantity.

    Parameters
    ----------
    model, quantity
        As in :func:`trace`.
    max_lag : int
        The last lag, in kept draws.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
        Dotted lines enclose 95% of the values that independent draws would give.
    """
    check_count("max_lag", max_lag)
    values, name = _read_chains(model, quantity)
    n_draws = values.shape[1]
    spectrum = fft.rfft(values - values.mean(axis=1, keepdims=True), 2 * n_draws)
    sums = fft.irfft(np.abs(spectrum) ** 2)[:, : min(max_lag + 1, n_draws)]
    # A chain that never moved is perfectly correlated.
    moved = np.ptp(values, axis=1, keepdims=True) > 0
    correlations = np.divide(sums, sums[:, :1], out=np.ones_like(sums), where=moved)

    ax = axes_or_new(ax)
    for number, chain in enumerate(correlations):
        ax.plot(chain, ".-", markersize=3, linewidth=1, label=f"chain {number}")
    for sign in (-1, 1):
        ax.axhline(sign * 1.96 / np.sqrt(n_draws), **GUIDE)
    ax.set(xlabel="lag", ylabel=literal(f"autocorrelation of {name}"), title=_verdict(values))
    return ax


def _verdict(values: Floats) -> str:
    r_hat, ess, _ = diagnose(values)
    return f"R-hat {r_hat:.3f}, bulk ESS {ess:,.0f}" if np.isfinite(ess) else ""


def _read_chains(model: Any, quantity: Any) -> tuple[Floats, str]:
    require_fitted(model, SamplingEstimator, "an estimator that samples")
    if not hasattr(model, "posterior_"):
        raise ValueError("A point estimate has no draws to show. Fit with method='mcmc'.")
    posterior = model.posterior_
    if isinstance(quantity, str):
        return _look_up(posterior, quantity), quantity
    values, shape = np.asarray(quantity, dtype=float), (posterior.n_chains, posterior.n_draws)
    if values.shape != shape:
        raise ValueError(
            f"quantity has shape {values.shape}; it must be a name, or (chain, draw) = {shape}."
        )
    return values, "value"


def _look_up(posterior: Posterior, quantity: str) -> Floats:
    statistics, name = posterior.draws.statistics, quantity.partition("[")[0]
    if quantity in statistics:
        return statistics[quantity]
    if name not in posterior:
        raise ValueError(
            f"There are no draws of {quantity!r}. Pass as quantity one of "
            f"{listing([*posterior, *statistics], 30)}."
        )
    values = posterior[name]
    places = {posterior._label(name, index): index for index in np.ndindex(values.shape[2:])}
    if quantity not in places:
        raise ValueError(f"{quantity!r} is not one number. Pass one of {listing(places, 12)}.")
    return values[:, :, *places[quantity]]
