"""The probability of each state, and the time in it, from the hazards of the transitions.

Under a free baseline nobody moves twice at one recorded time, as in Aalen and Johansen's estimate.
So where events are tied, that share of a state's arrivals is *held* there until the time is over.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._data.states import States
from leapnet._memory import row_blocks
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.markov import aligned, occupancy
from leapnet._survival.predicting.over_draws import Reduction
from leapnet._survival.predicting.predictor import Predictor, all_draws, mean_of_draws
from leapnet._threads import map_on_threads
from leapnet._typing import Booleans, Floats, Integers

# A block's risks and chances fit the second cache, and a share is a thread's part of a sum.
_BLOCK_VALUES, _SHARES = 1 << 18, 8
# From so many rows times draws on, single precision serves. It errs by about 1e-6.
_MANY_VALUES = 400_000
_LARGEST_LOG = {"float64": 300, "float32": 55}


class Moves(NamedTuple):
    """The graph, with the ``n_live`` states that can be left first, and the moves by target.

    Those from ``into[k]`` to ``into[k + 1]`` lead to place k. Each has a ``unit``'s hazard. Each of
    the user's states has a ``place``, and one for the ``held``, which may be the same.
    """

    n_live: int
    unit: Integers
    source: Integers
    into: Integers
    place: Integers
    held: Integers

    @classmethod
    def of(cls, states: States) -> "Moves":
        """Lay a model's graph out."""
        each, units = np.arange(len(states.labels)), np.arange(len(states.sources))
        is_live = np.isin(each, states.sources)
        place = np.argsort(np.argsort(~is_live, kind="stable"))
        holds = is_live & np.isin(each, states.targets) & states.tied.any()
        held = np.where(holds, len(each) - 1 + holds.cumsum(), place)
        twice = holds[states.targets]
        target = np.append(place[states.targets], held[states.targets[twice]])
        unit = np.append(units, units[twice])[np.argsort(target, kind="stable")]
        into = np.append(0, np.bincount(target, minlength=len(each)).cumsum())
        return cls(int(is_live.sum()), unit, place[states.sources[unit]], into, place, held)


class Steps(NamedTuple):
    """The steps between some ``cuts``. A report follows those from one of ``stops`` to the next.

    Each has an ``interval`` of the rates, a ``cell`` of the risks, and the (steps, moves)
    ``shares`` of their hazards that the moves get. After some, it ``releases`` those held.
    """

    cuts: Floats
    stops: Integers
    interval: Integers
    cell: Integers
    shares: Floats
    releases: Booleans


class Occupancy:
    """The chances of the states at some times, or the times in them, for those in ``start``.

    It takes every ``thin``-th draw.
    """

    def __init__(
        self,
        model: SurvivalModel,
        predictor: Predictor,
        times: Floats,
        start: int,
        is_area: bool = False,
        thin: int = 1,
    ) -> None:
        assert model.states is not None
        self._model, self._states, self._moves = model, model.states, Moves.of(model.states)
        self._hazards, self._n_threads = predictor.hazards, predictor.n_threads
        self._times, self._positions = np.unique(times, return_inverse=True)
        self._start, self._is_area, self._thin = start, is_area, thin
        self._n_draws = -(-predictor.n_draws // thin)

    def of_rows(self, rows: Rows, given: Floats, reduce: Reduction) -> Floats:
        """Return them from the ``given`` times on: (rows, times, states, statistics)."""
        shape = len(self._positions), len(self._states.labels), reduce.width(self._n_draws)
        result = np.empty((len(rows), *shape))

        def store(product: Callable[[Integers], Floats], own: Integers) -> None:
            result[own] = product(own)

        for blocks, product in self._strata(rows, given, reduce):
            map_on_threads(partial(store, product), blocks, self._n_threads)
        if self._is_area:
            return result
        if reduce in (all_draws, mean_of_draws):
            result /= result.sum(axis=2, keepdims=True)
        return np.minimum(result, 1, out=result)

    def mean(self, rows: Rows, weight: Floats, given: Floats) -> Floats:
        """Return their (times, states, draws) weighted means."""
        rows, weight, given = rows.merged(weight, given)

        def total(product: Callable[[Integers], Floats], blocks: list[Integers]) -> Floats | int:
            return sum(np.tensordot(weight[own], product(own), 1) for own in blocks)

        result = np.zeros((len(self._positions), len(self._states.labels), self._n_draws))
        for blocks, product in self._strata(rows, given, all_draws):
            shares = [blocks[k::_SHARES] for k in range(_SHARES)]
            result += sum(map_on_threads(partial(total, product), shares, self._n_threads))
        return result / weight.sum()

    def _strata(
        self, rows: Rows, given: Floats, reduce: Reduction
    ) -> Iterator[tuple[list[Integers], Callable[[Integers], Floats]]]:
        """Yield each stratum's blocks of rows, and what computes one."""
        hazards, thinned = self._hazards, np.s_[..., :: self._thin]
        dtype = "float32" if len(rows) * self._n_draws >= _MANY_VALUES else "float64"
        hazards.prepare(rows)

        def product(level: Floats, rates: Floats, steps: Steps, own: Integers) -> Floats:
            logs = hazards.log_risks(rows.take(own), given[own], self._start)[thinned] + level
            risks = aligned(np.exp(np.minimum(logs, _LARGEST_LOG[dtype])), dtype)
            options = given[own], self._start, self._n_draws, self._is_area, reduce
            return occupancy(self._moves, steps, risks, rates, *options)[:, self._positions]

        width = (hazards.n_units + len(self._moves.into)) * max(self._n_draws, 128)
        for stratum in np.unique(rows.stratum_codes).tolist():
            own = np.flatnonzero(rows.stratum_codes == stratum)
            edges, level, rates, _ = hazards.baselines.table(stratum)
            tables = level[thinned], rates.swapaxes(0, 1)[thinned]
            # One baseline serves all copies of a point estimate.
            level, rates = (np.broadcast_to(t, (*t.shape[:-1], self._n_draws)) for t in tables)
            blocks: list[Integers] = [
                own[part] for part in row_blocks(len(own), width, size=_BLOCK_VALUES)
            ]
            yield blocks, partial(product, level, aligned(rates, dtype), self._steps(edges))

    def _steps(self, edges: Floats) -> Steps:
        states, moves, model = self._states, self._moves, self._model
        ends = np.union1d(edges[1:-1], self._times)
        tied = np.append(states.tied, 0)[np.searchsorted(states.times, ends), None]
        is_held = np.arange(len(moves.unit)) >= moves.into[len(moves.place)]
        is_split = (moves.held != moves.place)[states.targets[moves.unit]]
        return Steps(
            np.append(0.0, ends),
            np.append(0, np.searchsorted(ends, self._times, "right")),
            interval_of(ends, edges),
            interval_of(ends, model.edges) * bool(len(model.time_basis)),
            np.where(is_held, tied, 1 - tied * is_split),
            np.isin(ends, states.times[states.tied > 0]),
        )
