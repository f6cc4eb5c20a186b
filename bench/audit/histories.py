"""Subjects' moves between states under known hazards, and the chances that follow from those.

Time is in months, within each of which a hazard is constant. One event, competing risks and
recurrent events are all small graphs of states.
"""

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from bench.audit.population import ARM, DOSE

END, YEAR = 60, 10
STATES = np.array(["well", "ill", "dead"])
# Each transition's source, target, and cumulative hazard at the end.
GRAPHS = {
    "right": [(0, 1, 1.0)],
    "interval": [(0, 1, 1.0)],
    "recurrent": [(0, 1, 1.3)],
    "causes": [(0, 1, 0.7), (0, 2, 0.5)],
    "states": [(0, 1, 0.9), (0, 2, 0.4), (1, 2, 1.2)],
    "recovery": [(0, 1, 1.1), (0, 2, 0.35), (1, 2, 0.9), (1, 0, 1.3)],
}
# Recorded times are rounded up to a multiple of this. Nobody moves twice in one such step.
TICKS = {"none": 0, "some": 2, "heavy": YEAR}
_SHAPES = {
    "flat": lambda share: share,
    "falling": np.sqrt,
    "rising": lambda share: 1.5 * share**2.5,
    "plateau": lambda share: -0.7 * np.expm1(-8 * share),
}
_MONTHS = np.arange(END + 1)


class Hazards:
    """The true hazards of a population."""

    def __init__(self, population):
        self.population, self.design = population, population.design
        self.graph, self.tick = GRAPHS[self.design.outcome], TICKS[self.design.ties]

    def monthly(self, rows, *, is_growing=False, grouped=True):
        """Return (transitions, rows, months) hazards. A dose that ``is_growing`` does so yearly."""
        design, step, found = self.design, self.tick or 1, []
        site = rows["site"].to_numpy() if design.strata == "few" else np.zeros(len(rows), int)
        for k, (_, _, total) in enumerate(self.graph):
            # Strata differ in level and shape, and only the first transition has the design's.
            shares = (_MONTHS[::step] / END) ** np.array([[1], [1.3], [0.8]])
            curves = _SHAPES["flat" if k else design.hazard](shares) * [[1], [0.7], [1.6]]
            rates = total * np.diff(curves).repeat(step, axis=1) / step
            timed = np.zeros((len(rows), END))
            if design.term == "tv":
                timed += np.outer(rows["arm"] == "treated", self.fading(_MONTHS[1:]))
            if design.term == "changing":
                timed += DOSE * np.outer(rows["dose"], _MONTHS[:-1] // YEAR if is_growing else [1])
            steady = self.population.predictor(rows, k, grouped=grouped)[:, None]
            found.append(rates[site] * np.exp(steady + self.population.multiple(k) * timed))
        return np.array(found)

    def fading(self, times):
        """Return the treatment's log hazard ratio under ``tv``."""
        step = self.tick or 1
        return ARM * (1.8 - 2 * (np.ceil(np.divide(times, step)) - 0.5) * step / END)

    def chances(self, monthly, given=0, start=0):
        """Return the (rows, months + 1, states) chances of those in ``start`` at ``given``."""
        rates = np.zeros((*monthly.shape[1:], 6, 6))
        for (source, target, _), own in zip(self.graph, monthly, strict=True):
            rates[..., source, target + 3 * bool(self.tick)] += own  # It waits for the next step.
        exits = rates.sum(axis=-1, keepdims=True) / 16 + 1e-300
        moves = np.exp(-exits) * np.eye(6) - np.expm1(-exits) * rates / (16 * exits)
        moves = np.linalg.matrix_power(moves, 16)
        now = np.tile(np.eye(6)[start], (len(rates), 1, 1))
        path = [now[:, 0, :3]] * (given + 1)
        for month in range(given, END):
            now = now @ moves[:, month]
            path.append(now[:, 0, :3] + now[:, 0, 3:])
            if self.tick and (month + 1) % self.tick == 0:
                now = np.concatenate([path[-1], 0 * path[-1]], axis=1)[:, None]
        return np.stack(path, axis=1)

    def histories(self, monthly):
        """Return every spell up to the end, unobserved: id, start, stop, and states from and to."""
        population, design, n = self.population, self.design, monthly.shape[1]
        is_recurrent, rng = design.outcome == "recurrent", population.rng
        if is_recurrent and design.groups == "none" and not self.tick:
            monthly = monthly * rng.gamma(1, 1, (n, 1))  # Some are more prone, but not on average.
        sources, targets, _ = np.transpose(self.graph).astype(int)
        who, state, now, parts = np.arange(n), np.zeros(n, int), np.zeros(n), []
        while len(who):
            own, each = (
                monthly[:, who] * (sources[:, None] == state)[..., None],
                np.arange(len(who)),
            )
            spent = np.pad(own.sum(axis=0).cumsum(axis=1), [(0, 0), (1, 0)])
            month = now.astype(int)
            due = spent[each, month] + (now - month) * own[:, each, month].sum(axis=0)
            due -= log_ndtr(population.normals(n)[who])
            moves, month = due < spent[:, -1], (spent[:, 1:-1] < due[:, None]).sum(axis=1)
            rates = own[:, each, month].cumsum(axis=0)
            stop = np.where(moves, month + (due - spent[each, month]) / rates[-1], END)
            stop = self._rounded(stop)
            to = targets[(rates < rng.random(len(who)) * rates[-1]).sum(axis=0)]
            parts.append(np.array([who, now, stop, state, np.where(moves, to, -1)]))
            state = 0 * to if is_recurrent else to
            goes_on = moves & np.isin(state, sources) & (stop < END) & (len(parts) < 40)
            who, state, now = who[goes_on], state[goes_on], stop[goes_on]
        spells = pd.DataFrame(np.hstack(parts).T, columns=["id", "start", "stop", "from", "to"])
        return spells.astype({"id": int, "from": int, "to": int})

    def followed(self, spells, n):
        """Return what is seen of them between each subject's entry and its censoring."""
        rng, who = self.population.rng, spells["id"].to_numpy()
        entry = self._rounded(rng.uniform(0, 25, n) * (self.design.entry == "late"))
        entry = np.maximum(entry - self.tick, 0)[who]
        end = self._rounded(np.minimum(rng.uniform(26, 90, n), END))[who]
        spells = spells.assign(
            start=np.maximum(spells["start"], entry),
            stop=np.minimum(spells["stop"], end),
            to=np.where(spells["stop"] <= end, spells["to"], -1),
        )
        if self.design.outcome == "interval":
            visits = np.arange(YEAR, END + 1, YEAR) - rng.uniform(0, 8, (n, END // YEAR))
            visits = self._rounded(visits)
            visits = np.where((visits > entry[:, None]) & (visits <= end[:, None]), visits, np.nan)
            time = np.where(spells["to"] > 0, spells["stop"], np.inf)[:, None]
            spells["stop"] = np.where(visits < time, visits, entry[:, None]).max(axis=1)
            spells["upper"] = np.where(visits >= time, visits, np.inf).min(axis=1)
            spells["to"] = np.where(spells["upper"] < np.inf, 1, -1)
            return spells[(time[:, 0] > entry) & (np.minimum(spells["upper"], END) > entry)].query(
                "stop > start or to > 0"
            )
        return spells[spells["stop"] > spells["start"]]

    def _rounded(self, times):
        return np.ceil(times / self.tick) * self.tick if self.tick else times


def split(table, cuts):
    """Cut each row's spell at some times, which may be one for each row."""
    for cut in cuts:
        cut = pd.Series(cut, table.index) if np.ndim(cut) else pd.Series(float(cut), table.index)
        is_cut = (table["start"] < cut) & (cut < table["stop"])
        first = table[is_cut].assign(stop=cut[is_cut])
        for name, censored in {"to": "censored", "event": False, "upper": np.inf}.items():
            first = first.assign(**{name: censored}) if name in first else first
        later = table.assign(start=table["start"].mask(is_cut, cut))
        table = pd.concat([first, later], ignore_index=True)
    return table
