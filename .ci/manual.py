"""Run the code of Markdown pages and check what it prints; run examples at their small size.

Each page or script gets its own process and an empty folder. A page is one program: its ``python``
blocks, and the code in any table column that is headed ``leapnet``, in order. What a block prints,
with its warnings first, must match the ``text`` block that follows it. Code with no such block must
be silent. A last line of ``...`` stands for the rest of the output.

Words, rows and whole numbers must be equal. Draws differ between CPUs, so other numbers may differ
by their Monte Carlo error, which :func:`allowance` bounds.
"""

import argparse
import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

TIME_LIMIT = 300
WIDTH = 100
CUT = "..."
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)")
BLOCK = re.compile(r"^```python\n(.*?)^```\n(\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


class Piece(NamedTuple):
    """Some code, the line where it starts, the output shown for it, and where that belongs."""

    line: int
    code: str
    shown: str = ""
    place: tuple[int, int] | None = None


class Figure(NamedTuple):
    """A printed number, with the name of its column and the numbers in its row."""

    text: str
    column: str
    row: dict[str, float]


def pieces_of(page: str) -> list[Piece]:
    """Return a page's code, in order."""
    found = []
    for block in BLOCK.finditer(page):
        place = block.span(2) if block[2] else (block.end(), block.end())
        found.append(Piece(page.count("\n", 0, block.start(1)), block[1], block[3] or "", place))
    for table in TABLE.finditer(page):
        rows = [re.split(r" *(?<!\\)\| *", row) for row in table[0].splitlines()]
        if "leapnet" in rows[0]:
            for line, row in enumerate(rows[2:], page.count("\n", 0, table.start()) + 2):
                cell = row[rows[0].index("leapnet")].replace(r"\|", "|")
                found += [Piece(line, code) for code in re.findall(r"`(.+?)`", cell)]
    return sorted(found, key=lambda piece: piece.line)


def outputs_of(pieces: list[Piece], name: str) -> list[str]:
    """Run the pieces as one program, and return what each warned of and printed."""
    outputs, names = [], {"__name__": "__main__"}
    for piece in pieces:
        with (
            warnings.catch_warnings(record=True) as caught,
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            # Other libraries announce their plans whenever they like.
            for category in (DeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            exec(compile("\n" * piece.line + piece.code, name, "exec"), names)
        text = "".join(f"{w.category.__name__}: {w.message}\n" for w in caught) + printed.getvalue()
        lines = (textwrap.fill(line, WIDTH, break_on_hyphens=False) for line in text.splitlines())
        outputs.append("".join(line.rstrip() + "\n" for line in lines))
    return outputs


def value_of(text: str) -> float:
    return float(text.replace(",", ""))


def tokens_of(output: str) -> list[str | Figure]:
    """Split output into words, numbers and the ends of rows. Prose may wrap anywhere."""
    tokens, header = [], []
    for line in output.splitlines():
        words, is_row = line.split(), "  " in line or not line
        if is_row and not any(map(NUMBER.fullmatch, words)):
            header = words
        # Labels may hold spaces, so columns are counted from the right.
        columns = ([""] * len(words) + header * is_row)[len(header) * is_row :]
        cells = list(zip(columns, words, strict=True))
        row = {column: value_of(word) for column, word in cells if NUMBER.fullmatch(word)}
        for (column, word), after in zip_longest(cells, words[1:], fillvalue=""):
            column = "ess_" if after.startswith(("(bulk)", "(tail)")) else column
            for k, part in enumerate(NUMBER.split(word)):
                tokens += [Figure(part, column, row)] if k % 2 else [part] * bool(part)
        tokens += ["\n"] * is_row
    return tokens


def allowance(shown: Figure, value: float) -> float:
    """Return how far a printed value may be from the one on the page.

    The limits leave room for the noisiest figures, which are the ends of skewed intervals and
    estimates over imputations.
    """
    size, row = abs(value_of(shown.text)), shown.row
    if shown.column.startswith("ess_"):  # only its order of magnitude is stable
        return 0.9 * max(size, value)
    if "." not in shown.text:
        return 0
    digits, _, exponent = shown.text.partition(".")[2].partition("e")
    last_digit = 1.001 * 10.0 ** (int(exponent or 0) - len(digits))
    if shown.column in ("p_greater", "p_exceeds_first"):
        return 0.07
    if shown.column.startswith("sd"):
        return 0.25 * size + last_digit
    if shown.column == "coef" and "sd" in row:
        return row["sd"] * 2 / 3 + last_digit
    if shown.column != "r_hat" and "lower" in row and "upper" in row:
        share = 1 / 4 if shown.column in ("lower", "upper") else 1 / 6
        return share * (row["upper"] - row["lower"]) + last_digit
    return 0.05 * size + last_digit


def difference(shown: str, printed: str) -> str | None:
    """Describe the first way in which the output is not that on the page, if there is one."""
    old, new = tokens_of(shown.removesuffix(CUT + "\n")), tokens_of(printed)
    if shown.endswith(CUT + "\n"):
        new = new[: len(old)]
    for was, now in zip_longest(old, new, fillvalue="(nothing)"):
        if isinstance(was, Figure) and isinstance(now, Figure):
            value = value_of(now.text)
            if abs(value - value_of(was.text)) <= allowance(was, value):
                continue
        elif was == now:
            continue
        was, now = (getattr(token, "text", token) for token in (was, now))
        return f"the page has {was!r}, but the code gives {now!r}"
    return None


def updated(page: str, outputs: list[str]) -> str:
    """Return the page with these outputs. One that was cut keeps its number of lines."""
    for piece, output in reversed(list(zip(pieces_of(page), outputs, strict=True))):
        if piece.place:
            if piece.shown.endswith(CUT + "\n"):
                kept = output.splitlines(keepends=True)[: piece.shown.count("\n") - 1]
                output = "".join(kept) + CUT + "\n"
            block = f"\n```text\n{output}```\n" if output else ""
            page = page[: piece.place[0]] + block + page[piece.place[1] :]
    return page


def faults_of(path: Path, outputs: list[str], update: bool) -> list[str]:
    """Compare a page with its outputs, after writing them into it if asked."""
    page = path.read_text(encoding="utf-8")
    if update:
        path.write_text(page := updated(page, outputs), encoding="utf-8")
    return [
        f"{path}:{piece.line + 1}: {fault}. The whole output:\n{output}"
        for piece, output in zip(pieces_of(page), outputs, strict=True)
        if (fault := difference(piece.shown, output))
    ]


def check(path: Path, update: bool = False, seed: int = 0) -> bool:
    """Run one page or example, report on it, and say whether it passed."""
    is_page, started = path.suffix == ".md", time.monotonic()
    if is_page and not pieces_of(path.read_text(encoding="utf-8")):
        return True
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "outputs.json")
        if is_page:
            arguments = [__file__, path.resolve(), f"--seed={seed}", f"--record={record}"]
        else:
            arguments = [path.resolve(), "--quick", "--output", folder]
        try:
            result = subprocess.run(
                [sys.executable, *arguments],
                cwd=folder,
                # Two run at a time, and idle OpenMP threads would spin against each other.
                env=os.environ | {"OMP_WAIT_POLICY": "passive", "MPLBACKEND": "Agg"},
                capture_output=True,
                text=True,
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            print(f"FAILED {path}: still running after {TIME_LIMIT} s", flush=True)
            return False
        faults = [f"exit status {result.returncode}"] if result.returncode else []
        if is_page and not faults:
            faults = faults_of(path, json.loads(record.read_text()), update)
    heading = f"{'FAILED' if faults else 'ok'} {path} ({time.monotonic() - started:.0f} s)"
    print("\n".join([heading, *result.stderr.splitlines(), *faults]), flush=True)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("paths", nargs="+", type=Path, help="pages and example scripts")
    parser.add_argument("--update", action="store_true", help="write the outputs into the pages")
    parser.add_argument("--seed", type=int, default=0, help="use it in place of random_state=0")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)  # in a page's own process
    options = parser.parse_args()
    if options.record:
        page = options.paths[0].read_text(encoding="utf-8")
        page = page.replace("random_state=0", f"random_state={options.seed}")
        options.record.write_text(json.dumps(outputs_of(pieces_of(page), str(options.paths[0]))))
        return
    with ThreadPoolExecutor(2) as pool:
        passed = list(pool.map(lambda p: check(p, options.update, options.seed), options.paths))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
