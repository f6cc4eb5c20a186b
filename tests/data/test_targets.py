import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import DataConversionWarning

from leapnet._data import targets
from leapnet._data.vectors import read_vector
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error")

X = np.zeros((3, 1))


def test_real_targets_keep_their_names_and_shape():
    values, names, is_flat = targets.read_real_targets(pl.Series("ms", [1, 2, 3]), X)
    assert (values.tolist(), names, is_flat) == ([[1], [2], [3]], ("ms",), True)
    values, names, is_flat = targets.read_real_targets(pd.DataFrame({"a": [1, 2, 3], "b": 0.5}), X)
    assert (values[2].tolist(), names, is_flat) == ([3, 0.5], ("a", "b"), False)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([1, 2], "X has 3, y has 2"),
        ([1, pd.NA, 2], r"y is missing.*position 1"),
        ([1, "1,5", 2], "should hold numbers.*'1,5'"),
        (np.ones((3, 0)), "no columns"),
    ],
)
def test_bad_real_targets(y, message):
    with pytest.raises(ValueError, match=message):
        targets.read_real_targets(y, X)


def test_a_column_vector_passes_with_scikit_learns_warning():
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        assert targets.single_target([[1], [2], [3]], X).values.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="1d array"):
        targets.single_target(np.eye(3), X)


@pytest.mark.parametrize(
    "y",
    [["b", "a", "b"], [True, False, True], [7.0, -1.0, 7.0], pd.Categorical([*"bab"], [*"cba"])],
)
def test_classes_are_sorted_and_keep_their_type(y):
    codes, classes = targets.read_classes(y)
    assert codes.tolist() == [1, 0, 1]
    assert classes[codes].tolist() == list(y)
    assert classes.dtype == np.array(list(y)).dtype
    assert targets.match_classes(y, classes).tolist() == [1, 0, 1]


def test_bad_classes():
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        targets.read_classes([0, 0.5, 1])
    with pytest.raises(ValueError, match=r"only 1 class \('a'\)"):
        targets.read_classes(["a", "b", "a"], np.array([1.0, 0, 1]))
    with pytest.raises(ValueError, match="unseen at fit, 'c', in 1 row"):
        targets.match_classes(["a", "c"], np.array(["a", "b"]))


def test_groups_skip_dropped_rows_and_match_by_value_and_type():
    frame = {"school": [2**60 + 1, 12, 2**60, 5]}
    codes, labels = targets.read_groups("school", "task", frame, np.array([1.0, 1, 2, 0]))
    assert (codes.tolist(), labels.tolist()) == ([2, 0, 1, -1], [12, 2**60, 2**60 + 1])
    assert targets.match_groups([12.0, 5], labels, "task").tolist() == [0, -1]
    for twin in ("12", "12.0", " 012"):
        with pytest.warns(DataWarning, match=r"\(position 1\), where the fit had 12\."):
            assert targets.match_groups([2**60, twin, 5], labels, "task").tolist() == [1, -1, -1]


def test_dates_may_label_occasions():
    days = pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-02"])
    codes, labels = targets.read_groups(days, "occasion")
    assert codes.tolist() == [1, 0, 1]
    for same in (pl.Series(days), pl.Series(days).dt.date(), days.date, days.to_numpy("M8[D]")):
        assert targets.match_groups(same, labels, "occasion").tolist() == [1, 0, 1]


def test_tuples_and_periods_may_label_groups():
    pairs = [("north", 2), ("north", 1), ("north", 2)]
    codes, labels = targets.read_groups(pairs, "task")
    assert codes.tolist() == [1, 0, 1]
    assert targets.match_groups(pd.MultiIndex.from_tuples(pairs), labels, "task").tolist() == [
        1,
        0,
        1,
    ]
    with pytest.raises(ValueError, match="task is missing"):
        targets.read_groups([("north", 1), ("north", None)], "task")
    months = pd.Series(pd.period_range("2020-01", periods=2, freq="M"))
    assert targets.read_groups(months, "occasion")[1].tolist() == ["2020-01", "2020-02"]


def test_weights():
    assert targets.read_weights(None, X).tolist() == [1, 1, 1]
    given = np.array([1.0, 0, 2])
    assert not np.shares_memory(targets.read_weights(given, X), given)
    with pytest.raises(ValueError, match="zero in every row"):
        targets.read_weights([0, 0, 0], X)
    with pytest.raises(ValueError, match="one value per row"):
        targets.read_weights(np.ones((3, 2)), X)
    with pytest.raises(ValueError, match=r"sample_weight\.to_numpy"):
        targets.read_weights(pd.Series(given, index=[2, 1, 0]), pd.DataFrame(X))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_column_knows_whether_its_levels_were_put_in_order(ordered):
    pa, levels = pytest.importorskip("pyarrow"), ["low", "high"]
    categorical = pd.Categorical(levels, categories=levels, ordered=ordered)
    polars = pl.Series(levels, dtype=pl.Enum(levels) if ordered else pl.Categorical)
    for column in (categorical, pd.Series(categorical), pa.array(categorical), polars):
        assert read_vector(column, "y").is_ordered == ordered
    assert not read_vector(levels, "y").is_ordered
