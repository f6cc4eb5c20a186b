"""The multitask model's data, before any parameter is fitted."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leapnet._multitask.form import Form, TaskScaling, input_basis
from leapnet._multitask.likelihood.marginal import Shared, TaskLikelihood
from leapnet._multitask.likelihood.rows import TaskRows
from leapnet._typing import Booleans, Floats, Integers

# Each pass factorises a dense matrix with a line per occasion.
MAX_OCCASIONS = 5000
# The search factorises a dense matrix with a line per shared parameter.
MAX_SHARED = 7000
_TANH_GRID = 2.0**-28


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
class MultitaskModel:
    """Rows, and the way from them to the units: each task's ``scaling``, then one ``basis``.

    The rows are kept unscaled, so that the scaling of a task can follow it as it grows. The last
    ``n_shared`` columns of the basis do not reach the units.
    """

    form: Form
    rows: TaskRows
    scaling: TaskScaling
    basis: Floats
    n_shared: int = 0

    @classmethod
    def build(cls, form: Form, data: Observations, n_threads: int) -> "MultitaskModel":
        """Group the rows by task, and compress them unless single rows will be needed."""
        task, occasion = data.cases.task, data.cases.occasion
        _check_occasions(occasion)
        compressed = not form.tanh and occasion is None
        rows = TaskRows.group(
            data.values(), task, occasion, compressed=compressed, n_threads=n_threads
        )
        scaling = TaskScaling.fit(rows, form)
        values = scaling.apply(rows) if form.scales_tasks else rows.values
        basis, n_random = input_basis(values[:, :-1], form)
        return cls(form, rows, scaling, basis, basis.shape[1] - n_random)

    @property
    def rank(self) -> int:
        """The number of dimensions that the inputs span."""
        return self.basis.shape[1]

    @property
    def n_random(self) -> int:
        """The number of dimensions in which the tasks' slopes may differ."""
        return self.rank - self.n_shared

    @property
    def log_jacobian(self) -> float:
        """What the tasks' own scaling of their targets adds to the log-likelihood."""
        return float(self.rows.counts @ np.log(self.scaling.target_scale[:-1]))

    def usable_units(self, n_hidden: int) -> int:
        """Cap a number of units at what the inputs can tell apart."""
        usable = n_hidden if self.form.tanh and self.n_random else min(n_hidden, self.n_random)
        if usable == 0 and not self.form.intercept:
            cause = "no input's effect may differ between tasks" if n_hidden else "n_hidden is 0"
            raise ValueError(
                f"With fit_intercept=False the tasks have nothing to fit, because {cause}. Use "
                "fit_intercept=True."
            )
        return usable

    def unit_counts(self, offered: list[int], *, optional: bool) -> list[int]:
        """Return the distinct usable numbers of units; refuse too many, unless ``optional``."""
        counts = sorted({self.usable_units(int(n)) for n in offered})
        if optional:
            counts = [n for n in counts if self._size(n) <= MAX_SHARED] or counts[:1]
        if (size := self._size(n_hidden := max(counts, key=self._size))) > MAX_SHARED:
            raise ValueError(
                f"{n_hidden:,} units on {self.rank:,} inputs make {size:,} shared parameters, and "
                f"the limit is {MAX_SHARED:,}, because time grows with the cube of their number. "
                "Lower n_hidden (a few units are usual), or use fewer inputs."
            )
        return counts

    def slopes_mimic_noise(self) -> bool:
        """Say whether one covariance of the random effects gives all rows independent errors.

        That is so when tasks have the same inputs, and no more rows than effects of their own.
        """
        counts = self.rows.counts
        if counts.max() > self.form.intercept + self.n_random + 1e-9 or self.form.tanh:
            return False
        likelihood = self.likelihood(1)
        columns = likelihood.columns[:, : self.form.intercept + self.n_random]
        grams = likelihood.rows.cross_products(columns, columns)
        ratios = np.linalg.pinv(grams[counts.argmax()], rcond=1e-10, hermitian=True) @ grams
        return np.allclose(
            [np.einsum("tjj->t", ratios), np.einsum("tjk,tkj->t", ratios, ratios)], counts
        )

    def extended(self, data: Observations, n_threads: int) -> "MultitaskModel":
        """Return the model with more rows, on the same basis."""
        _check_occasions(data.cases.occasion)
        rows = self.rows.extended(data.values(), data.cases.task, data.cases.occasion, n_threads)
        return replace(self, rows=rows, scaling=TaskScaling.fit(rows, self.form))

    def likelihood(self, n_threads: int, *, pool: bool = False) -> TaskLikelihood:
        """Return the marginal likelihood of the scaled rows."""
        values = self.scaling.apply(self.rows) if self.form.scales_tasks else self.rows.values
        mapped = np.empty((len(values), self.rank + 2))
        mapped[:, 0], mapped[:, -1] = values[:, 0], values[:, -1]
        mapped[:, 1:-1] = values[:, :-1] @ self.basis
        if self.form.tanh and self.form.contrasts.factors:
            # The search for tanh units would magnify the rounding that renaming a level brings.
            grid = _TANH_GRID * values[:, :1]
            mapped[:, 1:-1] = grid * np.round(mapped[:, 1:-1] / grid)
        rows = replace(self.rows, values=mapped)
        return TaskLikelihood(rows, self.form, self.n_random, n_threads, pool=pool)

    def columns(self, cases: Cases) -> Floats:
        """Return new rows on the basis, after a constant if the model has an intercept."""
        inputs = self.basis[0] + self._scaled_inputs(cases) @ self.basis[1:]
        return np.column_stack([np.ones(len(inputs)), inputs]) if self.form.intercept else inputs

    def design(self, shared: Shared, cases: Cases) -> Floats:
        """Return new rows on the columns that have the population's coefficients."""
        columns = self.columns(cases)
        if not self.form.tanh:
            return columns
        direct = columns[:, int(self.form.intercept) :][:, : len(shared.direct)]
        return np.hstack([self.features(shared.units, cases), direct])

    def features(self, units: Floats, cases: Cases) -> Floats:
        """Return the values of the intercept and the units for new rows."""
        directions, biases = self.unit_maps(units)
        hidden = self._scaled_inputs(cases) @ directions + biases
        if self.form.tanh:
            hidden = np.tanh(hidden)
        return np.column_stack([np.ones(len(hidden)), hidden]) if self.form.intercept else hidden

    def direct_path(self, direct: Floats, cases: Cases) -> Floats | float:
        """Return what bypasses the units, for new rows."""
        if not len(direct):
            return 0.0
        line = self.basis @ direct
        return line[0] + self._scaled_inputs(cases) @ line[1:]

    def unscaled_mean(self, mean: Floats, task: Integers) -> Floats:
        """Undo the tasks' own scaling of a prediction."""
        return self.scaling.center[task, -1] + self.scaling.target_scale[task] * mean

    def unscaled_sd(
        self, variance: Floats, noise: Floats | float, task: Integers, *, with_noise: bool
    ) -> Floats:
        """Return the sd of a prediction, from the variance of its task's part and of the noise."""
        if not self.form.standardize:
            return np.sqrt(variance + with_noise * noise)
        # Centring used up one row of each task, and leaves the error of a mean behind.
        counts = self.rows.counts
        noise = noise * counts.sum() / np.maximum(counts - 1, 0.0).sum()
        variance = variance + noise * (with_noise + np.append(1 / counts, 0.0)[task])
        variance *= self.scaling.target_scale[task] ** 2
        return np.sqrt(variance + np.where(task < 0, self.scaling.level_variance, 0.0))

    def unit_maps(self, units: Floats) -> tuple[Floats, Floats]:
        """Return the units' weights on the scaled inputs, and their biases."""
        mapped = self.basis @ units[self.form.tanh :]
        return mapped[1:], mapped[0] + (units[0] if self.form.tanh else 0.0)

    def _size(self, n_hidden: int) -> int:
        """Return the number of shared parameters that the search moves."""
        n_turns = n_hidden * (self.n_random + 1 if self.form.tanh else self.n_random - n_hidden)
        return n_turns + (n_hidden + 1) * (n_hidden + 2) + self.form.free_mean * self.rank

    def _scaled_inputs(self, cases: Cases) -> Floats:
        if self.form.scales_tasks:
            return self.scaling.inputs(cases.inputs, cases.task)
        return cases.inputs


def _check_occasions(occasion: Integers | None) -> None:
    if occasion is not None and occasion.max() >= MAX_OCCASIONS:
        raise ValueError(
            f"There are {occasion.max() + 1:,} occasions, and time grows with the cube of their "
            f"number. Merge them into at most {MAX_OCCASIONS:,} (weeks for days, say), or leave "
            "out occasion=."
        )
