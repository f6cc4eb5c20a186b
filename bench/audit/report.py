"""The audit's results in words, and as the manual's table."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from bench.audit.designs import Design
from bench.audit.judge import SUSPECT, coverage, failures
from bench.audit.references import stored

_PAGE = Path(__file__).parents[2] / "docs" / "accuracy.md"
_ROWS = {
    "One event": ["right"],
    "Competing risks": ["causes"],
    "Interval censoring": ["interval"],
    "Several states": ["states", "recovery"],
    "Recurrent events": ["recurrent"],
    "Gaussian, Student": ["gaussian", "student"],
    "Binomial, ordinal": ["binomial", "ordinal"],
    "Counts": ["poisson", "negative_binomial"],
    "Networks": ["network", "linear_network", "classifier"],
    "Multitask": ["multitask"],
}
_COLUMNS = {
    "Effects": ["coefficients", "plots"],
    "Sds": ["sds"],
    "Predictions": ["curves", "times", "targets"],
    "Unseen": ["unseen"],
    "Contrasts": ["contrasts"],
}


def details(records):
    """List what was refused or warned of, what is still in doubt, and what fails."""
    lines = []
    for record in records:
        failed = failures(record)
        own = [f"refused {count} times: {text}" for text, count in record["refused"].items()]
        own += [f"warned: {' '.join(text.split())}" for text in list(record["warnings"])[:1]]
        own += [f"in doubt: {text}" for text in failures(record, SUSPECT) if text not in failed]
        own += [f"FAILS: {text}" for text in failed]
        lines += [record["design"]] * bool(own) + [f"    {text}" for text in own]
    totals = Counter()
    for record in records:
        totals["designs"] += 1
        totals["refused"] += not record["cells"]
        totals["compared with R"] += record["design"] in stored()
        totals["replicates"] += record["replicates"] * bool(record["cells"])
        totals["cells"] += len(record["cells"])
        totals["failures"] += len(failures(record))
        totals["CPU seconds"] += record["seconds"]
    return "\n".join([*lines, ", ".join(f"{n:,.0f} {what}" for what, n in totals.items())])


def table(records):
    """Return a row for each kind of outcome. Designs count alike, whatever their replicates."""
    rows = [["Outcome", "Designs", *_COLUMNS, "What fails"], ["---"] * (len(_COLUMNS) + 3)]
    for title, outcomes in _ROWS.items():
        own = [record for record in records if Design.named(record["design"]).outcome in outcomes]
        if own := [record for record in own if record["cells"] or record["broken"]]:
            failed = [f"`{r['design']}`: {'; '.join(failures(r))}" for r in own if failures(r)]
            shares = [_covered(own, kinds) for kinds in _COLUMNS.values()]
            rows.append([title, str(len(own)), *shares, "<br>".join(failed).replace("|", r"\|")])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write(records):
    """Replace the manual's table."""
    pattern = re.compile(r"^\| Outcome \|.*?\n\n", re.MULTILINE | re.DOTALL)
    _PAGE.write_text(pattern.sub(lambda _: table(records) + "\n\n", _PAGE.read_text(), count=1))


def _covered(records, kinds):
    shares = []
    for record in records:
        each = [coverage(rows) for kind in kinds for rows in record["cells"].get(kind, {}).values()]
        n_missed, count = np.sum([(0, 0), *each], axis=0)
        shares += [1 - n_missed / count] if count else []
    return f"{np.mean(shares):.0%}" if shares else ""
