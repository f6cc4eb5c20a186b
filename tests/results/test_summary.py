import numpy as np
import pytest
from scipy import stats

from leapnet._results.summary import Summary, describe


@pytest.fixture
def summary():
    columns = {"mean": [1.5, -2e-7, np.nan], "n": [1, 20, 300]}
    return Summary("Title <b>", ["age", "<script>x</script>", "年齢"], columns, ["a & b"])


def test_columns_and_cells_by_name(summary):
    assert summary.columns == ["mean", "n"] and len(summary) == 3 and "n" in summary
    np.testing.assert_array_equal(summary["n"], [1, 20, 300])
    assert summary["age", "mean"] == 1.5
    with pytest.raises(KeyError, match="choose from"):
        summary["median"]
    with pytest.raises(KeyError, match="no row"):
        summary["sex", "mean"]


def test_text_is_aligned_and_keeps_small_numbers(summary):
    assert str(summary).splitlines() == [
        "Title <b>",
        "",
        "name                    mean    n",
        "age                    1.500    1",
        "<script>x</script>  -2.0e-07   20",
        "年齢                       -  300",
        "",
        "a & b",
    ]


def test_a_column_has_the_decimals_that_its_smallest_number_needs():
    text = str(Summary("", "abcd", {"x": [2.5, -0.0037, 0.0, np.inf]}))
    assert text.split()[3::2] == ["2.5000", "-0.0037", "0.0000", "inf"]


def test_labels_are_escaped(summary):
    page = summary._repr_html_()
    assert "<script>" not in page and "<b>" not in page
    assert "&lt;script&gt;" in page and "a &amp; b" in page
    assert "a\\n\\x1b[2J" in str(Summary("", ["a\n\x1b[2J"], {"x": [1]}))


def test_data_frames(summary):
    assert summary.to_frame().loc["年齢", "n"] == 300
    assert summary.to_frame("polars").row(0) == ("age", 1.5, 1)
    mixed = Summary("t", [("a", 1), 2], {"name": [5, 6]})
    assert mixed.to_frame()["name"].to_dict() == {("a", 1): 5, 2: 6}
    assert mixed.to_frame("polars").rows() == [("('a', 1)", 5), ("2", 6)]


def test_long_tables_are_cut_and_empty_ones_print():
    long = Summary("t", range(1000), {"x": np.zeros(1000)})
    assert "800 more rows" in str(long) and len(long.to_frame()) == 1000
    assert str(Summary("t", [], {"x": []}, ["A note."])) == "t\n\nA note."


def test_columns_must_match_the_rows():
    with pytest.raises(ValueError, match="2 rows"):
        Summary("t", "ab", {"x": [1.0]})


def test_describe_recovers_a_normal():
    draws = np.random.default_rng(0).normal([1, -3], 2, size=(4, 5000, 2))
    columns = describe(draws, 0.9, chains=True)
    np.testing.assert_allclose(columns["mean"], [1, -3], atol=0.06)
    np.testing.assert_allclose(columns["sd"], 2, atol=0.05)
    np.testing.assert_allclose(columns["upper"], stats.norm.ppf(0.95, [1, -3], 2), atol=0.13)
    np.testing.assert_allclose(columns["ess_bulk"], 20_000, rtol=0.15)
    assert "r_hat" not in describe(draws, 0.9, chains=False)
    with pytest.raises(ValueError, match="between 0 and 1"):
        describe(draws, 95, chains=True)


def test_a_ratio_near_one_keeps_its_digits():
    ratios = {"hazard_ratio": [1.000012, 2], "lower": [1.000004, 1.5], "upper": [1.000021, 3]}
    lines = repr(Summary("", ["income", "arm"], ratios)).splitlines()
    assert lines[-2].split() == ["income", "1.000012", "1.000004", "1.000021"]
    assert lines[-1].split() == ["arm", "2.000", "1.500", "3.000"]
    assert "1.000012" in repr(Summary("", ["income"], {"hazard_ratio": [1.000012]}))
