"""The verdict on a set of Markov chains, in plain words."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from leapnet._results.diagnostics import FEWEST_DRAWS, diagnose
from leapnet._results.draws import Draws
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
    """

    r_hat: float = 1.01
    r_hat_ceiling: float = 1.05
    ess: float = 200.0
    divergent_share: float = 0.001
    stall: int = 40
    move_share: float = 0.5
    move_rate: float = 0.1
    false_alarms: float = 0.001


LIMITS = Limits()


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
    """

    r_hat: float
    ess_bulk: float
    ess_tail: float
    n_divergences: int
    stuck_chains: tuple[int, ...]
    problems: tuple[str, ...]
    thinning: int = 1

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
        return "\n".join([figures, *self.problems])


def judge(
    draws: Draws,
    monitored: Mapping[str, Floats],
    *,
    thin: int,
    label: Callable[[str, tuple[int, ...]], str],
) -> Convergence:
    """Judge chains by the sampler's statistics in ``draws`` and by the monitored quantities.

    The monitored arrays are (chain, draw, ...), and may come from a thinning of ``draws``.
    ``label(name, index)`` words one element of one of them.
    """
    n_chains, n_draws = draws.values.shape[:2]
    n_divergences, moves, stalls = _tally(draws)
    stuck, problems = _stuck_chains(moves, stalls * thin, n_draws * thin)
    n_sweeps = n_chains * n_draws * thin
    if n_divergences / n_sweeps > LIMITS.divergent_share:
        problems.append(
            f"{n_divergences:,} trajectories diverged in {n_sweeps:,} sweeps after warm-up, so "
            "the draws may miss part of the posterior. Take smaller steps with "
            "sampler=HMC(target_accept=0.95, retries=4), lengthen n_warmup, or use a tighter prior."
        )

    def name_of(position: int) -> str:
        for name, values in monitored.items():
            size = math.prod(values.shape[2:])
            if position < size:
                return label(name, tuple(map(int, np.unravel_index(position, values.shape[2:]))))
            position -= size
        raise IndexError(position)

    r_hat, bulk, tail = _diagnose_all(monitored)
    broken = [name for name, values in monitored.items() if not np.isfinite(values).all()]
    if broken:
        problems.append(
            f"Some draws of {', '.join(broken)} are not finite. Use a tighter prior, and look "
            "for extreme values in the data."
        )
    if n_draws < FEWEST_DRAWS:
        problems.append(
            f"Convergence cannot be judged from {n_draws} draws per chain. Call extend(1000)."
        )
    problems += _poor_mixing(r_hat, np.fmin(bulk, tail), n_chains, n_draws, name_of)
    n_used = min((values.shape[1] for values in monitored.values()), default=n_draws)
    return Convergence(
        r_hat=float(np.fmax.reduce(r_hat, initial=np.nan)),
        ess_bulk=float(np.fmin.reduce(bulk, initial=np.nan)),
        ess_tail=float(np.fmin.reduce(tail, initial=np.nan)),
        n_divergences=n_divergences,
        stuck_chains=stuck,
        problems=tuple(problems),
        thinning=round(n_draws / n_used),
    )


def smallest_ess(monitored: Mapping[str, Floats]) -> float:
    """Return the smallest bulk or tail ESS, or NaN if no quantity varies."""
    return float(np.fmin.reduce(_diagnose_all(monitored)[1:], axis=None, initial=np.nan))


def _diagnose_all(monitored: Mapping[str, Floats]) -> Floats:
    parts = [np.reshape(diagnose(values), (3, -1)) for values in monitored.values()]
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


def _stuck_chains(
    moves: Floats, stalls: Floats, n_sweeps: int
) -> tuple[tuple[int, ...], list[str]]:
    rates = moves / n_sweeps
    best = float(np.clip(rates.max(), LIMITS.move_rate, 0.99))
    # The longest run of rejections that independent tosses at the best chain's rate would give.
    by_chance = math.log(LIMITS.false_alarms / (len(rates) * n_sweeps)) / math.log1p(-best)
    rare = rates < max(LIMITS.move_rate, LIMITS.move_share * best)
    stalled = stalls >= max(LIMITS.stall, by_chance)
    stuck = tuple(np.flatnonzero(rare | stalled).tolist())
    if not stuck:
        return (), []
    findings = [
        f"chain {chain} moved in only {rates[chain]:.0%} of its sweeps"
        if rare[chain]
        else f"chain {chain} did not move for {stalls[chain]:,.0f} sweeps in a row"
        for chain in stuck
    ]
    return stuck, [
        f"The sampler got stuck: {'; '.join(findings)}. Do not rely on these draws. Fit again "
        "with sampler=HMC(target_accept=0.95, retries=4), a longer n_warmup or a tighter prior."
    ]


def _poor_mixing(
    r_hat: Floats,
    ess: Floats,
    n_chains: int,
    n_draws: int,
    name_of: Callable[[int], str],
) -> list[str]:
    n_varying = int(np.isfinite(ess).sum())
    if not n_varying:
        return []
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
    if not findings:
        return []
    factor = min(max(math.ceil(2 * LIMITS.ess / np.nanmin(ess)) - 1, 1), 10)
    return [
        f"The chains have not mixed well: {', and '.join(findings)}. Means and intervals may be "
        f"off. Call extend({factor * n_draws}) or raise n_draws; if that does not help, use a "
        "smaller model or a tighter prior."
    ]
