"""The grammar of formulas. Text becomes a tree, and is never evaluated.

::

    formula = [left "~"] sum
    left    = name | "log(" name ")" | "cbind(" arithmetic "," arithmetic ")"
    sum     = ["+" | "-"] cross {("+" | "-") cross}
    cross   = product {"*" product}
    product = atom {":" atom}
    atom    = name | "." | "1" | "0" | function "(" arguments ")" | "(" sum ")" | "(" group ")"
    group   = sum ("|" | "||") name {(":" | "/") name}
"""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leapnet._additive.formula.arithmetic import FUNCTIONS, Tree, columns_in, compute
from leapnet._data.labels import label_text, printed, respelled
from leapnet._typing import Floats

MAX_LENGTH = 50_000
MAX_DEPTH = 20
MAX_ORDER = 6
MAX_OPERANDS = 50
# Counted before repeated terms are merged, so that it also bounds the work of expanding.
MAX_TERMS = 20_000

AUTO = "ridge(.) + s(.) + tv(.) + net(.)"
# Those that belong to the linear terms. Every other term brings its own.
_LINEAR_FUNCTIONS = ("C", "I", "log", "ridge")
# Terms that act on a baseline hazard.
_SURVIVAL_ONLY = {"strata": "C(g) or (1 | g)", "tv": "an interaction, such as x * time"}
# The kinds of node that read a column as an input.
VARIABLES = ("name", "log", "C", "I")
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
    **dict.fromkeys(["te", "ti", "t2"], "s(a, b)"),
    **{name: f"I({name}(x))" for name in ("sqrt", "exp", "abs")},
    "ln": "log(x)",
}
_SHOWN_EACH_SIDE = 60
_NAME = r"\.?[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"(?P<name>{_NAME})|`(?P<quoted>[^`]*)`|(?P<text>\"[^\"]*\"|'[^']*')"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<mark>\|\||\*\*|\S)"
)
_FEWEST_BASIS, _MOST_BASIS = 3, 100
_BACKQUOTE = "Put a name with spaces or signs in backquotes, as in `blood pressure`."


class Node(NamedTuple):
    """A piece of a formula, which starts at character ``at``.

    ``kind`` is a function's name, one of ``+ - * : . 1 0 | ||``, ``name``, ``group``, ``by``, or
    ``s*`` for a smooth of several columns. ``column`` is set for the ``VARIABLES`` and ``group``.
    A ``-`` is a part of a sum, and holds what it removes. A bar holds its effects and then its
    groups. ``text`` is as the user wrote it, and ``k`` the size that a smooth is given.
    """

    kind: str
    at: int
    parts: tuple["Node", ...] = ()
    column: str = ""
    level: str | None = None
    text: str = ""
    tree: Tree = None
    k: int | None = None

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, from left to right."""
        yield self
        for part in self.parts:
            yield from part.walk()


class Left(NamedTuple):
    """A left side. ``kind`` is ``name``, ``log`` or ``cbind``, and ``trees`` are its arguments."""

    kind: str
    label: str
    trees: tuple[Tree, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, as the formula spells them."""
        return columns_in((self.kind, *self.trees))

    def arguments(self, numbers: Callable[[str], Floats]) -> list[Floats]:
        """Return the column, before any logarithm, or the successes and the failures."""
        return list(np.broadcast_arrays(*(compute(tree, numbers) for tree in self.trees)))


@dataclass(frozen=True)
class Formula:
    """A formula of sound syntax. For None or ``"auto"``, ``text`` is what that stands for.

    Those two are ``is_auto``: they leave out the terms that do not suit the data.
    """

    text: str
    root: Node
    is_auto: bool
    left: Left | None = None

    @property
    def has_intercept(self) -> bool:
        """Whether no ``0 +`` or ``- 1`` removes it."""
        return has_intercept(self.root)

    def error(self, at: int, message: str) -> ValueError:
        """Return an error that points at a character."""
        return _error(self.text, at, message)

    def too_wide(self, at: int, limit: int) -> ValueError:
        """Return the error for terms that make too many columns."""
        return self.error(
            at,
            f"Levels, interactions and smooths may add at most {limit:,} columns. Use fewer of "
            "them, and (1 | g) in formula= for a column with many levels.",
        )

    def respelled(self, columns: Iterable[str]) -> "Formula":
        """Return the formula with its names spelled as a table's columns are."""
        names = [node.column for node in self.root.walk() if node.column]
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


def has_intercept(node: Node) -> bool:
    """Tell whether a sum keeps its intercept. As in R, the last 0 or 1 decides."""

    def marks(node: Node) -> list[str]:
        return [m for part in node.parts for m in marks(part)] if node.kind == "+" else [node.kind]

    return [mark for mark in ["1", *marks(node)] if mark in ("0", "1")][-1] == "1"


def parse(text: str | None, functions: Iterable[str], response: bool) -> Formula:
    """Check the syntax of a formula, and return its tree. None stands for every column.

    With ``response`` it is a regression's: it may have a left side, and has no baseline hazard.
    """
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
    text = AUTO.replace(" + tv(.)" * response, "") if is_auto else printed(text)
    parser = _Parser(text, functions, response)
    left = parser.left()
    formula = Formula(text, parser.right(), is_auto, left)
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
    def __init__(self, text: str, functions: Iterable[str], response: bool) -> None:
        self.text, self.response = text, response
        known = [name for name in functions if not (response and name in _SURVIVAL_ONLY)]
        self.functions = sorted([*_LINEAR_FUNCTIONS, *known])
        self.tokens = []
        for match in _TOKEN.finditer(text):
            kind = str(match.lastgroup)
            self.tokens.append(
                _Token(match[0] if kind == "mark" else kind, match[kind], match.start())
            )
        self.tokens.append(_Token("end", "", len(text)))
        self.position = self.depth = self.n_operands = 0

    def left(self) -> Left | None:
        if (tilde := next((token for token in self.tokens if token.kind == "~"), None)) is None:
            return None
        if not self.response:
            raise self.error(
                tilde,
                "A formula is the right-hand side only: drop the ~ and all before it, and "
                "give the outcome to fit, as time= and event=.",
            )
        if self.accept("~"):
            return None
        first, trees = self.next, []
        kind = first.text if self.tokens[1].kind == "(" else "name"
        if kind in ("name", "log", "cbind"):
            self.position += 2 * (kind != "name")
            trees.append(self.arithmetic() if kind == "cbind" else self.name().column)
            if kind == "cbind":
                self.expect(",", "a comma, as in cbind(successes, failures)")
                trees.append(self.arithmetic())
        left = Left(kind, trees[0] if kind == "name" else self.since(first, tilde), tuple(trees))
        if not (left.columns and (kind == "name" or self.accept(")")) and self.accept("~")):
            raise self.error(
                self.next,
                "The left side is a column, log(column) or cbind(successes, failures). Compute "
                f"anything else in the table. {_BACKQUOTE}",
            )
        return left

    def right(self) -> Node:
        if self.next.kind == "end":
            raise self.error(self.next, 'The formula is empty. The model with no inputs is "1".')
        root = self.sum()
        self.expect("end", "+ or the end of the formula")
        if not (self.response or has_intercept(root)):
            raise self.error(
                next(node for node in root.walk() if node.kind == "0"),
                "There is no intercept to remove: the baseline hazard takes its place.",
            )
        return root

    def since(self, first: _Token, stop: _Token) -> str:
        return " ".join(self.text[first.at : stop.at].split())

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
            **dict.fromkeys(["|", "||"], "A group term stands in its own brackets: (1 | g)."),
            **dict.fromkeys(["^", "**"], "Write I(x^2), s(x) for a curve, or a * b."),
            "/": f"Write b within a as a + a:b, and a rescaled x as I(x / 10). {_BACKQUOTE}",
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
                opposite = {"1": "0", "0": "1"}.get(part.kind)
                part = Node(opposite, part.at) if opposite else Node("-", sign.at, (part,))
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
            if token.text not in ("0", "1"):
                raise self.error(token, f"The only numbers that are terms: 0 and 1. {_BACKQUOTE}")
            return Node(token.text, token.at)
        if self.accept("("):
            node = self.sum()
            if bar := self.accept("|", "||"):
                node = self.group(token, node, bar.kind)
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
        if self.response and kind in _SURVIVAL_ONLY:
            message = f"{kind}(...) acts on a baseline hazard, which a regression does not have."
            raise self.error(function, f"{message} Use {_SURVIVAL_ONLY[kind]}.")
        if kind not in self.functions:
            near = nearest(kind, self.functions)
            guess = _SYNONYMS.get(kind) or (near and f"{near}(...)")
            raise self.error(
                function,
                f"Unknown function {kind[:40]!r}. {f'Did you mean {guess}? ' if guess else ''}The "
                f"functions are {', '.join(self.functions)}; compute anything else in the "
                "table.",
            )
        if kind in ("log", "I"):
            return self.computed(function)
        if kind == "C":
            name = self.name()
            level = self.level() if self.accept(",") else None
            return Node(kind, name.at, column=name.column, level=level)
        read = self.name if kind == "strata" else self.sum
        parts, by, k = [read()], list[Node](), None
        while comma := self.accept(","):
            is_option = self.next.kind == "name" and self.tokens[self.position + 1].kind == "="
            option = self.next.text if is_option and kind == "s" else None
            if option == "by" and not by:
                self.position += 2
                by = [self.atom()]
            elif option == "k" and not k:
                self.position += 2
                k = self.size()
            elif is_option or by or k or kind == "offset":
                advice = " It takes by= and k=, each once, after its columns." * (kind == "s")
                raise self.error(comma, f"{kind}(...) takes no such argument.{advice}")
            else:
                parts.append(read())
        for part in parts + by:
            if kind == "offset" and part.kind not in ("name", "log"):
                raise self.error(part, "An offset is offset(x) or offset(log(x)), for a column x.")
            self.require_linear(part, f"{kind}(...)", may_interact=kind == "ridge")
            if kind == "s" and sum(piece.kind != "-" for piece in part.parts) > 1:
                raise self.error(part, "Write s(a) + s(b), or s(a, b) for a joint effect.")
        if kind == "s" and len(parts + by) > 1:
            if len(parts) > 2 or any(part.kind not in VARIABLES for part in parts + by):
                message = "A smooth is s(x), s(a, b) or either with by=g. For more, use net(...)."
                raise self.error(parts[-1], message)
            parts += [Node("by", part.at, (part,)) for part in by]
            kind = "s*"
        return Node(kind, at, tuple(parts), text=f"{self.since(function, self.next)})", k=k)

    def size(self) -> int:
        """Read the number of a smooth's basis functions."""
        token = self.expect("number", "the number of basis functions, as in k=40")
        if not (token.text.isdigit() and _FEWEST_BASIS <= float(token.text) <= _MOST_BASIS):
            raise self.error(
                token, f"k must be a whole number from {_FEWEST_BASIS} to {_MOST_BASIS}."
            )
        return int(float(token.text))

    def computed(self, function: _Token) -> Node:
        """Read the argument of ``log`` or ``I``."""
        self.n_operands = 0
        start, tree = self.position, self.arithmetic()
        tokens = self.tokens[start : self.position]
        if len(columns := columns_in(tree)) != 1:
            raise self.error(
                tokens[0],
                f"{function.text}(...) takes arithmetic on one column. Write a product as a:b, and "
                f"compute anything else in the table. {_BACKQUOTE}",
            )
        at = next(token.at for token in tokens if token.text == columns[0])
        if isinstance(tree, str):
            return Node("log" if function.text == "log" else "name", at, column=tree)
        # Spaced as R prints it, so that one expression has one label.
        text = "".join({"**": "^"}.get(token.kind, token.text) for token in tokens)
        text = re.sub(r"(?<=[\w)])(?<![0-9][eE])([-+*])", r" \1 ", text)
        tree = ("log", tree) if function.text == "log" else tree
        return Node("I", at, column=columns[0], text=f"{function.text}({text})", tree=tree)

    def arithmetic(self, marks: tuple[str, ...] = ("+", "-")) -> Tree:
        """Read a sum of products, or with other ``marks`` one of those products."""
        read = (lambda: self.arithmetic(("*", "/"))) if "+" in marks else self.power
        tree = read()
        while mark := self.accept(*marks):
            tree = (mark.kind, tree, read())
        return tree

    def power(self) -> Tree:
        self.n_operands += 1
        if self.n_operands > MAX_OPERANDS:
            message = f"Arithmetic may have {MAX_OPERANDS} operands. Compute this in the table."
            raise self.error(self.next, message)
        if self.accept("-"):
            return ("-", 0.0, self.power())
        token = self.accept("number", "name", "quoted") or self.expect("(", "a column or a number")
        tree: Tree = float(token.text) if token.kind == "number" else token.text
        if token.kind == "(" or (token.kind == "name" and self.accept("(")):
            if token.kind == "name" and token.text not in FUNCTIONS:
                raise self.error(token, f"Arithmetic knows + - * / ^ and {', '.join(FUNCTIONS)}.")
            tree = self.arithmetic() if token.kind == "(" else (token.text, self.arithmetic())
            self.expect(")", "an operator or )")
        return ("^", tree, self.power()) if self.accept("^", "**") else tree

    def level(self) -> str:
        if token := self.accept("text"):
            return token.text[1:-1]
        sign = "-" if self.accept("-") else ""
        digits = self.expect("number", 'the reference level, as in C(x, "low") or C(x, 2)').text
        return sign + digits if digits.isdigit() else label_text(float(sign + digits))

    def group(self, bracket: _Token, effects: Node, bar: str) -> Node:
        """Read what follows a bar. ``a/b`` gives a term for ``a`` and one for ``a:b``."""
        for part in effects.parts if effects.kind == "+" else [effects]:
            if part.kind not in ("0", "1"):
                self.require_linear(part, "a group term")
        groups, nests = list[Node](), []
        mark: _Token | None = bracket
        while mark:
            if len(groups) == MAX_ORDER:
                raise self.error(self.next, f"A group term has at most {MAX_ORDER} factors.")
            if mark.kind == "/":
                nests.append(tuple(groups))
            groups.append(self.name("the column of groups")._replace(kind="group"))
            mark = self.accept(":", "/")
        if self.next.kind in ("+", "*", "("):
            raise self.error(
                self.next,
                "Groups are a column, a:b or a/b, and numbers there count as labels. Give crossed "
                "groups a term each, as in (1 | a) + (1 | b).",
            )
        text = f"{self.since(bracket, self.next)})"
        terms = [Node(bar, own[-1].at, (effects, *own), text=text) for own in [*nests, groups]]
        return Node("+", bracket.at, tuple(terms)) if nests else terms[0]

    def require_linear(self, node: Node, where: str, may_interact: bool = True) -> None:
        for inner in node.walk():
            if inner.kind in ("*", ":") and not may_interact:
                message = f"{where} takes no interactions; compute the product in the table."
                raise self.error(inner, message)
            if inner.kind not in (*VARIABLES, ".", "+", "-", "*", ":"):
                names = {"1": "1", "0": "0", "|": "A group term", "||": "A group term"}
                what = names.get(inner.kind, f"{inner.kind.rstrip('*')}(...)")
                advice = "write s(x, by=g) or s(a, b)" if what == "s(...)" else "add it on its own"
                raise self.error(inner, f"{what} cannot be part of {where}; {advice}.")
