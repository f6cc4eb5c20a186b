"""Each stratum's baseline under all draws, as the compiled curves read it."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leapnet._io.tree import Record, pick
from leapnet._results.draws import Draws
from leapnet._survival.cox.baseline import FreeBaseline, Steps
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.likelihood.exposure import dense_exposure, interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats

_LEAST_LOG = -1e300
# So many tables are kept between calls, and so many numbers go into a file.
_CACHED_TABLES, _MOST_STORED = 20, 1 << 25


class HazardTable(NamedTuple):
    """(units, intervals, draws) hazards, and their integrals up to each interval's start.

    Both are relative to a (units, draws) log ``level``, which the risks carry: at a skewed input's
    mean, the rates themselves may vanish.
    """

    edges: Floats
    level: Floats
    rates: Floats
    before: Floats

    @classmethod
    def of(cls, edges: Floats, log_rates: Floats) -> "HazardTable":
        """Return the table of some log hazards."""
        level = np.maximum(log_rates.max(axis=1), _LEAST_LOG)
        rates = np.ascontiguousarray(np.exp(log_rates - level[:, None]))
        before = np.zeros(rates.shape)
        np.cumsum(rates[:, :-1] * np.diff(edges)[:-1, None], axis=1, out=before[:, 1:])
        return cls(edges, level, rates, before)

    @np.errstate(divide="ignore")
    def log_means(self, start: Floats, stop: Floats) -> Floats:
        """Return the (units, windows, draws) log of the mean hazard between some times."""
        shares = dense_exposure(start, stop, self.edges) / (stop - start)[:, None]
        return np.log(shares @ self.rates) + self.level[:, None]


class Baselines:
    """The baselines of a model, or of one such model for each cause, which is one more unit.

    A free baseline is drawn when it is first needed, since matched sets have very many.
    """

    def __init__(self, model: SurvivalModel, draws: Draws, n_threads: int = 1) -> None:
        self._model, self._draws, self._n_threads = model, draws, n_threads
        self._tables: dict[tuple[str, int], HazardTable] = {}

    def __getstate__(self) -> Record:
        return pick(self, "_model", "_draws", "_n_threads") | {"_tables": {}}

    def table(self, stratum: int) -> HazardTable:
        """Return a stratum's table."""
        return self._kept(self._table, stratum)

    def averaged(self, stratum: int) -> HazardTable:
        """Return one whose hazards are means over the model's intervals."""
        return self._kept(self._averaged, stratum)

    def log_hazards(self, stratum: int) -> Floats:
        """Return the (units, intervals, draws) log hazards in the model's intervals."""
        table = self.averaged(stratum)
        own = interval_of(self._model.edges[1:], table.edges)
        with np.errstate(divide="ignore"):
            return np.log(table.rates[:, own]) + table.level[:, None]

    def record(self) -> Record | None:
        """Return what stands in for the rows of a free baseline, unless that is too much."""
        model, edges, log_rates = self._model, [], []
        for stratum in range(model.n_strata):
            steps = self._free.of(stratum)
            edges.append(steps.edges)
            log_rates.append(steps.log_rates)
            # The smallest baseline has about 16 intervals.
            n_left = 16 * (model.n_strata - 1 - stratum)
            if steps.log_rates[:, 0].size * (sum(map(len, edges)) + n_left) > _MOST_STORED:
                return None
        return {
            "keys": self._keys,
            "ends": np.cumsum([0] + [len(own) - 1 for own in edges]),
            "edges": np.concatenate([own[1:] for own in edges]),
            "log_rates": np.concatenate(log_rates, axis=1),
        }

    @cached_property
    def _free(self) -> FreeBaseline:
        assert isinstance(self._model, CoxModel)
        return FreeBaseline(self._model, self._draws, self._n_threads)

    @property
    def _keys(self) -> Floats:
        return self._draws.weights[..., self._model.layout.baseline.start].ravel()

    def _kept(self, make: Callable[[int], HazardTable], stratum: int) -> HazardTable:
        if (table := self._tables.get(key := (make.__name__, stratum))) is None:
            table = make(stratum)
            self._tables = dict([*self._tables.items()][-_CACHED_TABLES:]) | {key: table}
        return table

    def _table(self, stratum: int) -> HazardTable:
        model, weights = self._model, self._draws.weights
        if isinstance(model, CoxModel):
            if len(model.rows):
                return HazardTable.of(*self._free.of(stratum))
            return HazardTable.of(*self._stored(model.stored_baselines, stratum))
        units = weights.reshape(weights[..., 0].size, -1, model.layout.groups.stop)
        own = units[..., model.layout.baseline.start + stratum * model.n_cells :]
        return HazardTable.of(model.edges, own[..., : model.n_cells].transpose(1, 2, 0))

    def _stored(self, record: Record | None, stratum: int) -> Steps:
        keys = self._keys
        if record is None or not np.isin(keys, record["keys"]).all():
            raise ValueError(
                "These baselines need the training rows, and this model was saved without them. "
                "Save it with save(path, data=True), or fit it again."
            )
        own = slice(*record["ends"][stratum : stratum + 2])
        log_rates = record["log_rates"][:, own]
        if not np.array_equal(keys, record["keys"]):  # Some draws were left out since.
            order = np.argsort(record["keys"])
            log_rates = log_rates[..., order[np.searchsorted(record["keys"][order], keys)]]
        return Steps(np.append(0.0, record["edges"][own]), log_rates)

    def _averaged(self, stratum: int) -> HazardTable:
        model, table = self._model, self.table(stratum)
        if not isinstance(model, CoxModel):
            return table
        first, last = model.follow_up.first_entries[stratum], model.follow_up.ends[stratum]
        inner = model.edges[(first < model.edges) & (model.edges < last)]
        ends = np.concatenate([inner, table.edges[table.edges >= last]])
        log_rates = table.log_means(np.append(first, ends[:-1]), ends)
        return HazardTable.of(np.append(0.0, ends), log_rates)
