"""Readers of per-row arguments: numbers, weights, real targets, classes and groups."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from leapnet._data.columns import Table, check_aligned, is_table, resolve
from leapnet._data.labels import as_read, find_labels, label_text
from leapnet._data.messages import in_rows, listing, warn
from leapnet._data.oddities import MANY_VALUES, check_numbers
from leapnet._data.text import spelling, text_error, warn_of_lookalikes
from leapnet._data.vectors import Vector, as_array, read_vector
from leapnet._typing import Floats, Integers

# Fractional weights whose mean lies outside this range misstate the amount of evidence.
_FAIR_MEAN_WEIGHT = (1 / 3, 1.8)
# A table of counts has few rows or some small counts; a survey has many rows, all of them heavy.
_SURVEY_WEIGHT, _SURVEY_ROWS = 50, 30


def read_numbers(argument: Any, role: str, X: Any = None) -> Floats:
    """Read an array, or a named column of ``X``, as a new vector of finite float64."""
    vector = resolve(X, argument, role)
    vector.require_complete()
    if vector.levels is not None:
        raise text_error(vector)
    return np.array(vector.values, dtype=np.float64)


def read_nonnegative(argument: Any, role: str, X: Any = None) -> Floats:
    """Read numbers as :func:`read_numbers` does, and refuse negative ones."""
    vector = resolve(X, argument, role)
    values = read_numbers(vector, role)
    if (negative := values < 0).any():
        raise ValueError(
            f"{vector.title} is negative {in_rows(negative)}: {listing(values[negative], 3)}. "
            "Correct or drop those rows."
        )
    return values


def read_weights(sample_weight: Any, X: Any) -> Floats:
    """Read frequency weights for the rows of ``X``: an array, a column name, or None for ones."""
    if sample_weight is None:
        return np.ones(Table(X).n_rows)
    check_aligned(X=X, sample_weight=sample_weight)
    weight = read_nonnegative(sample_weight, "sample_weight", X)
    if len(weight) and not weight.any():
        raise ValueError("sample_weight is zero in every row; at least one must be positive.")
    return weight


def warn_unless_counts(weight: Floats) -> None:
    """Warn if training weights look like shares or a survey's, whose total is no sample size."""
    weight = weight[weight > 0]
    mean = weight.mean()
    if _FAIR_MEAN_WEIGHT[0] <= mean <= _FAIR_MEAN_WEIGHT[1]:
        return
    is_survey = len(weight) >= _SURVEY_ROWS and np.quantile(weight, 0.1) >= _SURVEY_WEIGHT
    if is_survey or (weight % 1).any():
        effect = "intervals will be too narrow" if mean > 1 else "the prior will swamp the data"
        warn(
            f"sample_weight counts rows, so these {len(weight):,} rows are fitted as "
            f"{weight.sum():,.6g} independent ones. If the weights are not counts, {effect}. "
            "For survey or inverse-probability weights, use robust=True in SurvivalNetwork or "
            "Regression, and else a bootstrap. "
            "If the weights are the sizes behind means or proportions, "
            "fit the individual rows, or counts of each outcome."
        )


def target_columns(
    y: Any, X: Any = None, role: str = "y"
) -> tuple[list[Vector], tuple[str, ...], bool]:
    """Split ``y`` into columns, checked against the rows of ``X``.

    Returns the columns, their names, and whether ``y`` was 1-D.
    """
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise TypeError(f"{role} must hold the values themselves: pass frame[{y!r}].")
    check_aligned(**{"X": X, role: y})
    if not is_table(y) and len(getattr(y, "shape", None) or as_array(y, role).shape) == 1:
        name = getattr(y, "name", None)
        columns = [read_vector(y, role)]
        return columns, (name if isinstance(name, str) and name else "y",), True
    table = Table(y, role)
    if not table.names:
        raise ValueError(f"{role} has no columns; give at least one.")
    names = table.names if table.is_named else [f"y{j}" for j in range(len(table.names))]
    return [table.column(j) for j in range(len(names))], tuple(names), False


def check_target(vector: Vector, name: str, weight: Floats, trust: Collection[str]) -> None:
    """Refuse codes for "missing" and misread separators in a target."""
    # A class may have any number, so only measurements are checked.
    if vector.levels is None and len(np.unique(vector.values)) > MANY_VALUES:
        values, counted = vector.values.astype(float), ~vector.gaps() & (weight > 0)
        check_numbers(vector.title, [name, vector.name or name, "y"], values, counted, trust)


def read_real_targets(
    y: Any, X: Any = None, role: str = "y"
) -> tuple[Floats, tuple[str, ...], bool]:
    """Return the targets as (rows, targets), their names, and whether ``y`` was 1-D."""
    columns, names, is_flat = target_columns(y, X, role)
    return np.column_stack([read_numbers(column, role) for column in columns]), names, is_flat


def single_target(y: Any, X: Any = None) -> Vector:
    """Return the one column of ``y``, for estimators that take no more."""
    columns, _, is_flat = target_columns(y, X)
    if len(columns) > 1:
        raise ValueError(f"y should be a 1d array, but has {len(columns)} columns; pass one.")
    if not is_flat:
        warn(
            "A column-vector y was passed when a 1d array was expected. Use y.ravel(), or select "
            "the column with single brackets.",
            DataConversionWarning,
        )
    return columns[0]


def read_classes(y: Any, weight: Floats | None = None) -> tuple[Integers, NDArray[Any]]:
    """Return each row's class number and the sorted classes; ``y`` is one column.

    A class found only in rows of weight 0 is left out, and those rows get number 0.
    """
    vector = resolve(None, y, "y")
    vector.require_complete()
    if vector.levels is None and vector.values.dtype.kind == "f" and (vector.values % 1).any():
        raise ValueError(
            f"Unknown label type: continuous. {vector.title} has fractions "
            f"{in_rows(vector.values % 1 != 0)}; use a regressor, or give whole numbers or text."
        )
    codes, classes = read_groups(vector, "y", weight=weight)
    if len(classes) < 2:
        raise ValueError(
            f"{vector.title} has only {len(classes)} class ({listing(classes)}); a classifier "
            "needs rows of at least two classes."
        )
    # scikit-learn's scorers take the columns of predict_proba to be in sorted order.
    order = np.array(sorted(range(len(classes)), key=lambda k: _sort_key(classes[k])))
    return np.where(codes < 0, 0, np.argsort(order)[codes]), classes[order]


def read_groups(
    argument: Any, role: str, X: Any = None, weight: Floats | None = None
) -> tuple[Integers, NDArray[Any]]:
    """Return each row's group number and the labels, in the column's own order or sorted.

    A label found only in rows of weight 0 is left out, and those rows get number -1.
    """
    check_aligned(**{"X": X, role: argument})
    vector = resolve(X, argument, role)
    codes, labels = _used_labels(vector.merged(), weight)
    if labels.dtype.kind in "OU" and not vector.is_date:
        numbers = {label_text(label) for label in labels.tolist() if not isinstance(label, str)}
        if twins := [x for x in labels.tolist() if isinstance(x, str) and as_read(x) in numbers]:
            raise ValueError(
                f"{vector.title} holds {listing(twins, 3)} both as text and as numbers, as when "
                "tables were joined. Convert it to one type, as with .astype(str)."
            )
        warn_of_lookalikes(labels.tolist(), vector.title)
    return codes, labels


def match_groups(argument: Any, known: NDArray[Any], role: str, X: Any = None) -> Integers:
    """Return the position in ``known`` of each row's label, or -1; 12 does not match "12"."""
    check_aligned(**{"X": X, role: argument})
    vector = resolve(X, argument, role)
    codes, labels = _used_labels(vector)
    names = vector.spelled_alike(known)
    found = find_labels(labels.tolist(), names)
    if (found < 0).any():
        twin_of = {spelling(label): label for label in names}
        has_twin = (found < 0) & [spelling(label) in twin_of for label in labels.tolist()]
        if has_twin.any():
            given = labels[has_twin].tolist()
            twins = [twin_of[spelling(label)] for label in given]
            finding = (
                f"{vector.title} has {listing(given, 3)} {in_rows(has_twin[codes])}, where the "
                f"fit had {listing(twins, 3)}. Labels of other types or spellings count as unseen: "
                "12 is not '12'. Convert them if they are the same, and rename them if not."
            )
            pairs = zip(given, twins, strict=True)
            # Multitask models name their unseen tasks themselves.
            if role != "task" and any(isinstance(a, str) != isinstance(b, str) for a, b in pairs):
                raise ValueError(finding)
            warn(finding)
    return found[codes]


def match_classes(y: Any, classes: NDArray[Any], *, some_new: bool = False) -> Integers:
    """Return the position in ``classes`` of each row's label. Others are refused, or -1."""
    vector = resolve(None, y, "y")
    given, distinct = _used_labels(vector)
    codes = find_labels(distinct.tolist(), vector.spelled_alike(classes))[given]
    if (is_new := codes < 0).any() and not some_new:
        labels = vector.values if vector.levels is None else vector.levels[vector.values]
        raise ValueError(
            f"{vector.title} has classes unseen at fit, {listing(dict.fromkeys(labels[is_new]))}, "
            f"{in_rows(is_new)}; it knows {listing(classes)}. Correct or drop those rows."
        )
    return codes


def _used_labels(vector: Vector, weight: Floats | None = None) -> tuple[Integers, NDArray[Any]]:
    vector.require_complete()
    vector = vector.as_labels()
    assert vector.levels is not None
    used = np.bincount(vector.values, weight, len(vector.levels)) > 0
    labels = vector.levels[used]
    labels = _plain_labels(labels) if labels.dtype == object else labels
    return np.where(used, np.cumsum(used) - 1, -1)[vector.values], labels


def _sort_key(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _plain_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Reduce labels to strings and numbers, which can be saved without pickle."""
    items = [label.item() if isinstance(label, np.generic) else label for label in labels]
    items = [item if isinstance(item, str | int | float) else str(item) for item in items]
    is_mixed = len({isinstance(item, str) for item in items}) > 1
    return np.array(items, dtype=object if is_mixed else None)
