"""One column's whole effect on the predictor, with its interactions averaged over the rows."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from leapnet._additive.design import Design
from leapnet._additive.formula.variables import Values, Variable
from leapnet._additive.model import AdditiveModel
from leapnet._additive.rows import Rows
from leapnet._additive.terms import JointSmooth, Smooth, Term
from leapnet._additive.terms.linear import LinearTerm
from leapnet._data.messages import listing
from leapnet._data.moments import coarsened, rounded, weighted_quantiles
from leapnet._typing import Floats, Integers

# Interactions are averaged over at most this many training rows.
_MOST_ROWS = 1000
# A curve leaves out this share of the rows at either end, and has twice so many points.
_TAIL, _POINTS = 0.005, 41


class Effects:
    """The effects of a model's columns.

    ``weight`` is each row's say in the marks. Without rows, ``stored`` is their :meth:`digest`.
    """

    def __init__(
        self,
        design: Design,
        model: AdditiveModel,
        weight: Floats,
        stored: tuple[Floats, dict[str, Floats]] | None,
    ) -> None:
        self.design, self.model, self.weight, self.stored = design, model, weight, stored
        self.linear: dict[str, list[LinearTerm]] = {}
        for term in design.linear.terms:
            for name in term.variables:
                self.linear.setdefault(name, []).append(term)
        self.positions = {name: position for position, name in enumerate(self.linear)}

    def __getitem__(self, name: str) -> "ColumnEffect":
        return ColumnEffect(self, name, {})

    def digest(self) -> tuple[Floats, dict[str, Floats]]:
        """Return what stands in for the rows: every column's marks, and its interactions' means."""
        marks, joint = np.full((len(self.linear), 5 + _POINTS), np.nan), {}
        for row, name in zip(marks, self.linear, strict=True):
            with suppress(ValueError):  # It is refused with the rows too.
                column = self[name]
                row[: len(column.marks)] = column.marks
                if column.partners:
                    joint[name] = column.joint_means(column.knots)
        return marks, joint

    def training_values(self, name: str) -> Floats | None:
        """Return a column's encoded values, which its own term holds."""
        linear, variables = self.design.linear, self.design.variables
        if (term := self.own_term(name)) is None:
            return None
        values = self.model.all_inputs[:, term.columns]
        values = values * linear.scale[term.columns] + linear.center[term.columns]
        variable = variables[term.factors[0]]
        return np.exp(values) if variable.is_log else rounded(values[:, -variable.width() :])

    def own_term(self, name: str) -> LinearTerm | None:
        """Return the term of a column or of its logarithm, if the formula has one."""
        variables, terms = self.design.variables, self.linear[name]
        own = (t for t in terms if len(t.factors) == 1 and not variables[t.factors[0]].computed)
        return next(own, None)


class ColumnEffect:
    """A column that has a linear term, and perhaps others. A level's value is its position.

    Attributes
    ----------
    levels : tuple of str or None
    partners : list of str
        The other columns that share an interaction or a network with it, but for those ``held``
        at one value.
    is_smooth, is_varying, is_log : bool
    """

    def __init__(self, effects: Effects, name: str, held: dict[str, Floats]) -> None:
        self._effects, self.name, self._held = effects, name, held
        design, linear = self._effects.design, effects.linear[name]
        own: list[Variable] = [design.variables[k] for term in linear for k in term.factors]
        own = [variable for variable in own if variable.column == name]
        self.levels, self.is_log = own[0].levels, any(variable.is_log for variable in own)
        others = [term for term in design.flexible if name in term.variables]
        self._terms: list[LinearTerm | Term] = [*linear, *others]
        self._joint = [term for term in linear if len(term.variables) > 1]
        self._joint_bases = [t for t in others if t.slot == "inputs" and len(t.variables) > 1]
        shared = [t.variables for t in self._joint] + [t.variables for t in self._joint_bases]
        self.partners = [*{c: 0 for columns in shared for c in columns if c not in (name, *held)}]
        self.is_smooth = any(isinstance(term, Smooth | JointSmooth) for term in others)
        self.is_varying = self._effects.model.n_hidden > 1 or any(
            t.slot == "varying" for t in others
        )
        needed = self.partners + [name] * (self.levels is None)
        if lost := [c for c in needed if effects.own_term(c) is None]:
            raise ValueError(
                f"The model keeps no values of {listing(lost)}, which the formula has only in "
                "interactions or arithmetic. Give it a term of its own, as a * b does, or use "
                "contrast(X, ...)."
            )

    def within(self, partner: "ColumnEffect", value: float) -> "ColumnEffect":
        """Return the effect where one of its partners has some value."""
        held = {partner.name: partner._encoded(np.array([value]))}
        found = ColumnEffect(self._effects, self.name, held)
        if found.partners and self._effects.stored is not None:
            raise ValueError(
                f"To average over {listing(found.partners)} within {partner.name} needs the "
                "training rows, and this model was saved without them. Use save(path, data=True)."
            )
        return found

    @cached_property
    def marks(self) -> Floats:
        """Of numbers: the median, the quartiles, a curve's ends, and then points among the rows."""
        if self.levels is not None:
            return np.zeros(0)
        if (stored := self._effects.stored) is not None:
            marks = stored[0][self._effects.positions[self.name]]
            return marks[~np.isnan(marks)]
        observed, weight = self.observed, self._effects.weight
        points, shares = coarsened(observed, weight, _POINTS)
        quartiles = weighted_quantiles(observed, weight, [0.5, 0.25, 0.75])
        ends = weighted_quantiles(points, shares, [_TAIL, 1 - _TAIL])
        return np.concatenate([np.clip(quartiles, points[0], points[-1]), ends, points])

    @property
    def points(self) -> Floats:
        """The levels, or some numbers that stand for the training rows'."""
        return self.marks[5:] if self.levels is None else np.arange(len(self.levels), dtype=float)

    @property
    def observed(self) -> Floats:
        """The training rows' numbers or, in a model saved without them, the points."""
        values = self._effects.training_values(self.name)
        return self.points if values is None or not len(values) else values[:, 0]

    @property
    def is_curve(self) -> bool:
        """Whether it holds more than two different numbers."""
        return self.levels is None and len(self.points) > 2

    @property
    def grid(self) -> Floats:
        """The values at which to draw its effect."""
        if not self.is_curve:
            return self.points
        low, high = self.marks[3:5] if np.ptp(self.marks[3:5]) else self.points[[0, -1]]
        return np.union1d(np.clip(self.points, low, high), np.linspace(low, high, _POINTS))

    @property
    def knots(self) -> Floats:
        """The values at which a model without rows has its interactions' means."""
        return np.union1d(self.grid, self.marks)

    def joint_means(self, values: Floats) -> Floats:
        """Return the columns of its interactions, averaged over the rows at each value."""
        effects, places = self._effects, self._joint_places()
        if effects.stored is not None and self.partners:
            scale = np.log if self.is_log else np.asarray
            stored, knots = effects.stored[1][self.name], self.knots
            line = make_interp_spline(scale(knots), stored, k=min(len(knots) - 1, 1))
            # Products carry on beyond the data, and functions of ranks level off.
            inside, beyond = line(scale(np.clip(values, knots[0], knots[-1]))), line(scale(values))
            return np.where(places < len(effects.design.names), beyond, inside)
        share = effects.weight / effects.weight.sum() if self.partners else np.ones(1)
        picks = np.arange(len(share))
        columns: dict[str, Any] = {name: effects.training_values(name) for name in self.partners}
        if len(picks) > _MOST_ROWS:  # Evenly through the sorted rows, so that no order matters.
            order = np.lexsort(np.hstack(list(columns.values())).T)
            even = (np.arange(_MOST_ROWS) + 0.5) / _MOST_ROWS
            picks = order[np.searchsorted(share[order].cumsum(), even)]
            share = np.full(_MOST_ROWS, 1 / _MOST_ROWS)
        sample, grid = self._ones(len(picks)), self._encoded(values)
        for partner, column in columns.items():
            sample.of(partner)[...] = column[picks]
        for partner, value in self._held.items():
            sample.of(partner)[...] = value
        means = [sample.averaged(term.evaluate, share, self.name, grid) for term in self._joint]
        bases = [term.mean_columns(sample, share, self.name, grid) for term in self._joint_bases]
        return np.hstack(means + bases)

    def rows(self, values: Floats) -> Rows:
        """Return a row for each value, in which all terms without the column are at their means."""
        design, model = self._effects.design, self._effects.model
        linear, own = design.linear, self._ones(1).along(self.name, self._encoded(values))
        inputs = np.zeros((len(values), model.all_inputs.shape[1]))
        inputs[:, : len(linear.names)] = linear.center
        varying = np.zeros((len(values), model.rows.varying.shape[1]))
        for term in self._terms:
            if isinstance(term, LinearTerm):
                inputs[:, term.columns] = term.evaluate(own)
            else:
                part = varying if term.slot == "varying" else inputs
                part[:, design.flexible[term]] = term.evaluate(own)
        if self.partners or self._held:
            inputs[:, self._joint_places()] = self.joint_means(values)
        inputs[:, : len(linear.names)] = linear.standardised(inputs[:, : len(linear.names)].copy())
        return replace(Rows.plain(inputs), varying=varying)

    def _joint_places(self) -> Integers:
        places = [term.columns for term in self._joint]
        places += [self._effects.design.flexible[term] for term in self._joint_bases]
        return np.r_[tuple(places)]

    def _ones(self, n_rows: int) -> Values:
        variables = self._effects.design.variables
        return Values(variables, np.ones((n_rows, max(v.place.stop for v in variables))))

    def _encoded(self, values: Floats) -> Floats:
        if self.levels is None:
            return values[:, None]
        return 1.0 * (values[:, None] == np.arange(1, max(len(self.levels), 2)))
