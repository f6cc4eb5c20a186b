import datetime as dt
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from leapnet import MultitaskRegressor, NetworkClassifier, load
from leapnet._io.archive import write_archive
from tests.fixtures.make import CASES, CHECKPOINTS, FOLDER, read_table

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

FORMAT_1 = FOLDER.with_name("format1")


@pytest.fixture(scope="module")
def table():
    return read_table()


def flatten(values):
    return np.array(values, dtype=object).ravel()


def assert_predicts_as_recorded(name, case, model, table):
    recorded = json.loads((FORMAT_1 / f"{name}.json").read_text())
    for key, values in case.results(model, table).items():
        for value, expected in zip(flatten(values), flatten(recorded[key]), strict=True):
            assert value == (expected if isinstance(expected, str) else pytest.approx(expected))


@pytest.mark.parametrize("name", CASES)
def test_every_estimator_survives_save_and_pickle(name, table, tmp_path):
    case = CASES[name]
    model = case.fit(table)
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(clone(copy)) == repr(model)
        assert case.results(copy, table) == case.results(model, table)
        assert str(copy.summary()) == str(model.summary())


@pytest.mark.parametrize("name", CASES)
def test_format_1_models_still_work(name, table):
    model = load(FORMAT_1 / f"{name}.leapnet")
    assert_predicts_as_recorded(name, CASES[name], model, table)
    assert len(model.summary())
    if getattr(model, "method", None) in ("mcmc", "laplace", "variational"):
        before = model.posterior_.draws.values
        after = model.extend(4).posterior_.draws.values
        assert after.shape[1] == 12 and np.isfinite(model.posterior_.draws.weights).all()
        np.testing.assert_allclose(after[:, :8], before, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_format_1_checkpoints_still_resume(name, table, tmp_path):
    case, folder = CHECKPOINTS[name], shutil.copytree(FORMAT_1 / name, tmp_path / name)
    stored = load(folder)
    assert_predicts_as_recorded(name, case, stored, table)
    resumed = case.fit(table, checkpoint=folder, n_draws=20, random_state=None).posterior_
    assert resumed.n_draws == 20 and len(list(folder.iterdir())) == 1
    np.testing.assert_array_equal(resumed.draws.values[:, :8], stored.posterior_.draws.values)


@pytest.mark.slow
def test_a_fresh_process_knows_every_stored_class():
    paths = [*FORMAT_1.glob("*.leapnet"), *(FORMAT_1 / name for name in CHECKPOINTS)]
    script = "import sys, leapnet; print(len([leapnet.load(path) for path in sys.argv[1:]]))"
    output = subprocess.check_output([sys.executable, "-c", script, *paths])
    assert int(output) == len(CASES) + len(CHECKPOINTS)


def test_no_fixture_has_lost_its_test():
    assert {path.stem for path in FORMAT_1.glob("*.json")} == {*CASES, *CHECKPOINTS}


@pytest.mark.parametrize("labels", [["a", "é"], [3, 7], [False, True], [1.0, 2.0]])
def test_class_and_column_labels_come_back(labels, table, tmp_path):
    X = pd.DataFrame({"<dose>": table["dose"], "等級": pd.Categorical(table["visit"] % 2)})
    y = pd.Series([labels[event] for event in table["event"]])
    model = NetworkClassifier(n_hidden=1, method="laplace", n_draws=5, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "label", [int, float, str, lambda i: ("store", i), lambda i: dt.date(2020, 1, 1 + i)]
)
def test_task_labels_come_back(label, table, tmp_path):
    X, task = table[["dose"]], pd.Series([label(i) for i in table["visit"]])
    model = MultitaskRegressor(n_hidden=1, random_state=0).fit(X, table["response"], task=task)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X, task=task), model.predict(X, task=task))


def test_options_of_other_types_come_back(table, tmp_path):
    options = {
        "random_state": np.random.default_rng(0),
        "dtype": np.float32,
        "checkpoint": tmp_path / "run",
        "intervals": pd.Series([0.0, 50.0, 2000.0]),
        "n_draws": np.int64(8),
    }
    case = CASES["survival-mcmc"]
    model = case.fit(table, **options)
    model.save(tmp_path / "model")
    for loaded in (load(tmp_path / "model"), load(tmp_path / "run")):
        assert case.results(loaded, table) == case.results(model, table)
        assert loaded.dtype is np.float32 and loaded.extend(2).posterior_.n_draws == 10


def test_what_is_not_a_saved_estimator_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "nothing")
    write_archive(tmp_path / "list", "estimator", [1])
    with pytest.raises(ValueError, match="does not hold an estimator"):
        load(tmp_path / "list")
    with pytest.raises(ValueError, match="pass its folder"):
        load(next(FORMAT_1.glob("*/*/setup.leapnet")))
