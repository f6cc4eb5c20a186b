"""Checks that a text column holds categories, and not numbers, dates or identifiers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from leapnet._data.labels import as_read, label_text
from leapnet._data.messages import in_rows, is_trusted, listing, refuse, warn
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats

_SIGN = r"[-+\u2212\u2013]?"
_CURRENCY = r"[$\u00a2-\u00a5\u20a0-\u20bf]?"
_DIGITS = rf"[.,]?\d[\d.,'\u2019_\s]*(?:e{_SIGN}\d+)?"
_NUMBER = re.compile(
    rf"['(]?{_SIGN}{_CURRENCY}\s*{_SIGN}{_DIGITS}\s*(?:[%\u2030-]|{_CURRENCY})\)?", re.IGNORECASE
)
_QUANTITY = re.compile(
    rf"(?:[<>\u2264\u2265~=]*|[a-z]{{3}}\s)\s*{_SIGN}{_DIGITS}(?:[^\d\s]\D{{0,10}}(?:(?<=m)[23])?)?",
    re.IGNORECASE,
)
_COUNT_OR_RANGE = re.compile(r"\d|\d+ ?(?:\+|[-\u2013] ?\d+|or more)|(?:>=?|\u2265) ?\d+")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:[a-z]{3,9},?\s)?(?:\d{1,4}([-/.])\s?\d{1,2}\1\s?\d{1,4}"
    rf"|\d{{1,2}}(?:st|nd|rd|th)?[-/.\s]*{_MONTH}[-/.,\s]*\d{{2,4}}"
    rf"|{_MONTH}[-/\s]*\d{{1,4}}(?:st|nd|rd|th)?(?:,?\s\d{{2,4}})?"
    r"|\d{4}\u5e74\d{1,2}\u6708(?:\d{1,2}\u65e5)?|(?:19|20)\d\d[-/](?:0\d|1[0-2])"
    r"|\d{1,2}:\d\d(?::\d\d)?)(?:[t,\s].*)?",
    re.IGNORECASE,
)
_GAP_MARKERS = frozenset(["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", ".", "-", "--"])
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")
_DECIMAL_COMMA = re.compile(r"-?\d*,\d+")
_FEW_LEVELS = 10
_MANY_LEVELS = 100
_DECLARE = 'If these really are categories, say so with .astype("category") or a polars Enum.'


def spelling(label: Any) -> str:
    """Reduce a label to what is left when its type, case, spaces and padding are ignored."""
    text = unicodedata.normalize("NFKC", as_read(label_text(label))).casefold()
    return re.sub(r"^0*(\d+)(?:\.0*)?$", r"\1", text)


def check_categories(
    vector: Vector, totals: Floats, name: str = "y", trust: Collection[str] = ()
) -> None:
    """Refuse labels that must not be one-hot encoded; ``totals`` is the weight of each level."""
    assert vector.levels is not None
    if vector.is_date and not vector.declared:
        raise text_error(vector)
    used = totals > 0
    labels = [label_text(level) for level in vector.levels[used]]
    n_rows = max(float(totals.sum()), float(np.append(used, False)[vector.values].sum()))
    if vector.declared:
        _check_for_labelled_numbers(vector, used, name, trust)
        is_identifier = len(labels) > 2 * _FEW_LEVELS and len(labels) >= n_rows
    else:
        _refuse_disguised_values(vector, totals)
        is_identifier = len(labels) > _MANY_LEVELS or len(labels) > max(_FEW_LEVELS / 2, n_rows / 2)
    if is_identifier:
        raise ValueError(
            f"{vector.title} has {len(labels)} different labels in {n_rows:.0f} rows "
            f"({listing(labels, 3)}), so it looks like an identifier or free text. Drop it, or "
            f"name it as subject= or task=. {'' if vector.declared else _DECLARE}".rstrip()
        )
    if is_trusted([name], trust):
        return
    warn_of_lookalikes(dict.fromkeys(labels), vector.title)
    # Beside a plus, a minus is a result.
    markers = [
        text
        for text in labels
        if is_gap_marker(text) and text.replace("-", "+") not in {*labels} - {text}
    ]
    if markers and not vector.declared:
        warn(
            f"{vector.title} has the label {listing(markers)}, which is used as a category. If it "
            "marks missing values, read it as such (na_values= in pandas, null_values= in polars)."
        )


def warn_of_lookalikes(labels: Iterable[Any], title: str) -> None:
    """Warn of labels that differ only by case, quotes, a final stop or the width of letters."""
    groups = defaultdict(list)
    for label in labels:
        folded = unicodedata.normalize("NFKC", as_read(str(label))).casefold()
        groups[folded.strip("\"' ").rstrip(".,;? ")].append(label)
    if alike := [listing(group) for group in groups.values() if len(group) > 1]:
        warn(
            f"{title} has labels that differ only by case or punctuation, and are kept "
            f"apart: {'; '.join(alike[:6])}. If they mean the same, merge them, for example with "
            ".str.lower() or .replace()."
        )


def text_error(vector: Vector) -> ValueError:
    """Explain that a column of labels stands where numbers are needed."""
    assert vector.levels is not None
    if vector.is_date:
        return ValueError(
            f"{vector.title} holds dates ({listing(vector.levels, 2)}). Subtract a start, as in "
            "end_date - start_date: durations are accepted and counted in days."
        )
    is_plain = np.array([is_plain_number(level) for level in vector.levels], dtype=bool)
    rows = np.append(~is_plain, False)[vector.values]
    remedy = _how_to_parse([str(level).strip() for level in vector.levels])
    if not rows.any():
        return ValueError(
            f"{vector.title} holds numbers stored as text or categories "
            f"({listing(vector.levels, 3)}). {remedy}"
        )
    culprits = vector.levels[list(dict.fromkeys(vector.values[rows].tolist()))]
    if rows.sum() == 1 and (rows[0] or rows[-1]):
        remedy = f"If that row holds units, totals or a note, drop it. {remedy}"
    return ValueError(
        f"{vector.title} should hold numbers, but has text such as {listing(culprits, 3)} "
        f"{in_rows(rows)}. {remedy}"
    )


def _how_to_parse(texts: list[str]) -> str:
    """Advise on numbers written as text, and name no conversion that would misread a separator."""
    marked = [text for text in texts if re.search("[.,]", text) and _NUMBER.fullmatch(text)]
    if marked and all(map(_THOUSANDS.fullmatch, marked)):
        example = marked[0]
        mark, other = ".," if "." in example else ",."
        return (
            f"If {example} means {example.replace(mark, '')}, read the file with "
            f'thousands="{mark}", decimal="{other}" (in polars, remove that mark first); if it is '
            f'a fraction, with decimal="{mark}".'
        )
    if marked and all(map(_DECIMAL_COMMA.fullmatch, marked)):
        return 'Read the file with decimal="," (in polars, decimal_comma=True).'
    if all(map(is_plain_number, texts)):
        return "Convert it, for example with .astype(float)."
    return (
        "Convert it to numbers: pandas.read_csv takes decimal=, thousands= and na_values= "
        "(polars: null_values=), and spaces, units or % signs must be stripped."
    )


def _check_for_labelled_numbers(
    vector: Vector, used: Booleans, name: str, trust: Collection[str]
) -> None:
    """Catch a measurement that became categorical because some of its values have labels."""
    assert vector.levels is not None
    is_number = np.array(
        [is_plain_number(x) or bool(_DECIMAL_COMMA.fullmatch(str(x))) for x in vector.levels], bool
    )
    numbers, words = vector.levels[used & is_number], vector.levels[~is_number]
    if not len(words) or len(numbers) <= max(_FEW_LEVELS / 2, 2 * len(words)):
        return
    message = (
        f"{vector.title} is categorical, but holds {len(numbers)} different numbers beside "
        f"{listing(words, 3)} {in_rows(np.append(~is_number, False)[vector.values])}. If it is a "
        'measurement, use pandas.to_numeric(column.astype(object), errors="coerce"), which makes '
        "the labels missing."
    )
    # A few numbers written as text, or any with leading zeros, are codes such as those of sites.
    is_text = all(isinstance(number, str) for number in numbers)
    if not is_text or (
        len(numbers) > _FEW_LEVELS and not any(re.match(r"0\d", x) for x in numbers)
    ):
        refuse(message, [name], trust)


def _refuse_disguised_values(vector: Vector, totals: Floats) -> None:
    assert vector.levels is not None
    texts = [as_read(label_text(level)) for level in vector.levels]
    informative = totals * np.array([not is_gap_marker(text) for text in texts])

    def matching(pattern: re.Pattern[str]) -> Booleans:
        return np.array([len(text) < 50 and bool(pattern.fullmatch(text)) for text in texts])

    def prevail(matches: Booleans) -> bool:
        # By rows or by levels: a column of mostly "not done" is still numbers.
        by_rows = informative[matches].sum() > informative.sum() / 2
        return bool(by_rows or 2 * np.count_nonzero(informative[matches]) > n_levels)

    n_levels = np.count_nonzero(informative)
    if prevail(dates := matching(_DATE)):
        raise ValueError(
            f"{vector.title} holds dates written as text ({listing(vector.levels[dates], 3)}) "
            f"{in_rows(np.append(dates, False)[vector.values])}. Parse them and subtract a start "
            f"date, or drop the column. {_DECLARE}"
        )
    numbers = matching(_NUMBER)
    if n_levels > _FEW_LEVELS:
        # A few of "10 mg" or "<5" are groups; many are measurements.
        numbers |= matching(_QUANTITY)
    # Counts with an open end, as in 0, 1, 2, 3+, are categories.
    is_grouped = matching(_COUNT_OR_RANGE)[totals > 0].all() and not numbers[totals > 0].all()
    if prevail(numbers) and not (is_grouped and n_levels <= _FEW_LEVELS):
        raise ValueError(f"{text_error(vector)} {_DECLARE}")


def is_gap_marker(text: str) -> bool:
    """Tell whether a label is one of the usual spellings of "missing"."""
    return text.strip().lower() in _GAP_MARKERS


def is_plain_number(label: Any) -> bool:
    """Tell whether Python reads a label as a number."""
    try:
        float(label)
    except (TypeError, ValueError, OverflowError):
        return False
    return True
