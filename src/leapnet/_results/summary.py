"""A table of results that reads well in a terminal and in a notebook."""

import html
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from numbers import Real
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray

from leapnet._options import check_choice
from leapnet._results.diagnostics import diagnose
from leapnet._typing import Floats

_FORMATS = {"r_hat": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f"}
_BACKENDS = ("pandas", "polars")
_RATIO = "hazard_ratio"
_MOST_DECIMALS = 12
_MOST_ROWS = 200
_NOTE_WIDTH = 100


def check_prob(prob: float) -> None:
    """Refuse anything but the probability of an interval."""
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")


def describe(draws: Floats, prob: float, *, chains: bool) -> dict[str, Floats]:
    """Return the usual columns for draws of shape (chain, draw, ...), one row per element.

    They are ``mean``, ``sd`` and the central interval from ``lower`` to ``upper``, and for Markov
    chains also ``r_hat``, ``ess_bulk`` and ``ess_tail``.
    """
    check_prob(prob)
    draws = draws.reshape(*draws.shape[:2], -1)
    pooled = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    lower, upper = np.quantile(pooled, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    sd = pooled.std(axis=0, ddof=min(1, len(pooled) - 1))
    columns = {"mean": pooled.mean(axis=0), "sd": sd, "lower": lower, "upper": upper}
    return columns | diagnose(draws)._asdict() if chains else columns


class Summary:
    """A titled table with notes.

    ``summary["mean"]`` is a column, ``summary["age", "mean"]`` is one cell, and ``to_frame()``
    gives a data frame.

    Parameters
    ----------
    title : str
    index : iterable
        One label for each row.
    columns : mapping from str to array_like
        One value for each row, in each column.
    notes : iterable of str
        Paragraphs shown below the table.
    index_name : str
        What the rows are.
    """

    def __init__(
        self,
        title: str,
        index: Iterable[Any],
        columns: Mapping[str, ArrayLike],
        notes: Iterable[str] = (),
        index_name: str = "name",
    ) -> None:
        self.title = title
        self.index = list(index)
        self.notes = tuple(notes)
        self.index_name = index_name
        self._columns = {name: np.asarray(values) for name, values in columns.items()}
        for name, values in self._columns.items():
            if values.shape != (len(self.index),):
                raise ValueError(
                    f"Column {name!r} has shape {values.shape}, for {len(self.index)} rows."
                )

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self._columns)

    def __getitem__(self, key: str | tuple[Any, str]) -> Any:
        if isinstance(key, tuple):
            row, column = key
            if row not in self.index:
                raise KeyError(f"There is no row {row!r}; the labels are in `index`.")
            return self[column][self.index.index(row)]
        if key not in self._columns:
            raise KeyError(f"There is no column {key!r}; choose from {self.columns}.")
        return self._columns[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self.index)

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the table as a data frame.

        Parameters
        ----------
        backend : {"pandas", "polars"}, optional
            By default pandas, or polars if only that is installed. The row labels become the
            index in pandas, and a first column of text in polars.
        """
        if backend is None:
            backend = next(filter(find_spec, _BACKENDS), "pandas")
        check_choice("backend", backend, _BACKENDS)
        name = self.index_name + "_" * (self.index_name in self._columns)
        labels = self.index if backend == "pandas" else list(map(str, self.index))
        frame = nw.from_dict({name: labels, **self._columns}, backend=cast(Any, backend))
        return nw.maybe_set_index(frame, name).to_native()

    def __repr__(self) -> str:
        rows = [[_printable(cell) for cell in row] for row in self._cells()]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        lines = [_printable(self.title)] + [""] * bool(self.index)
        for row in rows if self.index else []:
            gaps = [" " * (width - _width(cell)) for width, cell in zip(widths, row, strict=True)]
            cells = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
            lines.append("  ".join([row[0] + gaps[0], *cells]).rstrip())
        if notes := self._paragraphs():
            wrapper = textwrap.TextWrapper(_NOTE_WIDTH, break_on_hyphens=False)
            lines += ["", *(wrapper.fill(_printable(note)) for note in notes)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        header, *rows = ([html.escape(cell) for cell in row] for row in self._cells())
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(
            f'<tr><th style="text-align:left">{label}</th>'
            + "".join(f"<td>{cell}</td>" for cell in cells)
            + "</tr>"
            for label, *cells in rows
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._paragraphs())
        # The classes keep a notebook from reading dollar signs in labels as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self.title)}</strong></p>"
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{notes}</div>"
        )

    def _cells(self) -> list[list[str]]:
        shown = slice(_MOST_ROWS)
        columns = [[str(label) for label in self.index[shown]]]
        fewest = self._fewest_decimals(shown)
        for name, values in self._columns.items():
            is_bounded = name in (_RATIO, "estimate", "mean", "lower", "upper")
            columns.append(_format(name, values[shown], fewest * is_bounded))
        return [[self.index_name, *self._columns], *map(list, zip(*columns, strict=True))]

    def _fewest_decimals(self, shown: slice) -> NDArray[Any]:
        """Per row, the decimals that show two digits of its interval's width."""
        width = np.ones(len(self.index[shown]))
        if all(np.asarray(self._columns.get(end)).dtype.kind == "f" for end in ("lower", "upper")):
            with np.errstate(invalid="ignore"):
                width = self["upper"][shown] - self["lower"][shown]
        elif _RATIO in self._columns:
            width = np.abs(self[_RATIO][shown] - 1)
        width = np.where(np.isfinite(width) & (width > 0), width, 1)
        return np.minimum(1 - np.floor(np.log10(width)), _MOST_DECIMALS).astype(int)

    def _paragraphs(self) -> list[str]:
        hidden = len(self.index) - _MOST_ROWS
        more = [f"{hidden:,} more rows are in to_frame()."] if hidden > 0 else []
        return more + [line for note in self.notes for line in note.splitlines()]


def _format(name: str, values: NDArray[Any], fewest: NDArray[Any]) -> list[str]:
    if values.dtype.kind != "f":
        return [str(value) for value in values]
    # A column shares its decimals, so that it lines up: enough for two digits of its smallest
    # number. Sizes that would need many more go into exponent form.
    sizes = np.abs(values)
    ordinary = (sizes >= 1e-4) & (sizes < 1e6)
    decimals = max(3, 1 - int(np.floor(np.log10(sizes[ordinary].min(initial=1)))))
    specs = [
        f".{max(decimals, least)}f" if plain else ".1e" if value else f".{decimals}f"
        for value, plain, least in zip(values, ordinary, fewest, strict=True)
    ]
    return [
        "-" if np.isnan(value) else format(value, _FORMATS.get(name, spec))
        for value, spec in zip(values, specs, strict=True)
    ]


def _printable(text: str) -> str:
    """Spell out control characters, which could break a row or command the terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def _width(text: str) -> int:
    """Return the number of terminal columns that the text takes."""
    visible = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
