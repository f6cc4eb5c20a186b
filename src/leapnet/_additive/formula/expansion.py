"""A formula's tree and a table's columns, expanded to a call for each term."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from leapnet._additive.formula.arithmetic import Tree
from leapnet._additive.formula.syntax import (
    AUTO,
    MAX_ORDER,
    TOO_HIGH_AN_ORDER,
    VARIABLES,
    Formula,
    Node,
    has_intercept,
    nearest,
    spelled,
)
from leapnet._data.messages import listing


class Symbol(NamedTuple):
    """A column, its logarithm, or ``computed`` from it: a label and a tree of arithmetic."""

    column: str
    is_log: bool = False
    computed: tuple[str, Tree] | None = None

    @property
    def label(self) -> str:
        """The name in reports."""
        if self.computed:
            return self.computed[0]
        return f"log({self.column})" if self.is_log else self.column


class Grouping(NamedTuple):
    """The columns that make a group term's groups, and the effects that vary together among them.

    With ``has_partner``, another term gives the same groups an intercept.
    """

    columns: tuple[str, ...]
    has_intercept: bool
    slopes: tuple[tuple[Symbol, ...], ...]
    has_partner: bool = False


class Call(NamedTuple):
    """One term as written: ``kind`` is ``linear``, ``|`` or a function's name, at the place ``at``.

    ``dotted`` holds the symbols that only a ``.`` named. ``by`` holds a group term's groups, or
    what a smooth varies by, and ``k`` its size. The first three fields tell terms apart.
    """

    kind: str
    symbols: tuple[Symbol, ...]
    by: Grouping | Symbol | None = None
    at: int = 0
    is_ridge: bool = False
    dotted: tuple[Symbol, ...] = ()
    text: str = ""
    k: int | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The table's columns behind the symbols."""
        if len(self.symbols) == 1:
            return self.symbols[0][:1]
        return tuple({symbol.column: None for symbol in self.symbols})

    @property
    def label(self) -> str:
        """The name in reports."""
        if self.kind == "linear" and len(self.symbols) == 1:  # There may be tens of thousands.
            return self.symbols[0].label
        labels = [symbol.label for symbol in self.symbols]
        if self.kind == "s*":
            return f"s({', '.join(labels)})"
        if self.kind == "linear":
            return ":".join(labels)
        if self.dotted and self.kind != "s":
            dotted = set(self.dotted)
            labels = [".", *(symbol.label for symbol in self.symbols if symbol not in dotted)]
        return f"{self.kind}({', '.join(labels)})"


def check_names(formula: Formula, columns: Sequence[str], exclude: Collection[str]) -> None:
    """Refuse names that are not columns, or that belong to the outcome."""
    known = set(columns)

    def check(node: Node, is_removed: bool) -> None:
        if node.kind in (*VARIABLES, "group") and node.column not in known:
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
        if node.kind in VARIABLES and node.column in exclude and not is_removed:
            raise formula.error(
                node.at,
                f"{node.column!r} is part of the outcome, so it cannot also be a term. "
                "Remove it from the formula.",
            )
        for part in node.parts:
            check(part, is_removed or node.kind == "-")

    check(formula.root, False)


def expand(
    formula: Formula, inputs: Sequence[str], n_numbers: Callable[[str], int], fewest_smoothed: int
) -> list[Call]:
    """Return the distinct terms: the linear ones in R's order, then the others as written.

    ``n_numbers`` counts a column's different numbers, of which ``s(.)`` asks ``fewest_smoothed``.
    """
    reserved = set()
    for node in formula.root.walk():
        if node.kind == "group":
            reserved.add(node.column)
        elif node.kind in ("strata", "offset"):
            reserved.update(part.column for part in node.parts)
    dot = [name for name in inputs if name not in reserved]
    formula.check_size(len(dot))
    terms = _Expander(formula, n_numbers, fewest_smoothed).terms(formula.root, dot)
    linear = {term.symbols: term for term in terms if term.kind == "linear"}
    others = [term for term in terms if term.kind not in ("linear", "strata")]
    for term in others:
        for symbol in () if term.kind in ("|", "offset") or term.by else term.symbols:
            if (symbol,) not in linear:
                message = f"{term.label} includes the linear effect of {symbol.label}"
                raise formula.error(term.at, f"{message}, which cannot be removed.")
    for symbol in (symbol for term in others if term.kind == "|" for symbol in term.symbols):
        if (symbol,) in linear:  # To give it slopes is to name it.
            linear[symbol,] = linear[symbol,]._replace(dotted=())
    groupings = {k: term.by for k, term in enumerate(others) if isinstance(term.by, Grouping)}
    with_intercept = {frozenset(own.columns) for own in groupings.values() if own.has_intercept}
    for k, own in groupings.items():
        if not own.has_intercept and frozenset(own.columns) in with_intercept:
            others[k] = others[k]._replace(by=own._replace(has_partner=True))
    # Strata cross, wherever they are written.
    if crossed := tuple(term.symbols[0] for term in terms if term.kind == "strata"):
        others.append(Call("strata", crossed))
    return sorted(linear.values(), key=lambda term: len(term.symbols)) + others


class _Expander:
    def __init__(self, formula: Formula, n_numbers: Callable[[str], int], fewest: int) -> None:
        self.formula, self.n_numbers, self.fewest_smoothed = formula, n_numbers, fewest
        # As in R, an interaction lists its variables in the order of their first mention.
        self.mention: dict[Symbol, int] = {}

    def terms(self, node: Node, dot: list[str]) -> list[Call]:
        match node.kind:
            case "1" | "0":
                return []
            case "name" | "log" | "C" | "I":
                return [self.main_effect(_symbol(node), node.at)]
            case ".":
                if not dot and not self.formula.is_auto:
                    raise self.formula.error(node.at, "No suitable column is left for this dot.")
                return [self.main_effect(Symbol(name), node.at, is_dotted=True) for name in dot]
            case "+":
                return self.sum(node, dot)
            case "*" | ":":
                return self.product(node, dot)
            case "|" | "||":
                return self.groups(node, dot)
            case "s*":
                return self.joint_smooth(node)
            case "strata" | "offset":
                return [Call(node.kind, (_symbol(part),), at=part.at) for part in node.parts]
        if node.kind == "s" and any(inner.kind == "." for inner in node.walk()):
            dot = [name for name in dot if self.n_numbers(name) >= self.fewest_smoothed]
        linear = _merged(term for part in node.parts for term in self.terms(part, dot))
        if node.kind == "ridge":
            return [term._replace(is_ridge=True) for term in linear]
        if node.kind == "s":
            return linear + [term._replace(kind="s", k=node.k) for term in linear]
        symbols = tuple(term.symbols[0] for term in linear)
        dotted = tuple(symbol for term in linear for symbol in term.dotted)
        return [*linear, Call(node.kind, symbols, at=node.at, dotted=dotted)]

    def groups(self, node: Node, dot: list[str]) -> list[Call]:
        effects, *groups = node.parts
        # Slopes have no say in the order of the linear terms' variables.
        own = _Expander(self.formula, self.n_numbers, self.fewest_smoothed).terms(effects, dot)
        slopes = tuple(sorted((term.symbols for term in own), key=len))
        columns = tuple({group.column: None for group in groups})
        sets = [Grouping(columns, has_intercept(effects), slopes)]
        if not (slopes or sets[0].has_intercept):
            raise self.formula.error(effects.at, "This group term has no effect. Write (1 | g).")
        if node.kind == "||":
            sets = [Grouping(columns, True, ())] * sets[0].has_intercept
            sets += [Grouping(columns, False, (slope,)) for slope in slopes]
        return [
            Call("|", tuple({s: 0 for x in by.slopes for s in x}), by, node.at, text=node.text)
            for by in sets
        ]

    def joint_smooth(self, node: Node) -> list[Call]:
        """Return ``s(a, b)`` or ``s(x, by=g)``, after the linear terms that it leaves unshrunk."""
        parts = [part.parts[0] if part.kind == "by" else part for part in node.parts]
        mains = [self.main_effect(_symbol(part), part.at) for part in parts]
        if len({term.columns for term in mains}) < len(mains):
            raise self.formula.error(node.at, "The columns of a smooth must differ.")
        by = mains.pop() if node.parts[-1].kind == "by" else None
        symbols = tuple(term.symbols[0] for term in mains)
        smooth = Call("s*", symbols, by and by.symbols[0], node.at, text=node.text, k=node.k)
        if by is None:
            return [*mains, smooth]
        crossed = [self.interaction(term, by) for term in mains]
        return [*mains * (not self.n_numbers(by.columns[0])), by, *crossed, smooth]

    def main_effect(self, symbol: Symbol, at: int, is_dotted: bool = False) -> Call:
        self.mention.setdefault(symbol, len(self.mention))
        return Call("linear", symbols := (symbol,), None, at, False, symbols * is_dotted)

    def sum(self, node: Node, dot: list[str]) -> list[Call]:
        removals = [part.parts[0] for part in node.parts if part.kind == "-"]
        removed = {column for removal in removals for column in _plain_columns(removal)}
        dot = [name for name in dot if name not in removed] if removed else dot
        kept: dict[Any, Call] = {}
        for part in node.parts:
            if part.kind != "-":
                _merge(kept, self.terms(part, dot))
                continue
            terms = self.terms(part.parts[0], dot)
            # To remove s(x) leaves the linear effect that it implies.
            for term in [term for term in terms if term.kind != "linear"] or terms:
                if kept.pop(term[:3], None) is None and term.kind in ("tv", "net"):
                    raise self.formula.error(
                        part.at,
                        f"There is no term {term.label} to remove. To leave a column out of one "
                        f"term, write {term.kind}(. - x).",
                    )
        return list(kept.values())

    def product(self, node: Node, dot: list[str]) -> list[Call]:
        terms = self.terms(node.parts[0], dot)
        for part in node.parts[1:]:
            right = self.terms(part, dot)
            crossed = [self.interaction(a, b) for a in terms for b in right]
            terms = _merged(terms + right + crossed if node.kind == "*" else crossed)
        return terms

    def interaction(self, left: Call, right: Call) -> Call:
        symbols = sorted({*left.symbols, *right.symbols}, key=self.mention.__getitem__)
        if len(symbols) > MAX_ORDER:
            raise self.formula.error(right.at, TOO_HIGH_AN_ORDER)
        return Call("linear", tuple(symbols), at=right.at, dotted=left.dotted + right.dotted)


def _symbol(node: Node) -> Symbol:
    computed = (node.text, node.tree) if node.kind == "I" else None
    return Symbol(node.column, node.kind == "log", computed)


def _plain_columns(node: Node) -> list[str]:
    if node.kind == "+":
        return [column for part in node.parts for column in _plain_columns(part)]
    return [node.column] if node.kind in ("name", "C") else []


def _merge(kept: dict[Any, Call], terms: Iterable[Call]) -> None:
    for term in terms:
        if (first := kept.setdefault(term[:3], term)) is not term:
            is_ridge = first.is_ridge or term.is_ridge
            dotted = tuple(filter(set(term.dotted).__contains__, first.dotted))
            kept[term[:3]] = first._replace(is_ridge=is_ridge, dotted=dotted, k=term.k or first.k)


def _merged(terms: Iterable[Call]) -> list[Call]:
    kept: dict[Any, Call] = {}
    _merge(kept, terms)
    return list(kept.values())
