"""Tables of numbers under and beside an Axes. A second table goes after the first."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from leapnet._typing import Floats
from leapnet.plots._canvas import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In font sizes: the height of a line, the width of a character, and the room of an axis's labels.
_LINE, _CHARACTER, _AXIS_LABELS = 1.3, 0.6, 4.2
_LONGEST_NAME = 16
_OFFSET: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small"}


def add_rows_below(
    ax: "Axes", heading: str, times: Floats, rows: Sequence[tuple[str, Any, Floats]]
) -> None:
    """Write each row's name and, in its colour, its counts under the ``times``."""
    size, start = _font_size(), _count(ax, "row below")

    def write(text: str, line: int, xy: Any, shift: float = 0, **style: Any) -> None:
        drop = -size * (_AXIS_LABELS + _LINE * (start + line))
        ax.annotate(text, xy, (shift, drop), va="top", **_OFFSET, **style)

    corner: dict[str, Any] = {"xy": (0, 0), "xycoords": "axes fraction", "gid": "row below"}
    write(heading, 0, fontweight="bold", **corner)
    under: dict[str, Any] = {
        "xycoords": ("data", "axes fraction"),
        "annotation_clip": True,
        "ha": "center",
    }
    for line, (name, color, counts) in enumerate(rows, 1):
        texts = [f"{count:,.0f}" if count >= 10 else f"{count:.2g}" for count in counts]
        shift = -size * (0.5 + _CHARACTER * max(map(len, texts), default=0) / 2)
        write(literal(_shortened(name)), line, shift=shift, ha="right", color=color, **corner)
        for time, text in zip(times, texts, strict=True):
            write(text, line, (time, 0), color=color, gid="count", **under)
    _make_room(ax, below=size * _LINE * (len(rows) + 2))


def add_column_beside(
    ax: "Axes", heading: str, heights: Floats, texts: Sequence[str], color: Any
) -> None:
    """Write each text to the right of the Axes, at its height."""
    size, width = _font_size(), _CHARACTER * max(map(len, [heading, *texts])) + 1
    taken = max((len(t.get_text()) for t in ax.texts if t.get_gid() == "beside"), default=0)
    shift = size * (1 + (_CHARACTER * taken + 1) * _count(ax, "column beside"))
    if _count(ax, "column beside") == 0:
        color = None
    style = {"color": color, **_OFFSET}
    ax.annotate(heading, (1, 1), (shift, 2), "axes fraction", gid="column beside", **style)
    place: dict[str, Any] = {
        "xycoords": ("axes fraction", "data"),
        "annotation_clip": True,
        "va": "center",
    }
    for height, text in zip(heights, texts, strict=True):
        ax.annotate(text, (1, height), (shift, 0), gid="beside", **place, **style)
    _make_room(ax, right=size * width)


def add_table_beside(ax: "Axes", heights: Sequence[float], columns: dict[str, list[str]]) -> None:
    """Write columns to the right of the Axes, each aligned on its right, under bold headings."""
    shift, style = 0.0, {"ha": "right", **_OFFSET}
    for heading, texts in columns.items():
        shift += _font_size() * (_CHARACTER * max(map(len, [*heading.split("\n"), *texts])) + 1.2)
        ax.annotate(heading, (1, 1), (shift, 2), "axes fraction", fontweight="bold", **style)
        for height, text in zip(heights, texts, strict=True):
            ax.annotate(
                text, (1, height), (shift, 0), ("axes fraction", "data"), va="center", **style
            )
    _make_room(ax, right=shift)


def _shortened(name: str) -> str:
    """Drop the column from a long ``column=level``, and then the middle of the level."""
    if len(name) > _LONGEST_NAME:
        name = name.split("=", 1)[-1]
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _font_size() -> float:
    from matplotlib.font_manager import FontProperties

    return FontProperties(size="small").get_size_in_points()


def _count(ax: "Axes", gid: str) -> int:
    return sum(text.get_gid() == gid for text in ax.texts)


def _make_room(ax: "Axes", right: float = 0.0, below: float = 0.0) -> None:
    """Shrink the Axes by some points, at most to half, unless a layout engine will see to it."""
    figure: Any = ax.figure
    if figure.figure.get_layout_engine() is not None:
        return
    box = ax.get_position()
    right, below = np.minimum(
        np.array([right, below]) * figure.dpi / 72 / figure.bbox.size, np.divide(box.size, 2)
    )
    ax.set_position((box.x0, box.y0 + below, box.width - right, box.height - below))
    ax.set_in_layout(True)  # which set_position turns off
