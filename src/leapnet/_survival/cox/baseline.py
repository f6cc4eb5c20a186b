"""Draws of a free baseline, given draws of the other weights.

The hazard jumps at each event by an exponential over its risk set's sum (Kalbfleisch 1978). The
jumps of a few events in a row, a *span*, are drawn as one Gamma, and spread over their time.
Where there are no events the draws must not look certain: before the first span's end the hazard
follows a power of time, after the last event it has half an event more, and past the follow-up it
drifts away from its recent level.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leapnet._data.states import States
from leapnet._memory import row_blocks
from leapnet._results.draws import Draws
from leapnet._survival.cox.cox_kernel import CoxLikelihood
from leapnet._survival.cox.model import CoxModel, RiskSetCurvature
from leapnet._survival.cox.multipliers import Multipliers
from leapnet._survival.cox.placing import SHARED_TIME, placed
from leapnet._survival.likelihood.exposure import dense_exposure, interval_of
from leapnet._threads import map_on_threads, one_blas_thread
from leapnet._typing import Booleans, Floats, Integers

_MOST_SPANS, _EVENTS_PER_SPAN, _RECENT_EVENTS = 128, 3, 10
# Each span costs predictions a step, and from so many events half as many keep as close a curve.
_MANY_EVENTS = 2000
# The shares of the first span's time at which it is cut, and the multiples of the follow-up's.
_EARLY = 0.5 ** np.array([12, 8, 6, 4, 3, 2, 1, 0])
_LATE = np.array([1, 1.1, 1.25, 1.5, 2, 3, 5])
# Past the follow-up: the sds of the log hazard's step, and of its slope in the log of time.
_STEP_SD, _SLOPE_SD = 0.5, 1.5


class Steps(NamedTuple):
    """(units, intervals, draws) log hazards between some edges. The last one continues."""

    edges: Floats
    log_rates: Floats


class FreeBaseline:
    """The hazards at the mean input of a model's strata, for each cause."""

    @one_blas_thread()
    def __init__(self, model: CoxModel, draws: Draws, n_threads: int) -> None:
        self._model, self._n_threads = model, n_threads
        n_chains, self._n_draws, _ = draws.values.shape
        units = draws.weights.reshape(n_chains * self._n_draws, -1, model.layout.groups.stop)
        self._points = list(units.transpose(1, 0, 2))
        self._seeds = [int(abs(x) * 1e6) for x in draws.weights[:, 0, model.layout.baseline.start]]
        self._multipliers: list[Multipliers | None] = [None] * len(self._points)
        if (cluster := model.outcome.cluster) is not None and len(units) > 1:
            n_causes = len(self._points) * (model.outcome.cause is not None)
            for k, part in enumerate(model.by_cause(n_causes)):
                if not (n_causes and part.has_few_clusters):
                    chains = _Noise(self._seeds, self._n_draws).generators(3)
                    arguments = self._points[k], chains, cluster, model.at_risk(k)
                    self._multipliers[k] = Multipliers(part, *arguments)

    @one_blas_thread()
    def of(self, stratum: int) -> Steps:
        """Return one stratum's."""
        model, parts = self._model, []
        members = np.arange(len(model.rows))[model.members[stratum]]
        # The draws count the coefficients from zero, not from their prior mean.
        terms = replace(model.terms, mean=0 * model.terms.mean)
        for unit, (points, shared) in enumerate(zip(self._points, self._multipliers, strict=True)):
            own = members if model.states is None else members[model.at_risk(unit)[members]]
            # A stratum in which nobody reached a state borrows the rows of all the others.
            own = own if len(own) else np.flatnonzero(model.at_risk(unit))
            rows, outcome = model.rows.take(own), model.outcome.take(own)
            part = replace(model, rows=replace(rows, stratum=None), outcome=outcome, terms=terms)
            noise = _Noise(self._seeds, self._n_draws, (stratum, unit))
            has_event = outcome.event if outcome.cause is None else outcome.cause == unit
            robust = None if shared is None else partial(shared.noise, own)
            parts.append(_draw_cause(part, has_event, points, noise, robust, self._n_threads))
        edges = [part.edges for part in parts] if model.states is None else [_common_edges(model)]
        joint = np.unique(np.concatenate(edges + [model.edges] * bool(model.rows.varying.size)))
        if model.states is not None:
            return Steps(joint, np.stack([_log_means(part, joint) for part in parts]))
        return Steps(joint, np.stack([p.log_rates[interval_of(joint[1:], p.edges)] for p in parts]))


def _common_edges(model: CoxModel) -> Floats:
    assert model.states is not None
    start, times = model.follow_up.first_entries.min(), model.states.times
    early = start + _EARLY[:-1:2] * (times[0] - start)
    return np.concatenate([[0], early, times, start + _LATE * (model.follow_up.last_time - start)])


@np.errstate(divide="ignore")
def _log_means(steps: Steps, edges: Floats) -> Floats:
    """Return one cause's log mean hazards between other edges."""
    level = np.maximum(steps.log_rates.max(axis=0), -1e300)
    shares = dense_exposure(edges[:-1], edges[1:], steps.edges) / np.diff(edges)[:, None]
    return np.log(shares @ np.exp(steps.log_rates - level)) + level


class _Noise:
    """(shapes, draws) random numbers that a longer chain begins with too. A point has none."""

    def __init__(self, seeds: list[int], n_draws: int, place: tuple[int, ...] = ()) -> None:
        self._seeds, self._n_draws, self._place = seeds, n_draws, place
        self.is_point = len(seeds) * n_draws == 1

    def gamma(self, stream: int, shapes: Floats) -> Floats:
        """Return Gammas of mean one."""
        if self.is_point:
            return np.ones((len(shapes), 1))
        size = self._n_draws, len(shapes)
        chains = [rng.standard_gamma(shapes, size) for rng in self.generators(stream)]
        return np.maximum(np.vstack(chains) / shapes, 1e-100).T

    def normal(self, stream: int, count: int) -> Floats:
        """Return standard normals."""
        chains = [rng.standard_normal((self._n_draws, count)) for rng in self.generators(stream)]
        return np.vstack(chains).T * (not self.is_point)

    def generators(self, stream: int) -> list[np.random.Generator]:
        """Return each chain's."""
        return [np.random.default_rng([seed, stream, *self._place]) for seed in self._seeds]


def _draw_cause(
    model: CoxModel,
    has_event: Booleans,
    points: Floats,
    noise: _Noise,
    robust: Callable[[Floats], Floats] | None,
    n_threads: int,
) -> Steps:
    """Return one cause's log hazards. ``robust`` is :meth:`Multipliers.noise` for its rows."""
    outcome = model.outcome
    start, last = 0.0 if outcome.entry is None else outcome.entry.min(), outcome.exit.max()
    times, which = np.unique(outcome.exit[has_event], return_inverse=True)
    counts = np.bincount(which, model.counts[has_event]).astype(float)
    ends, events = _span_ends(times, counts, start, last, model.states), model.weight * has_event
    if has_tail := last > (quiet := times.max(initial=start)):
        # The half event is shared by those who leave next after the middle of that time.
        is_later = (outcome.exit >= (quiet + last) / 2) & outcome.is_last
        marked = is_later & (outcome.exit == outcome.exit[is_later].min())
        size = (model.weight / model.counts)[is_later].mean()
        ends, events = np.append(ends, last), events + marked * size / (2 * marked.sum())
    kernel = model.kernels_of(events, outcome.event)("float64")
    assert isinstance(kernel, CoxLikelihood)
    # The terms come by falling time within each interval of the varying effects.
    term_times = np.repeat(kernel.sets.times, np.diff(kernel.sets.first_term))
    span = np.searchsorted(ends, term_times)
    log_jumps = _span_sums(kernel, points, span, n_threads)

    shapes = _shapes(model, kernel, span)
    if robust is not None:
        influence, leverage = _influence(kernel, points.mean(axis=0), span, outcome.cluster)
        log_jumps, shapes = log_jumps + np.log(robust(influence)), shapes / leverage
    log_jumps += np.log(noise.gamma(0, shapes))
    if has_tail and model.prior is None:
        log_jumps[-1] = -np.inf  # as in Breslow's estimate

    cuts = np.append(start, ends)
    n_later = np.cumsum(np.bincount(np.searchsorted(ends, times), counts, len(ends))[::-1])
    recent = len(ends) - 1 - min(int(np.searchsorted(n_later, _RECENT_EVENTS)), len(ends) - 1)
    late = _beyond(log_jumps[recent:], cuts[recent] - start, last - start, noise)
    # The last event of the first span chose its end, and says nothing of the hazard's shape.
    early = _first_span((times[times <= ends[0]][:-1] - start) / (ends[0] - start), noise)
    before = log_jumps[0] - np.log(ends[0] - start)
    log_jumps = np.vstack([log_jumps[0] + early, log_jumps[1:]])
    cuts = np.concatenate([[start], start + _EARLY[:-1] * (ends[0] - start), ends])
    is_real = np.diff(cuts) > 0  # A very short first span may have no room for its cuts.
    log_rates = log_jumps[is_real] - np.log(np.diff(cuts)[is_real, None])
    cuts = cuts[np.append(True, is_real)]
    cuts, log_rates = placed(model, has_event, ends, cuts, log_rates, partial(noise.gamma, 4))
    edges = np.concatenate([[0.0], cuts[1:], start + _LATE[1:] * (last - start)])
    if start and model.states:  # A state may be reached before anyone was seen in it.
        edges, log_rates = np.insert(edges, 1, start), np.vstack([before, log_rates])
    return Steps(edges, np.vstack([log_rates, late]))


def _span_ends(
    times: Floats, counts: Floats, start: float, last: float, states: States | None
) -> Floats:
    """Return the times at which spans end. They crowd where the bands are narrow.

    Saved files hold them, so each lies a little past its last event, unless many share that time.
    """
    if states is not None:  # Transitions have such times in common.
        common = np.minimum(states.times[np.searchsorted(states.times, times)], times[-1:])
        times, which = np.unique(common, return_inverse=True)
        counts = np.bincount(which, counts).astype(float)
    total, chosen, done = np.cumsum(counts), [], 0.0
    for k in crowded(total, _MOST_SPANS // (1 + (counts.sum() > _MANY_EVENTS))):
        if min(total[k] - done, total[-1] - total[k]) >= _EVENTS_PER_SPAN:
            chosen.append(k)
            done = total[k]
    ends = np.array([*chosen, len(times) - 1][: len(times)], np.intp)
    spacing = np.diff(times[ends], prepend=start) / np.diff(total[ends], prepend=0)
    room = np.minimum(spacing, np.diff(times, append=last)[ends])
    return times[ends] + room / 3 * (counts[ends] < SHARED_TIME) * (states is None)


def crowded(total: Floats, most: int) -> Integers:
    """Return all places in a running total, or at most so many, which crowd at its two ends."""
    if len(total) <= most:
        return np.arange(len(total))
    shares = np.sin(np.linspace(0, np.pi / 2, most + 1)[1:-1]) ** 2
    return np.unique(np.searchsorted(total, shares * total[-1]))


def _span_sums(kernel: CoxLikelihood, points: Floats, span: Integers, n_threads: int) -> Floats:
    """Return the (spans, draws) log of the expected jumps in each span."""
    bounds = np.flatnonzero(np.diff(span, prepend=-1, append=-1))
    blocks = row_blocks(len(points), int(kernel.cost), size=1 << 26)
    runs = map_on_threads(lambda some: kernel.log_jumps(points[some], bounds), blocks, n_threads)
    log_sums = np.full((int(span.max()) + 1, len(points)), -np.inf)
    seen = set()
    for k, run in zip(span[bounds[:-1]], np.vstack(runs).T, strict=True):
        log_sums[k] = np.logaddexp(log_sums[k], run) if k in seen else run
        seen.add(k)
    return log_sums


def _shapes(model: CoxModel, kernel: CoxLikelihood, span: Integers) -> Floats:
    """Return the Gammas with the mean and variance of each span's sum, were all risks equal."""
    weights = np.zeros(kernel.sets.events.shape)
    weights[:, : len(model.rows)] = model.weight[kernel.sets.order]
    jumps = kernel.sets.weight / (at_risk := kernel.sums(weights))
    return np.bincount(span, jumps) ** 2 / np.bincount(span, jumps / at_risk)


def _influence(
    kernel: CoxLikelihood, point: Floats, span: Integers, cluster: Any
) -> tuple[Floats, Floats]:
    """Return each row's (rows, spans) influence on the log of the spans' sums, and their leverage.

    That is the share of their variance that the influence hides: all, if one cluster is at risk.
    """
    at = RiskSetCurvature(kernel, kernel.expand(point)[2])
    totals = np.bincount(span, at.jumps)
    influence = np.empty((len(totals), len(at.order)))
    codes, leverage = np.unique(cluster, return_inverse=True)[1][at.order], []
    for k, own in enumerate(influence):
        shares = (span == k) / (at.sums * totals[k])
        expected = np.sum(at.risk * kernel.spread(shares * at.jumps), axis=0)
        own[at.order] = at.over_events(shares) - expected[: len(own)]
        leverage.append(np.square(np.bincount(codes, expected[: len(own)])).sum())
    return influence.T, np.array(leverage)


def _first_span(shares: Floats, noise: _Noise) -> Floats:
    """Return the log of each early cut's part of the first span, given its events' places in it.

    The cumulative hazard there is a power of time, whose exponent has a vague Gamma prior.
    """
    shape = np.array([0.5 + len(shares)])
    power = noise.gamma(1, shape) * shape / (0.25 - np.log(shares).sum())
    parts = np.diff(_EARLY[:, None] ** power, axis=0, prepend=0)
    return np.log(np.maximum(parts, 1e-100))


def _beyond(log_jumps: Floats, first: float, last: float, noise: _Noise) -> Floats:
    """Return the log hazards past the follow-up, given the jumps between two times."""
    level = np.logaddexp.reduce(log_jumps, axis=0) - np.log(last - first)
    step, slope = noise.normal(2, 2)
    reach = np.log((_LATE[1:] + _LATE[:-1]) * last / (first + last))
    return level + _STEP_SD * step + _SLOPE_SD * slope * reach[:, None]
