"""The map from a table to the rows that a model sees, learnt at fit and then frozen."""

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from leapnet._additive.formula.expansion import Call, check_names, expand
from leapnet._additive.formula.syntax import Formula, parse
from leapnet._additive.formula.variables import Source, Values, Variable
from leapnet._additive.rows import Rows
from leapnet._additive.terms import TERMS, Groups, Smooth, Strata, Term, Training
from leapnet._additive.terms.groups import GroupSet
from leapnet._additive.terms.linear import Linear, LinearTerm, code_terms
from leapnet._additive.terms.smooth import FEWEST_DOTTED_VALUES
from leapnet._additive.uncertainty.gaps import N_COMPLETIONS, Gaps, completions, vectors_of
from leapnet._additive.uncertainty.input_model import MOST_INPUTS, Conditional, Score
from leapnet._data.columns import Table, check_aligned
from leapnet._data.features import Encoding
from leapnet._data.labels import respelled
from leapnet._data.limits import check_n_cells
from leapnet._data.messages import listing, warn
from leapnet._data.vectors import Vector
from leapnet._io.tree import Record, pick
from leapnet._threads import one_blas_thread
from leapnet._typing import Booleans, Floats, Integers

# Beyond one for each variable: those of levels, interactions and the other terms.
MAX_COLUMNS = 6000


def parse_formula(text: str | None, response: bool = False) -> Formula:
    """Check a formula's syntax. None stands for every column; ``response`` marks a regression's."""
    return parse(text, [kind for kind in TERMS if kind.isidentifier()], response)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the search for cycles, which would double the time that a wide table's tuples take."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True, eq=False)
class Design:
    """A formula's terms, with all that they learnt from the training rows.

    Attributes
    ----------
    columns : tuple of str
        The table's columns that are used, in its order.
    encoding : Encoding or None
        Reads those that hold ``variables``, in their own units.
    linear : Linear
        The linear terms.
    terms : tuple of Term
        All others, as written.
    array_width : int or None
        The number of columns at fit, if they had no names.
    has_intercept : bool
        Without one, the linear columns are not centred.
    n_gaps : dict
        In the training rows, by column.
    input_model : tuple of Conditional, or None
        Draws each column's gaps. Without one, they get typical values.
    gaps : Gaps or None
        The training rows, until they are imputed.
    """

    columns: tuple[str, ...]
    encoding: Encoding | None
    variables: tuple[Variable, ...]
    linear: Linear
    terms: tuple[Term, ...]
    array_width: int | None
    has_text_names: bool
    has_intercept: bool = True
    n_gaps: dict[str, int] = field(default_factory=dict)
    input_model: tuple[Conditional, ...] | None = None
    gaps: Gaps | None = None

    @classmethod
    @_without_collections()
    def fit(
        cls,
        formula: str | None,
        X: Any,
        *,
        response: bool = False,
        exclude: Collection[str] = (),
        unswept: Collection[str] = (),
        weight: Floats | None = None,
        portion: Floats | float = 1.0,
        marker: Floats | None = None,
        n_events: float = 0.0,
        trust: Collection[str] = (),
        draws_gaps: bool = True,
        **reading: Any,
    ) -> tuple[Self, Rows]:
        """Learn the design, and return it with the training rows.

        ``exclude`` names the outcome's columns, beside those of a left side, which ``response``
        allows. No dot takes those or the ``unswept``. Rows of weight 0 have no say, and are zeros.
        A row that is only a ``portion`` of a subject has that much say. ``marker`` and
        ``n_events`` are as in :class:`Training`, and the rest goes to :meth:`Encoding.fit`.
        """
        parsed, table = parse_formula(formula, response), Table(X)
        if not table.n_rows:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        check_aligned(X=range(table.n_rows), sample_weight=weight)
        parsed, exclude = parsed.respelled(table.names), respelled(exclude, table.names)
        left = respelled(parsed.left.columns if parsed.left else (), table.names)
        # The number of trials may be an input too, though no dot takes it.
        check_names(parsed, table.names, [*exclude, *left[:1]])
        weight = np.ones(table.n_rows) if weight is None else weight
        source = Source(parsed, X, table, weight)
        unswept = [*exclude, *left, *respelled(unswept, table.names)]
        inputs = [table.names[position] for position in table.others(unswept)]
        calls = expand(parsed, inputs, source.n_numbers, FEWEST_DOTTED_VALUES)
        with one_blas_thread():
            encoding, values = source.read(calls, MAX_COLUMNS, trust, is_final=False, **reading)
            say = weight * portion
            of_gaps = _read_gaps(encoding, values, table, weight, say, draws_gaps)
            size = float(say.sum())
            marker = np.zeros(table.n_rows) if marker is None else marker
            data = Training(parsed, source, values, say / size, size, marker, trust, n_events)
            coded, terms = _learn(calls, data)
            rest = _evaluate(terms, values)
            used = {v.column for v in values.variables}.union(*(t.variables for t in terms))
            # A smooth works on ranks, to which a few extreme values are no matter.
            trust = [*trust, *(term.variables[0] for term in terms if isinstance(term, Smooth))]
            linear, columns = Linear.fit(
                coded, values, encoding, say, rest["stratum"], trust, parsed.has_intercept
            )
        design = cls(
            columns=tuple(name for name in table.names if name in used),
            **of_gaps,
            variables=values.variables,
            linear=linear,
            terms=terms,
            array_width=None if table.is_named else len(table.names),
            has_text_names=table.has_text_names,
            has_intercept=parsed.has_intercept,
        )
        rows = _joined(columns, rest)
        for part in (rows.inputs, rows.varying) if values.counted is not None else ():
            part[weight == 0] = 0
        return design if design.gaps is None else design._with_input_model(rows), rows

    def transform(self, X: Any, *, needs_groups: bool = True, seen: Any = None) -> Rows:
        """Make new rows. Columns are matched by name, and others are ignored.

        Unless it ``needs_groups``, a column of groups may be absent, and its rows' groups are new.
        If ``X`` has a column set to some value, its gaps are drawn given the table as ``seen``.
        """
        table, absent = Table(X), set[str]()
        if not needs_groups and table.is_named:
            absent = {c for term in self.groups for c in term.columns if not table.has(c)}
            absent -= {c for t in self.terms if not isinstance(t, Groups) for c in t.variables}
            absent -= {variable.column for variable in self.variables}
        present = [column for column in self.columns if column not in absent]
        positions = dict(zip(present, self._locate(table, present), strict=True))
        encoded, is_gap = self._encoded(X, table, positions)

        def vector(name: str) -> Vector:
            return table.column(positions[name])

        if self.input_model is None or not len(own := np.flatnonzero(is_gap.any(axis=1))):
            return self.rows_of(encoded, vector, absent)
        known = encoded, is_gap
        if seen is not None:
            other = Table(seen)
            known = self._encoded(
                seen, other, dict(zip(present, self._locate(other, present), strict=True))
            )

        def rows_of(values: Floats, some: Integers) -> Rows:
            return self.rows_of(values, vectors_of(vector, own[some]), absent)

        assert self.encoding is not None
        places = self.encoding.places
        drawn = completions(self.input_model, places, known[0][own], known[1][own], rows_of)
        is_drawn = np.repeat(is_gap[own], [p.stop - p.start for p in places], axis=1)[:, None]
        drawn = np.where(is_drawn, drawn, encoded[own, None]).reshape(-1, encoded.shape[1])
        each = rows_of(drawn, np.arange(len(drawn)) // N_COMPLETIONS)
        rows, deviations = self.rows_of(encoded, vector, absent), np.empty(len(encoded), object)
        for name in ("varying", "slopes", "inputs"):
            values = getattr(each, name).reshape(len(own), N_COMPLETIONS, -1)
            getattr(rows, name)[own] = values.mean(axis=1)
        for row, own_values in zip(own, values, strict=True):
            deviations[row] = own_values - rows.inputs[row]
        return replace(rows, deviations=deviations)

    def rows_of(
        self, encoded: Floats, vector: Callable[[str], Vector], absent: Collection[str] = ()
    ) -> Rows:
        """Make the rows of encoded variables, which may be overwritten, and of other columns."""
        values = Values(self.variables, encoded, vector)
        with one_blas_thread():
            rest = _evaluate(self.terms, values, absent)
        return _joined(self.linear.columns(values), rest)

    def require_effects(self) -> None:
        """Refuse to show effects that rest on typical values in the gaps."""
        if self.encoding and self.encoding.imputed and self.input_model is None:
            raise ValueError(
                f"Effects would be biased, since the gaps in {listing(self.n_gaps)} hold typical "
                "values. This fit only predicts. To average over the gaps, use one hidden unit "
                f"and at most {MOST_INPUTS} inputs with two rows for each."
            )

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each linear column."""
        return self.linear.names

    @property
    def references(self) -> dict[str, str]:
        """The reference level of each categorical variable."""
        return {v.label: v.levels[0] for v in self.variables if v.levels is not None}

    @property
    def groups(self) -> list[Groups]:
        """The group terms."""
        return [term for term in self.terms if isinstance(term, Groups)]

    @cached_property
    def group_sets(self) -> list[GroupSet]:
        """The group terms, in sets whose effects are correlated."""
        return GroupSet.all_of(self.groups)

    @cached_property
    def strata(self) -> tuple[str, ...]:
        """The label of each stratum."""
        return next((term.labels for term in self.terms if isinstance(term, Strata)), ())

    @cached_property
    def flexible(self) -> dict[Term, slice]:
        """The terms with columns, and where those lie among the inputs or in ``varying``."""
        places: dict[Term, slice] = {}
        for slot, start in (("inputs", len(self.names)), ("varying", 0)):
            terms = [term for term in self.terms if term.slot == slot]
            ends = pairwise(accumulate((term.size for term in terms), initial=start))
            places |= {term: slice(*place) for term, place in zip(terms, ends, strict=True)}
        return places

    @cached_property
    def trends(self) -> dict[Smooth, int]:
        """For each smooth, the linear column to whose coefficient its slope counts."""
        starts = {term.factors: term.columns.start for term in self.linear.terms}
        return {t: starts[t.feature.variable,] for t in self.terms if isinstance(t, Smooth)}

    def fitted_attributes(self) -> dict[str, Any]:
        """Return what scikit-learn expects an estimator to say about its inputs."""
        names = {"feature_names_in_": np.array(self.columns, dtype=object)}
        return {"n_features_in_": len(self.columns)} | (names if self.has_text_names else {})

    def record(self) -> Record:
        """Return plain values and arrays, for a file."""
        return pick(self, "columns", "array_width", "has_text_names", "has_intercept", "n_gaps") | {
            "input_model": self.input_model and list(map(asdict, self.input_model)),
            "encoding": self.encoding and self.encoding.record(),
            "variables": [tuple(variable) for variable in self.variables],
            "linear": self.linear.record(),
            "terms": [term.record() for term in self.terms],
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Rebuild a design, without reading its formula again."""
        terms = [dict(term) for term in record["terms"]]
        model = [own | {"score": Score(**own["score"])} for own in record.get("input_model") or ()]
        fields: Record = record | {
            "input_model": tuple(Conditional(**own) for own in model) or None,
            "encoding": record["encoding"] and Encoding(**record["encoding"]),
            "variables": tuple(Variable(*variable) for variable in record["variables"]),
            "linear": Linear.from_record(record["linear"]),
            "terms": tuple(TERMS[term.pop("kind")].from_record(term) for term in terms),
        }
        return cls(**fields)

    @one_blas_thread()
    def _with_input_model(self, rows: Rows) -> Self:
        """Choose the form of each column's distribution, and fit it unless there are gaps."""
        assert self.gaps is not None and self.encoding is not None
        index = {name: k for k, name in enumerate(self.encoding.columns)}
        is_own = np.zeros((len(index), rows.inputs.shape[1]), dtype=bool)
        places = [(term.variables, term.columns) for term in self.linear.terms]
        places += [(t.variables, place) for t, place in self.flexible.items() if t.slot == "inputs"]
        for names, place in places:
            is_own[[index[name] for name in names], place] = True
        is_bounded = np.isin(list(index), [v.column for v in self.variables if v.is_derived])
        forms = self.gaps.forms(rows := rows.take(self.gaps.positions), is_own, is_bounded)
        if self.gaps.columns:
            return replace(self, input_model=forms)
        return replace(self, input_model=self.gaps.fitted(forms, rows), gaps=None)

    def _encoded(self, X: Any, table: Table, positions: dict[str, int]) -> tuple[Floats, Booleans]:
        """Return a table's variables, and where it has gaps to draw."""
        none = np.zeros((table.n_rows, 0), dtype=bool)
        if (encoding := self.encoding) is None:
            return none.astype(float), none
        own = [positions[name] for name in encoding.columns]
        if table.is_named != encoding.is_named or (table.is_named and self.array_width):
            X = dict(zip(encoding.columns, table.columns(own), strict=True))
        return encoding.transform(X), none if self.input_model is None else _gaps(table, own)

    def _locate(self, table: Table, columns: Sequence[str]) -> list[int]:
        if self.array_width is None:
            return table.locate(columns, by_name=True, had_text_names=self.has_text_names)
        all_names = [f"x{index}" for index in range(self.array_width)]
        positions = table.locate(all_names, by_name=False, had_text_names=False)
        return [positions[int(name.removeprefix("x"))] for name in columns]


def _gaps(table: Table, positions: Sequence[int]) -> Booleans:
    return np.column_stack([vector.gaps() for vector in table.columns(positions)])


def _read_gaps(
    encoding: Encoding | None,
    values: Values,
    table: Table,
    weight: Floats,
    say: Floats,
    draws_gaps: bool,
) -> dict[str, Any]:
    """Fill the training rows' gaps, and return the design's fields that tell of them."""
    if encoding is None or encoding.fill is None or not encoding.columns:
        return {"encoding": encoding}
    rows, place = np.flatnonzero(weight), {name: k for k, name in enumerate(table.names)}
    is_gap = _gaps(table, [place[name] for name in encoding.columns])[rows]
    counts = zip(encoding.columns, is_gap.sum(axis=0).tolist(), strict=True)
    found: dict[str, Any] = {"n_gaps": {name: count for name, count in counts if count}}
    if not draws_gaps or values.encoded.shape[1] > min(MOST_INPUTS, len(rows) / 2):
        if found["n_gaps"]:
            warn(
                f"The gaps in {listing(found['n_gaps'])} were imputed with typical values, since "
                "this model cannot average over them. It predicts, but its effects are not shown."
            )
        return found | {"encoding": replace(encoding, is_final=True)}
    counted = weight[rows], say[rows], rows
    gaps = Gaps(values.encoded[rows], encoding.places, is_gap, *counted, values.vector)
    values.encoded[rows] = (gaps := gaps.roughly_filled()).encoded
    return found | {"encoding": encoding, "gaps": gaps}


def _learn(calls: Sequence[Call], data: Training) -> tuple[list[LinearTerm], tuple[Term, ...]]:
    """Return the linear terms and the others. Too many columns are refused before any is made."""
    formula, width = data.formula, 0

    def count(n_columns: int, call: Call) -> None:
        nonlocal width
        if (width := width + n_columns) > MAX_COLUMNS + len(data.values.variables):
            raise formula.too_wide(call.at, MAX_COLUMNS)

    linear_calls = [call for call in calls if call.kind == "linear"]
    linear = code_terms(linear_calls, data, count, formula.has_intercept)
    terms: dict[str, Term] = {}
    for call in calls[len(linear) :]:
        if (learnt := TERMS[call.kind].learn(call, data)) is None:
            if formula.is_auto:
                continue
            need = TERMS[call.kind].need
            raise formula.error(call.at, f"{call.label} needs {need}. Use a linear term instead.")
        for term in learnt if isinstance(learnt, Sequence) else [learnt]:
            if terms.setdefault(term.name, term) is not term:
                advice = "Drop one" if term.slot == "groups" else "Name the columns of one"
                raise formula.error(call.at, f"There are two terms {term.name}. {advice}.")
            count(term.size * (term.slot != "groups"), call)
    check_n_cells(len(data.share), width, n_copies=2)  # The kernels keep one of their own.
    return linear, tuple(terms.values())


def _evaluate(
    terms: Sequence[Term], values: Values, absent: Collection[str] = ()
) -> dict[str, Any]:
    """Return the arguments of :class:`Rows`, with a list of the inputs that are not linear."""
    slots: dict[str, Any] = {
        name: [] for name in ("inputs", "varying", "offset", "stratum", "groups")
    }
    for term in terms:
        if isinstance(term, Groups) and any(column in absent for column in term.columns):
            slots[term.slot].append(term.unknown(values))
        else:
            slots[term.slot].append(term.evaluate(values))
    none = Rows.plain(values.encoded)
    groups, slopes, keys = zip(*slots["groups"], strict=True) if slots["groups"] else ((), (), ())
    return slots | {
        "varying": np.hstack([none.varying, *slots["varying"]]),
        "offset": np.sum(slots["offset"], axis=0) if slots["offset"] else None,
        "stratum": next(iter(slots["stratum"]), None),
        "groups": np.column_stack([none.groups, *groups]),
        "slopes": np.column_stack([none.slopes, *slopes]),
        "new_groups": np.column_stack(keys) if np.any(keys) else None,
    }


def _joined(linear: Floats, rest: dict[str, Any]) -> Rows:
    inputs = np.hstack([linear, *rest["inputs"]]) if rest["inputs"] else linear
    rest["inputs"] = np.ascontiguousarray(inputs)
    return Rows(**rest)
