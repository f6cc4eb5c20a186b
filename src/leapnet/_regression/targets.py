"""Reading a regression's targets, and refusing what its family cannot take."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from leapnet._additive.formula.arithmetic import compute
from leapnet._additive.formula.syntax import Left, spelled
from leapnet._additive.formula.variables import logarithm
from leapnet._data.columns import Table, check_aligned, is_table, resolve
from leapnet._data.messages import in_rows, listing, refuse
from leapnet._data.moments import center_and_scale
from leapnet._data.targets import (
    check_target,
    match_classes,
    read_groups,
    read_nonnegative,
    read_numbers,
    single_target,
    target_columns,
)
from leapnet._data.vectors import Vector, as_array, read_vector
from leapnet._families.numeric import clipped_to_bulk
from leapnet._io.tree import Record
from leapnet._typing import Floats

FAMILIES = ("gaussian", "student", "binomial", "poisson", "negative_binomial", "ordinal")
MAX_LEVELS = 100
# Past this the terms of a count's log probability cancel to less than a few digits.
MAX_COUNT = 1e11
_PAIRS = "cbind(successes, failures)"


class Observed(NamedTuple):
    """Targets in the user's units, with levels as their scores; ``trials`` are 1 unless given."""

    values: Floats
    trials: Floats


@dataclass(frozen=True, eq=False)
class Targets:
    """How the targets are read, learnt at fit and then frozen.

    Attributes
    ----------
    family, name : str
    left : Left or None
        The formula's left side.
    has_trials : bool
        Whether a binomial target came as successes and failures.
    levels : ndarray or None
        Of a binomial or an ordinal target, in order.
    center, scale : float
        The model sees a real target as ``(y - center) / scale``.
    log_scale : float
        What that, and any logarithm, add to the training rows' log-likelihood.
    """

    family: str
    name: str
    left: Left | None
    has_trials: bool = False
    levels: NDArray[Any] | None = None
    center: float = 0.0
    scale: float = 1.0
    log_scale: float = 0.0

    @classmethod
    def fit(
        cls, family: str, left: Left | None, X: Any, y: Any, weight: Floats, trust: Collection[str]
    ) -> tuple[Self, Observed]:
        """Learn the levels, and return the training targets too."""
        columns = _columns(family, left, X, y, weight)
        name = left.label if left else columns[0].name or "y"
        targets = cls(family, name, left, has_trials=len(columns) > 1)
        if targets.has_trials:
            targets = replace(targets, levels=np.array([0, 1]))
        elif family in ("binomial", "ordinal"):
            read = _two_levels if family == "binomial" else _ordered_levels
            targets = replace(targets, levels=read(columns[0], weight))
        elif targets.is_real:
            check_target(columns[0], name, weight, trust)
        observed = targets._observed(columns, weight)
        targets._check_same(X, y if left else None, observed, weight)
        _check_variation(targets, columns[0].title, observed, weight, trust)
        return targets, observed

    def read(self, X: Any, y: Any, weight: Floats) -> Observed:
        """Read new targets from ``y`` or else, by the formula's left side, from ``X``."""
        has_columns = self.left and is_table(X) and all(map(Table(X).has, self.left.columns))
        left = self.left if y is None or has_columns else None
        columns = _columns(self.family, left, X, y, weight)
        if self.has_trials and len(columns) == 1:
            columns = [columns[0], replace(columns[0], values=1 - _zeros_and_ones(columns[0]))]
        observed = self._observed(columns, weight)
        self._check_same(X, y if left else None, observed, weight)
        return observed

    def scaled(
        self, values: Floats, offset: Floats | None, weight: Floats, has_intercept: bool
    ) -> Self:
        """Learn the centre and the scale of a real target, on which the priors are stated."""
        if not self.is_real:
            return self
        rest = (values if offset is None else values - offset)[:, None]
        bulk = clipped_to_bulk(rest, weight) if self.family == "student" else rest
        center, scale = (float(x[0]) for x in center_and_scale(bulk, weight)[:2])
        if not has_intercept:
            center, scale = 0.0, float(np.hypot(center, scale))
        log_scale = weight @ (np.log(scale) + self.is_log * values)
        return replace(self, center=center, scale=scale, log_scale=float(log_scale))

    def trials(self, X: Any, trials: Any) -> Floats:
        """Return the new rows' numbers of trials: as given, or as the left side implies."""
        table = Table(X)
        if not self.has_trials and trials is None:
            return np.ones(table.n_rows)
        if self.family != "binomial":
            raise ValueError(f"trials is for family='binomial', not {self.family!r}.")
        if trials is not None:
            trials = (
                np.full(table.n_rows, trials) if isinstance(trials, int | np.number) else trials
            )
            check_aligned(X=X, trials=trials)
            return _counts(resolve(X, trials, "trials"), "")
        totals = []
        # In cbind(ill, size - ill) the successes cancel, so new rows need not have them.
        for filler in (0.0, 1.0) if self.left else ():

            def numbers(column: str, filler: float = filler) -> Floats:
                is_there = table.is_named and table.has(column)
                return read_numbers(column, "trials", X) if is_there else np.full(1, filler)

            totals.append(compute(("+", *self.left.trees), numbers) + np.zeros(table.n_rows))  # type: ignore[union-attr]
        if not (totals and np.array_equal(totals[0], totals[1])):
            raise ValueError(
                "New counts of successes need each row's number of trials, which X does not give. "
                "Pass trials= as a number, an array or a column's name."
            )
        return _counts(Vector("The number of trials", totals[0]), "")

    @property
    def is_real(self) -> bool:
        """Whether the targets are any real numbers, and not counts or levels."""
        return self.family in ("gaussian", "student")

    @property
    def is_logarithmic(self) -> bool:
        """Whether the exponential of a coefficient is a ratio."""
        return not self.is_real or self.is_log

    @property
    def is_log(self) -> bool:
        """Whether the left side is ``log(y)``."""
        return self.left is not None and self.left.kind == "log"

    @property
    def scores(self) -> Floats:
        """What the levels count as: 0 and 1; an ordinal target's own numbers; or 1, 2, ..."""
        assert self.levels is not None
        if self.family == "binomial":
            return np.array([0.0, 1.0])
        if self.levels.dtype.kind in "biuf" and (self.levels[1:] > self.levels[:-1]).all():
            return self.levels.astype(float)
        return np.arange(1.0, len(self.levels) + 1)

    def to_model(self, values: Floats) -> Floats:
        """Return targets as the likelihood takes them."""
        if self.family == "ordinal":
            return np.searchsorted(self.scores, values).astype(float)
        return (values - self.center) / self.scale

    def from_model(self, values: Floats) -> Floats:
        """Undo that."""
        if self.family == "ordinal":
            return self.scores[values.astype(np.intp)]
        return self.center + self.scale * values

    def record(self) -> Record:
        """Return plain values and arrays, for a file."""
        return vars(self) | {"left": self.left and tuple(self.left)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return stored targets."""
        fields: Record = record | {"left": record["left"] and Left(*record["left"])}
        return cls(**fields)

    def _observed(self, columns: list[Vector], weight: Floats) -> Observed:
        first, ones = columns[0], np.ones(len(columns[0]))
        if len(columns) > 1:
            advice = "Both are counts: for a share p of n trials, compute the successes p * n."
            successes, failures = (_counts(column, advice) for column in columns)
            return Observed(successes, successes + failures)
        if self.levels is not None:
            return Observed(self.scores[match_classes(first, self.levels)], ones)
        if first.levels is not None and all(str(x)[:1].isalpha() for x in first.levels.tolist()):
            raise ValueError(
                f"{first.title} holds labels, {listing(first.levels)}, but family={self.family!r} "
                "needs numbers. Use family='binomial' for two labels, 'ordinal' for ordered ones."
            )
        if self.is_real:
            return Observed(read_numbers(first, "y"), ones)
        advice = "For a rate, fit the counts with offset(log(exposure)) in the formula."
        return Observed(_counts(first, advice), ones)

    def _check_same(self, X: Any, y: Any, observed: Observed, weight: Floats) -> None:
        """Refuse a ``y`` beside a left side, unless it repeats it, as cross-validation needs."""
        if y is None:
            return
        try:
            given = self._observed(_columns(self.family, None, X, y, weight), weight)
        except ValueError:
            given = Observed(np.full(len(weight), np.nan), observed.trials)
        found, wanted = np.array(given)[:, weight > 0], np.array(observed)[:, weight > 0]
        is_column = self.is_log and np.allclose(found[0], np.exp(wanted[0]), 1e-9, 0)
        if not (is_column or np.allclose(found, wanted, 1e-9, 0)):
            raise ValueError(
                f"The formula takes its targets from X, as {self.name}, and y differs from them. "
                "Leave out y, or the formula's left side."
            )


def _columns(family: str, left: Left | None, X: Any, y: Any, weight: Floats) -> list[Vector]:
    """Return the target's column, or those of successes and failures."""
    if left is None:
        if y is None:
            raise ValueError(
                "This estimator requires y to be passed, but the target y is None. Pass it, or "
                "name it in the formula, as in 'y ~ x'."
            )
        columns = [resolve(X, y, "y")] if isinstance(y, str) else target_columns(y, X)[0]
        if not isinstance(y, str) and not (family == "binomial" and len(columns) == 2):
            columns = [single_target(y, X)]
        return [_filled(column, weight) for column in columns]
    if not is_table(X):
        X = dict(zip(Table(X).names, as_array(X, "X").T, strict=True))
    table = Table(X)
    if absent := [column for column in left.columns if not table.has(column)]:
        raise ValueError(
            f"The formula's left side needs {listing(absent)}, but X has "
            f"{listing(table.names, 12)}. Correct the name, or pass the targets as y."
        )

    def column(name: str) -> Vector:
        return _filled(replace(resolve(X, name, "y"), title=f"The target {name!r}"), weight)

    if left.kind == "name":
        return [column(left.columns[0])]
    if family not in (("binomial",) if left.kind == "cbind" else ("gaussian", "student")):
        advice = "family='binomial'" if left.kind == "cbind" else "'gaussian', or drop the log"
        raise ValueError(f"family={family!r} cannot take {left.label}. Use {advice}.")
    parts = left.arguments(lambda name: read_numbers(column(name), "y"))
    if left.kind == "log":
        (name,), values = left.columns, parts[0]
        if (is_bad := (values <= 0) & (weight > 0)).any():
            raise ValueError(
                f"log({spelled(name)}) needs positive values, but {name!r} is zero or negative "
                f"{in_rows(is_bad)}. For counts, use family='negative_binomial' without the log."
            )
        return [Vector(f"The target {left.label}", logarithm(values, name, weight > 0))]
    titles = (f"The number of {kind} in {left.label}" for kind in ("successes", "failures"))
    return [read_vector(part, title) for part, title in zip(parts, titles, strict=True)]


def _filled(column: Vector, weight: Floats) -> Vector:
    """Give the rows of weight 0, which may hold anything, the target of one that counts."""
    if weight.all():
        return column
    return replace(
        column, values=np.where(weight > 0, column.values, column.values[weight.argmax()])
    )


def _counts(column: Vector, advice: str) -> Floats:
    values = read_nonnegative(column, "y")
    # Successes worked out from a share are whole but for rounding.
    if (is_bad := np.abs(values - values.round()) > 1e-9 * (1 + values)).any():
        raise ValueError(
            f"{column.title} must hold counts, but has fractions {in_rows(is_bad)}: "
            f"{listing(values[is_bad], 3)}. {advice}".rstrip()
        )
    if (is_bad := values > MAX_COUNT).any():
        raise ValueError(
            f"{column.title} has counts above the limit of {MAX_COUNT:g} {in_rows(is_bad)}. Fit "
            "their logs with family='gaussian'."
        )
    return values.round()


def _zeros_and_ones(column: Vector) -> Floats:
    if not np.isin(values := read_numbers(column, "y"), [0, 1]).all():
        raise ValueError("The fit had counts of trials, so y needs successes and failures.")
    return values


def _two_levels(column: Vector, weight: Floats) -> NDArray[Any]:
    """Return the failure's label and the success's."""
    _, levels = read_groups(column, "y", weight=weight)
    if len(levels) == 2 and not (levels.dtype.kind == "f" and (levels % 1).any()):
        return levels
    if len(levels) == 1 and levels.dtype.kind in "biuf" and levels[0] in (0, 1):
        return np.array([0, 1], dtype=levels.dtype)
    if len(levels) == 1:
        raise ValueError(
            f"{column.title} has only 1 class, {listing(levels)}, so it is not known whether that "
            "is a success. Code it as 0 or 1."
        )
    advice = "For ordered labels use family='ordinal'; for unordered ones, NetworkClassifier."
    if levels.dtype.kind in "biuf":
        advice = f"For counts or shares of some trials, write {_PAIRS}; for ratings, use 'ordinal'."
    raise ValueError(
        f"family='binomial' needs 0 and 1, or two labels, but {column.title[:1].lower()}"
        f"{column.title[1:]} has {listing(levels)}. {advice}"
    )


def _ordered_levels(column: Vector, weight: Floats) -> NDArray[Any]:
    _, levels = read_groups(column, "y", weight=weight)
    is_numeric = levels.dtype.kind in "biuf"
    if not (is_numeric or column.is_ordered):
        raise ValueError(
            f"{column.title} holds labels with no stated order: {listing(levels)}. Make it an "
            "ordered categorical, as with pandas.Categorical(values, categories=[lowest, ...], "
            "ordered=True) or a polars Enum, or number the levels."
        )
    if column.levels is None and (levels % 1).any():
        raise ValueError(
            f"{column.title} has fractions, {listing(levels[levels % 1 != 0], 3)}, but "
            "family='ordinal' needs whole numbers or an ordered categorical. For a measurement, "
            "use 'gaussian'."
        )
    if not 1 < len(levels) <= MAX_LEVELS:
        raise ValueError(
            f"family='ordinal' takes 2 to {MAX_LEVELS} levels, but {column.title[:1].lower()}"
            f"{column.title[1:]} has {len(levels):,}."
            + " Merge some, or use family='student'."
            * (len(levels) > 1)
        )
    return np.sort(levels) if is_numeric and not column.is_ordered else levels


def _check_variation(
    targets: Targets, title: str, observed: Observed, weight: Floats, trust: Collection[str]
) -> None:
    """Refuse targets that leave nothing to explain."""
    values, trials = (part[weight > 0] for part in observed)
    if targets.is_real and center_and_scale(values[:, None])[2].all():
        raise ValueError(
            f"{title} is {values[0]:g} in all {len(values)} sample(s), so its noise has no scale. "
            "Check that it is the right column."
        )
    if not trials.any():
        raise ValueError(f"{targets.name} has no trials in any row.")
    is_full = targets.family == "binomial" and (values == trials).all()
    if targets.family != "ordinal" and (is_full or not values.any()):
        refuse(
            f"{title} has no {'failure' if is_full else 'event'} in any of {len(values):,} rows, "
            "so the effects will only repeat their priors.",
            [targets.name, "y"],
            trust,
            is_certain=False,
        )
