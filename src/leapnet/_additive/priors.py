"""The priors of a formula's terms, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple, Self

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.span import Span
from leapnet._additive.terms.linear import LinearTerm
from leapnet._data.contrasts import Contrasts
from leapnet._data.limits import check_n_wide_inputs
from leapnet._data.messages import listing
from leapnet._io.tree import Record, pick
from leapnet._typing import Floats, Integers
from leapnet.priors import Gamma, Normal

FIXED = -1
_RIDGE = Gamma(1.0, 0.01)


class PriorOptions(NamedTuple):
    """What the user asks for.

    Attributes
    ----------
    shared : Gamma
        On the precision of the linear terms.
    is_ard : bool
        Whether each of them has a precision of its own.
    named : mapping
        The priors of single terms.
    """

    shared: Gamma
    is_ard: bool
    named: Mapping[str, Normal | Gamma]


class PriorBlock(NamedTuple):
    """Some weights under a Gamma precision of their own.

    Attributes
    ----------
    kind : str
        "linear", "ard" for one linear term's, or another term's slot.
    size : int
        That term's columns or groups.
    """

    name: str
    kind: str
    size: int
    shape: float
    rate: float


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
        # Each column has a u of its own, until its term says otherwise.
        basis, mean, is_used = np.eye(len(kept)), np.zeros(len(kept)), ~linear.constant[kept]
        blocks: dict[tuple[str, str], PriorBlock] = {}
        nodes, places = np.full(len(linear.names), FIXED), dict[tuple[str, str], int]()
        for term in linear.terms:
            if isinstance(normal := given.get(term.label), Normal):
                own = np.searchsorted(kept, np.arange(len(nodes))[term.columns])
                scale = (linear.scale * ~linear.constant)[term.columns]
                mean[own], basis[own, own] = normal.mean * scale, normal.sd * scale
                continue
            if (key := _sharing(term, options)) not in blocks:
                gamma = given.get("ridge", _RIDGE) if term.is_ridge else options.shared
                places[key], blocks[key] = len(blocks), _block(key[0], key[1] and "ard", 0, gamma)
            nodes[term.columns] = places[key]
            is_simple = len(term.factors) == term.columns.stop - term.columns.start == 1
            if not (is_simple or is_wide[term.columns.start]):
                columns, vectors = linear.prior_block(term, inputs, weight, fixed)
                rows = np.searchsorted(kept, columns)
                own = rows[np.array(columns) >= term.columns.start]
                basis[:, own], is_used[own[vectors.shape[1] :]] = 0, False
                basis[np.ix_(rows, own[: vectors.shape[1]])] = vectors
        others = [
            _block(term.name, term.slot, term.size, given.get(term.name, term.prior))
            for slot in ("inputs", "varying", "groups")
            for term in design.terms
            if term.slot == slot
        ]
        basis = basis if is_used.all() else np.ascontiguousarray(basis[:, is_used])
        return cls(basis, mean, nodes[kept][is_used], nodes[kept], (*blocks.values(), *others))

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
    alike = _largest_alike(design, options)
    is_alike = np.zeros(inputs.shape[1], dtype=bool)
    for term in alike:
        is_alike[term.columns] = True
    wide = np.flatnonzero(is_alike[: len(linear.names)] & ~linear.constant)
    if len(wide) <= n_rows:
        check_n_wide_inputs(len(linear.names), n_rows)
        return None
    check_n_wide_inputs(len(linear.names) - int(is_alike.sum()), n_rows)
    ends = np.searchsorted(wide, [(term.columns.start, term.columns.stop) for term in alike])
    places = [slice(start, stop) for start, stop in ends.tolist() if stop > start + 1]
    scales = linear.center[wide], linear.scale[wide]
    contrasts = Contrasts.of(places, *scales, inputs[:, wide if places else []], weight)
    return Span.of(inputs, wide, np.flatnonzero(~is_alike), entropy, contrasts)


def _sharing(term: LinearTerm, options: PriorOptions) -> tuple[str, str]:
    """Return the name of a linear term's precision, and its label if no other term shares it."""
    return ("ridge", "") if term.is_ridge else ("coef_precision", term.label * options.is_ard)


def _block(name: str, kind: str, size: int, gamma: Normal | Gamma | None) -> PriorBlock:
    assert isinstance(gamma, Gamma)
    return PriorBlock(name, kind or "linear", size, float(gamma.shape), float(gamma.rate))


def _largest_alike(design: Design, options: PriorOptions) -> list[LinearTerm]:
    """Return the most main effects that share one precision, and that no other term involves."""
    terms, named = design.linear.terms, _checked(options.named, design)
    margins, smoothed = {k for term in terms for k in term.margins}, set(design.trends.values())
    sharing: dict[tuple[str, str], list[LinearTerm]] = {}
    for k, term in enumerate(terms):
        is_tied = k in margins or term.columns.start in smoothed or term.label in named
        if len(term.factors) == 1 and not (is_tied or _sharing(term, options)[1]):
            sharing.setdefault(_sharing(term, options), []).append(term)
    return max(
        sharing.values(),
        key=lambda alike: sum(term.columns.stop - term.columns.start for term in alike),
        default=[],
    )


def _checked(given: Mapping[str, Normal | Gamma], design: Design) -> dict[str, Normal | Gamma]:
    """Return the priors by the design's own labels, and refuse one that has no term."""
    if not given:
        return {}
    wants: dict[str, type] = {term.label: Normal for term in design.linear.terms}
    wants |= {term.name: Gamma for term in design.terms if term.prior is not None}
    if any(term.is_ridge for term in design.linear.terms):
        wants["ridge"] = Gamma

    def spelling(label: str) -> tuple[str, ...]:
        return tuple(sorted("".join(label.replace("`", "").split()).split(":")))

    labels, found = {spelling(label): label for label in wants}, {}
    for name, prior in given.items():
        if (label := name if name in wants else labels.get(spelling(name))) is None:
            nearest = "".join(
                f" Did you mean {near!r}?" for near in get_close_matches(name, wants, 1)
            )
            raise ValueError(
                f"The prior names the term {name!r}, but the model has {listing(wants, 12)}."
                + nearest
            )
        if not isinstance(prior, wants[label]):
            kind = (
                "Normal on its coefficients" if wants[label] is Normal else "Gamma on its precision"
            )
            raise TypeError(f"The term {name!r} takes a {kind}, not {prior!r}.")
        found[label] = prior
    return found
