"""Data that would be fitted as something else than it is, and data that is too large."""

import io
import pickle
import resource
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from leapnet import NetworkRegressor, SurvivalNetwork, _memory
from leapnet._data.features import Encoding
from leapnet._data.outcomes import read_survival
from leapnet._data.targets import check_target, read_groups
from leapnet._data.vectors import read_vector
from leapnet._runs import tables
from leapnet.datasets import load_support, make_proportional_hazards
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::leapnet.exceptions.ConvergenceWarning", "ignore:(Missing|Aliased) inputs"
)

CLINICAL = Path(__file__).parents[1] / "clinical"
AGES = np.random.default_rng(0).normal(60, 10, 300).round()


def having(values, code, n_rows=6):
    return np.where(np.arange(len(values)) < n_rows, code, values)


@pytest.mark.parametrize("code", [999, -99, -1, 9999, 888, -2147483648, np.float32(999.9)])
def test_codes_for_missing_are_refused_unless_trusted(code):
    message = r"holds .* in 6 rows \(positions 0, 1,.*na_values=.*trust="
    table, target = {"age": having(AGES, code)}, read_vector(having(AGES, code), "y")
    with pytest.raises(ValueError, match=f"'age' {message}'age'"):
        Encoding.fit(table)
    with pytest.raises(ValueError, match=f"y {message}'y'"):
        check_target(target, "y", np.ones(300), ())
    encoding, _ = Encoding.fit(table, weight=having(np.ones(300), 0))
    with pytest.raises(ValueError, match=f"'age' {message}"):
        encoding.transform(table)
    check_target(target, "y", np.ones(300), ["y"])
    Encoding.fit(table, trust=["age"])
    Encoding.fit({"age": AGES}, trust=["age"])[0].transform(table)


@pytest.mark.parametrize("formula", [None, "log(age)", "s(age)"])
def test_a_code_is_refused_in_one_new_row_but_not_on_a_grid(formula):
    model = SurvivalNetwork(formula=formula, method="map", n_threads=1)
    model.fit({"age": AGES}, time=np.arange(300), event=np.ones(300))
    with pytest.raises(ValueError, match=r"'age' holds 999\.0 in 1 row"):
        model.predict({"age": [999]})
    assert np.isfinite(model.predict({"age": np.arange(1, 1000)})).all()


def test_codes_are_found_in_scales_and_times():
    with pytest.raises(ValueError, match=r"'ecog' holds 9\.0 in 6 rows"):
        Encoding.fit({"ecog": having(np.arange(300) % 4, 9)})
    with pytest.raises(ValueError, match=r"time holds 9999.*trust='time'"):
        read_survival(time=having(AGES, 9999), event=np.ones(300))
    with pytest.warns(DataWarning, match="time holds 9999"):
        read_survival(time=having(AGES, 9999), event=np.ones(300), trust=None)


def test_a_gross_error_is_named():
    with pytest.warns(DataWarning, match=r"'age' has nearly all of its variance in 1 row"):
        Encoding.fit({"age": having(AGES, -123456, 1)})


def test_real_values_that_look_like_codes_are_quiet():
    rng = np.random.default_rng(0)
    cells = rng.lognormal(2, 0.5, 300).round(1)
    table = {
        "cells": having(cells, 99.0, 1),
        "ferritin": having(rng.lognormal(4, 1, 300).clip(max=900).round(), 999, 1),
        "crp": rng.lognormal(0, 3, 300),
        "year": rng.choice([95, 96, 97], 300),
        "dose": rng.choice([0, 1, 3, 9], 300),
        "price": rng.choice([49, 99, 149, 199, 999], 300),
        "children": rng.choice(["0", "1", "2", "3+"], 300),
        "test": rng.choice(["+", "-"], 300),
    }
    Encoding.fit(table)[0].transform(table)
    Encoding.fit({"cells": cells})[0].transform({"cells": [99.0]})


def test_ordinary_data_is_quiet():
    rng = np.random.default_rng(0)
    odd_but_right = {f"carriers{n}": having(np.zeros(300), 1, n) for n in (1, 5, 6)}
    odd_but_right |= {"old": having(AGES, 99, 1), "sign": rng.integers(-1, 2, 300)}
    odd_but_right |= {"count": rng.poisson(3, 300), "skewed": rng.lognormal(0, 1, 300)}
    for table in (odd_but_right, load_support().columns, *map(pd.read_csv, CLINICAL.glob("*.csv"))):
        Encoding.fit(table, missing="impute")[0].transform(table)


def test_a_measurement_with_a_label_is_not_encoded():
    ages = [*AGES[1:], "Refused"]
    with pytest.raises(ValueError, match=r"numbers beside 'Refused' in 1 row \(position 299\)"):
        Encoding.fit(pd.DataFrame({"age": pd.Categorical(ages)}))
    with pytest.raises(ValueError, match="numbers beside 'Refused'"):
        Encoding.fit(pd.DataFrame({"age": pd.Categorical(map(str, ages))}))
    Encoding.fit(pd.DataFrame({"age": pd.Categorical(map(str, ages))}), trust=["age"])
    assert len(Encoding.fit(pd.DataFrame({"site": pd.Categorical(AGES)}))[0].names) > 40


def test_weights_that_are_not_counts_are_flagged():
    rng = np.random.default_rng(0)
    with pytest.warns(DataWarning, match="300 rows are fitted as 1 independent"):
        Encoding.fit(AGES[:, None], weight=np.full(300, 1 / 300))
    with pytest.warns(DataWarning, match="too narrow"):
        Encoding.fit(AGES[:, None], weight=rng.integers(500, 3000, 300).astype(float))
    for weight in (rng.geometric(0.02, 300).astype(float), rng.uniform(0.5, 1.5, 300)):
        Encoding.fit(AGES[:, None], weight=weight)


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_a_leak_is_found_without_text_names_and_with_a_time_of_zero(container):
    time = having(np.arange(300.0), 0)
    X = container(np.column_stack([AGES, time]))
    with pytest.raises(ValueError, match="outcome is among the inputs"):
        SurvivalNetwork(method="map", n_threads=1).fit(X, time=time, event=np.arange(300) % 2)


def test_an_input_may_match_one_event_by_chance():
    X = {"age": AGES, "rare": having(np.zeros(300), 1, 1)}
    model = SurvivalNetwork(method="map", n_threads=1).fit(X, time=np.arange(300), event=X["rare"])
    assert np.isfinite(model.coef_).all()


def test_advice_on_separators_leads_to_the_right_numbers():
    text = "days;status;kg\n1.069;1;70,5\n455;0;81\n2.301;1;64,25\n870;1;90\n"

    def read(table):
        outcome = read_survival(table, time="days", event="status", fitting=True)
        return outcome.exit.tolist(), Encoding.fit(table[["kg"]], standardize=False)[1][0, 0]

    for table in (
        pd.read_csv(io.StringIO(text), sep=";"),
        pl.read_csv(text.encode(), separator=";"),
    ):
        with pytest.raises(ValueError, match=r'1.069, 2.301.*thousands=".", decimal=","'):
            read(table)
        with pytest.raises(ValueError, match='Read the file with decimal=","'):
            Encoding.fit(table[["kg"]])
    with pytest.raises(ValueError, match=r'1.069 means 1069.*thousands="."') as error:
        read(pd.read_csv(io.StringIO(text), sep=";", decimal=","))
    assert "astype(float)" not in str(error.value)
    table = pd.read_csv(io.StringIO(text), sep=";", thousands=".", decimal=",")
    assert read(table) == ([1069, 455, 2301, 870], 70.5)


def test_a_categorical_over_two_row_groups(tmp_path):
    table = pd.DataFrame({"arm": pd.Categorical(list("bbaacb"), list("bac"))})
    table.to_parquet(tmp_path / "file", row_group_size=3)
    encoding, matrix = Encoding.fit(pd.read_parquet(tmp_path / "file", dtype_backend="pyarrow"))
    assert encoding.names == ("arm=a", "arm=c")
    np.testing.assert_array_equal(matrix, Encoding.fit(table)[1])


def test_awkward_names_get_a_cause_or_a_fit():
    table = pd.DataFrame({"g": list("abab"), "g=b": [1, 2, 4, 9], 2: [1, 2, 3, 4]})
    assert Encoding.fit(table, exclude=["2"])[0].names == ("g=b", "`g=b`")
    with pytest.raises(ValueError, match="task takes one name"):
        read_groups(["g", "g=b"], "task", table)
    with pytest.raises(TypeError, match="write time='2'"):
        read_survival(table, time=2, event=np.ones(4))
    assert read_survival(table, time="2", event=np.ones(4)).exit.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "options",
    [
        {"intervals": 10**8},
        {"thin": 2**63},
        {"n_warmup": 2**60},
        {"n_chains": 10**8},
        {"n_draws": 2**70},
    ],
)
def test_absurd_counts_are_refused(options):
    with pytest.raises(ValueError, match=r"the limit is|must be at most"):
        SurvivalNetwork(**options).fit(*make_proportional_hazards(30, random_state=0))


def test_too_many_cells_are_refused_before_they_are_allocated(monkeypatch):
    table = pd.DataFrame({"zip": pd.Categorical(np.arange(200_000) % 3000)})
    tracemalloc.start()
    with pytest.raises(ValueError, match="'zip' has 3,000 levels in 200,000 rows"):
        Encoding.fit(table)
    with pytest.raises(ValueError, match="100,000,000 columns"):
        Encoding.fit(np.broadcast_to(1.0, (2, 10**8)))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**9, resource.RLIM_INFINITY))
    assert _memory.memory_limit() <= 10**9
    with pytest.raises(ValueError, match=r"30,000 rows of 2,999 inputs need 1.4 GB"):
        Encoding.fit(table[:30_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_an_enclosing_cgroup_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / file).with_name("step").mkdir(parents=True)
    (tmp_path / file).write_text("123456\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"5:cpu:/other\n{line}\n")
    monkeypatch.setattr(_memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(_memory, "_OWN_CGROUPS", tmp_path / "own")
    assert _memory.memory_limit() == 123456


def test_the_address_space_in_use_counts_against_its_limit(monkeypatch):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    monkeypatch.setattr(resource, "getrlimit", lambda _: (used + 10**8,) * 2)
    assert _memory.memory_limit() == pytest.approx(1e8, rel=0.2)


def test_draws_cut_short_under_a_model_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_COPIED_BYTES", 0)
    X, y = make_proportional_hazards(60, random_state=0)
    model = SurvivalNetwork(n_draws=50, n_warmup=20, checkpoint=tmp_path, n_threads=1).fit(X, y)
    model.posterior_["log_hazard"]
    next(tmp_path.glob("*/draws.f64")).write_bytes(b"")
    for use in (
        lambda: model.predict_survival(X, 1),
        lambda: model.posterior_["log_hazard"],
        lambda: model.save(tmp_path / "file"),
        lambda: model.set_params(checkpoint=None).extend(1),
        lambda: pickle.dumps(model),
    ):
        with pytest.raises(ValueError, match="cut short"):
            use()


def test_arviz_total_log_likelihood_is_in_the_users_units():
    rng = np.random.default_rng(0)
    model = NetworkRegressor(n_hidden=0, n_draws=10, n_warmup=10, n_threads=1, random_state=0)
    tree = model.fit(rng.normal(size=(30, 1)), rng.normal(0, 500, 30)).to_datatree()
    total = tree["log_likelihood"]["y"].sum("row")
    np.testing.assert_allclose(tree["sample_stats"]["total_log_likelihood"], total)
