"""The map from a table to the columns of a formula's terms, learnt at fit and then frozen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._data.columns import Table, check_aligned
from leapnet._data.features import Encoding, check_policies
from leapnet._data.formula.bases import TUNING, Basis, BasisBuilder, Feature, Layer
from leapnet._data.formula.linear import LinearTerm, Product, code_terms, prior_basis
from leapnet._data.formula.strata import Strata
from leapnet._data.formula.syntax import Formula, parse, spelled
from leapnet._data.formula.terms import Symbol, Term, check_names, expand
from leapnet._data.formula.variables import Source, Variable, as_column, locate_variables, logarithm
from leapnet._data.messages import listing, warn
from leapnet._data.moments import aliased_columns, center_and_scale
from leapnet._data.targets import match_groups, read_groups, read_numbers
from leapnet._data.vectors import Vector
from leapnet._io.tree import Record, pick
from leapnet._threads import one_blas_thread
from leapnet._typing import Booleans, Floats, Integers

MAX_COLUMNS = 10_000


@dataclass(frozen=True, eq=False)
class Rows:
    """What a model needs of each row.

    Attributes
    ----------
    inputs : ndarray of shape (rows, p)
        The standardised linear columns, then the columns of each basis term.
    varying : ndarray of shape (rows, c)
        The columns whose effects change with time.
    offset, stratum : ndarray of shape (rows,), or None
        The sum of the offsets; the position in ``Design.strata``.
    groups, slopes : ndarray of shape (rows, group terms)
        The position in each term's levels, or -1 for a new one; what its effect multiplies.
    """

    inputs: Floats
    varying: Floats
    offset: Floats | None
    stratum: Integers | None
    groups: Integers
    slopes: Floats

    @classmethod
    def plain(cls, inputs: Floats) -> "Rows":
        """Return rows that have only inputs."""
        none = np.empty((len(inputs), 0))
        return cls(inputs, none, None, None, none.astype(np.intp), none)

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Any) -> "Rows":
        """Select rows by a slice, a mask or positions."""
        parts: dict[str, Any] = {k: v if v is None else v[rows] for k, v in vars(self).items()}
        return Rows(**parts)


@dataclass(frozen=True)
class BasisTerm:
    """A run of ``Rows.inputs`` under one precision; ``kind`` is ``"s"`` or ``"net"``."""

    label: str
    kind: str
    columns: slice
    variables: tuple[str, ...]


@dataclass(frozen=True)
class VaryingTerm:
    """A run of ``Rows.varying`` under one precision."""

    label: str
    columns: slice
    variables: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """An effect for each level of ``column``, which multiplies 1 or ``slope / scale``."""

    label: str
    column: str
    levels: NDArray[Any]
    scale: float
    slope: str | None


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
        Per linear column, as in :class:`Encoding`.
    linear, bases, varying, groups : tuple
        The terms of each kind.
    products, basis_makers, varying_makers : tuple
        How the columns of the first three kinds are made from ``variables``.
    trends : tuple
        For each smooth: its linear column, its own columns, and their slopes on the linear one.
    array_width : int or None
        The number of columns at fit, if they had no names.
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
        check_names(parsed, table.names, exclude)
        learner = _Learner(
            parsed, table, exclude, np.ones(table.n_rows) if weight is None else weight
        )
        with one_blas_thread():
            return learner.learn(formula, missing, unseen)

    def transform(self, X: Any) -> Rows:
        """Make new rows. Columns are matched by name, and others are ignored."""
        table = Table(X)
        vectors = dict(zip(self.columns, map(table.column, self._locate(table)), strict=True))
        values = []
        if self.encoding is not None:
            encoded = self.encoding.transform(
                {c: as_column(vectors[c]) for c in self.encoding.columns}
            )
            values = [variable.values(encoded) for variable in self.variables]
        groups = [match_groups(vectors[term.column], term.levels, "group") for term in self.groups]
        return self._rows(
            _linear_columns(self.products, self.variables, values, table.n_rows),
            values,
            _offset(self.offsets, vectors, None),
            self.stratification.match(vectors) if self.stratification else None,
            groups,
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

    def record(self) -> Record:
        """Return plain values and arrays, for a file."""
        return {
            **pick(self, *_PLAIN),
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
        )

    def _locate(self, table: Table) -> list[int]:
        if self.array_width is None and (table.is_named or not self.columns):
            position = {name: index for index, name in enumerate(table.names)}
            if absent := [name for name in self.columns if name not in position]:
                raise ValueError(
                    f"X lacks {len(absent)} of the columns that the formula uses: "
                    f"{listing(absent, 12)}. It has {listing(table.names, 12)}. Add or rename them."
                )
            return [position[name] for name in self.columns]
        width = len(self.columns) if self.array_width is None else self.array_width
        if len(table.names) != width:
            raise ValueError(
                f"X has {len(table.names)} features, but leapnet is expecting {width} features as "
                f"input, of which the formula uses {listing(self.columns)}."
            )
        if self.array_width is not None:
            return [int(name.removeprefix("x")) for name in self.columns]
        if self.has_text_names:
            warn(
                "X does not have valid feature names, so its columns are taken to be "
                f"{listing(self.columns)}, as at fit. Pass a data frame to match them by name."
            )
        return list(range(width))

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


def _linear_columns(
    products: Sequence[Product],
    variables: Sequence[Variable],
    values: Sequence[Floats],
    n_rows: int,
) -> Floats:
    blocks = [product.columns(variables, values) for product in products]
    return np.ascontiguousarray(np.hstack([np.empty((n_rows, 0)), *blocks]))


def _offset(
    symbols: Sequence[Symbol], vectors: Mapping[str, Vector], counted: Booleans | None
) -> Floats | None:
    parts = []
    for column, is_log in symbols:
        values = read_numbers(vectors[column], "offset")
        parts.append(logarithm(values, column, counted) if is_log else values)
    return np.sum(parts, axis=0) if parts else None


class _Learner:
    """The steps of ``Design.fit``, which share the formula, the table and the weights."""

    def __init__(
        self, formula: Formula, table: Table, exclude: Collection[str], weight: Floats
    ) -> None:
        self.formula, self.table, self.weight = formula, table, weight
        self.counted = None if weight.all() else weight > 0
        self.kept = slice(None) if self.counted is None else self.counted
        self.source = Source(formula, table, weight)
        self.terms = expand(
            formula,
            [name for name in table.names if name not in exclude],
            lambda column: self.source.n_numbers(column) >= TUNING.values_for_dotted_smooth,
        )
        symbols = dict.fromkeys(s for term in self.of_kind("linear", "|") for s in term.symbols)
        self.index = {symbol: position for position, symbol in enumerate(symbols)}
        self.variables: tuple[Variable, ...] = ()
        self.values: list[Floats] = []
        self.n_columns = 0

    def learn(self, text: str, missing: str, unseen: str) -> tuple[Design, Rows]:
        encoding = self.read_inputs(missing, unseen)
        linear_terms, products = self.linear_terms()
        names = tuple(name for product in products for name in product.names(self.variables))
        linear = _linear_columns(products, self.variables, self.values, self.table.n_rows)
        center, scale, constant = center_and_scale(linear, self.weight)
        if encoding is not None and names == encoding.names:
            aliased = encoding.aliased
        else:
            aliased = aliased_columns(linear, self.weight, center, scale, constant)
            _warn_of_redundancy(names, constant | aliased, encoding)

        builder = BasisBuilder([x[self.kept] for x in self.values], self.weight[self.kept])
        bases = self.bases(builder, self.of_kind("s", "net"), len(names))
        varying = self.bases(builder, self.of_kind("tv"), 0)
        groups = [self.group(term) for term in self.of_kind("|")]
        used = {c for term in self.terms for c in (term.group, *_columns(term))}
        vectors = {name: self.source.raw(name) for name in self.table.names if name in used}
        crossed = {
            column: vectors[column] for t in self.of_kind("strata") for column in _columns(t)
        }
        strata, stratum = Strata.fit(crossed, self.weight) if crossed else (None, None)
        design = Design(
            formula=text,
            columns=tuple(vectors),
            encoding=encoding,
            names=names,
            center=center,
            scale=scale,
            constant=constant,
            aliased=aliased,
            linear=tuple(linear_terms),
            bases=tuple(BasisTerm(t.label, t.kind, place, _columns(t)) for t, place, _ in bases),
            varying=tuple(VaryingTerm(t.label, place, _columns(t)) for t, place, _ in varying),
            groups=tuple(term for term, _ in groups),
            stratification=strata,
            offsets=tuple(term.symbols[0] for term in self.of_kind("offset")),
            variables=self.variables,
            products=tuple(products),
            basis_makers=tuple(basis for _, _, basis in bases),
            varying_makers=tuple(basis for _, _, basis in varying),
            trends=(),
            array_width=None if self.table.is_named else len(self.table.names),
            has_text_names=self.table.has_text_names,
        )
        offset = _offset(design.offsets, vectors, self.counted)
        rows = design._rows(linear, self.values, offset, stratum, [codes for _, codes in groups])
        if self.counted is not None:
            for columns in (rows.inputs, rows.varying):
                columns[~self.counted] = 0
        return replace(design, trends=self.trends(design, rows.inputs)), rows

    def of_kind(self, *kinds: str) -> list[Term]:
        return [term for term in self.terms if term.kind in kinds]

    def factors(self, term: Term) -> tuple[int, ...]:
        return tuple(self.index[symbol] for symbol in term.symbols)

    def read_inputs(self, missing: str, unseen: str) -> Encoding | None:
        places = {c: term.at for term in self.of_kind("linear", "|") for c in _columns(term)}
        vectors = {name: self.source.vector(name) for name in self.table.names if name in places}
        if not vectors:
            return None
        for name, vector in vectors.items():
            # Refuse before the indicators take up the memory.
            if vector.declared and len(vector.levels) > MAX_COLUMNS:  # type: ignore[arg-type]
                self.count_columns(len(np.unique(vector.values)) - 1, places[name])
                self.n_columns = 0
        encoding, encoded = Encoding.fit(
            {name: as_column(vector) for name, vector in vectors.items()},
            weight=self.weight,
            missing=missing,
            unseen=unseen,
            standardize=False,
        )
        self.variables = locate_variables(list(self.index), encoding)
        self.values = [variable.values(encoded, self.counted) for variable in self.variables]
        return encoding

    def count_columns(self, width: int, at: int) -> None:
        self.n_columns += width
        if self.n_columns > MAX_COLUMNS:
            raise self.formula.error(
                at,
                f"The terms need more than {MAX_COLUMNS:,} columns. Use fewer interactions or "
                "smooths, and (1 | g) or strata(g) for a column with many levels.",
            )

    def linear_terms(self) -> tuple[list[LinearTerm], list[Product]]:
        terms = self.of_kind("linear")
        products = code_terms([self.factors(term) for term in terms], self.variables)
        linear: dict[str, LinearTerm] = {}
        for term, product in zip(terms, products, strict=True):
            if term.label in linear:
                message = f"Two terms would be labelled {term.label!r}. Rename that column."
                raise self.formula.error(term.at, message)
            start = self.n_columns
            self.count_columns(product.width(self.variables), term.at)
            place = slice(start, self.n_columns)
            linear[term.label] = LinearTerm(term.label, place, _columns(term), term.is_ridge)
        return list(linear.values()), products

    def bases(
        self, builder: BasisBuilder, terms: Sequence[Term], start: int
    ) -> list[tuple[Term, slice, Basis]]:
        made: dict[str, tuple[Term, slice, Basis]] = {}
        for term in terms:
            factors, basis = self.factors(term), None
            if term.kind == "tv":
                basis = builder.varying(factors, [symbol in term.dotted for symbol in term.symbols])
                need = "an input that varies"
            elif term.kind == "net":
                basis = builder.network(factors)
                need = "two or more inputs that vary apart, and more rows than inputs"
            else:
                if self.source.n_numbers(term.symbols[0].column) >= TUNING.values_for_smooth:
                    basis = builder.smooth(factors[0])
                need = f"numbers with at least {TUNING.values_for_smooth} different values"
            if basis is None:
                if self.formula.is_auto:
                    continue
                message = f"{term.label} needs {need}. Use a linear term instead."
                raise self.formula.error(term.at, message)
            if term.label in made:
                message = f"There are two terms {term.label}. Name the columns of one."
                raise self.formula.error(term.at, message)
            self.count_columns(basis.width, term.at)
            made[term.label] = term, slice(start, start + basis.width), basis
            start += basis.width
        return list(made.values())

    def group(self, term: Term) -> tuple[GroupTerm, Integers]:
        assert term.group is not None
        codes, levels = read_groups(self.source.raw(term.group), "group", weight=self.weight)
        if not term.symbols:
            return GroupTerm(term.label, term.group, levels, 1.0, None), codes
        (slope,), values = _columns(term), self.values[self.factors(term)[0]]
        if values.shape[1] > 1:
            raise self.formula.error(
                term.at,
                f"A slope needs numbers or two levels, but {spelled(slope)} has "
                f"{values.shape[1] + 1} levels. Give each indicator its own column and term.",
            )
        mean, sd, constant = center_and_scale(values, self.weight)
        scale = float(np.hypot(mean, sd * ~constant)[0]) or 1.0
        return GroupTerm(term.label, term.group, levels, scale, slope), codes

    def trends(self, design: Design, inputs: Floats) -> tuple[tuple[int, slice, Floats], ...]:
        pairs = zip(design.linear, design.products, strict=True)
        column = {product.factors: term.columns.start for term, product in pairs}
        share, trends = self.weight / self.weight.sum(), []
        for term, basis in zip(design.bases, design.basis_makers, strict=True):
            if term.kind == "s":
                own = column[(basis.features[0].variable,)]
                trends.append(
                    (own, term.columns, (share * inputs[:, own]) @ inputs[:, term.columns])
                )
        return tuple(trends)


def _columns(term: Term) -> tuple[str, ...]:
    return tuple(dict.fromkeys(symbol.column for symbol in term.symbols))


def _warn_of_redundancy(
    names: Sequence[str], is_redundant: Booleans, encoding: Encoding | None
) -> None:
    """Report the redundant columns that the encoding has not reported already."""
    found = [name for name, flag in zip(names, is_redundant, strict=True) if flag]
    if encoding is not None:
        reported = set(np.array(encoding.names, dtype=object)[encoding.constant | encoding.aliased])
        found = [name for name in found if name not in reported]
    if found:
        warn(
            f"Some of the formula's columns are constant or linear in earlier ones: "
            f"{listing(found, 12)}. The data cannot tell their own effects. Write a * b for a:b, "
            "merge levels whose combinations have no rows, or drop the term."
        )
