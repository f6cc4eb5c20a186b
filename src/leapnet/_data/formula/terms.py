"""A formula's tree and a table's columns, expanded to a list of terms."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from leapnet._data.formula.syntax import (
    AUTO,
    MAX_ORDER,
    TOO_HIGH_AN_ORDER,
    Formula,
    Node,
    nearest,
    spelled,
)
from leapnet._data.messages import listing


class Symbol(NamedTuple):
    """A column, or its logarithm."""

    column: str
    is_log: bool = False

    @property
    def label(self) -> str:
        """The name in reports."""
        return f"log({self.column})" if self.is_log else self.column


@dataclass(frozen=True)
class Term:
    """One term: ``kind`` is ``linear``, ``|`` or a function's name, and ``at`` its place.

    ``dotted`` holds the symbols that only a ``.`` named.
    """

    kind: str
    symbols: tuple[Symbol, ...]
    group: str | None = None
    at: int = field(default=0, compare=False)
    is_ridge: bool = field(default=False, compare=False)
    dotted: frozenset[Symbol] = field(default=frozenset(), compare=False)

    @property
    def label(self) -> str:
        """The name in reports."""
        labels = [symbol.label for symbol in self.symbols]
        if self.group is not None:
            return " | ".join([*labels, self.group])
        if self.kind == "linear":
            return ":".join(labels)
        if self.dotted and self.kind != "s":
            labels = [".", *(symbol.label for symbol in self.symbols if symbol not in self.dotted)]
        return f"{self.kind}({', '.join(labels)})"


def check_names(formula: Formula, columns: Sequence[str], exclude: Collection[str]) -> None:
    """Refuse names that are not columns, or that belong to the outcome."""
    known = set(columns)

    def check(node: Node, is_removed: bool) -> None:
        if node.kind in ("name", "log", "C", "|") and node.column not in known:
            inputs = [name for name in columns if name not in exclude]
            # A name such as blood-pressure is cut short where it lacks its backquotes.
            whole = [name for name in inputs if formula.text.startswith(name, node.at)]
            near = max(whole, key=len, default="")
            near = near if len(near) > len(node.column) else nearest(node.column, inputs) or ""
            advice = f"X has {listing(columns, 12)}."
            if near:
                advice = f"Did you mean {spelled(near)}? {advice}"
            if node.column == "auto":
                advice = f'"auto" stands alone; to add to it, write it out as {AUTO}.'
            raise formula.error(node.at, f"{node.column[:80]!r} is not a column of X. {advice}")
        # The column that names the subjects may also give them frailties.
        if node.kind in ("name", "log", "C") and node.column in exclude and not is_removed:
            raise formula.error(
                node.at,
                f"{node.column!r} was given to fit as part of the outcome, so it cannot also be "
                "a term. Remove it from the formula.",
            )
        for part in node.parts:
            check(part, is_removed or node.kind == "-")

    check(formula.root, False)


def expand(
    formula: Formula, inputs: Sequence[str], suits_smooth: Callable[[str], bool]
) -> list[Term]:
    """Return the distinct terms: the linear ones in R's order, then the others as written."""
    reserved = set()
    for node in formula.root.walk():
        if node.kind == "|":
            reserved.add(node.column)
        elif node.kind in ("strata", "offset"):
            reserved.update(part.column for part in node.parts)
    dot = [name for name in inputs if name not in reserved]
    formula.check_size(len(dot))
    terms = _Expander(formula, suits_smooth).terms(formula.root, dot)
    linear = {term: None for term in terms if term.kind == "linear"}
    others = [term for term in terms if term.kind != "linear"]
    for term in others:
        if term.kind in ("s", "tv", "net"):
            for symbol in term.symbols:
                if Term("linear", (symbol,)) not in linear:
                    message = f"{term.label} includes the linear effect of {symbol.label}"
                    raise formula.error(term.at, f"{message}, which cannot be removed.")
    return sorted(linear, key=lambda term: len(term.symbols)) + others


class _Expander:
    def __init__(self, formula: Formula, suits_smooth: Callable[[str], bool]) -> None:
        self.formula = formula
        self.suits_smooth = suits_smooth
        # As in R, an interaction lists its variables in the order of their first mention.
        self.mention: dict[Symbol, int] = {}

    def terms(self, node: Node, dot: list[str]) -> list[Term]:
        match node.kind:
            case "1":
                return []
            case "name" | "log" | "C":
                return [self.main_effect(_symbol(node), node.at)]
            case ".":
                if not dot and not self.formula.is_auto:
                    raise self.formula.error(node.at, "No suitable column is left for this dot.")
                return [self.main_effect(Symbol(name), node.at, is_dotted=True) for name in dot]
            case "+":
                return self.sum(node, dot)
            case "*" | ":":
                return self.product(node, dot)
            case "|":
                return [Term("|", tuple(map(_symbol, node.parts)), node.column, node.at)]
            case "strata" | "offset":
                return [Term(node.kind, (_symbol(part),), at=part.at) for part in node.parts]
        if node.kind == "s" and any(inner.kind == "." for inner in node.walk()):
            dot = [name for name in dot if self.suits_smooth(name)]
        linear = _merged(term for part in node.parts for term in self.terms(part, dot))
        if node.kind == "ridge":
            return [replace(term, is_ridge=True) for term in linear]
        if node.kind == "s":
            return linear + [replace(term, kind="s") for term in linear]
        symbols = tuple(term.symbols[0] for term in linear)
        dotted = frozenset(symbol for term in linear for symbol in term.dotted)
        return [*linear, Term(node.kind, symbols, at=node.at, dotted=dotted)]

    def main_effect(self, symbol: Symbol, at: int, is_dotted: bool = False) -> Term:
        self.mention.setdefault(symbol, len(self.mention))
        return Term("linear", (symbol,), at=at, dotted=frozenset([symbol] * is_dotted))

    def sum(self, node: Node, dot: list[str]) -> list[Term]:
        removals = [part.parts[0] for part in node.parts if part.kind == "-"]
        removed = {column for removal in removals for column in _plain_columns(removal)}
        dot = [name for name in dot if name not in removed] if removed else dot
        kept: dict[Term, Term] = {}
        for part in node.parts:
            if part.kind != "-":
                _merge(kept, self.terms(part, dot))
                continue
            terms = self.terms(part.parts[0], dot)
            # To remove s(x) leaves the linear effect that it implies.
            for term in [term for term in terms if term.kind != "linear"] or terms:
                if kept.pop(term, None) is None and term.kind in ("tv", "net"):
                    raise self.formula.error(
                        part.at,
                        f"There is no term {term.label} to remove. To leave a column out of one "
                        f"term, write {term.kind}(. - x).",
                    )
        return list(kept.values())

    def product(self, node: Node, dot: list[str]) -> list[Term]:
        terms = self.terms(node.parts[0], dot)
        for part in node.parts[1:]:
            right = self.terms(part, dot)
            crossed = [self.interaction(a, b) for a in terms for b in right]
            terms = _merged(terms + right + crossed if node.kind == "*" else crossed)
        return terms

    def interaction(self, left: Term, right: Term) -> Term:
        symbols = sorted({*left.symbols, *right.symbols}, key=self.mention.__getitem__)
        if len(symbols) > MAX_ORDER:
            raise self.formula.error(right.at, TOO_HIGH_AN_ORDER)
        return Term("linear", tuple(symbols), at=right.at)


def _symbol(node: Node) -> Symbol:
    return Symbol(node.column, node.kind == "log")


def _plain_columns(node: Node) -> list[str]:
    if node.kind == "+":
        return [column for part in node.parts for column in _plain_columns(part)]
    return [node.column] if node.kind in ("name", "C") else []


def _merge(kept: dict[Term, Term], terms: Iterable[Term]) -> None:
    for term in terms:
        if (first := kept.setdefault(term, term)) is not term:
            is_ridge, dotted = first.is_ridge or term.is_ridge, first.dotted & term.dotted
            kept[term] = replace(first, is_ridge=is_ridge, dotted=dotted)


def _merged(terms: Iterable[Term]) -> list[Term]:
    kept: dict[Term, Term] = {}
    _merge(kept, terms)
    return list(kept.values())
