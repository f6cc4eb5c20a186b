"""The priors of a formula's terms, as plain data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple, Self

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.linear_prior import Steps, term_basis
from leapnet._additive.span import Span
from leapnet._additive.terms import Groups
from leapnet._additive.terms.linear import LinearTerm
from leapnet._data.contrasts import Contrasts
from leapnet._data.limits import check_n_wide_inputs
from leapnet._data.messages import listing
from leapnet._io.tree import Record, pick
from leapnet._typing import Floats, Integers
from leapnet.priors import Gamma, HalfT, Normal

FIXED = -1
_RIDGE_RATE = 0.01
# What a dot sweeps in keeps the weak prior down to the first number of events for each column. From
# the second on, the columns' prior variances add up to about one. The rate is geometric between.
_ENOUGH_EVENTS, _TOO_FEW_EVENTS, _WEAK_RATE = 2.5, 1.25, 1.5
# Its categories, such as a treatment, are spared if they have so many events for each column.
_EVENTS_TO_SPARE = 10
# The prior sd of the predictor's mean, where a category's levels stand in for the intercept.
_LEVEL_SD = 10.0

Prior = Normal | Gamma | HalfT


class PriorOptions(NamedTuple):
    """What the user asks for.

    Attributes
    ----------
    shared : Gamma or Normal
        On the precision of the linear terms, or with a mean of 0 on their standardised weights.
    is_ard : bool
        Whether each of them has a precision of its own.
    named : mapping
        The priors of single terms.
    n_events : float
        The events, or the rows of a real outcome. If they are too few for the columns that a dot
        sweeps in, those are shrunk. Infinity keeps them under ``shared``.
    steps : Steps, optional
        What a shared Normal is stated for, in place of the columns' sds.
    """

    shared: Gamma | Normal
    is_ard: bool
    named: Mapping[str, Prior]
    n_events: float = math.inf
    steps: Steps | None = None


class PriorBlock(NamedTuple):
    """Some weights under a precision ``t`` of their own.

    Attributes
    ----------
    kind : str
        "linear", "ard" for one linear term's, or another term's slot.
    size : int
        That term's columns or groups.
    shape, rate, tail : float
        ``log t`` has the log density ``shape * log(t) - tail * log1p(rate * t / tail)``. An
        infinite tail makes that a Gamma.
    tie : str
        Shared by the blocks of group effects that are correlated.
    """

    name: str
    kind: str
    size: int
    shape: float
    rate: float
    tail: float = math.inf
    tie: str = ""


@dataclass(frozen=True, eq=False)
class TermPriors:
    """The prior of every weight that a term has.

    Attributes
    ----------
    basis, mean : (linear, rank) and (linear,) float
        The linear coefficients are ``mean + basis @ u``, with u independent a priori.
    owner, nodes : (rank,) and (linear,) int
        For each u, and for each column's term: the position of its block, or ``FIXED`` for a
        precision of one.
    blocks : tuple of PriorBlock
        In the order of their weights.
    """

    basis: Floats
    mean: Floats
    owner: Integers
    nodes: Integers
    blocks: tuple[PriorBlock, ...]

    @classmethod
    def of(
        cls,
        design: Design,
        inputs: Floats,
        weight: Floats,
        options: PriorOptions,
        span: Span | None,
    ) -> Self:
        """Give each term its prior. ``inputs`` are all the training rows', also under a span."""
        linear, given = design.linear, _checked(options.named, design)
        fixed = {label for label, prior in given.items() if isinstance(prior, Normal)}
        kept: Integers = np.arange(len(linear.names))
        is_wide = np.zeros(len(kept), dtype=bool)
        if span is not None:
            kept, is_wide[span.wide] = span.kept[span.kept < len(kept)], True
        # How many of the kept columns come before each column.
        before = np.searchsorted(kept, np.arange(len(is_wide) + 1)).tolist()
        # Each column has a u of its own, until its term says otherwise.
        basis, mean, is_used = np.eye(len(kept)), np.zeros(len(kept)), np.ones(len(kept), bool)
        blocks: dict[tuple[str, str], PriorBlock] = {}
        nodes, places = np.full(len(linear.names), FIXED), dict[tuple[str, str], int]()
        # Without an intercept, a term with a column for every level stands in for it.
        may_stand_in = () if design.has_intercept else linear.terms
        full = next((t for t in may_stand_in if all(t.is_full) and t.label not in fixed), None)
        if full is not None:
            means = weight @ inputs[:, : len(linear.names)] / weight.sum()
            linear = replace(linear, center=means * linear.scale)
            inputs = inputs[:, : len(linear.names)] - means
        for term, (key, prior) in zip(linear.terms, _sharing(design, inputs, options), strict=True):
            start, stop = term.columns.start, term.columns.stop
            own = slice(before[start], before[stop])
            if not isinstance(prior, Normal):
                if key not in blocks:
                    places[key], blocks[key] = (
                        len(blocks),
                        _block(key[0], key[1] and "ard", 0, prior),
                    )
                nodes[term.columns] = places[key]
            elif term.label in fixed:
                mean[own] = prior.mean * linear.scale[term.columns]
                basis[own, own] *= prior.sd * linear.scale[term.columns]
                continue
            is_simple = len(term.factors) == stop - start == 1 and not term.margins
            steps = options.steps if isinstance(prior, Normal) else None
            if steps or not (is_simple or is_wide[start]):
                find = steps.basis if steps else term_basis
                columns, vectors = find(term, linear, design.variables, inputs, weight, fixed)
                basis[:, own], is_used[own] = 0, np.arange(stop - start) < vectors.shape[1]
                basis[[before[j] for j in columns], own.start : own.start + vectors.shape[1]] = (
                    vectors
                )
            if isinstance(prior, Normal):
                basis[:, own] *= prior.sd
        owner = nodes[kept]
        if full is not None:  # The others are centred, as they would be beside an intercept.
            own = slice(before[full.columns.start], before[full.columns.stop])
            level, last = linear.scale[full.columns], own.stop - 1
            basis[own] -= np.outer(level, means[kept] @ basis)
            mean[own] -= level * (means[kept] @ mean)
            basis[:, last], is_used[last], owner[last] = 0, True, FIXED
            basis[own, last] = _LEVEL_SD * level
        others = [
            _block(term.name, term.slot, term.size, given.get(term.name, term.prior))._replace(
                tie=term.tie if isinstance(term, Groups) else ""
            )
            for slot in ("inputs", "varying", "groups")
            for term in design.terms
            if term.slot == slot
        ]
        basis = basis if is_used.all() else np.ascontiguousarray(basis[:, is_used])
        return cls(basis, mean, owner[is_used], nodes[kept], (*blocks.values(), *others))

    def of_kind(self, kind: str) -> list[PriorBlock]:
        """Return the blocks of one kind."""
        return [block for block in self.blocks if block.kind == kind]

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        blocks = {"blocks": [tuple(block) for block in self.blocks]}
        return pick(self, "basis", "mean", "owner", "nodes") | blocks

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return stored priors."""
        fields: Record = record | {"blocks": tuple(PriorBlock(*each) for each in record["blocks"])}
        return cls(**fields)


def find_span(
    design: Design, inputs: Floats, weight: Floats, options: PriorOptions, entropy: int
) -> Span | None:
    """Return the rows' span, if one precision covers more inputs than there are rows."""
    linear, n_rows = design.linear, len(inputs)
    alike = _largest_alike(design, inputs, options)
    is_alike = np.zeros(inputs.shape[1], dtype=bool)
    for term in alike:
        is_alike[term.columns] = True
    wide = np.flatnonzero(is_alike)
    if np.count_nonzero(~linear.constant[wide]) <= n_rows:
        check_n_wide_inputs(len(linear.names), n_rows)
        return None
    check_n_wide_inputs(len(linear.names) - int(is_alike.sum()), n_rows)
    ends = np.searchsorted(wide, [(term.columns.start, term.columns.stop) for term in alike])
    places = [slice(start, stop) for start, stop in ends.tolist() if stop > start + 1]
    scales = linear.center[wide], linear.scale[wide]
    contrasts = Contrasts.of(places, *scales, inputs[:, wide if places else []], weight)
    return Span.of(inputs, wide, np.flatnonzero(~is_alike), entropy, contrasts)


def _sharing(
    design: Design, inputs: Floats, options: PriorOptions
) -> list[tuple[tuple[str, str], Prior]]:
    """Return each linear term's prior, after its precision's name and, under ARD, its label."""
    given, terms = _checked(options.named, design), design.linear.terms
    before = [0, *np.cumsum(~design.linear.constant).tolist()]

    def n_varying(some: Iterable[LinearTerm]) -> int:
        return int(sum(before[term.columns.stop] - before[term.columns.start] for term in some))

    n_ridge = n_varying(term for term in terms if term.is_ridge)
    ridge = ("ridge", ""), given.get("ridge", Gamma(1.0, min(_RIDGE_RATE, 1 / max(n_ridge, 1))))
    weak = [t for t in terms if not (t.is_ridge or t.label in given)]
    dotted, swept = [term for term in weak if term.is_dotted], None
    if "." in given:
        swept = given["."]
    elif options.n_events < _ENOUGH_EVENTS * (n_swept := n_varying(dotted)):
        ends = [_TOO_FEW_EVENTS, _ENOUGH_EVENTS], np.log([1 / n_swept, _WEAK_RATE])
        swept = Gamma(1.0, np.exp(np.interp(options.n_events / n_swept, *ends)))
        is_step = ((inputs == inputs.min(axis=0)) | (inputs == inputs.max(axis=0))).all(axis=0)
        numbers = [term for term in dotted if not is_step[term.columns.start]]
        if 0 < _EVENTS_TO_SPARE * (n_swept - n_varying(numbers)) <= options.n_events:
            dotted = numbers
    name = "coef_precision" if len(dotted) == len(weak) else "dot"
    shrunk = {term.label for term in dotted}

    def of(term: LinearTerm) -> tuple[tuple[str, str], Prior]:
        if term.label in given:
            return ("", term.label), given[term.label]
        if term.is_ridge:
            return ridge
        if swept and term.label in shrunk:
            return (name, ""), swept
        return ("coef_precision", term.label * options.is_ard), options.shared

    return list(map(of, terms))


def _block(name: str, kind: str, size: int, prior: Prior | None) -> PriorBlock:
    if isinstance(prior, HalfT):
        df, tail = float(prior.df), (prior.df + 1) / 2
        return PriorBlock(name, kind or "linear", size, df / 2, tail * df * prior.scale**2, tail)
    assert isinstance(prior, Gamma)
    return PriorBlock(name, kind or "linear", size, float(prior.shape), float(prior.rate))


def _largest_alike(design: Design, inputs: Floats, options: PriorOptions) -> list[LinearTerm]:
    """Return the most main effects that share one precision, and that no other term involves."""
    terms = design.linear.terms
    margins, smoothed = {k for term in terms for k in term.margins}, set(design.trends.values())
    sharing: dict[tuple[str, str], list[LinearTerm]] = {}
    for k, (term, (key, prior)) in enumerate(
        zip(terms, _sharing(design, inputs, options), strict=True)
    ):
        is_tied = k in margins or term.margins or term.is_full[0] or term.columns.start in smoothed
        if len(term.factors) == 1 and not (is_tied or key[1] or isinstance(prior, Normal)):
            sharing.setdefault(key, []).append(term)
    return max(
        sharing.values(),
        key=lambda alike: sum(term.columns.stop - term.columns.start for term in alike),
        default=[],
    )


def _checked(given: Mapping[str, Prior], design: Design) -> dict[str, Prior]:
    """Return the priors by the design's own labels, and refuse one that has no term."""
    if not given:
        return {}
    linear = {term.label for term in design.linear.terms}
    # The terms that each name stands for.
    meant = {term.label: [term.label] for term in design.linear.terms}
    meant |= {term.name: [term.name] for term in design.terms if term.prior is not None}
    if any(term.is_ridge for term in design.linear.terms):
        meant["ridge"] = ["ridge"]
    if any(term.is_dotted for term in design.linear.terms):
        meant.setdefault(".", ["."])
    offered = list(meant)
    for term in design.terms:
        for alias in set(term.aliases).difference(offered):
            meant.setdefault(alias, []).append(term.name)

    def spelling(label: str) -> tuple[str, ...]:
        return tuple(sorted("".join(label.replace("`", "").split()).split(":")))

    labels, found = {spelling(label): label for label in reversed(meant)}, dict[str, Prior]()
    for name, prior in given.items():
        if (label := name if name in meant else labels.get(spelling(name))) is None:
            nearest = "".join(
                f" Did you mean {near!r}?" for near in get_close_matches(name, meant, 1)
            )
            raise ValueError(
                f"The prior names the term {name!r}, but the model has {listing(offered, 12)}."
                + nearest
            )
        if not isinstance(prior, Normal if label in linear else Gamma | HalfT):
            kind = "HalfT on its sd or a Gamma on its precision"
            kind = "Normal on its coefficients" if label in linear else kind
            raise TypeError(f"The term {name!r} takes a {kind}, not {prior!r}.")
        # A term's own name outranks one that it shares.
        shared = dict.fromkeys(meant[label], prior)
        found = found | shared if label in offered else shared | found
    return found
