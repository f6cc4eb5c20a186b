"""The grammar of formulas. Text becomes a tree, and is never evaluated.

::

    sum     = ["+" | "-"] cross {("+" | "-") cross}
    cross   = product {"*" product}
    product = atom {":" atom}
    atom    = name | "." | "1" | function "(" arguments ")" | "(" sum ")" | "(" effect "|" name ")"
"""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from leapnet._data.labels import label_text, printed, respelled

MAX_LENGTH = 50_000
MAX_DEPTH = 20
MAX_ORDER = 6
# Counted before repeated terms are merged, so that it also bounds the work of expanding.
MAX_TERMS = 20_000

AUTO = "ridge(.) + s(.) + tv(.) + net(.)"
# Those that belong to the linear terms. Every other term brings its own.
_LINEAR_FUNCTIONS = ("C", "log", "ridge")
TOO_HIGH_AN_ORDER = (
    f"An interaction can have at most {MAX_ORDER} variables. Name only those that you need, or "
    "let net(...) look for them."
)

# What users of R's packages will try.
_SYNONYMS = {
    **dict.fromkeys(["factor", "as.factor", "relevel", "c"], "C(x)"),
    **dict.fromkeys(["bs", "ns", "rcs", "pspline", "poly"], "s(x)"),
    "frailty": "(1 | g)",
    "tt": "tv(x)",
    "te": "net(a, b)",
    "ln": "log(x)",
}
_SHOWN_EACH_SIDE = 60
_NAME = r"\.?[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"(?P<name>{_NAME})|`(?P<quoted>[^`]*)`|(?P<text>\"[^\"]*\"|'[^']*')"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<mark>\S)"
)
_BACKQUOTE = "Put a name with spaces or signs in backquotes, as in `blood pressure`."


class Node(NamedTuple):
    """A piece of a formula, which starts at character ``at``.

    ``kind`` is a function's name, one of ``+ - * : . 1 |``, or ``name``. ``column`` is set for
    ``name``, ``log``, ``C`` and ``|``. A ``-`` is a part of a sum, and holds what it removes.
    """

    kind: str
    at: int
    parts: tuple["Node", ...] = ()
    column: str = ""
    level: str | None = None

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, from left to right."""
        yield self
        for part in self.parts:
            yield from part.walk()


@dataclass(frozen=True)
class Formula:
    """A formula of sound syntax. For None or ``"auto"``, ``text`` is what that stands for.

    Those two are ``is_auto``: they leave out the terms that do not suit the data.
    """

    text: str
    root: Node
    is_auto: bool

    def error(self, at: int, message: str) -> ValueError:
        """Return an error that points at a character."""
        return _error(self.text, at, message)

    def too_wide(self, at: int, limit: int) -> ValueError:
        """Return the error for terms that make too many columns."""
        return self.error(
            at,
            f"Levels, interactions and smooths may add at most {limit:,} columns. Use fewer of "
            "them, and (1 | g) or strata(g) in formula= for a column with many levels.",
        )

    def respelled(self, columns: Iterable[str]) -> "Formula":
        """Return the formula with its names spelled as a table's columns are."""
        names = [node.column for node in self.root.walk() if node.kind in ("name", "log", "C", "|")]
        spelling = dict(zip(names, respelled(names, columns), strict=True))

        def renamed(node: Node) -> Node:
            column = spelling.get(node.column, node.column)
            return node._replace(column=column, parts=tuple(map(renamed, node.parts)))

        return replace(self, root=renamed(self.root))

    def check_size(self, n_in_dot: int) -> None:
        """Refuse a formula that would expand to too many terms, without expanding it."""

        def size(node: Node) -> int:
            if not node.parts:
                return n_in_dot if node.kind == "." else 1
            total = int(node.kind == ":")
            for part in node.parts:
                count = max(size(part), 1)
                crossed = total * count if node.kind in ("*", ":") else 0
                total = crossed if node.kind == ":" else total + count + crossed
                if total > MAX_TERMS + n_in_dot:
                    raise self.error(
                        part.at,
                        f"The formula expands to more than {MAX_TERMS:,} terms. Name only the "
                        "interactions that you need, and use ridge(.) alone for very many inputs.",
                    )
            return total

        size(self.root)


def parse(text: str | None, functions: Iterable[str]) -> Formula:
    """Check the syntax of a formula, and return its tree. None stands for every column."""
    if text is None:
        return Formula(".", Node(".", 0), is_auto=True)
    if not isinstance(text, str):
        raise TypeError(
            f'formula must be text, such as "arm + s(age)" or "auto", not {type(text).__name__}.'
        )
    if len(text) > MAX_LENGTH:
        message = f"The formula is longer than {MAX_LENGTH:,} characters. Use . for all columns."
        raise _error(text, MAX_LENGTH, message)
    is_auto = text.strip() == "auto"
    text = AUTO if is_auto else printed(text)
    formula = Formula(text, _Parser(text, functions).formula(), is_auto)
    formula.check_size(1)
    return formula


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a word may be a slip for."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def spelled(column: str) -> str:
    """Write a column's name as a formula must."""
    return column if re.fullmatch(_NAME, column) else f"`{column}`"


def _error(text: str, at: int, message: str) -> ValueError:
    start, stop = max(at - _SHOWN_EACH_SIDE, 0), at + _SHOWN_EACH_SIDE
    before, after = (
        "".join(c if c.isprintable() else " " for c in part)
        for part in (
            "..." * (start > 0) + text[start:at],
            text[at:stop] + "..." * (stop < len(text)),
        )
    )
    indent = sum(
        1 + (unicodedata.east_asian_width(c) in "WF")
        for c in before
        if not unicodedata.combining(c)
    )
    return ValueError(f"{message}\n    {before}{after}\n    {' ' * indent}^")


class _Token(NamedTuple):
    kind: str  # A group of _TOKEN, a mark itself, or "end".
    text: str
    at: int


class _Parser:
    def __init__(self, text: str, functions: Iterable[str]) -> None:
        self.text, self.functions = text, sorted([*_LINEAR_FUNCTIONS, *functions])
        self.tokens = []
        for match in _TOKEN.finditer(text):
            kind = str(match.lastgroup)
            self.tokens.append(
                _Token(match[0] if kind == "mark" else kind, match[kind], match.start())
            )
        self.tokens.append(_Token("end", "", len(text)))
        self.position = self.depth = 0

    def formula(self) -> Node:
        for token in self.tokens:
            if token.kind == "~":
                raise self.error(
                    token,
                    "A formula is the right-hand side only: drop the ~ and all before it, and "
                    "give the outcome to fit, as time= and event=.",
                )
        if self.next.kind == "end":
            raise self.error(self.next, 'The formula is empty. The model with no inputs is "1".')
        root = self.sum()
        self.expect("end", "+ or the end of the formula")
        return root

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def accept(self, *kinds: str) -> _Token | None:
        if (token := self.next).kind not in kinds:
            return None
        self.position += 1
        return token

    def expect(self, kind: str, wanted: str) -> _Token:
        if token := self.accept(kind):
            return token
        raise self.unexpected(wanted)

    def error(self, place: _Token | Node, message: str) -> ValueError:
        return _error(self.text, place.at, message)

    def unexpected(self, wanted: str) -> ValueError:
        token = self.next
        if token.kind in ("`", '"', "'"):
            return self.error(token, f"This {token.kind} is never closed.")
        advice = {
            "end": "",
            "|": "A group term stands in brackets of its own, as in (1 | g).",
            "^": "Write a curve as s(x), and interactions as a * b.",
            "/": f"Write b within a as a + a:b, and compute a ratio in the table. {_BACKQUOTE}",
            **dict.fromkeys("+-*:,).", ""),
        }.get(token.kind, _BACKQUOTE)
        found = "the end of the formula" if token.kind == "end" else repr(token.text[:40])
        return self.error(token, f"Expected {wanted}, but found {found}. {advice}".rstrip())

    def sum(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.error(self.next, f"Brackets are nested more than {MAX_DEPTH} deep.")
        at = self.next.at
        parts: list[Node] = []
        sign = self.accept("+", "-")
        while sign or not parts:
            part = self.chain("*", lambda: self.chain(":", self.atom))
            if sign and sign.kind == "-":
                if part.kind == "1":
                    raise self.no_intercept(part)
                part = Node("-", sign.at, (part,))
            parts.append(part)
            sign = self.accept("+", "-")
        self.depth -= 1
        return parts[0] if len(parts) == 1 and parts[0].kind != "-" else Node("+", at, tuple(parts))

    def chain(self, mark: str, read: Callable[[], Node]) -> Node:
        parts = [read()]
        while self.accept(mark):
            if len(parts) == MAX_ORDER:
                raise self.error(self.next, TOO_HIGH_AN_ORDER)
            parts.append(read())
        if len(parts) == 1:
            return parts[0]
        for part in parts:
            self.require_linear(part, "an interaction")
        return Node(mark, parts[0].at, tuple(parts))

    def atom(self) -> Node:
        token = self.next
        if self.accept("."):
            return Node(".", token.at)
        if self.accept("number"):
            if token.text == "0":
                raise self.no_intercept(token)
            if token.text != "1":
                raise self.error(token, f"The only number that is a term is 1. {_BACKQUOTE}")
            return Node("1", token.at)
        if self.accept("("):
            node = self.group() if self.holds_bar() else self.sum()
            self.expect(")", "+ or )")
            return node
        if token.kind == "name" and self.tokens[self.position + 1].kind == "(":
            self.position += 2
            node = self.call(token)
            self.expect(")", f"the ) of {token.text}(...)")
            return node
        return self.name("a term")

    def name(self, wanted: str = "a column's name") -> Node:
        if token := self.accept("name", "quoted"):
            return Node("name", token.at, column=token.text)
        raise self.unexpected(wanted)

    def call(self, function: _Token) -> Node:
        kind, at = function.text, function.at
        if kind not in self.functions:
            near = nearest(kind, self.functions)
            guess = _SYNONYMS.get(kind) or (near and f"{near}(...)")
            raise self.error(
                function,
                f"Unknown function {kind[:40]!r}. {f'Did you mean {guess}? ' if guess else ''}The "
                f"functions are {', '.join(self.functions)}; compute anything else in the "
                "table.",
            )
        if kind in ("log", "C"):
            name = self.name()
            level = self.level() if kind == "C" and self.accept(",") else None
            return Node(kind, name.at, column=name.column, level=level)
        read = self.name if kind == "strata" else self.sum
        parts = [read()]
        while comma := self.accept(","):
            if kind in ("s", "offset"):
                advice = " Write s(a) + s(b), or net(a, b) for a joint effect." * (kind == "s")
                raise self.error(comma, f"{kind}(...) takes one column and no options.{advice}")
            parts.append(read())
        for part in parts:
            if kind == "offset" and part.kind not in ("name", "log"):
                raise self.error(part, "An offset is offset(x) or offset(log(x)), for a column x.")
            self.require_linear(part, f"{kind}(...)", may_interact=kind == "ridge")
            if kind == "s" and sum(piece.kind != "-" for piece in part.parts) > 1:
                raise self.error(part, "s(...) takes one column. Write s(a) + s(b).")
        return Node(kind, at, tuple(parts))

    def level(self) -> str:
        if token := self.accept("text"):
            return token.text[1:-1]
        sign = "-" if self.accept("-") else ""
        digits = self.expect("number", 'the reference level, as in C(x, "low") or C(x, 2)').text
        return sign + digits if digits.isdigit() else label_text(float(sign + digits))

    def holds_bar(self) -> bool:
        """Tell whether the brackets just opened hold a ``|`` of their own."""
        depth = 0
        for position in range(self.position, len(self.tokens)):
            kind = self.tokens[position].kind
            depth += (kind == "(") - (kind == ")")
            if depth < 0 or (depth == 0 and kind == "|"):
                return kind == "|"
        return False

    def group(self) -> Node:
        start = self.position
        while self.next.kind != "|":
            self.position += 1
        effect = self.tokens[start : self.position]
        self.position += 1
        group = self.name("the column of groups")
        if self.next.kind in (":", "/", "+", "*"):
            raise self.error(
                self.next,
                "A group term takes one column of groups. Give each its own term, as in "
                "(1 | a) + (1 | b); for nested groups, combine the labels in a new column.",
            )
        shape = [t.text if t.kind == "number" else t.kind.replace("quoted", "name") for t in effect]
        if shape == ["1"]:
            return Node("|", group.at, column=group.column)
        if shape == ["0", "+", "name"]:
            slope = Node("name", effect[-1].at, column=effect[-1].text)
            return Node("|", group.at, (slope,), group.column)
        x = spelled(effect[-1].text) if shape in (["name"], ["1", "+", "name"]) else "x"
        g = spelled(group.column)
        raise self.error(
            self.tokens[start],
            f"A group term is (1 | {g}) or (0 + {x} | {g}). Correlated effects are not supported: "
            f"write (1 | {g}) + (0 + {x} | {g}) for an independent intercept and slope.",
        )

    def require_linear(self, node: Node, where: str, may_interact: bool = True) -> None:
        for inner in node.walk():
            if inner.kind in ("*", ":") and not may_interact:
                message = f"{where} takes no interactions; compute the product in the table."
                raise self.error(inner, message)
            if inner.kind not in ("name", "log", "C", ".", "+", "-", "*", ":"):
                what = {"1": "1", "|": "A group term"}.get(inner.kind, f"{inner.kind}(...)")
                raise self.error(inner, f"{what} cannot be part of {where}; add it on its own.")

    def no_intercept(self, place: _Token | Node) -> ValueError:
        message = "There is no intercept to remove: the baseline hazard takes its place."
        return self.error(place, message)
