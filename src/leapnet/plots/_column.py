"""One input column of a survival model: its training values, and the hazard ratios of others."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._data.formula import Design, Rows
from leapnet._data.messages import listing
from leapnet._survival.estimator import SurvivalNetwork
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._survival.predicting.predictor import all_draws
from leapnet._typing import Floats
from leapnet.plots._values import read_values, rounded

# Interactions are averaged over at most this many training rows.
_MOST_ROWS = 1000


class Column:
    """A column that has a linear term, and perhaps others. A level's value is its position.

    Attributes
    ----------
    levels : tuple of str or None
    observed : ndarray or None
        The training rows' numbers, recovered from their inputs.
    partners : list of str
        The other columns that share an interaction or a network with it.
    is_smooth, is_varying, is_log : bool
    """

    def __init__(self, model: SurvivalNetwork, name: str) -> None:
        self._model, self.name = model, name
        problem = self._problem = model._fit.problem
        self.observed: Floats | None = None
        self.partners: list[str] = []
        self.is_smooth, self.is_log, self.is_varying = False, False, problem.model.n_hidden > 1
        if isinstance(encoding := problem.encoding, Design):
            self._read_design(encoding)
            return
        self._place = np.flatnonzero([source == name for source in encoding.source])
        self.levels = encoding.levels[encoding.columns.index(name)]
        if self.levels is None:
            self.observed = rounded(self._unscaled(self._place)[:, 0])

    def read(self, values: Any, role: str) -> Floats:
        """Return the user's numbers, or the positions of the user's levels."""
        return read_values(values, role, self.name, self.levels, positive=self.is_log)

    def label(self, value: float) -> str:
        """Word a value."""
        return f"{value:.6g}" if self.levels is None else self.levels[int(value)]

    def log_ratios(
        self, values: Floats, reference: float, times: Floats | None, cause: int
    ) -> Floats:
        """Return the (values, times, draws) log hazard ratios against the reference.

        Without times it is the part that is constant in time, which only one unit has.
        """
        model, rows = self._problem.model, self._rows(np.append(values, reference))
        rows = model.projected(rows)
        if model.n_hidden > 1:
            assert times is not None
            with np.errstate(divide="ignore", invalid="ignore"):
                logs = np.log(self._model._predictor().hazard(rows, times, all_draws))
                return logs[:-1] - logs[-1]
        layout, weights = model.layout, self._model._fit.draws().weights
        own = weights[..., cause * layout.groups.stop :][..., : layout.varying.stop]
        own = own.reshape(-1, layout.varying.stop).T
        logs = ((rows.inputs[:-1] - rows.inputs[-1]) @ own[layout.inputs])[:, None]
        if isinstance(outside := model.outside_risk(rows, self._model._fit.draws()), np.ndarray):
            logs += (outside[cause, :-1] - outside[cause, -1])[:, None]
        if times is None:
            return logs
        waves = model.waves[:, interval_of(times, model.edges)]
        by_wave = own[layout.varying].reshape(rows.varying.shape[1], len(waves), own.shape[1])
        return logs + waves.T @ np.tensordot(rows.varying[:-1] - rows.varying[-1], by_wave, 1)

    def _read_design(self, design: Design) -> None:
        name = self.name
        own = [variable for variable in design.variables if variable.column == name]
        self.levels, self.is_log = own[0].levels, any(variable.is_log for variable in own)
        shared = [t.variables for t in design.linear] + [t.variables for t in design.bases]
        involved = dict.fromkeys(c for columns in shared if name in columns for c in columns)
        self.partners = [column for column in involved if column != name]
        self.is_smooth = any(t.kind == "s" and name in t.variables for t in design.bases)
        self.is_varying |= any(name in term.variables for term in design.varying)

        # The table is not stored, but a column's own term holds its values.
        self._values: dict[str, Floats] = {}
        for term, product in zip(design.linear, design.products, strict=True):
            variable = design.variables[product.factors[0]]
            if len(product.factors) == 1 and variable.column in involved:
                values = self._unscaled(term.columns)
                if variable.is_log:
                    self._values[variable.column] = np.exp(values)
                else:
                    self._values.setdefault(variable.column, rounded(values))
        needed = self.partners + [name] * (self.levels is None)
        if lost := [column for column in needed if column not in self._values]:
            raise ValueError(
                f"The model keeps no values of {listing(lost)}, which the formula has only in "
                "interactions. Write a * b for a:b, or use contrast(X, ..., what='hazard_ratio')."
            )
        if self.levels is None:
            self.observed = self._values[name][:, 0]

    def _unscaled(self, place: Any) -> Floats:
        encoding, inputs = self._problem.encoding, self._problem.model.all_inputs
        return inputs[:, place] * encoding.scale[place] + encoding.center[place]

    def _encoded(self, values: Floats) -> Floats:
        if self.levels is None:
            return values[:, None]
        return 1.0 * (values[:, None] == np.arange(1, len(self.levels)))

    def _rows(self, values: Floats) -> Rows:
        """Return for each value the mean of the training rows that are set to it."""
        encoding, encoded = self._problem.encoding, self._encoded(values)
        if not isinstance(encoding, Design):
            inputs, place = np.zeros((len(values), len(encoding.names))), self._place
            inputs[:, place] = (encoded - encoding.center[place]) / encoding.scale[place]
            return Rows.plain(inputs)
        weight = self._problem.model.outcome.weight
        picks, share = np.arange(len(weight)), weight / weight.sum()
        if not self.partners:
            picks, share = picks[:1], np.ones(1)
        elif len(picks) > _MOST_ROWS:
            picks = np.random.default_rng(0).choice(picks, _MOST_ROWS, p=share)
            share = np.full(_MOST_ROWS, 1 / _MOST_ROWS)
        partners = {column: self._values[column][picks] for column in self.partners}
        means = []
        for value in encoded:
            rows = encoding.rows_at(partners | {self.name: np.tile(value, (len(picks), 1))})
            means.append((share @ rows.inputs, share @ rows.varying))
        inputs, varying = map(np.array, zip(*means, strict=True))
        for term in encoding.linear:
            inputs[:, term.columns] *= self.name in term.variables
        return replace(Rows.plain(inputs), varying=varying)
