"""The map from a user's table to the matrix that a model sees, learnt at fit and then frozen."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from leapnet._data.columns import Table, check_aligned
from leapnet._data.contrasts import Contrasts
from leapnet._data.labels import find_labels, label_text
from leapnet._data.limits import check_n_cells, check_n_inputs, check_n_levels
from leapnet._data.messages import in_rows, listing, refuse, warn
from leapnet._data.moments import aliased_columns, center_and_scale, weighted_quantiles
from leapnet._data.oddities import (
    check_new_inputs,
    check_numbers,
    code_bounds,
    may_be_misread,
    warn_of_gross_errors,
)
from leapnet._data.passes import column_is_whole, column_range, standardise
from leapnet._data.targets import warn_unless_counts
from leapnet._data.text import check_categories, text_error
from leapnet._data.vectors import Vector, check_same_kind
from leapnet._io.tree import Record, pick
from leapnet._memory import row_blocks
from leapnet._options import check_choice
from leapnet._typing import Booleans, Floats

# What reset_index calls a frame's index; a real input may be called so too.
_RESET_INDEX = ("index", "level_0")
_INDEX = re.compile(r"|Unnamed: 0(\.\d)*|row\.?names|__index_level_0__|\.\.\.1|index|level_0")
_ROWS_TO_TELL_AN_INDEX = 20
_GAP = -1
_UNSEEN = -2

_Levels = tuple[str, ...] | None


def check_policies(missing: Any, unseen: Any) -> None:
    """Refuse unknown values of the ``missing`` and ``unseen`` options."""
    check_choice("missing", missing, ("error", "impute"))
    check_choice("unseen", unseen, ("error", "average"))


@dataclass(frozen=True, eq=False)
class Encoding:
    """How columns become inputs: ``(encoded - center) / scale``.

    Attributes
    ----------
    columns : tuple of str
        The original columns that are inputs; ``x0``, ``x1``, ... for an array.
    levels : tuple
        Per original column, its labels with the reference first, or None for numbers.
    fill : ndarray or None
        Per original column, the median or the position of the commonest level; None if gaps
        are refused.
    center, scale, mean : ndarray
        Per encoded column. ``mean`` is the training mean even if ``center`` is 0.
    constant, aliased : ndarray of bool
        Per encoded column: it does not vary; it is linear in earlier ones and a constant.
        Standardising turns a constant column into zeros, in new data too.
    is_duration : ndarray of bool or None
        Per original column: it held durations, which count in days.
    code_bounds : ndarray of shape (2, encoded columns) or None
        From where on, below and above, a code for "missing" in new rows is refused.
    imputed : tuple of str
        The original columns in which gaps of the training rows were filled.
    is_final : bool
        Whether a filled value stays, which draws a warning.
    """

    columns: tuple[str, ...]
    levels: tuple[_Levels, ...]
    fill: Floats | None
    center: Floats
    scale: Floats
    mean: Floats
    constant: Booleans
    aliased: Booleans
    standardize: bool
    unseen: str
    is_named: bool
    has_text_names: bool
    is_duration: Booleans | None = None
    code_bounds: Floats | None = None
    imputed: tuple[str, ...] = ()
    is_final: bool = True

    @classmethod
    def fit(
        cls,
        X: Any,
        *,
        exclude: Collection[str] = (),
        weight: Floats | None = None,
        missing: str = "error",
        unseen: str = "error",
        trust: Collection[str] = (),
        standardize: bool = True,
        more_to_come: bool = False,
        is_final: bool = True,
        only_predicts: bool = False,
    ) -> tuple["Encoding", Floats]:
        """Learn the encoding, and return it with a new C-ordered float64 matrix.

        ``weight`` comes from ``read_weights``. Rows of weight 0 have no say, and are zeros in
        the matrix. With ``more_to_come`` these rows are only the first: a categorical column keeps
        all its declared levels, and no input is reported as redundant. Nor are aliased ones
        if the model ``only_predicts``, since they do predictions no harm.
        """
        check_policies(missing, unseen)
        table = Table(X)
        positions = table.others(exclude)
        _require_data(table)
        check_aligned(X=range(table.n_rows), sample_weight=weight)
        columns = tuple(table.names[index] for index in positions)
        row_weight = np.broadcast_to(1.0, table.n_rows) if weight is None else weight
        counted = row_weight > 0

        # Plain numbers are copied whole, which spares a wide array a look at each column.
        is_plain = table.numbers is not None and np.isfinite(table.numbers[0]).all()
        vectors = [] if is_plain and missing == "error" else table.columns(positions)
        is_duration = np.zeros(len(columns), dtype=bool)
        is_duration[: len(vectors)] = [vector.is_duration for vector in vectors]
        _check_for_leftovers(columns, vectors, trust)
        levels: list[_Levels] = [None] * len(columns)
        for k in (labelled := [k for k, v in enumerate(vectors) if v.levels is not None]):
            merged = vectors[k].merged()
            levels[k] = _learn_levels(merged, row_weight, more_to_come, columns[k], trust)
            vectors[k] = _recode(merged, levels[k])
        widths = list(map(_width, levels))
        check_n_inputs("X, once encoded,", sum(widths))
        check_n_cells(table.n_rows, sum(widths), n_copies=2)  # The kernels keep one of their own.
        fill = None
        if missing == "impute":
            fill = np.array([_typical_value(vector, row_weight) for vector in vectors])
        matrix, filled = _assemble(table, vectors, widths, fill, counted, is_final)

        mean, sd, constant = center_and_scale(matrix, weight)
        source = np.repeat(np.arange(len(columns)), widths)
        is_checked = find_labels(columns, trust) < 0
        is_checked[labelled] = False
        is_checked = is_checked[source]
        figures = *column_range(matrix, weight), column_is_whole(matrix, weight)
        for k in np.flatnonzero(is_checked & may_be_misread(*figures)).tolist():
            title, name = table.title_of(positions[source[k]]), columns[source[k]]
            check_numbers(title, [name], matrix[:, k], counted, trust)
        if standardize:  # Otherwise the caller may yet transform the columns.
            names = np.array([*columns, None], dtype=object)[np.where(is_checked, source, -1)]
            warn_of_gross_errors(names.tolist(), matrix, weight, mean, sd)
        bounds = np.where(is_checked, code_bounds(*figures, mean, sd), [[-np.inf], [np.inf]])
        warn_unless_counts(row_weight)
        encoding = cls(
            columns=columns,
            levels=tuple(levels),
            fill=fill,
            center=mean if standardize else np.zeros_like(mean),
            scale=sd if standardize else np.ones_like(sd),
            mean=mean,
            constant=constant,
            aliased=aliased_columns(matrix, weight, mean, sd, constant),
            standardize=bool(standardize),
            unseen=unseen,
            is_named=table.is_named,
            has_text_names=table.has_text_names,
            is_duration=is_duration,
            code_bounds=bounds,
            imputed=tuple(columns[k] for k in filled),
            is_final=is_final,
        )
        if not more_to_come:
            encoding._warn_of_redundancy(int(np.count_nonzero(row_weight)), only_predicts)
        encoding._rescale(matrix)
        matrix[~counted] = 0
        return encoding, matrix

    def transform(self, X: Any) -> Floats:
        """Encode new rows. Columns are matched by name, and others are ignored."""
        return self.extended(X)[1]

    def extended(self, X: Any, counted: Booleans | bool = True) -> tuple["Encoding", Floats]:
        """Encode further training rows, and add the columns with gaps to ``imputed``."""
        table = Table(X)
        check_n_cells(table.n_rows, len(self.center), n_copies=1)
        positions = table.locate(
            self.columns, by_name=self.is_named, had_text_names=self.has_text_names
        )
        is_plain = self.fill is None and not (any(self.levels) or np.any(self.is_duration))
        vectors = [] if is_plain and table.numbers is not None else table.columns(positions)
        if self.is_duration is not None:
            for vector, was_duration in zip(vectors, self.is_duration.tolist(), strict=False):
                check_same_kind(vector, was_duration)
        vectors = [
            _recode(vector, known, refuse_unseen=self.unseen == "error")
            for vector, known in zip(vectors, self.levels, strict=False)
        ]
        widths = list(map(_width, self.levels))
        matrix, filled = _assemble(table, vectors, widths, self.fill, counted, self.is_final)
        for vector, place in zip(vectors, self.places, strict=False):
            if vector.levels is not None:
                matrix[vector.values == _UNSEEN, place] = self.mean[place]
        if self.code_bounds is not None:
            check_new_inputs(self.source, matrix, self.code_bounds)
        self._rescale(matrix)
        new = [self.columns[k] for k in filled if self.columns[k] not in self.imputed]
        return replace(self, imputed=(*self.imputed, *new)) if new else self, matrix

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each encoded column, such as ``age`` or ``sex=male``."""
        names: list[str] = []
        for column, levels in zip(self.columns, self.levels, strict=True):
            names += [column] if levels is None else [f"{column}={x}" for x in levels[1:] or levels]
        counts = Counter(names)
        if len(counts) == len(names):
            return tuple(names)
        # A column called g=b must differ from the level b of a column g.
        return tuple(
            f"`{column}`{name[len(column) :]}" if counts[name] > 1 and "=" in column else name
            for name, column in zip(names, self.source, strict=True)
        )

    @cached_property
    def source(self) -> tuple[str, ...]:
        """The name of the original column behind each encoded one."""
        pairs = zip(self.columns, self.levels, strict=True)
        return tuple(column for column, levels in pairs for _ in range(_width(levels)))

    @cached_property
    def places(self) -> list[slice]:
        """The encoded columns of each original one."""
        return list(starmap(slice, pairwise(accumulate(map(_width, self.levels), initial=0))))

    def contrasts(self, inputs: Floats, weight: Floats) -> Contrasts:
        """Return the contrasts that treat all levels alike, given the encoded training rows."""
        pairs = zip(self.places, self.levels, strict=True)
        places = [place for place, levels in pairs if levels is not None and len(levels) > 1]
        return Contrasts.of(places, self.center, self.scale, inputs, weight)

    def identity(self) -> Record:
        """Return what tells one table from another, beside its encoded rows."""
        return pick(self, "columns", "levels", "center", "scale")

    def fitted_attributes(self) -> dict[str, Any]:
        """Return what scikit-learn expects an estimator to say about its inputs."""
        names = {"feature_names_in_": np.array(self.columns, dtype=object)}
        return {"n_features_in_": len(self.columns)} | (names if self.has_text_names else {})

    def record(self) -> Record:
        """Return the constructor's arguments, for a file."""
        return pick(self, *(field.name for field in fields(self)))

    def _rescale(self, matrix: Floats) -> None:
        if self.standardize:
            standardise(matrix, self.center, self.scale)
            matrix[:, self.constant] = 0

    def _warn_of_redundancy(self, n_rows: int, only_predicts: bool) -> None:
        has_aliases = self.aliased.any() and not only_predicts
        if not (self.constant.any() or has_aliases):
            return
        names = np.array(self.names, dtype=object)
        findings = []
        if self.constant.any():
            findings.append(f"Constant inputs: {listing(names[self.constant], 12)}.")
        if has_aliases:
            cause = f", as {len(names)} inputs on {n_rows} rows must be" * (len(names) >= n_rows)
            findings.append(
                f"Aliased inputs (linear in earlier ones{cause}): "
                f"{listing(names[self.aliased], 12)}."
            )
        advice = "The data cannot tell their own effects; you can drop them."
        if has_aliases and len(names) >= n_rows:
            advice = "Only a prior can tell the inputs' effects apart: keep them, and use one."
        warn(f"{' '.join(findings)} {advice}")


def _require_data(table: Table) -> None:
    # A frame with no inputs asks for the null model; scikit-learn wants an empty array refused.
    if table.n_rows == 0 or not (table.names or table.is_named):
        raise ValueError(
            f"X has 0 {'feature' if table.n_rows else 'sample'}(s) (shape=({table.n_rows}, "
            f"{len(table.names)})) while a minimum of 1 is required."
        )


def _check_for_leftovers(
    names: tuple[str, ...], vectors: list[Vector], trust: Collection[str]
) -> None:
    """Refuse columns that saving a table leaves behind: empty ones, and its index."""
    for name, vector in zip(names, vectors, strict=False):
        if vector.levels is not None:
            continue
        if math.isnan(vector.values[0]) and vector.gaps().all():
            raise _empty_column_error(vector)
        if _INDEX.fullmatch(name) and _numbers_rows(name, vector.values):
            refuse(
                f"{vector.title} holds saved row numbers ({listing(vector.values[:3])}, ...), "
                "which are no input. Drop it, or read the file with index_col=0.",
                [name],
                trust,
            )


def _numbers_rows(name: str, values: Floats) -> bool:
    is_dense = _ROWS_TO_TELL_AN_INDEX <= len(np.unique(values)) == len(values) > values.max() / 2
    return (is_dense or name not in _RESET_INDEX) and not (values % 1).any()


def _width(levels: Collection[Any] | None) -> int:
    # A lone level keeps a column of zeros, so that it is reported as constant.
    return 1 if levels is None else max(len(levels) - 1, 1)


def _level_totals(vector: Vector, weight: Floats) -> Floats:
    assert vector.levels is not None
    known = vector.values >= 0
    return np.bincount(vector.values[known], weight[known], len(vector.levels)).astype(np.float64)


def _learn_levels(
    vector: Vector, weight: Floats, keep_declared: bool, name: str, trust: Collection[str]
) -> tuple[str, ...]:
    assert vector.levels is not None
    totals = _level_totals(vector, weight)
    if not totals.any():
        raise _empty_column_error(vector)
    check_categories(vector, totals, name, trust)
    kept = vector.levels[(totals > 0) | (keep_declared and vector.declared)]
    check_n_levels(vector.title, len(kept), len(vector))
    return tuple(dict.fromkeys(label_text(level) for level in kept))


def _recode(vector: Vector, known: _Levels, refuse_unseen: bool = False) -> Vector:
    """Express a column in the levels of the fit."""
    if known is None:
        if vector.levels is None:
            return vector
        if vector.gaps().all():
            return Vector(vector.title, np.full(len(vector), np.nan))
        raise text_error(vector)
    vector = vector.as_labels()
    assert vector.levels is not None
    found = find_labels(map(label_text, vector.levels), vector.spelled_alike(known))
    codes = np.append(np.where(found < 0, _UNSEEN, found), _GAP)[vector.values]
    if refuse_unseen and (is_new := codes == _UNSEEN).any():
        raise ValueError(
            f"{vector.title} has levels unseen at fit, "
            f"{listing(vector.levels[np.unique(vector.values[is_new])])}, {in_rows(is_new)}; it "
            f'knows {listing(known)}. Correct them, or fit with unseen="average" to treat them '
            "as the training mix of levels."
        )
    return Vector(vector.title, codes, np.array(known, dtype=object))


def _typical_value(vector: Vector, weight: Floats) -> float:
    if vector.levels is not None:
        return float(_level_totals(vector, weight).argmax())
    usable = ~vector.gaps() & (weight > 0)
    if not usable.any():
        raise _empty_column_error(vector)
    return float(weighted_quantiles(vector.values[usable], weight[usable], 0.5))


def _empty_column_error(vector: Vector) -> ValueError:
    return ValueError(
        f"{vector.title} is missing (NaN) in all {len(vector)} rows; drop it. If the file has "
        "values there, its lines end in a separator and pandas has shifted every column: read it "
        "with index_col=False."
    )


def _assemble(
    table: Table,
    vectors: list[Vector],
    widths: list[int],
    fill: Floats | None,
    counted: Any,
    is_final: bool,
) -> tuple[Floats, list[int]]:
    """Return recoded columns as one new matrix, and those whose counted rows had gaps to fill."""
    edges = np.cumsum([0, *widths])
    matrix = np.empty((table.n_rows, edges[-1]))
    if table.numbers is not None and matrix.size and all(v.levels is None for v in vectors):
        matrix[...] = table.numbers
    elif vectors:
        for rows in row_blocks(*matrix.shape, at_least=1024):
            parts = [_encoded(vector, vector.values[rows]) for vector in vectors]
            matrix[rows] = np.concatenate(parts, dtype=float).reshape(edges[-1], -1).T
    is_complete = np.ones(matrix.shape[1], dtype=bool)
    for rows in row_blocks(*matrix.shape, at_least=256):
        if not (finite := np.isfinite(matrix[rows])).all():
            is_complete &= finite.all(axis=0)

    findings = {}
    for index in np.flatnonzero(~is_complete[edges[:-1]]).tolist():
        vector = vectors[index] if vectors else table.column(index)
        place = slice(*edges[index : index + 2])
        gaps = ~np.isfinite(matrix[:, place.start])
        infinite = np.isinf(matrix[:, place.start]) & counted
        if infinite.any():
            raise ValueError(
                f"{vector.title} is infinite (inf) {in_rows(infinite)}, as the logarithm of 0 or a "
                "division by 0 is. That is an extreme value, so it is never imputed. Use another "
                "transformation, such as log1p, or make it NaN if it means missing."
            )
        matrix[gaps, place] = 0 if fill is None else _encoded(vector, fill[index])
        if (gaps := gaps & counted).any():
            filling = "" if fill is None else f" with {_spelled(vector, fill[index])}"
            findings[index] = f"{vector.title} {in_rows(gaps)}{filling}"
    if findings:
        report = "; ".join(list(findings.values())[:12])
        report += f"; {len(findings) - 12} more" * (len(findings) > 12)
        if fill is None:
            raise ValueError(
                f"X has missing values (NaN, None or NA): {report}. Drop those "
                "columns if they are not meant as inputs. Otherwise drop those rows, or create the "
                'estimator with missing="impute".'
            )
        if is_final:
            warn(
                f"Missing inputs were imputed from the training values: {report}. Intervals "
                "ignore the doubt about them, and an imputed confounder is only partly adjusted "
                "for, which biases the other effects."
            )
    return matrix, list(findings)


def _encoded(vector: Vector, values: Any) -> Any:
    """Return the inputs that some of a column's values give, one input after another."""
    if vector.levels is None:
        return values
    indicators = np.arange(1, _width(vector.levels) + 1)[:, None] == values
    return np.where(values == _GAP, np.nan, indicators).ravel()


def _spelled(vector: Vector, value: float) -> str:
    return f"{value:g}" if vector.levels is None else repr(vector.levels[int(value)])
