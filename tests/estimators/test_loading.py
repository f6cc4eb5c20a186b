import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from leapnet import MultitaskRegressor, NetworkClassifier, load
from leapnet._io.archive import Content, write_archive
from tests.fixtures.make import CASES, FOLDER, read_table

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

FORMAT_1 = FOLDER.with_name("format1")


@pytest.fixture(scope="module")
def table():
    return read_table()


@pytest.mark.parametrize("name", CASES)
def test_every_estimator_survives_save_and_pickle(name, table, tmp_path):
    case = CASES[name]
    model = case.fit(table)
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(clone(copy)) == repr(model)
        assert case.results(copy, table) == case.results(model, table)
        assert str(copy.summary()) == str(model.summary())
        assert vars(copy).keys() == vars(model).keys()


def test_a_users_own_attributes_come_back_but_not_a_subclass(table, tmp_path):
    model = CASES["survival-ml"].fit(table)
    model.study = {"site": 3}
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").study == {"site": 3}
    model.__class__ = type("Mine", (type(model),), {})
    with pytest.raises(TypeError, match="no form for a Mine"):
        model.save(tmp_path / "model")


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
    model.save(tmp_path / "model", data=True)
    for loaded in (load(tmp_path / "model"), load(tmp_path / "run")):
        assert case.results(loaded, table) == case.results(model, table)
        assert loaded.dtype is np.float32 and loaded.extend(2).posterior_.n_draws == 10


def test_what_is_not_a_saved_estimator_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "nothing")
    write_archive(tmp_path / "list", "estimator", Content({}))
    with pytest.raises(ValueError, match="not a leapnet file"):
        load(tmp_path / "list")
    with pytest.raises(ValueError, match="pass its folder"):
        load(next(FORMAT_1.glob("*/*/setup.leapnet")))
