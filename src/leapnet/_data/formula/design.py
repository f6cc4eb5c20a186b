"""The map from a table to the columns of a formula's terms, learnt at fit and then frozen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import blake2b
from typing import Any

import numpy as np

from leapnet._data.columns import Table, check_aligned
from leapnet._data.features import Encoding, check_policies
from leapnet._data.formula.bases import Basis, Feature, Layer
from leapnet._data.formula.layout import BasisTerm, GroupTerm, LinearTerm, Rows, VaryingTerm
from leapnet._data.formula.learning import Learner
from leapnet._data.formula.linear import Product, linear_columns, prior_basis
from leapnet._data.formula.strata import Strata
from leapnet._data.formula.syntax import parse
from leapnet._data.formula.terms import Symbol, check_names
from leapnet._data.formula.variables import Variable, logarithm
from leapnet._data.labels import as_read, label_text, respelled
from leapnet._data.targets import match_groups, read_numbers
from leapnet._data.vectors import Vector, check_same_kind
from leapnet._io.tree import Record, pick
from leapnet._threads import one_blas_thread
from leapnet._typing import Booleans, Floats, Integers


@dataclass(frozen=True, eq=False)
class Design:
    """A formula's terms, with all that they learnt from the training rows.

    Attributes
    ----------
    columns : tuple of str
        The source columns used, in the table's order.
    encoding : Encoding or None
        Reads those that are inputs, in their own units.
    names, center, scale, constant, aliased
        Per linear column, as in :class:`Encoding`. A column is also aliased if it is linear in
        earlier ones and the strata.
    linear, bases, varying, groups : tuple
        The terms of each kind.
    products, basis_makers, varying_makers : tuple
        How the columns of the first three kinds are made from ``variables``.
    trends : tuple
        For each smooth: its linear column, its own columns, and their slopes on the linear one.
    array_width : int or None
        The number of columns at fit, if they had no names.
    offset_is_duration : tuple of bool
        Per offset: its column held durations.
    """

    formula: str
    columns: tuple[str, ...]
    encoding: Encoding | None
    names: tuple[str, ...]
    center: Floats
    scale: Floats
    constant: Booleans
    aliased: Booleans
    linear: tuple[LinearTerm, ...]
    bases: tuple[BasisTerm, ...]
    varying: tuple[VaryingTerm, ...]
    groups: tuple[GroupTerm, ...]
    stratification: Strata | None
    offsets: tuple[Symbol, ...]
    variables: tuple[Variable, ...]
    products: tuple[Product, ...]
    basis_makers: tuple[Basis, ...]
    varying_makers: tuple[Basis, ...]
    trends: tuple[tuple[int, slice, Floats], ...]
    array_width: int | None
    has_text_names: bool
    offset_is_duration: tuple[bool, ...] = ()

    @classmethod
    def fit(
        cls,
        formula: str,
        X: Any,
        *,
        exclude: Collection[str] = (),
        weight: Floats | None = None,
        missing: str = "error",
        unseen: str = "error",
        trust: Collection[str] = (),
    ) -> tuple["Design", Rows]:
        """Learn the design, and return it with the training rows.

        ``exclude`` names the outcome's columns. Rows of weight 0 have no say, and are zeros.
        """
        parsed = parse(formula)
        check_policies(missing, unseen)
        table = Table(X)
        if not table.n_rows:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        check_aligned(X=range(table.n_rows), sample_weight=weight)
        parsed, exclude = parsed.respelled(table.names), respelled(exclude, table.names)
        check_names(parsed, table.names, exclude)
        weight = np.ones(table.n_rows) if weight is None else weight
        with one_blas_thread():
            learner = Learner(parsed, table, exclude, weight, missing, unseen, trust)
            design = cls(formula=formula, **learner.fields)
        vectors = {column: learner.source.filled(column) for column, _ in design.offsets}
        offset = _offset(design.offsets, vectors, learner.counted)
        rows = design._rows(learner.linear, learner.values, offset, learner.stratum, learner.groups)
        for columns in (rows.inputs, rows.varying):
            columns[weight == 0] = 0
        return design, rows

    def transform(self, X: Any) -> Rows:
        """Make new rows. Columns are matched by name, and others are ignored."""
        table = Table(X)
        vectors = dict(zip(self.columns, table.columns(self._locate(table)), strict=True))
        for (column, _), was_duration in zip(self.offsets, self.offset_is_duration, strict=False):
            check_same_kind(vectors[column], was_duration)
        values = []
        if self.encoding is not None:
            encoded = self.encoding.transform(vectors)
            values = [variable.values(encoded) for variable in self.variables]
        groups = [match_groups(vectors[term.column], term.levels, "group") for term in self.groups]
        rows = self._rows(
            linear_columns(self.products, self.variables, values, table.n_rows),
            values,
            _offset(self.offsets, vectors, None),
            self.stratification.match(vectors) if self.stratification else None,
            groups,
        )
        if not (is_new := rows.groups < 0).any():
            return rows
        keys = [_label_keys(vectors[t.column], is_new[:, k]) for k, t in enumerate(self.groups)]
        return replace(rows, new_groups=np.column_stack(keys))

    def rows_at(self, columns: Mapping[str, Floats]) -> Rows:
        """Make rows from some encoded columns, in their own units, for contrasts between them.

        The other columns are ones, there is no offset or stratum, and every group is the first.
        """
        n_rows, values = len(next(iter(columns.values()))), []
        for variable in self.variables:
            own = columns.get(variable.column)
            if own is None:
                own = np.ones((n_rows, variable.place.stop - variable.place.start))
            values.append(np.log(own) if variable.is_log else own)
        linear = linear_columns(self.products, self.variables, values, n_rows)
        return self._rows(
            linear, values, None, None, [np.zeros(n_rows, np.intp)] * len(self.groups)
        )

    @property
    def source(self) -> tuple[str, ...]:
        """The label of the term behind each linear column."""
        return tuple(term.label for term in self.linear for _ in self.names[term.columns])

    @property
    def references(self) -> dict[str, str]:
        """The reference level of each categorical variable."""
        return {v.label: v.levels[0] for v in self.variables if v.levels is not None}

    @property
    def strata(self) -> tuple[str, ...]:
        """The label of each stratum."""
        return self.stratification.labels if self.stratification else ()

    @property
    def strata_columns(self) -> tuple[str, ...]:
        """The columns that the strata cross."""
        return self.stratification.columns if self.stratification else ()

    @property
    def trend(self) -> Floats:
        """The map from all weights to each linear coefficient plus the slope of its smooth."""
        trend = np.eye(len(self.names), self.bases[-1].columns.stop if self.bases else None)
        for column, smooth, slopes in self.trends:
            trend[column, smooth] = slopes
        return trend

    def prior_basis(
        self, inputs: Floats, weight: Floats | None, fixed: Collection[str] = ()
    ) -> tuple[Floats, Integers]:
        """Return ``B``, for linear coefficients ``B @ u`` with ``u`` iid, and each ``u``'s term.

        A term's ``u`` are the weights of its whitened columns, less their fit on the terms that
        it contains, so no coding, shift or scale changes the prior of the predictions. The terms
        labelled in ``fixed`` take no part in that, and keep their own columns.
        """
        linear = inputs[:, : len(self.names)]
        with one_blas_thread():
            return prior_basis(self.linear, self.products, linear, weight, frozenset(fixed))

    def fitted_attributes(self) -> dict[str, Any]:
        """Return what scikit-learn expects an estimator to say about its inputs."""
        names = {"feature_names_in_": np.array(self.columns, dtype=object)}
        return {"n_features_in_": len(self.columns)} | (names if self.has_text_names else {})

    def identity(self) -> Record:
        """Return what tells one table and formula from another, beside the encoded rows."""
        record = self.record() | {"encoding": self.encoding and self.encoding.identity()}
        del record["offset_is_duration"]
        return record

    def record(self) -> Record:
        """Return plain values and arrays, for a file."""
        return {
            **pick(self, *_PLAIN, "offset_is_duration"),
            **{name: [asdict(part) for part in getattr(self, name)] for name in _PARTS},
            "encoding": self.encoding and self.encoding.record(),
            "stratification": self.stratification and asdict(self.stratification),
            "offsets": [tuple(symbol) for symbol in self.offsets],
        }

    @classmethod
    def from_record(cls, record: Record) -> "Design":
        """Rebuild a design, without reading its formula again."""
        parts: dict[str, Any] = {
            name: tuple(build(**part) for part in record[name]) for name, build in _PARTS.items()
        }
        return cls(
            **{name: record[name] for name in _PLAIN},
            **parts,
            encoding=record["encoding"] and Encoding(**record["encoding"]),
            stratification=record["stratification"] and Strata(**record["stratification"]),
            offsets=tuple(Symbol(*symbol) for symbol in record["offsets"]),
            offset_is_duration=tuple(record.get("offset_is_duration", ())),
        )

    def _locate(self, table: Table) -> list[int]:
        if self.array_width is None:
            return table.locate(self.columns, by_name=True, had_text_names=self.has_text_names)
        all_names = [f"x{index}" for index in range(self.array_width)]
        positions = table.locate(all_names, by_name=False, had_text_names=False)
        return [positions[int(name.removeprefix("x"))] for name in self.columns]

    def _rows(
        self,
        linear: Floats,
        values: Sequence[Floats],
        offset: Floats | None,
        stratum: Integers | None,
        groups: Sequence[Integers],
    ) -> Rows:
        linear -= self.center
        linear /= self.scale
        linear[:, self.constant] = 0
        with one_blas_thread():
            bases = [basis.columns(values) for basis in self.basis_makers]
            varying = [basis.columns(values) for basis in self.varying_makers]
        none = Rows.plain(linear)
        slopes = np.ones((len(linear), len(groups)))
        plain = {v.column: x for v, x in zip(self.variables, values, strict=True) if not v.is_log}
        for index, term in enumerate(self.groups):
            if term.slope is not None:
                slopes[:, index] = plain[term.slope][:, 0] / term.scale
        return Rows(
            inputs=np.ascontiguousarray(np.hstack([linear, *bases])) if bases else linear,
            varying=np.hstack([none.varying, *varying]),
            offset=offset,
            stratum=stratum,
            groups=np.column_stack([none.groups, *groups]),
            slopes=slopes,
        )


def _basis(features: Sequence[Record], layer: Record | None) -> Basis:
    return Basis(tuple(Feature(**part) for part in features), Layer(**layer) if layer else None)


_PLAIN = (
    *("formula", "columns", "names", "center", "scale", "constant", "aliased", "trends"),
    *("array_width", "has_text_names"),
)
_PARTS: dict[str, Any] = {
    "linear": LinearTerm,
    "bases": BasisTerm,
    "varying": VaryingTerm,
    "groups": GroupTerm,
    "variables": Variable,
    "products": Product,
    "basis_makers": _basis,
    "varying_makers": _basis,
}


def _label_keys(vector: Vector, wanted: Booleans) -> Integers:
    """Return a hash of the wanted rows' labels. As in matching, 12 is 12.0 but not "12"."""
    labels = vector.as_labels()
    assert labels.levels is not None
    keys = np.zeros(len(labels.levels), dtype=np.int64)
    for code in np.unique(labels.values[wanted]):
        label = as_read(labels.levels[code])
        text = ascii((isinstance(label, str), label_text(label)))
        keys[code] = int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "little")
    return keys[labels.values]


def _offset(
    symbols: Sequence[Symbol], vectors: Mapping[str, Vector], counted: Booleans | None
) -> Floats | None:
    parts = []
    for column, is_log in symbols:
        values = read_numbers(vectors[column], "offset")
        parts.append(logarithm(values, column, counted) if is_log else values)
    return np.sum(parts, axis=0) if parts else None
