"""The verdict on a set of Markov chains, in plain words."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.special import chdtri

from leapnet._results.diagnostics import FEWEST_DRAWS, diagnose
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.paging import blocks
from leapnet._typing import Floats


@dataclass(frozen=True)
class Limits:
    """Where warnings begin.

    Attributes
    ----------
    r_hat : float
        An R-hat up to this is always accepted.
    r_hat_ceiling : float
        An R-hat above this never is. Between the two, it is accepted if chance explains it.
    ess : float
        The least bulk and tail ESS. It is half the customary 400, because it is applied to the
        smallest of many noisy estimates.
    divergent_share : float
        The share of sweeps after warm-up that may diverge.
    stall : int
        A chain is stuck if it stays put for this many sweeps and chance does not explain that.
    move_share : float
        It is also stuck if it moves less often than this share of the best chain's rate,
    move_rate : float
        or in less than this share of its sweeps.
    false_alarms : float
        The probability, over all quantities together, below which chance explains nothing.
    prediction_error : float
        The largest typical Monte Carlo error of stable predictions, in predictive sds.
    unusable_divergent_share : float
        With more divergences for each sweep, the chains may agree because all avoid one region.
    """

    r_hat: float = 1.01
    r_hat_ceiling: float = 1.05
    ess: float = 200.0
    divergent_share: float = 0.001
    stall: int = 40
    move_share: float = 0.5
    move_rate: float = 0.1
    false_alarms: float = 0.001
    prediction_error: float = 0.25
    unusable_divergent_share: float = 0.1


LIMITS = Limits()
_FIRST_EXTENSION = 1000
_UNUSABLE = "The draws are unusable as they are."


@dataclass(frozen=True)
class Convergence:
    """The verdict on the chains; printing it gives the verdict in words.

    Attributes
    ----------
    r_hat : float
        The largest rank-normalised split R-hat among the monitored quantities.
    ess_bulk, ess_tail : float
        Their smallest effective sample sizes.
    n_divergences : int
        Divergent trajectories after warm-up.
    stuck_chains : tuple of int
        Positions along the first axis of the draws.
    problems : tuple of str
        One message, with its remedy, for each kind of trouble.
    thinning : int
        R-hat and ESS were computed from every ``thinning``-th kept draw.
    status : {"converged", "stable", "unusable"}
        "stable" chains have not converged, so their draws are not the exact posterior. But none is
        stuck, and the Monte Carlo error of predictions is at most a quarter of the predictive sd.
    prediction_error : float or None
        That share, as a root mean square over some training rows, from the spread between chains.
        It is computed only for chains that have not converged, and is larger far from the data.
    headline : str
        The status in words.
    cost : str
        The seconds that the remedies would take at this run's pace, if that is known.

    Notes
    -----
    R-hat and ESS are those of Vehtari et al. (2021). The largest of many R-hats passes 1.01 by
    chance, so the limit allows one false alarm in 1,000 fits. A chain is stuck if it moves in under
    10% of its sweeps or half as often as the best, or stays put for 40 sweeps beyond chance. Past
    10,000 draws a chain, evenly spaced ones are used, which understates the ESS.

    A model with several hidden units is judged on its log-likelihood and on its predictions at up
    to 20 training rows. ``posterior_.statistics`` has the sampler's own record: "log_likelihood",
    "acceptance", "step_size", "energy", "moved", "diverging" and "n_gradients".
    """

    r_hat: float
    ess_bulk: float
    ess_tail: float
    n_divergences: int
    stuck_chains: tuple[int, ...]
    problems: tuple[str, ...]
    thinning: int = 1
    status: Literal["converged", "stable", "unusable"] = "converged"
    prediction_error: float | None = None
    headline: str = ""
    cost: str = field(default="", compare=False)

    @property
    def converged(self) -> bool:
        """Whether no check found a problem."""
        return not self.problems

    def __str__(self) -> str:
        verdict = "Converged" if self.converged else "Not converged"
        figures = (
            f"{verdict}: largest R-hat {self.r_hat:.3f}, smallest ESS {self.ess_bulk:,.0f} (bulk) "
            f"and {self.ess_tail:,.0f} (tail), {self.n_divergences:,} divergent."
        )
        if self.thinning > 1:
            figures += f" R-hat and ESS use one draw in {self.thinning:,}."
        return "\n".join(filter(None, [figures, self.headline, *self.problems, self.cost]))


@dataclass(frozen=True)
class Remedies:
    """How the user of some chains can mend them.

    Attributes
    ----------
    more : str
        Asks for ``{}`` more draws.
    smaller_steps, longer_warmup : str
    n_warmup : int
        The sweeps of the warm-up that the chains had, if they are known.
    sweep_seconds : float
        What a sweep of all the chains costs, if that is known.
    """

    more: str = "Call extend({})"
    smaller_steps: str = "sampler=HMC(target_accept=0.95, retries=4)"
    longer_warmup: str = "a longer n_warmup"
    n_warmup: int = 0
    sweep_seconds: float = 0.0

    def cost(self, n_more: int, n_draws: int, thin: int, *, refit: bool) -> str:
        """Word the time that ``n_more`` draws take, and perhaps a run with twice the warm-up."""
        n_sweeps = {f"{n_more:,} more draws": n_more * thin} if n_more else {}
        if refit:
            n_sweeps["a new run with the longer warm-up"] = 2 * self.n_warmup + n_draws * thin
        costs = [f"{about(n * self.sweep_seconds)} for {what}" for what, n in n_sweeps.items()]
        return f"Allow {', or '.join(costs)}." if costs and self.sweep_seconds else ""


SWEEP_REMEDIES = Remedies("Run the sweep for {} more draws", "HMC(target_accept=0.95, retries=4)")


def about(seconds: float) -> str:
    """Word an estimated time, to two digits."""
    return "under 1 s" if seconds < 1 else f"about {float(f'{round(seconds):.2g}'):,.0f} s"


def judge(
    draws: Draws, monitored: Monitored, *, thin: int, remedies: Remedies, n_threads: int = 1
) -> Convergence:
    """Judge chains by the sampler's statistics in ``draws`` and by what is monitored.

    That may come from a thinning of ``draws``.
    """
    (n_chains, n_draws), quantities = draws.values.shape[:2], monitored.quantities
    n_sweeps = n_chains * n_draws * thin
    n_divergences, moves, stalls = _tally(draws)
    stuck, findings = _stuck_chains(moves, stalls * thin, n_draws * thin)
    retune = (
        f"Run again with {remedies.smaller_steps}, {remedies.longer_warmup}, or "
        f"{monitored.simplification}."
    )
    problems = [f"The sampler got stuck: {findings}. {retune}"] if stuck else []
    if n_divergences / n_sweeps > LIMITS.divergent_share:
        problems.append(
            f"{n_divergences:,} trajectories diverged in {n_sweeps:,} sweeps after warm-up, so "
            f"the draws may miss part of the posterior. {retune}"
        )
    needs_refit, n_more = bool(problems), 0

    r_hat, bulk, tail = _diagnose_all(quantities, n_threads)
    if broken := [name for name, values in quantities.items() if not np.isfinite(values).all()]:
        problems.append(
            f"Some draws of {', '.join(broken)} are not finite. Use {monitored.simplification}, "
            "and look for extreme values in the data."
        )
    if n_draws < FEWEST_DRAWS:
        n_more = _FIRST_EXTENSION
        problems.append(
            f"Convergence cannot be judged from {n_draws} draws per chain. "
            f"{remedies.more.format(n_more)}."
        )
    ess = np.fmin(bulk, tail)
    if findings := _poor_mixing(r_hat, ess, n_chains, lambda at: _name(monitored, at)):
        n_more = n_draws * min(max(math.ceil(2 * LIMITS.ess / np.nanmin(ess)) - 1, 1), 10)
        problems.append(
            f"The chains have not mixed well: {findings}. {remedies.more.format(n_more)}; if that "
            f"does not help, use {monitored.simplification}."
        )
    n_used = min((values.shape[1] for values in quantities.values()), default=n_draws)
    verdict = Convergence(
        r_hat=float(np.fmax.reduce(r_hat, initial=np.nan)),
        ess_bulk=float(np.fmin.reduce(bulk, initial=np.nan)),
        ess_tail=float(np.fmin.reduce(tail, initial=np.nan)),
        n_divergences=n_divergences,
        stuck_chains=stuck,
        problems=tuple(problems),
        thinning=round(n_draws / n_used),
        cost=remedies.cost(n_more, n_draws, thin, refit=needs_refit),
    )
    if verdict.converged:
        return verdict
    diverges = n_divergences / n_sweeps > LIMITS.unusable_divergent_share
    if stuck or broken or diverges or n_draws < FEWEST_DRAWS:
        return replace(verdict, status="unusable", headline=_UNUSABLE)
    return _by_predictions(verdict, monitored)


def unjudged(problem: str, cost: str) -> Convergence:
    """Return the verdict on chains that have no draws to judge."""
    figures = (math.nan, math.nan, math.nan, 0, ())
    return Convergence(*figures, (problem,), status="unusable", cost=cost)


def smallest_ess(quantities: Mapping[str, Floats]) -> float:
    """Return the smallest bulk or tail ESS, or NaN if no quantity varies."""
    return float(np.fmin.reduce(_diagnose_all(quantities)[1:], axis=None, initial=np.nan))


def mixing(quantities: Mapping[str, Floats], reported: Collection[str] = ()) -> tuple[float, bool]:
    """Return the smallest ESS, and whether every R-hat and ESS would pass.

    The R-hats of the ``reported`` quantities get no allowance for chance.
    """
    r_hat, bulk, tail = _diagnose_all(quantities)
    sizes = [math.prod(values.shape[2:]) for values in quantities.values()]
    is_reported = np.repeat([name in reported for name in quantities], sizes)
    ess, n_chains = np.fmin(bulk, tail), len(next(iter(quantities.values())))
    is_poor = (r_hat[is_reported] >= LIMITS.r_hat).any() or _poor_mixing(r_hat, ess, n_chains, str)
    return float(np.fmin.reduce(ess, initial=np.nan)), not is_poor


def _by_predictions(verdict: Convergence, monitored: Monitored) -> Convergence:
    """Tell whether chains that have not converged agree on what they predict."""
    predictions, (subject, unit) = monitored.predictions(), monitored.subject
    error, errors = predictions.errors()
    worst = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
    among = "between chains" if len(predictions.means) > 1 else "along the one chain"
    size = (
        f"their Monte Carlo error is typically {error:.1%} of their {unit}, and at most "
        f"{errors[worst]:.1%}, for {predictions.label(worst)}"
    )
    verdict = replace(verdict, prediction_error=error)
    if not error <= LIMITS.prediction_error:
        headline = f"{_UNUSABLE} Even the {subject} differ {among}: {size}."
        return replace(verdict, status="unusable", headline=headline)
    caution = "summaries of parameters and the ends of their intervals may be off"
    if monitored.is_for_prediction:
        caution = "intervals without the noise, and rows far from the data, are less sure"
    headline = (
        f"The {subject} are stable {among}: {size}. The draws are not the exact posterior, so "
        f"{caution}."
    )
    return replace(verdict, status="stable", headline=headline)


def _name(monitored: Monitored, position: int) -> str:
    """Word one of all the monitored quantities' elements."""
    for name, values in monitored.quantities.items():
        shape = values.shape[2:]
        if position < math.prod(shape):
            return monitored.label(name, tuple(map(int, np.unravel_index(position, shape))))
        position -= math.prod(shape)
    raise IndexError(position)


def _diagnose_all(monitored: Mapping[str, Floats], n_threads: int = 1) -> Floats:
    parts = [np.reshape(diagnose(values, n_threads), (3, -1)) for values in monitored.values()]
    return np.concatenate([np.empty((3, 0)), *parts], axis=1)


def _tally(draws: Draws) -> tuple[int, Floats, Floats]:
    """Count divergences, and each chain's moves and its longest run of draws without one."""
    n_chains = draws.values.shape[0]
    n_divergences, first = 0, 0
    moves, longest = np.zeros(n_chains), np.zeros(n_chains)
    last_move = np.full((n_chains, 1), -1)
    for block in blocks(draws):
        statistics = block.statistics
        moved = statistics["moved"]
        n_divergences += int(statistics["diverging"].sum())
        moves += moved.sum(axis=1)
        positions = first + np.arange(moved.shape[1])
        latest = np.maximum.accumulate(np.where(moved > 0, positions, last_move), axis=1)
        longest = np.maximum(longest, (positions - latest).max(axis=1))
        last_move, first = latest[:, -1:], first + moved.shape[1]
    return n_divergences, moves, longest


def _stuck_chains(moves: Floats, stalls: Floats, n_sweeps: int) -> tuple[tuple[int, ...], str]:
    rates = moves / n_sweeps
    best = float(np.clip(rates.max(), LIMITS.move_rate, 0.99))
    # The longest run of rejections that independent tosses at the best chain's rate would give.
    by_chance = math.log(LIMITS.false_alarms / (len(rates) * n_sweeps)) / math.log1p(-best)
    rare = rates < max(LIMITS.move_rate, LIMITS.move_share * best)
    stalled = stalls >= max(LIMITS.stall, by_chance)
    stuck = tuple(np.flatnonzero(rare | stalled).tolist())
    findings = [
        f"chain {chain} moved in only {rates[chain]:.0%} of its sweeps"
        if rare[chain]
        else f"chain {chain} did not move for {stalls[chain]:,.0f} sweeps in a row"
        for chain in stuck
    ]
    return stuck, "; ".join(findings)


def _poor_mixing(r_hat: Floats, ess: Floats, n_chains: int, name_of: Callable[[int], str]) -> str:
    """Word what is wrong with R-hat and ESS, if anything."""
    n_varying = int(np.isfinite(ess).sum())
    if not n_varying:
        return ""
    # In m stationary half chains, R-hat^2 - 1 is about m / ESS times a chi-square over its m - 1
    # degrees of freedom. So the largest of many R-hats passes 1.01 by chance alone.
    m = 2 * n_chains
    extreme = chdtri(m - 1, LIMITS.false_alarms / (2 * n_varying)) / (m - 1)
    allowed = np.clip(np.sqrt(1 + extreme * m / ess), LIMITS.r_hat, LIMITS.r_hat_ceiling)
    low = ess < LIMITS.ess
    high = r_hat > np.where(low, LIMITS.r_hat, allowed)
    findings = []
    if high.any():
        worst = int(np.argmax(np.where(high, r_hat, 0)))
        findings.append(
            f"the chains disagree on {high.sum()} of {n_varying} quantities (R-hat is "
            f"{r_hat[worst]:.3f} for {name_of(worst)})"
        )
    if low.any():
        worst = int(np.nanargmin(ess))
        findings.append(
            f"{low.sum()} of {n_varying} quantities have fewer than {LIMITS.ess:.0f} effective "
            f"draws ({ess[worst]:.0f} for {name_of(worst)})"
        )
    return ", and ".join(findings)
