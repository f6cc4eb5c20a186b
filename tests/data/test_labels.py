"""Labels, names and containers that differ in form are matched, or else refused."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from leapnet import NetworkClassifier, SurvivalNetwork, metrics, survival_target
from leapnet._additive.design import Design
from leapnet._data.columns import check_aligned
from leapnet._data.features import Encoding
from leapnet._data.outcomes import read_survival
from leapnet._data.targets import match_classes, match_groups, read_groups
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = "Saint R\xe9my"
TWINS = [" Saint R\xe9my ", "Saint Re\u0301my", "Saint\xa0R\xe9my", "\ufeffSaint R\xe9my\u200b"]
TIME = np.random.default_rng(0).exponential(size=60)
DAYS = pd.Series(pd.date_range("2024-01-01", periods=3, freq="36h"))


def fit(X, formula=None):
    model = SurvivalNetwork(formula=formula, method="map", n_threads=1, random_state=0)
    return model.fit(X, time=TIME, event=np.ones(60))


@pytest.mark.parametrize("formula", [None, f"C(g, '{TWINS[1]}')", "(1 | g)", "x + strata(g)"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_twins_are_one_level(formula, dtype):
    x = np.arange(60) % 7
    clean = pd.DataFrame({"g": pd.Series(([PLAIN] * 4 + ["Lyon"] * 2) * 10, dtype=dtype), "x": x})
    messy = pd.DataFrame({"g": pd.Series([*TWINS, "Lyon", "Lyon\t"] * 10, dtype=dtype), "x": x})
    expected = fit(clean, formula).predict_survival(clean, 1)
    for train, new in ((messy, messy), (messy, clean), (clean, messy)):
        np.testing.assert_allclose(fit(train, formula).predict_survival(new, 1), expected, 1e-5)


@pytest.mark.parametrize("twin", TWINS)
def test_names_of_columns_match_as_they_read(twin):
    X = {twin: np.arange(60) % 7, "t ": TIME, "e": np.ones(60)}
    for formula in (None, f"`{PLAIN}`"):
        model = SurvivalNetwork(formula=formula, method="map", n_threads=1)
        model.fit(X, time="t", event=" e")
        assert model.feature_names_in_.tolist() == [twin]
        assert model.score({PLAIN: X[twin], "t": TIME, "e": X["e"]}) == model.score(X)
    with pytest.raises(ValueError, match="several columns named"):
        Encoding.fit({twin: [1, 2], PLAIN: [2, 1]})


def test_events_causes_and_subjects_match_as_they_read():
    status = ["dead", "dead ", "ill\xa0", "well"]
    assert survival_target(range(4), status, event_value=" dead")["event"].tolist() == [1, 1, 0, 0]
    y = survival_target(range(1, 5), status, causes=["dead", "ill "])
    assert read_survival(y=y, causes=["ill", "dead"]).cause.tolist() == [1, 1, 0, -1]
    assert metrics.brier_score(y, [0, 0, 1, 0], 3.5, cause="ill") == 0
    assert read_groups(["a", "a ", "b"], "subject")[0].tolist() == [0, 0, 1]


def test_classes_keep_the_users_spelling():
    x = np.arange(60.0)[:, None]
    y = np.where(x[:, 0] < 30, " <=50K", " >50K")
    model = NetworkClassifier(0, method="map", n_threads=1, random_state=0).fit(x, y)
    assert model.predict(x[[0, -1]]).tolist() == [" <=50K", " >50K"]
    assert match_classes([">50K"], model.classes_) == [1]


def test_stored_twins_stay_apart():
    stored = ("north", "north ", "south ")
    encoding = replace(Encoding.fit({"g": list("abc")}, standardize=False)[0], levels=(stored,))
    np.testing.assert_array_equal(
        encoding.transform({"g": [*stored, "south"]}), np.eye(3)[[0, 1, 2, 2], 1:]
    )
    assert match_groups(list(stored), np.array(stored), "group").tolist() == [0, 1, 2]


def test_case_and_persian_joiners_keep_labels_apart():
    with pytest.warns(DataWarning, match="only by case"):
        assert len(read_groups(["Aa", "aa"], "group")[1]) == 2
    assert len(read_groups(["\u0645\u06cc\u200c\u0631", "\u0645\u06cc\u0631"], "group")[1]) == 2


def test_labels_of_another_type_are_refused():
    with pytest.raises(ValueError, match=r"has '012' in 1 row.*where the fit had 12"):
        match_groups(["012"], np.array([12, 13]), "group")
    with pytest.raises(ValueError, match="'12' both as text and as numbers"):
        read_groups([12, "12", 13], "task")


def forms_of(times):
    fine, coarse = (times.dt.as_unit(unit) for unit in ("ns", "s"))
    yield from (fine, coarse, fine.astype("category"), coarse.astype("category"))
    yield from (pl.Series(fine), pa.array(fine), pa.array(coarse).dictionary_encode(), list(fine))


@pytest.mark.parametrize("times", [DAYS, DAYS.dt.tz_localize("CET"), DAYS - DAYS[0]])
def test_dates_and_durations_match_in_any_form(times):
    # The last two are how categories were stored as groups, and as levels of an input.
    stored = np.asarray(times.dt.as_unit("ns").astype("category").cat.categories)
    fits = [read_groups(form, "group")[1] for form in forms_of(times)]
    for known in (*fits, stored):
        for form in forms_of(times[::-1]):
            assert match_groups(form, known, "group").tolist() == [2, 1, 0]
    encoding, matrix = Encoding.fit({"day": times.astype("category")})
    for fitted in (encoding, replace(encoding, levels=(tuple(map(str, stored)),))):
        for form in forms_of(times):
            np.testing.assert_array_equal(fitted.transform({"day": form}), matrix)


@pytest.mark.parametrize("length", ["h", "D", "W", "M"])
def test_periods_match_themselves(length):
    periods = pd.Series(pd.period_range("2024-01-01", periods=3, freq=length))
    for form in (periods, periods.astype("category")):
        assert match_groups(periods, read_groups(form, "group")[1], "group").tolist() == [0, 1, 2]


@pytest.mark.parametrize("formula", [".", "log(stay)", "offset(log(stay))"])
def test_durations_and_numbers_do_not_mix(formula):
    numbers = {"stay": [1, 2, 4]}
    durations = {"stay": [datetime.timedelta(days) for days in numbers["stay"]]}
    for train, new in ((numbers, durations), (durations, numbers)):
        design = Design.from_record(Design.fit(formula, train)[0].record())
        design.transform(train)
        with pytest.raises(TypeError, match="units may differ"):
            design.transform(new)


def test_an_outcome_keeps_its_kind():
    X = {"x": np.arange(60) % 7, "t": TIME, "e": np.ones(60)}
    model = SurvivalNetwork(method="map", n_threads=1).fit(X, time="t", event="e")
    with pytest.raises(TypeError, match="holds durations, but held plain numbers"):
        model.log_predictive(X | {"t": pd.to_timedelta(TIME, unit="D")})


def test_containers_keep_names_and_indexes():
    table = pd.DataFrame({"a": [1.0, 2, 4], "b": [5.0, 3, 4]})
    encoding, matrix = Encoding.fit(pa.RecordBatch.from_pandas(table))
    swapped = pa.RecordBatch.from_pandas(table[["b", "a"]])
    np.testing.assert_array_equal(encoding.transform(swapped), matrix)
    with pytest.raises(ValueError, match=r"indexes of X\['a'\] and y disagree"):
        check_aligned(X={"a": table.a}, y=table.b[::-1])
    unnamed, _ = Encoding.fit(table.to_numpy())
    with pytest.raises(ValueError, match="the fit had an array"):
        unnamed.transform(table)
    np.testing.assert_array_equal(unnamed.transform(pd.DataFrame(table.to_numpy())[[1, 0]]), matrix)
