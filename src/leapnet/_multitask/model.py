"""The multitask model's form and data, before any parameter is fitted."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leapnet._multitask.likelihood import MarginalLikelihood
from leapnet._multitask.rows import TaskRows
from leapnet._multitask.scaling import TaskScaling, input_basis
from leapnet._typing import Booleans, Floats, Integers

# Each pass factorises a dense matrix with a line per occasion.
MAX_OCCASIONS = 5000


class Cases(NamedTuple):
    """Rows to predict: inputs of unit size, and codes that are -1 for unseen labels."""

    inputs: Floats
    task: Integers
    occasion: Integers | None

    def take(self, rows: Booleans) -> "Cases":
        """Select rows by a mask."""
        occasion = None if self.occasion is None else self.occasion[rows]
        return Cases(self.inputs[rows], self.task[rows], occasion)


class Observations(NamedTuple):
    """Rows to learn from, with positive weights and with no code left unused."""

    cases: Cases
    target: Floats
    weight: Floats

    def take(self, rows: Booleans) -> "Observations":
        """Select rows by a mask."""
        return Observations(self.cases.take(rows), self.target[rows], self.weight[rows])

    def values(self) -> Floats:
        """Return the rows as `TaskRows` holds them."""
        values = np.empty((len(self.target), self.cases.inputs.shape[1] + 2))
        values[:, 0], values[:, 1:-1], values[:, -1] = 1.0, self.cases.inputs, self.target
        if (self.weight != 1).any():
            values *= np.sqrt(self.weight)[:, None]
        return values


@dataclass(frozen=True)
class Form:
    """The choices that define the model, apart from the number of units."""

    tanh: bool
    intercept: bool
    standardize: bool
    whiten: bool

    @property
    def through_origin(self) -> bool:
        """Whether nothing in the model can make up for a shift of the inputs."""
        return not (self.tanh or self.intercept or self.standardize)

    @property
    def centers_tasks(self) -> bool:
        """Whether each task's inputs are centred on their own mean."""
        return self.standardize or (self.whiten and not self.through_origin)

    def scaling(self, rows: TaskRows) -> TaskScaling:
        """Learn each task's own scaling."""
        return TaskScaling.fit(
            rows, center=self.centers_tasks, standardize=self.standardize, whiten=self.whiten
        )

    def scaled(self, rows: TaskRows, scaling: TaskScaling) -> Floats:
        """Return the rows' values under that scaling."""
        return scaling.apply(rows) if self.standardize or self.whiten else rows.values


@dataclass(frozen=True)
class MultitaskModel:
    """Rows, and the way from them to the units: each task's ``scaling``, then one ``basis``.

    The rows are kept unscaled, so that the scaling of a task can follow it as it grows.
    """

    form: Form
    rows: TaskRows
    scaling: TaskScaling
    basis: Floats

    @classmethod
    def build(cls, form: Form, data: Observations, n_threads: int) -> "MultitaskModel":
        """Group the rows by task, and compress them unless single rows will be needed."""
        task, occasion = data.cases.task, data.cases.occasion
        _check_occasions(occasion)
        compressed = not form.tanh and occasion is None
        rows = TaskRows.group(
            data.values(), task, occasion, compressed=compressed, n_threads=n_threads
        )
        scaling = form.scaling(rows)
        columns = form.scaled(rows, scaling)[:, :-1]
        return cls(form, rows, scaling, input_basis(columns, center=not form.through_origin))

    @property
    def rank(self) -> int:
        """The number of dimensions that the inputs span."""
        return self.basis.shape[1]

    def usable_units(self, n_hidden: int) -> int:
        """Cap a number of units at what the inputs can tell apart."""
        usable = n_hidden if self.form.tanh and self.rank else min(n_hidden, self.rank)
        if usable == 0 and not self.form.intercept:
            raise ValueError(
                "With fit_intercept=False the model has nothing to fit, because "
                f"{'the inputs do not vary' if n_hidden else 'n_hidden is 0'}. "
                "Use fit_intercept=True."
            )
        return usable

    def extended(self, data: Observations, n_threads: int) -> "MultitaskModel":
        """Return the model with more rows, on the same basis."""
        _check_occasions(data.cases.occasion)
        rows = self.rows.extended(data.values(), data.cases.task, data.cases.occasion, n_threads)
        return replace(self, rows=rows, scaling=self.form.scaling(rows))

    def likelihood(self, n_threads: int, *, pool: bool = False) -> MarginalLikelihood:
        """Return the marginal likelihood of the scaled rows."""
        values = self.form.scaled(self.rows, self.scaling)
        mapped = np.empty((len(values), self.rank + 2))
        mapped[:, 0], mapped[:, -1] = values[:, 0], values[:, -1]
        mapped[:, 1:-1] = values[:, :-1] @ self.basis
        rows = replace(self.rows, values=mapped)
        return MarginalLikelihood(
            rows, tanh=self.form.tanh, intercept=self.form.intercept, n_threads=n_threads, pool=pool
        )

    def features(self, units: Floats, cases: Cases) -> Floats:
        """Return the values of the intercept and the units for new rows."""
        inputs = cases.inputs
        if self.form.standardize or self.form.whiten:
            inputs = self.scaling.inputs(inputs, cases.task)
        directions, biases = self.unit_maps(units)
        hidden = inputs @ directions + biases
        if self.form.tanh:
            hidden = np.tanh(hidden)
        return np.column_stack([np.ones(len(hidden)), hidden]) if self.form.intercept else hidden

    def unit_maps(self, units: Floats) -> tuple[Floats, Floats]:
        """Return the units' weights on the scaled inputs, and their biases."""
        mapped = self.basis @ units[self.form.tanh :]
        return mapped[1:], mapped[0] + (units[0] if self.form.tanh else 0.0)


def _check_occasions(occasion: Integers | None) -> None:
    if occasion is not None and occasion.max() >= MAX_OCCASIONS:
        raise ValueError(
            f"There are {occasion.max() + 1:,} occasions, and time grows with the cube of their "
            f"number. Merge them into at most {MAX_OCCASIONS:,} (weeks for days, say), or leave "
            "out occasion=."
        )
