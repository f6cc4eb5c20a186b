"""Fitting a design: what each of a formula's terms learns from the training rows."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from leapnet._data.columns import Table
from leapnet._data.features import Encoding
from leapnet._data.formula.bases import TUNING, Basis, BasisBuilder
from leapnet._data.formula.layout import BasisTerm, GroupTerm, LinearTerm, VaryingTerm
from leapnet._data.formula.linear import Product, code_terms, linear_columns
from leapnet._data.formula.strata import Strata, aliased_within
from leapnet._data.formula.syntax import Formula, spelled
from leapnet._data.formula.terms import Term, expand
from leapnet._data.formula.variables import Source, locate_variables
from leapnet._data.messages import is_trusted, listing, warn
from leapnet._data.moments import aliased_columns, center_and_scale
from leapnet._data.oddities import warn_of_gross_errors
from leapnet._data.targets import read_groups
from leapnet._typing import Booleans, Floats, Integers

MAX_COLUMNS = 10_000


class Learner:
    """Learns a design from the training rows.

    Attributes
    ----------
    fields : dict
        The arguments of ``Design``, but for the formula's text.
    values, linear, stratum, groups
        What it read on the way, from which the training rows are made.
    """

    def __init__(
        self,
        formula: Formula,
        table: Table,
        exclude: Collection[str],
        weight: Floats,
        missing: str,
        unseen: str,
        trust: Collection[str],
    ) -> None:
        self.formula, self.table, self.weight = formula, table, weight
        self.trust = trust
        self.counted = None if weight.all() else weight > 0
        self.source = Source(formula, table, weight)
        self.terms = expand(
            formula,
            [table.names[index] for index in table.others(exclude)],
            lambda column: self.source.n_numbers(column) >= TUNING.values_for_dotted_smooth,
        )
        symbols = dict.fromkeys(s for term in self.of_kind("linear", "|") for s in term.symbols)
        self.index = {symbol: position for position, symbol in enumerate(symbols)}
        self.n_columns = 0
        # Plain columns that outnumber the rows are fitted in their span, so they do not count.
        has_dotted = any(term.dotted for term in self.of_kind("s", "net", "tv"))
        self.n_free = len(symbols) if len(symbols) > table.n_rows and not has_dotted else 0

        encoding, encoded = self.read_inputs(missing, unseen)
        self.variables = locate_variables(list(symbols), encoding) if encoding else ()
        self.values = [variable.values(encoded, self.counted) for variable in self.variables]
        crossed = {c: self.source.filled(c) for t in self.of_kind("strata") for c in _columns(t)}
        self.stratum: Integers | None
        strata, self.stratum = Strata.fit(crossed, weight) if crossed else (None, None)
        groups = [self.group(term) for term in self.of_kind("|")]
        self.groups = [codes for _, codes in groups]
        linear_terms, products = self.linear_terms()
        self.linear = linear_columns(products, self.variables, self.values, table.n_rows)

        used = {column for term in self.terms for column in (term.group, *_columns(term))}
        self.fields: dict[str, Any] = {
            "columns": tuple(name for name in table.names if name in used),
            "encoding": encoding,
            "variables": self.variables,
            "linear": tuple(linear_terms),
            "products": tuple(products),
            "groups": tuple(term for term, _ in groups),
            "stratification": strata,
            "offsets": tuple(term.symbols[0] for term in self.of_kind("offset")),
            "offset_is_duration": tuple(
                self.source.raw(term.symbols[0].column).is_duration
                for term in self.of_kind("offset")
            ),
            "array_width": None if table.is_named else len(table.names),
            "has_text_names": table.has_text_names,
        }
        self.fields |= self.describe_linear(products, encoding)
        self.fields |= self.describe_bases(
            linear_terms, self.fields["center"], self.fields["scale"]
        )

    def describe_linear(
        self, products: Sequence[Product], encoding: Encoding | None
    ) -> dict[str, Any]:
        names = tuple(name for product in products for name in product.names(self.variables))
        center, scale, constant = center_and_scale(self.linear, self.weight)
        if self.stratum is not None:
            aliased = aliased_within(
                self.stratum, (self.linear - center) / scale, self.weight, constant
            )
        elif encoding is not None and names == encoding.names:
            aliased = encoding.aliased
        else:
            aliased = aliased_columns(self.linear, self.weight, center, scale, constant)
        _warn_of_redundancy(names, constant | aliased, encoding)
        # A smooth works on ranks, to which a few extreme values are no matter.
        smoothed = {term.symbols[0].column for term in self.of_kind("s")}
        checked = [None if x in smoothed or is_trusted([x], self.trust) else x for x in names]
        warn_of_gross_errors(checked, self.linear, self.weight, center, scale)
        return {
            "names": names,
            "center": center,
            "scale": scale,
            "constant": constant,
            "aliased": aliased,
        }

    def describe_bases(
        self, linear: Sequence[LinearTerm], center: Floats, scale: Floats
    ) -> dict[str, Any]:
        kept = slice(None) if self.counted is None else self.counted
        values, weight = [x[kept] for x in self.values], self.weight[kept]
        builder = BasisBuilder(values, weight)
        bases = self.bases(builder, self.of_kind("s", "net"), len(center))
        varying = self.bases(builder, self.of_kind("tv"), 0)
        starts, share, trends = (
            {t.label: t.columns.start for t in linear},
            weight / weight.sum(),
            [],
        )
        for term, place, basis in bases:
            if term.kind == "s":
                own = starts[term.symbols[0].label]
                line = (self.linear[kept, own] - center[own]) / scale[own]
                trends.append((own, place, (share * line) @ basis.columns(values)))
        return {
            "bases": tuple(BasisTerm(t.label, t.kind, place, _columns(t)) for t, place, _ in bases),
            "varying": tuple(VaryingTerm(t.label, place, _columns(t)) for t, place, _ in varying),
            "basis_makers": tuple(basis for _, _, basis in bases),
            "varying_makers": tuple(basis for _, _, basis in varying),
            "trends": tuple(trends),
        }

    def of_kind(self, *kinds: str) -> list[Term]:
        return [term for term in self.terms if term.kind in kinds]

    def factors(self, term: Term) -> tuple[int, ...]:
        return tuple(self.index[symbol] for symbol in term.symbols)

    def read_inputs(self, missing: str, unseen: str) -> tuple[Encoding | None, Floats]:
        places = {c: term.at for term in self.of_kind("linear", "|") for c in _columns(term)}
        vectors = {name: self.source.vector(name) for name in self.table.names if name in places}
        if not vectors:
            return None, np.empty((self.table.n_rows, 0))
        width = 0
        for name, vector in vectors.items():
            # Refuse before the indicators take up the memory. The encoding limits plain text.
            width += len(np.unique(vector.values)) - 1 if vector.declared else 1
            self.check_width(width, places[name])
        return Encoding.fit(
            vectors,
            weight=self.weight,
            missing=missing,
            unseen=unseen,
            trust=[*self.trust, *self.source.declared],  # C(x) says that x is categories.
            standardize=False,
        )

    def count_columns(self, width: int, at: int) -> None:
        self.n_columns += width
        self.check_width(self.n_columns, at)

    def check_width(self, width: int, at: int) -> None:
        if width > MAX_COLUMNS + self.n_free:
            raise self.formula.error(
                at,
                f"The terms need more than {MAX_COLUMNS:,} columns. Use fewer interactions and "
                "smooths, ridge(.) alone for very many inputs, and (1 | g) or strata(g) for a "
                "column with many levels.",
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
                need = "two or more inputs that vary apart, and clearly more rows than inputs"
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
        codes, levels = read_groups(self.source.filled(term.group), "group", weight=self.weight)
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
            "Some of the formula's columns are constant, or linear in earlier ones and any strata: "
            f"{listing(found, 12)}. The data cannot tell their own effects. Write a * b for a:b, "
            "merge levels whose combinations have no rows, or drop the term."
        )
