"""The estimator among scikit-learn's tools, and on data as people have it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leapnet import MultitaskRegressor, load
from leapnet.exceptions import DataWarning
from tests.multitask.dense import simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DATA = simulate(25, 12, equal=True, spread=1.5, rho=0.3)
X, y, TASK, WEEK = DATA
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(store=[f"s{t}" for t in TASK])
FOLDS = KFold(3)
FIXED = {"n_hidden": 2, "method": "empirical_bayes"}
MODEL = MultitaskRegressor().fit(FRAME, y, task="store")
EXPECTED = MODEL.predict(FRAME)


def fit(X=X, y=y, task=TASK, occasion=None, sample_weight=None, **options):
    model = MultitaskRegressor(**options)
    return model.fit(X, y, task=task, occasion=occasion, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def own_scores():
    scores = []
    for train, test in FOLDS.split(X):
        model = fit(X[train], y[train], TASK[train])
        scores.append(r2_score(y[test], model.predict(X[test], task=TASK[test])))
        assert scores[-1] > model.score(X[test], y[test], population=True) + 0.3
    return np.array(scores)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_cross_validation_by_column_name_uses_the_tasks_own_weights(own_scores, scoring):
    scores = cross_val_score(
        MultitaskRegressor(), FRAME, y, cv=FOLDS, params={"task": "store"}, scoring=scoring
    )
    assert_allclose(scores, own_scores, atol=1e-5)


def test_cross_validation_routes_an_array_through_a_pipeline(own_scores):
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), MultitaskRegressor())
        scores = cross_val_score(pipeline, X, y, cv=FOLDS, params={"task": TASK})
        predictions = pipeline.fit(X, y, task=TASK).predict(X, task=TASK)
    assert_allclose(scores, own_scores, atol=1e-5)
    assert_allclose(predictions, EXPECTED, atol=1e-3)


@pytest.mark.parametrize(("routing", "scoring"), [(False, None), (False, "r2"), (True, "r2")])
def test_cross_validation_that_loses_the_tasks_fails(routing, scoring):
    options = {"params": {"task": TASK}, "scoring": scoring, "error_score": "raise"}
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        pytest.raises(ValueError, match="no task to go by"),
    ):
        cross_val_score(MultitaskRegressor(), X, y, **options)


def test_cross_validation_over_whole_tasks_says_whose_weights_it_used():
    with pytest.warns(DataWarning, match="population's weights"):
        cross_val_score(
            MultitaskRegressor(), FRAME, y, groups=TASK, cv=GroupKFold(2), params={"task": "store"}
        )


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search(own_scores, routing):
    search = GridSearchCV(MultitaskRegressor(), {"n_hidden": [1, 3]}, cv=FOLDS)
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X if routing else FRAME, y, task=TASK if routing else "store")
    assert search.best_params_ == {"n_hidden": 3}
    assert search.best_score_ == pytest.approx(own_scores.mean(), abs=1e-5)


def test_pipeline_with_a_task_column():
    scaler = make_column_transformer(
        (StandardScaler(), ["a", "b"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    pipeline = make_pipeline(scaler, MultitaskRegressor())
    pipeline.fit(FRAME, y, multitaskregressor__task="store")
    assert_allclose(pipeline.predict(FRAME), EXPECTED, atol=1e-3)


def test_permutation_importance():
    frame = FRAME.assign(idle=np.random.default_rng(1).normal(size=len(y)))
    model = fit(frame, task="store")
    means = permutation_importance(model, frame, y, n_repeats=2, random_state=0).importances_mean
    assert means[3] > 0.5
    assert abs(means[4]) < 0.01 < means[:3].max()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "tanh", "n_hidden": 2},
        {"standardize": True, "whiten": True, "n_hidden": [1, 2]},
    ],
)
@pytest.mark.parametrize("occasion", [None, "week"])
def test_saved_and_pickled_models_predict_and_absorb_alike(tmp_path, options, occasion):
    frame = FRAME.assign(week=WEEK)
    model = fit(frame[:200], y[:200], "store", occasion, random_state=0, **options)
    model.save(tmp_path / "model", data=True)
    copies = [load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for each in (model, *copies):
        each.partial_fit(frame[200:], y[200:])
    for copy in copies:
        assert_array_equal(copy.predict_interval(frame), model.predict_interval(frame))
        assert str(copy.summary()) == str(model.summary())
        assert copy.get_params() == clone(model).get_params()


@pytest.mark.parametrize(("activation", "rho"), [("linear", False), ("tanh", True)])
def test_bits_do_not_depend_on_threads(activation, rho):
    data = simulate(600, 6, rho=0.3, tanh=rho)
    one, three = (
        fit(*data[:3], data.occasion if rho else None, **FIXED, activation=activation, n_threads=n)
        for n in (1, 3)
    )
    assert_array_equal(one.task_coef_, three.task_coef_)
    assert one.log_marginal_likelihood_ == three.log_marginal_likelihood_


@pytest.mark.parametrize(
    "labels",
    [
        TASK * -7,
        TASK + 2**60,
        TASK / 4,
        [f"магазин {t}" for t in TASK],
        [t if t % 2 else f"n{t}" for t in TASK.tolist()],
        pd.Categorical(TASK, categories=range(40, -1, -1)),
        pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(TASK, "D")),
        pd.Series([(t % 5, f"b{t // 5}") for t in TASK.tolist()]),
        pl.Series(TASK).cast(pl.String),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_of_any_type(labels):
    model = fit(task=labels)
    assert_allclose(model.predict(X, task=labels), EXPECTED, atol=1e-3)
    label = labels[0]
    assert model.task_weights(label)["unit0"] == pytest.approx(
        MODEL.task_weights(FRAME.store[0])["unit0"], abs=1e-3
    )


def test_containers_and_row_order():
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for inputs in (
        frozen,
        X.tolist(),
        FRAME[["a", "b", "c"]].convert_dtypes(dtype_backend="pyarrow"),
    ):
        assert_allclose(fit(inputs).predict(inputs, task=TASK), EXPECTED, atol=1e-3)
    table = pl.from_pandas(FRAME)
    assert_allclose(fit(table, task="store").predict(table), EXPECTED, atol=1e-3)
    shuffled = FRAME.assign(y=y).sample(frac=1, random_state=0)
    model = fit(shuffled[FRAME.columns], shuffled.y, "store")
    assert_allclose(
        model.predict(shuffled[shuffled.columns[::-1]]), EXPECTED[shuffled.index], atol=1e-3
    )
    with pytest.raises(ValueError, match="indexes"):
        fit(FRAME[["a", "b"]], y, shuffled.store)
    with pytest.raises(ValueError, match="'c'"):
        model.predict(FRAME.drop(columns="c"))


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"whiten": True}, {"activation": "tanh"}]
)
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_units_of_measurement_do_not_matter(options, scale, shift):
    X, y, task, _ = simulate(25, 12, equal=True, tanh="activation" in options)
    moved = X * [scale, 1, 1 / scale] + [shift, 0, 0]
    expected = np.array(fit(X, y, task, **options).predict_interval(X, task=task))
    model = fit(moved, y * scale + shift, task, **options)
    assert_allclose(
        (np.array(model.predict_interval(moved, task=task)) - shift) / scale, expected, atol=2e-3
    )
    if not options:
        fitted = model.task_coef_[task, 0] + np.sum(
            moved @ model.components_.T * model.task_coef_[task, 1:], axis=1
        )
        fitted += moved @ model.direct_coef_
        assert_allclose((fitted - shift) / scale, expected.mean(axis=0), atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}, {"occasion": WEEK}])
def test_weights_repeat_and_drop_rows(options):
    weight = np.random.default_rng(0).integers(0, 4, len(y)) * (TASK != 3)
    rows = np.repeat(np.arange(len(y)), weight)
    weighted = fit(sample_weight=weight, **FIXED, **options)
    options = {k: v[rows] if k == "occasion" else v for k, v in options.items()}
    repeated = fit(X[rows], y[rows], TASK[rows], **FIXED, **options)
    assert 3 not in weighted.tasks_
    assert weighted.log_marginal_likelihood_ == pytest.approx(repeated.log_marginal_likelihood_)
    assert_allclose(weighted.task_coef_, repeated.task_coef_, atol=1e-3)
    assert_allclose(weighted.task_coef_sd_, repeated.task_coef_sd_, atol=1e-3)


def test_text_inputs_gaps_and_new_levels():
    frame = FRAME.assign(promo=np.where(WEEK % 2, "on", "off"))
    model = fit(frame, y + 3 * (WEEK % 2), "store", n_hidden=3)
    assert model.summary()["promo=on", "mean"] == pytest.approx(3, abs=0.4)
    assert model.predict(frame[5:6]) == pytest.approx(model.predict(frame)[5])
    with pytest.raises(ValueError, match="unseen at fit"):
        model.predict(frame.assign(promo="half"))
    gappy = frame.assign(a=frame.a.mask(frame.index == 4))
    with pytest.raises(ValueError, match="missing"):
        fit(gappy, task="store")
    with pytest.warns(DataWarning, match="imputed"):
        lenient = fit(gappy, task="store", missing="impute", unseen="average")
    assert np.isfinite(lenient.predict(frame.assign(promo="half"))).all()


@pytest.mark.filterwarnings("ignore:Missing inputs", "ignore:.*(converged|does not use)")
@pytest.mark.parametrize("how", ["empirical_bayes", "mcmc", "partial_fit"])
def test_filled_gaps_give_predictions_and_no_effects(how, tmp_path):
    gappy = FRAME.assign(a=FRAME.a.mask(FRAME.index % 3 == 0))
    options = {"method": how.replace("partial_fit", "auto"), "n_draws": 20, "random_state": 0}
    model = fit(FRAME, task="store", missing="impute", **options)
    model.predict(gappy)
    assert_allclose(model.summary()["mean"][1:], model.coef_)  # Nothing was filled at fit.
    if how == "partial_fit":
        model.partial_fit(gappy, y)
    else:
        model.fit(gappy, y, task="store")
        filled = gappy.fillna(gappy.a.quantile(0.5, interpolation="lower"))
        twin = fit(filled, task="store", **options)
        assert_array_equal(model.predict(FRAME), twin.predict(FRAME))
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        assert_allclose(each.predict_interval(gappy), model.predict_interval(gappy))
        for name in ("coef_", "intercept_", "direct_coef_", "prior_mean_", "task_coef_"):
            with pytest.raises(AttributeError, match=r"biased.*'a'.*For effects"):
                getattr(each, name)
        for table in (each.summary, each.task_weights):
            with pytest.raises(ValueError, match=r"biased.*'a'.*For effects"):
                table()
    if how == "mcmc":
        assert list(model.posterior_) == ["noise_sd"]


def test_gaps_in_rows_of_no_weight_leave_the_effects():
    gappy, weight = FRAME.assign(a=FRAME.a.mask(FRAME.index == 4)), 1.0 * (FRAME.index != 4)
    model = fit(gappy, task="store", sample_weight=weight, missing="impute")
    before = model.coef_
    assert_allclose(model.partial_fit(gappy, y, sample_weight=weight).coef_, before)


@pytest.mark.filterwarnings("error")
def test_unseen_tasks_get_the_population_and_labels_of_the_wrong_type_warn():
    model = fit()
    population = model.predict(X, population=True)
    assert_array_equal(
        model.predict(X, task=np.where(TASK < 5, 99, TASK))[TASK < 5], population[TASK < 5]
    )
    with pytest.warns(DataWarning, match="12 is not '12'"):
        assert_array_equal(model.predict(X, task=TASK.astype(str)), population)
    with pytest.warns(DataWarning, match="12 is not '12'"):
        model.partial_fit(X[:1], y[:1], task=[str(TASK[0])])
    assert model.tasks_.tolist() == [*range(25), str(TASK[0])]


@pytest.mark.filterwarnings("error")
def test_partial_fit_matches_labels_as_predict_does():
    names = np.array([f"shop {k}" for k in TASK])
    plain, padded = (
        MultitaskRegressor().fit(X, y, task=names).partial_fit(X[:9], y[:9], task=labels)
        for labels in (names[:9], np.char.add(names[:9], " "))
    )
    assert_array_equal(padded.tasks_, plain.tasks_)
    assert_array_equal(padded.task_coef_, plain.task_coef_)
    with pytest.warns(DataWarning, match="other types or spellings"):
        plain.partial_fit(X[:1], y[:1], task=["SHOP 3"])

    week = np.arange(len(y)) % 7
    model = MultitaskRegressor(1).fit(X, y, task=TASK, occasion=week)
    with pytest.raises(ValueError, match="12 is not '12'"):
        model.partial_fit(X, y, task=TASK, occasion=week.astype(str))
    model.partial_fit(X[:3], y[:3], task=[99, 98, 3], occasion=[9, 8, 1], sample_weight=[1, 0, 1])
    assert model.tasks_.tolist() == [*range(25), 99]
    assert model.occasions_.tolist() == [*range(7), 9]


@pytest.mark.parametrize("method", ["score", "log_predictive", "partial_fit"])
def test_codes_for_missing_are_refused_in_new_targets(method):
    model, is_code = fit(), np.arange(len(y)) % 20 == 0
    coded = np.where(is_code, -999.0, y)
    with pytest.raises(ValueError, match=r"-999.*trust='y'"):
        getattr(model, method)(X, coded, task=TASK)
    getattr(model, method)(X, coded, task=TASK, sample_weight=1.0 - is_code)
    getattr(model.set_params(trust="y"), method)(X, coded, task=TASK)


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "em"}, {"activation": "tanh"}, {"standardize": True}, {"whiten": True}],
)
@pytest.mark.parametrize(
    "case",
    [
        {"X": np.ones((len(y), 2))},
        {"X": np.column_stack([X, X[:, 0], X[:, 1] + 1e-9 * y, np.arange(len(y)) == 0])},
        {"X": np.random.default_rng(0).normal(size=(12, 30)), "y": y[:12], "task": TASK[:12] % 3},
        {"X": X[:2], "y": y[:2], "task": [0, 0]},
        {"task": np.zeros(len(y))},
        {"y": np.where(TASK < 9, TASK, y)},
        {"occasion": np.zeros(len(y))},
    ],
    ids=["constant", "aliased", "wide", "two rows", "one task", "flat tasks", "one occasion"],
)
@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
def test_degenerate_data_gives_finite_answers(case, options):
    model = fit(**case, **options, max_iter=60, n_chains=1, n_draws=20, n_warmup=30, random_state=0)
    inputs, task = case.get("X", X), case.get("task", TASK)
    lower, upper = model.predict_interval(inputs, task=task)
    assert np.isfinite([lower, upper]).all()
    assert (lower < upper).all()
    assert np.isfinite(model.summary().to_frame()).all(axis=None)
    assert np.isfinite(model.task_weights().to_frame()).all(axis=None)


def test_no_rows_to_predict():
    assert np.shape(MODEL.predict_interval(FRAME[:0])) == (2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": None}, "each row's task"),
        ({"task": TASK[1:]}, "inconsistent"),
        ({"task": np.where(TASK == 0, np.nan, TASK)}, "task"),
        ({"X": FRAME, "task": "shop"}, "not a column"),
        ({"y": np.where(TASK == 0, np.inf, y)}, "y"),
        ({"y": np.ones(len(y))}, "no variation"),
        ({"X": X[:1], "y": y[:1], "task": [0]}, "1 sample"),
        ({"sample_weight": -np.ones(len(y))}, "negative"),
        ({"task": np.arange(len(y)), "standardize": True}, "standardize=False"),
        ({"n_hidden": -1}, "n_hidden"),
        ({"n_hidden": 1.5}, "n_hidden"),
        ({"n_hidden": []}, "n_hidden"),
        ({"n_hidden": (3, 3)}, "layers"),
        ({"n_hidden": 0, "fit_intercept": False}, "nothing to fit"),
        ({"X": X[:6], "y": y[:6], "task": TASK[:6] % 2, "n_hidden": [1, 2]}, "at least 10 rows"),
        ({"activation": "relu"}, "activation"),
        ({"solver": "newton"}, "solver"),
        ({"standardize": "yes"}, "standardize"),
        ({"tol": 0}, "tol"),
        ({"mean": "fixed"}, "mean"),
        ({"random": 0}, "random_state"),
        ({"random": ["z"]}, "'z', which is not an input"),
        ({"random": [3]}, "not an input"),
        ({"random": [True, False, True]}, "not an input"),
        ({"X": FRAME, "task": "store", "random": ["store"]}, "not an input"),
        ({"random": [0], "mean": "units"}, "no effect at all"),
        ({"random": [0], "whiten": True}, "mixes"),
        ({"random": [], "fit_intercept": False}, "nothing to fit"),
        ({"n_hidden": 300, "activation": "tanh"}, "limit is 7,000"),
        ({"n_hidden": [1, 10**9], "activation": "tanh"}, "limit is 7,000"),
        ({"method": "mcmc", "activation": "tanh"}, "activation='linear'"),
        ({"method": "mcmc", "mean": "units"}, "mean='free'"),
        ({"method": "mcmc", "occasion": WEEK}, "no occasion effects"),
    ],
)
@pytest.mark.filterwarnings("ignore:Constant inputs")
def test_refusals_at_fit(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**arguments)


def test_too_many_occasions_are_refused():
    data = simulate(600, 10, equal=True)
    with pytest.raises(ValueError, match="6,000 occasions"):
        fit(*data[:3], occasion=np.arange(6000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit().predict(X), "population=True"),
        (lambda: fit().score(X, y), "population=True"),
        (lambda: MODEL.predict(FRAME.drop(columns="store")), "not a column"),
        (lambda: MODEL.predict(FRAME, task="store", population=True), "leave out task"),
        (lambda: MODEL.predict(FRAME, occasion=WEEK), "without occasion"),
        (lambda: MODEL.predict(FRAME, estimate="ml", return_std=True), "return_std"),
        (lambda: MODEL.predict_interval(FRAME, prob=90), "prob"),
        (lambda: MODEL.task_weights(["s1", "nowhere"]), "'nowhere'"),
        (lambda: fit(occasion=WEEK).partial_fit(X, y, task=TASK), "needs it too"),
    ],
)
def test_refusals_after_fit(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_failed_call_keeps_the_last_fit():
    with pytest.raises(NotFittedError):
        MultitaskRegressor().predict(X, task=TASK)
    model = MultitaskRegressor().partial_fit(FRAME, y, task="store")
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="y"):
            method(FRAME.assign(store="new"), y * np.nan, task="store")
        assert_array_equal(model.predict(FRAME), EXPECTED)
