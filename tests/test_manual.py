"""The checker of the manual's outputs passes Monte Carlo error, and fails on anything else."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

manual = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / ".ci" / "manual.py")))

SHOWN = """\
Cox regression, by MCMC

input          coef      sd  hazard_ratio  lower  upper  r_hat  ess_bulk
rx=Lev+5FU  -0.3815  0.1199         0.683  0.538  0.865  1.000      5332
log(x + 1)   0.0060  0.0039         1.006  0.998  1.014  1.000      5864

929 rows, with a concordance of 0.71.
Converged: smallest ESS 5,332 (bulk).
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("-0.3815  0.1199         0.683  0.538", "-0.379  0.122  0.685  0.545"),
        ("5864", "980"),
        ("5,332", "12,001"),
        ("0.71", "0.72"),
        ("rows, with", "rows,\nwith"),
    ],
)
def test_another_run_passes(old, new):
    assert manual.difference(SHOWN, SHOWN.replace(old, new)) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.683", "0.750"),
        ("-0.3815", "0.3815"),
        ("0.865", "0.990"),
        ("0.1199", "0.1700"),
        ("0.0060", "0.0090"),
        ("1.006", "1.010"),
        ("1.000      5864", "1.200      5864"),
        ("5864", "40"),
        ("929", "928"),
        ("0.71", "0.78"),
        ("Converged", "Not converged"),
        ("5332\nlog", "5332  log"),
        ("(bulk).\n", "(bulk).\nMore.\n"),
    ],
)
def test_a_planted_fault_fails(old, new):
    assert manual.difference(SHOWN, SHOWN.replace(old, new))
    assert manual.difference(SHOWN.replace(old, new), SHOWN)


def test_a_page_is_checked_and_updated(tmp_path):
    page = tmp_path / "page.md"
    cut = '```python\nx = 2\nprint(f"{x}\\nmore")\n```\n\n```text\n3\n...\n```\n'
    page.write_text(cut + "\n```python\nprint(x + 1)\n```\n")
    assert not manual.check(page)
    assert manual.check(page, update=True)
    assert page.read_text() == cut.replace("3\n", "2\n") + (
        "\n```python\nprint(x + 1)\n```\n\n```text\n3\n```\n"
    )


@pytest.mark.parametrize(
    ("cell", "passes"), [(r"x \| 1", True), ("y", False), ("warnings.warn('odd')", False)]
)
def test_a_table_must_run_in_silence(tmp_path, cell, passes):
    page = tmp_path / "page.md"
    table = f"| R | leapnet |\n|---|---|\n| `c(1)` | `{cell}` |\n"
    page.write_text(f"```python\nimport warnings\nx = 2\n```\n\n{table}")
    assert manual.check(page) == passes
