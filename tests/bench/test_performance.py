"""The page on speed holds what one machine measured, and nothing older."""

import re
from pathlib import Path

import pytest

from bench.performance import chart, page
from bench.performance.results import Results, figure

PAGE = (Path(__file__).parents[2] / "docs" / "performance.md").read_text()
MACHINE = {"host": "a", "processor": "Some CPU", "cores": 2, "simd": "avx2", "leapnet": "1.0"}
SAMPLED = {
    "ours": {"seconds": [1, 2, 4], "ess": [4000] * 3},
    "theirs": {"seconds": [10, 20, 16], "ess": [2000] * 3, "divergences": [0, 0, 1]},
    "peer": "cmdstan",
    "objection": None,
    "versions": {"Stan": "2.0"},
}


@pytest.fixture
def results(tmp_path):
    results = Results(tmp_path / "build" / "performance.json", MACHINE)
    results.keep("T2", SAMPLED)
    results.keep("S4", SAMPLED | {"objection": "the posteriors differ"})
    results.keep("C2-coxph", {"ours": [0.4], "theirs": [0.1], "peer": "coxph", "python": {}})
    return results


def test_the_page_gets_the_records_and_keeps_its_prose(results):
    def prose(text):
        return re.sub("<!-- .*?<!-- end -->", "", text, flags=re.DOTALL)

    text = page.filled(PAGE, results)
    assert "| 197 frailties | 2.0 | 2,000 | 120, Stan | **16** (5.0\N{EN DASH}40) |" in text
    assert "| Two hidden units | 2.0 | 2,000 | 120, Stan | the posteriors differ |" in text
    assert "| 0.40 | 0.10, coxph | **0.25** |" in text
    assert "Some CPU, with 2 cores and avx2.\nVersions: leapnet 1.0, Stan 2.0." in text
    assert text.count("not measured") == sum(len(s.CASES) for s in page.SECTIONS.values()) - 3
    assert prose(text) == prose(PAGE)
    assert page.filled(text, results) == text


def test_a_page_without_a_marker_is_refused(results):
    with pytest.raises(ValueError, match="cores"):
        page.filled(PAGE.replace("<!-- cores -->", ""), results)


def test_a_run_resumes_only_on_the_same_machine(results):
    assert Results(results.path, MACHINE).records == results.records
    with pytest.raises(SystemExit, match="--fresh"):
        Results(results.path, MACHINE | {"host": "b"})
    assert Results(results.path, MACHINE | {"host": "b"}, fresh=True).records == {}


def test_the_chart_shows_losses_but_no_withheld_ratio(results, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(chart.Figure, "savefig", lambda picture, *_, **__: drawn.append(picture))
    chart.draw(results.records, tmp_path / "speed.png")
    ends = [[bar.get_x() + bar.get_width() for bar in axes.patches] for axes in drawn[0].axes]
    assert ends == [[pytest.approx(16)], [pytest.approx(0.25)]]


def test_figures_have_two_digits():
    assert [figure(x) for x in (0.0594, 0.996, 9.96, 14_120, 0)] == [
        "0.059",
        "1.0",
        "10",
        "14,000",
        "0",
    ]
