import datetime
import tracemalloc
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from leapnet._data.features import Encoding
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error")

NUMBERS = np.random.default_rng(0).integers(0, 100, (30, 3))
STANDARD = (NUMBERS - NUMBERS.mean(axis=0)) / NUMBERS.std(axis=0)


@pytest.fixture
def clinic():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "age": rng.normal(60, 10, 30),
            "visits": rng.integers(0, 9, 30),
            "city": ["東京", "Zürich", "Αθήνα"] * 10,
            "smoker": rng.random(30) < 0.5,
        }
    )


CONTAINERS = {
    **{name: lambda x, name=name: x.astype(name) for name in ["u1", "i8", "f2", "f4", ">f8", "g"]},
    "object": lambda x: x.astype(object),
    "decimal": lambda x: [[Decimal(int(value)) for value in row] for row in x],
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=1)[::-1, ::2][::-1],
    "masked": np.ma.array,
    "list": lambda x: x.tolist(),
    "dict": lambda x: dict(zip("abc", x.T, strict=True)),
    "records": lambda x: np.rec.fromarrays(x.T),
    "pandas": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x).convert_dtypes(),
    "arrow dtypes": lambda x: pd.DataFrame(x).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.DataFrame,
    "polars decimal": lambda x: pl.DataFrame(x).cast(pl.Decimal(10, 2)),
    "polars 128-bit": lambda x: pl.DataFrame(x).cast(pl.Int128),
    "pyarrow": lambda x: pa.table(dict(zip("abc", x.T, strict=True))),
}

FRAMES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "list": lambda frame: frame.astype(object).to_numpy().tolist(),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_gives_the_same_matrix(kind):
    X = CONTAINERS[kind](NUMBERS)
    encoding, matrix = Encoding.fit(X)
    np.testing.assert_allclose(matrix, STANDARD, atol=1e-13)
    np.testing.assert_array_equal(encoding.transform(X), matrix)
    assert matrix.dtype == np.float64
    assert matrix.flags.c_contiguous


@pytest.mark.parametrize("standardize", [False, True])
def test_read_only_memory_map_is_copied_and_left_alone(tmp_path, standardize):
    np.save(tmp_path / "x.npy", NUMBERS.astype(float))
    X = np.load(tmp_path / "x.npy", mmap_mode="r")
    _, matrix = Encoding.fit(X, standardize=standardize)
    np.testing.assert_allclose(matrix, STANDARD if standardize else NUMBERS, atol=1e-13)
    assert not np.shares_memory(matrix, X)


def test_large_array_costs_one_copy():
    X = np.random.default_rng(0).random((100_000, 31))
    tracemalloc.start()
    _, matrix = Encoding.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.15 * X.nbytes
    np.testing.assert_allclose(matrix[-1], (X[-1] - X.mean(axis=0)) / X.std(axis=0), atol=1e-10)


@pytest.mark.parametrize("kind", FRAMES)
def test_labels_are_coded_against_the_first_and_gaps_are_imputed(clinic, kind):
    expected = pd.get_dummies(clinic, drop_first=True).astype(float)
    expected = expected[["age", "visits", "city_Αθήνα", "city_東京", "smoker"]]
    holed = clinic.astype({"smoker": object, "visits": float})
    holed.loc[[0, 1, 2, 3, 5], "city"] = None
    holed.loc[4, ["age", "visits", "smoker"]] = None
    expected.iloc[[0, 1, 2, 3, 5], 2:4] = 0
    for name in ["age", "visits", "smoker"]:
        expected.loc[4, name] = expected[name].drop(4).median()
    before = holed.copy()

    with pytest.raises(ValueError, match=r"NaN.*1 row \(position 4\).*5 rows.*missing=\"impute\""):
        Encoding.fit(FRAMES[kind](holed))
    with pytest.warns(DataWarning, match="imputed.*with 'Zürich'"):
        _, matrix = Encoding.fit(FRAMES[kind](holed), missing="impute", standardize=False)
    np.testing.assert_allclose(matrix, expected)
    pd.testing.assert_frame_equal(holed, before)


def test_names_carry_the_labels(clinic):
    encoding, _ = Encoding.fit(clinic.assign(time=1.0), exclude=["time"])
    assert encoding.names == ("age", "visits", "city=Αθήνα", "city=東京", "smoker")
    assert encoding.source == ("age", "visits", "city", "city", "smoker")
    assert list(encoding.fitted_attributes().get("feature_names_in_")) == list(clinic)
    assert encoding.fitted_attributes()["n_features_in_"] == 4
    assert (
        Encoding.fit(pd.DataFrame(NUMBERS))[0].fitted_attributes().get("feature_names_in_") is None
    )


def test_declared_order_sets_the_reference_and_unused_levels_go():
    values, order = ["mid", "high", "low", "mid"], ["none", "low", "mid", "high"]
    pandas = pd.DataFrame({"dose": pd.Categorical(values, order)})
    polars = pl.DataFrame({"dose": pl.Series(values, dtype=pl.Enum(order))})
    arrow = pa.Table.from_pandas(pandas)
    for frame in (pandas, polars, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        assert Encoding.fit(frame)[0].names == ("dose=mid", "dose=high")
    unordered = pl.DataFrame({"dose": pl.Series(values, dtype=pl.Categorical)})
    assert Encoding.fit(unordered)[0].names == ("dose=low", "dose=mid")


def test_numeric_categories_match_plain_numbers_at_predict():
    encoding, matrix = Encoding.fit(pd.DataFrame({"grade": pd.Categorical([1, 2, 3, 1])}))
    np.testing.assert_array_equal(encoding.transform({"grade": [3.0, 1.0]}), matrix[2:])


def test_a_row_encodes_the_same_alone_reordered_or_among_extra_columns(clinic):
    encoding, matrix = Encoding.fit(clinic)
    np.testing.assert_array_equal(encoding.transform(clinic.iloc[[7]]), matrix[[7]])
    messy = clinic.iloc[::-1, ::-1].assign(note=pd.Timestamp("2020-01-01"))
    np.testing.assert_array_equal(encoding.transform(messy), matrix[::-1])
    assert encoding.transform(clinic.iloc[:0]).shape == (0, 5)
    assert encoding.transform(pd.DataFrame(columns=clinic.columns)).shape == (0, 5)
    with pytest.raises(ValueError, match=r"lacks 2 of the columns seen at fit: 'age', 'city'"):
        encoding.transform(clinic.drop(columns=["age", "city"]))
    with pytest.warns(DataWarning, match="does not have valid feature names"):
        np.testing.assert_array_equal(encoding.transform(clinic.to_numpy()), matrix)
    with pytest.raises(ValueError, match=r"'age' should hold numbers.*'old' in 30 rows"):
        encoding.transform(clinic.assign(age="old"))


def test_unseen_levels_need_an_opt_in(clinic):
    new = clinic.iloc[:2].assign(city=["Oslo", "Zürich"])
    with pytest.raises(ValueError, match=r"'city'.*'Oslo', in 1 row.*unseen=\"average\""):
        Encoding.fit(clinic)[0].transform(new)
    matrix = Encoding.fit(clinic, unseen="average", standardize=False)[0].transform(new)
    np.testing.assert_allclose(matrix[:, 2:4], [[1 / 3, 1 / 3], [0, 0]])


def test_gaps_at_predict_take_training_values(clinic):
    encoding, _ = Encoding.fit(clinic[:29], missing="impute", standardize=False)
    row = {"age": [np.nan], "visits": [3], "city": [None], "smoker": [True]}
    with pytest.raises(ValueError, match=r"'age' is infinite.*never imputed"):
        encoding.transform(row | {"age": [-np.inf]})
    with pytest.warns(DataWarning, match="imputed"):
        matrix = encoding.transform(row)
    np.testing.assert_array_equal(matrix, [[clinic.age[:29].median(), 3, 0, 0, 1]])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1,5", "2,25", "3"], "should hold numbers.*'1,5'.*decimal="),
        (["1 200", "1\u202f300", "950"], "should hold numbers.*'1 200'"),
        (["12%", "15 %", "9%"], "should hold numbers.*'12%'"),
        (["$1,200", "(300)", "5 €"], "should hold numbers"),
        ([1.5, "n/a", 2.5], r"'n/a' in 10 rows \(positions 1, 4"),
        (["not done"] * 27 + ["1.2", "3.4", "5.6"], "should hold numbers.*'not done'"),
        ([f"{60 + i % 15} kg" for i in range(30)], "should hold numbers.*'60 kg'"),
        (["1", "2", "3"], "numbers stored as text.*category"),
        (["2020-01-31", "2020-02-01T10:00"], "dates written as text"),
        (["31/01/2020", "1.2.20"], "dates written as text"),
        (["5 Jan 2020", "March 3, 2021", "01JAN2020"], "dates written as text"),
        ([f"P{i:03}" for i in range(30)], "30 different labels.*identifier"),
    ],
)
def test_text_that_is_not_categories_is_refused(values, cause):
    with pytest.raises(ValueError, match=f"Column 'c' .*{cause}"):
        Encoding.fit(pd.DataFrame({"c": values * (30 // len(values))}))


@pytest.mark.parametrize(
    "labels", [["<40", "40-60", ">60"], ["10 mg", "20 mg", "placebo"], ["T1", "T2a", "may"]]
)
def test_groups_with_digits_in_their_labels_are_categories(labels):
    assert len(Encoding.fit({"c": labels * 5})[0].names) == 2


def test_doubtful_labels_are_named():
    with pytest.warns(DataWarning, match="apart: 'Male', 'male'\\."):
        Encoding.fit({"sex": ["male", "Male", "male ", "female"] * 3})
    with pytest.warns(DataWarning, match=r"'yes', 'yes\.'"):
        Encoding.fit({"smoker": ["yes", "yes.", "no"] * 3})
    for name in ("Unnamed: 0", "", "index"):
        with pytest.raises(ValueError, match="holds saved row numbers"):
            Encoding.fit({name: np.arange(30)})
        Encoding.fit({name: np.arange(30)}, trust=[name])
        Encoding.fit({name: np.arange(30) / 7})
    with pytest.warns(DataWarning, match="label 'NA', which is used as a category"):
        Encoding.fit({"sex": ["male", "NA", "female"] * 3})
    with pytest.raises(ValueError, match="missing"):
        Encoding.fit({"sex": ["male", " ", "female"] * 3})


@pytest.mark.parametrize("kind", FRAMES)
def test_dates_are_refused_and_durations_are_days(kind):
    hours = pd.to_timedelta([12, 36], unit="h")
    _, matrix = Encoding.fit(FRAMES[kind](pd.DataFrame({"d": hours})), standardize=False)
    np.testing.assert_array_equal(matrix, [[0.5], [1.5]])
    dates = pd.DataFrame({"d": pd.Timestamp("2020-01-01", tz="UTC") + hours})
    with pytest.raises(ValueError, match="holds dates"):
        Encoding.fit(FRAMES[kind](dates))


def test_weights_repeat_and_drop_rows(clinic):
    weight = np.random.default_rng(2).integers(0, 4, 30)
    weight[:3] = 0, 0, 2
    clinic.loc[0, ["age", "city"]] = 1e308, "Oslo"
    clinic.loc[1:2, "age"] = np.nan
    with pytest.warns(DataWarning, match="imputed"):
        encoding, matrix = Encoding.fit(clinic, weight=weight.astype(float), missing="impute")
    with pytest.warns(DataWarning, match="imputed"):
        twin, expected = Encoding.fit(clinic.loc[clinic.index.repeat(weight)], missing="impute")
    assert encoding.names == twin.names
    np.testing.assert_array_equal(encoding.fill, twin.fill)
    np.testing.assert_allclose(matrix.repeat(weight, axis=0), expected, atol=1e-13)
    assert not matrix[weight == 0].any()


@pytest.mark.parametrize(
    ("scale", "shift"), [(1e6, 0), (1e-6, 0), (1e200, 0), (1e-200, 0), (1, 1e9)]
)
def test_units_do_not_matter(scale, shift):
    _, matrix = Encoding.fit(NUMBERS * scale + shift)
    # The mean itself is rounded at the size of the shift; differences between rows are not.
    np.testing.assert_allclose(matrix, STANDARD, atol=1e-8 if shift else 1e-13)
    np.testing.assert_allclose(matrix - matrix[0], STANDARD - STANDARD[0], atol=1e-13)


def test_constant_and_aliased_columns_are_named_and_recorded():
    a, b, noise = NUMBERS.T
    X = {"a": a, "flat": [0.1 + 0.2, 0.3] * 15, "b": b, "sum": a + 2 * b + 7, "lone": ["x"] * 30}
    X["near"] = a + 1e-3 * noise
    with pytest.warns(DataWarning, match=r"Constant inputs: 'flat', 'lone=x'\. Alias.*: 'sum'\."):
        encoding, matrix = Encoding.fit(X)
    assert np.flatnonzero(encoding.constant).tolist() == [1, 4]
    assert np.flatnonzero(encoding.aliased).tolist() == [3]
    assert not matrix[:, [1, 4]].any()
    assert not encoding.transform(X | {"flat": a})[:, 1].any()


def test_more_inputs_than_rows_and_one_row():
    X = np.random.default_rng(0).random((6, 50))
    with pytest.warns(DataWarning, match="50 inputs on 6 rows"):
        assert np.flatnonzero(~Encoding.fit(X)[0].aliased).tolist() == [0, 1, 2, 3, 4]
    with pytest.warns(DataWarning, match="Constant"):
        assert not Encoding.fit(X[:1])[1].any()


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (sparse.eye(3).tocsr(), TypeError, "sparse"),
        (sparse.eye(3).todok(), TypeError, "sparse"),
        (np.eye(2) * 1j, ValueError, "Complex data not supported"),
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "double brackets"),
        (np.ones((3, 0)), ValueError, r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        ({"a": [1, 2], "b": [3]}, ValueError, "a has 2, b has 1"),
        ([[{}], [1]], TypeError, "argument must be .* string.* number"),
        (np.ma.masked_equal(np.eye(2), 0), ValueError, "missing"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), ValueError, "several columns named 'a'"),
        (pl.LazyFrame({"a": [1, 2]}), TypeError, "collect"),
        ("data.csv", TypeError, "data frame or a 2-D array"),
        ([[1e308], [-1e308]], ValueError, "rescale"),
    ],
)
def test_unusable_containers_are_refused(X, error, message):
    with pytest.raises(error, match=message):
        Encoding.fit(X)


def test_options_and_widths_are_checked():
    with pytest.raises(ValueError, match="missing must be one of 'error', 'impute'"):
        Encoding.fit(NUMBERS, missing="drop")
    with pytest.raises(ValueError, match=r"X has 1 features, but \w+ is expecting 3 features"):
        Encoding.fit(NUMBERS)[0].transform(NUMBERS[:, :1])
    with pytest.raises(ValueError, match=r"'a' is missing \(NaN\) in all 2 rows"):
        Encoding.fit({"a": [None, None]})


CELLS = [
    st.floats(),
    st.integers(),
    st.booleans(),
    st.text(max_size=3),
    st.sampled_from(["a", "A", "1", "", "n/a", b"a", None, pd.NA, pd.NaT, 10**400]),
    st.timedeltas(-datetime.timedelta(999), datetime.timedelta(999)),
    st.dates(),
]


@st.composite
def frames(draw):
    n_rows = draw(st.integers(0, 6))
    kinds = st.lists(st.sampled_from(CELLS), min_size=1, max_size=2).map(st.one_of)
    columns = draw(st.lists(kinds, min_size=1, max_size=2))
    return [draw(st.lists(cell, min_size=n_rows, max_size=n_rows)) for cell in columns]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(frames(), st.sampled_from(["error", "impute"]))
def test_any_table_gives_a_finite_matrix_or_a_refusal_that_says_where(columns, missing):
    X = dict(zip("ab", columns, strict=False))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        try:
            encoding, matrix = Encoding.fit(X, missing=missing)
        except (ValueError, TypeError) as error:
            assert str(error).startswith(("X has", "Column"))
            return
        assert np.isfinite(matrix).all()
        np.testing.assert_array_equal(encoding.transform(X), matrix)


@pytest.mark.parametrize("missing", ["error", "impute"])
def test_a_table_of_only_outcomes_has_no_inputs(missing):
    table = pd.DataFrame({"t": [1.0, 2, 3]})
    encoding, matrix = Encoding.fit(table, exclude=["t"], missing=missing)
    assert matrix.shape == (3, 0) and encoding.names == ()
    for new in (table, table[[]], np.ones((3, 2))):
        assert encoding.transform(new).shape == (3, 0)
    with pytest.raises(ValueError, match=r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1"):
        Encoding.fit(np.empty((3, 0)))
