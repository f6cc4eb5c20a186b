"""What must hold with no option set: levels, linear effects, files, offsets and scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression

from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor, load
from leapnet._network.mcmc.warm_start import carry_over
from leapnet._network.predicting.predictor import DrawPredictor, NetworkRows
from leapnet.priors import NetworkPrior

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

_rng = np.random.default_rng(0)
CODES = _rng.choice(4, 60, p=[0.1, 0.2, 0.3, 0.4])
X = pd.DataFrame({"x": _rng.normal(3, 2, 60), "g": np.array(list("abcd"))[CODES]})
Y = (X.x + np.array([3, 0, 1, 0])[CODES] + _rng.normal(size=60)).rename("u")
LABELS = pd.qcut(Y + _rng.normal(0, 2, 60), 3, labels=False).to_numpy()
QUICK = {"n_chains": 2, "n_draws": 20, "n_warmup": 20, "random_state": 0}
METHODS = [
    {"method": "mcmc"},
    {"method": "smc"},
    {"method": "laplace"},
    {"method": "variational", "max_iter": 20},
    {"method": "map"},
    {"method": "ml", "pruning": "obd", "selection": "fpe", "max_iter": 20},
]


def renamed(table):
    return table.assign(g=table.g.map({"a": "z", "b": "m", "c": "b", "d": "k", "new": "new"}))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("options", METHODS, ids=lambda options: options["method"])
def test_renaming_levels_changes_no_prediction(options, standardize):
    n_hidden = 0 if options["method"] == "smc" else 1
    model = NetworkRegressor(n_hidden, standardize=standardize, unseen="average")
    model.set_params(**QUICK | options)
    new = pd.DataFrame({"x": 1.0, "g": [*"abcd", "new"]})
    first, second = model.fit(X, Y), clone(model).fit(renamed(X), Y)
    assert_allclose(first.predict(new), second.predict(renamed(new)))
    assert_allclose(first.relevance_, second.relevance_)


@pytest.mark.parametrize("standardize", [True, False])
def test_every_level_has_the_same_prior_even_before_it_is_seen(standardize):
    table = X.assign(g=pd.Categorical(X.g, ["later", *"abcd"]))
    prior = NetworkPrior("1:2:3:4")
    model = NetworkRegressor(2, prior=prior, method="smc", standardize=standardize, **QUICK)
    problem = model.partial_fit(table, Y)._fit.problem
    points = problem.input_map.read(pd.DataFrame({"x": 0.0, "g": ["later", *"abcd"]}))
    distances = np.linalg.norm(points[:, None] - points, axis=-1)[np.triu_indices(5, 1)]
    assert_allclose(distances, distances[0] if standardize else 1)
    precisions = problem.parameters["input_weights"].precision
    assert (precisions[1:] == precisions[1]).all() and len(np.unique(precisions)) == 4


@pytest.mark.parametrize("method", ["map", "laplace"])
@pytest.mark.parametrize("names", [[1, 1, 0], [2, 0, 1]])
def test_renaming_classes_changes_no_probability(method, names):
    model = NetworkClassifier(2, method=method, n_restarts=0, **QUICK)
    labels = np.array(names)[LABELS]
    first = model.fit(X, labels).predict_proba(X)
    second = model.fit(X, -labels).predict_proba(X)[:, ::-1]
    # Laplace's probabilities are averages over 1,024 points, which are not symmetric.
    assert_allclose(first, second, atol=1e-3 if method == "map" else 5e-3)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_warm_start_carries_the_function_to_other_contrasts(standardize):
    model = NetworkRegressor(standardize=standardize, **QUICK | {"n_draws": 2})
    old = model.fit(X, Y)._fit
    rows = np.r_[np.arange(60), np.tile(np.flatnonzero(CODES == 0), 9)]
    new = model._read(X.iloc[rows], Y.iloc[rows] + (np.arange(len(rows)) >= 60))
    carried = carry_over(old.problem, new, old.draws())
    predictor = DrawPredictor(new.model, carried.draws, noise_mean=old.problem.targets.noise_mean)
    means = predictor.mean(NetworkRows(new.input_map.read(X)))
    assert_allclose(new.targets.restore(means), model.predict(X))
    assert carried.n_common == 60


def linear_design(kind):
    rng = np.random.default_rng(1)
    others = rng.normal(size=(300, 15))
    common = others.sum(axis=1) / 15**0.5
    if kind == "rare":
        exposed = (common + rng.normal(size=300) > 2.2).astype(float)
        return np.c_[exposed, others[:, :2]], 1.5 * exposed + 0.3 * others[:, 0], rng
    if kind == "collinear":
        year = rng.uniform(1990, 2020, 300)
        return np.c_[year**2, year], 0.008 * (year - 2005) ** 2 - 0.6, rng
    dose = common + rng.normal(0, 0.4, 300)
    return np.c_[dose, others], 0.7 * (dose - common), rng


@pytest.mark.parametrize("method", ["laplace", "map"])
@pytest.mark.parametrize(("noise", "standardize"), [(1, True), (1e-3, True), (1, False)])
@pytest.mark.filterwarnings("ignore:With standardize=False")
@pytest.mark.parametrize("kind", ["confounded", "rare", "collinear"])
def test_a_linear_model_agrees_with_least_squares(kind, noise, standardize, method):
    inputs, mean, rng = linear_design(kind)
    y = 170 + 10 * (mean + noise * rng.normal(size=300))
    model = NetworkRegressor(0, method=method, standardize=standardize, n_draws=1).fit(inputs, y)
    inverse = np.linalg.pinv(centred := inputs - inputs.mean(axis=0))
    residuals = y - y.mean() - centred @ (coef := inverse @ (y - y.mean()))
    se = np.linalg.norm(inverse, axis=1) * np.sqrt(residuals @ residuals / (299 - len(coef)))
    assert np.abs((model.coef_ - coef) / se).max() < 0.1
    assert_allclose(model.coef_se_, se, rtol=0.03)


@pytest.mark.parametrize("kind", ["confounded", "rare", "collinear"])
def test_a_logistic_model_agrees_with_maximum_likelihood(kind):
    inputs, mean, rng = linear_design(kind)
    y = rng.random(300) < expit(mean - 0.5)
    model, ml = (NetworkClassifier(0, method=method).fit(inputs, y) for method in ("map", "ml"))
    assert np.abs((model.coef_ - ml.coef_) / ml.coef_se_).max() < 0.2


def test_separated_classes_and_wide_tables_still_predict():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(440, 60))
    model = NetworkClassifier(0, method="map").fit(inputs[:40, :2], inputs[:40, 0] > 0)
    assert model.score(inputs[40:, :2], inputs[40:, 0] > 0) > 0.9 and model.coef_.max() < 10
    y = 3 * inputs[:, 0] + rng.normal(size=440)
    with pytest.warns(UserWarning, match="Aliased"):
        model = NetworkRegressor(0, method="laplace", n_draws=1).fit(inputs[:40], y[:40])
    assert model.score(inputs[40:], y[40:]) > 0.7 and "learnt" in str(model.summary())


def test_coefficients_are_scikit_learns_on_treatment_contrasts():
    dummies = pd.get_dummies(X, drop_first=True)
    logistic = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10)
    for ours, theirs, y in [
        (NetworkRegressor, LinearRegression(), Y),
        (NetworkRegressor, LinearRegression(), np.c_[Y, LABELS]),
        (NetworkClassifier, logistic, LABELS == 1),
        (NetworkClassifier, logistic, np.arange(60) % 3),
    ]:
        model = ours(0, method="ml").fit(X, y)
        assert_allclose(model.coef_, theirs.fit(dummies, y).coef_, atol=1e-4, strict=True)
        assert_allclose(model.intercept_, theirs.intercept_, atol=1e-4, strict=True)
        assert model.coef_se_.shape == model.coef_.shape
    assert not hasattr(NetworkRegressor(1, method="ml").fit(X, Y), "coef_")


@pytest.mark.parametrize(
    "options",
    [*METHODS, *(METHODS[k] | {"noise": "input"} for k in (0, 1, 3))],
    ids=lambda options: f"{options['method']}-{options.get('noise')}",
)
def test_a_file_holds_no_rows_and_answers_as_before(options, tmp_path):
    model = NetworkRegressor(1, **QUICK | options).fit(X, Y, sample_weight=1 + CODES % 2)
    model.save(tmp_path / "first")
    load(tmp_path / "first").save(tmp_path / "second")
    with np.load(tmp_path / "second") as members:
        arrays = [members[name] for name in members.files if name.startswith("arrays/")]
    stored = np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])
    fitted = model._fit.problem.model
    for column in (X.x, Y, fitted.inputs[:, 0], fitted.targets[:, 0]):
        assert np.abs(stored[:, None] - np.asarray(column)).min() > 1e-10
    copy = load(tmp_path / "second")
    assert_array_equal(copy.predict_interval(X), model.predict_interval(X))
    assert str(copy.summary()) == str(model.summary())
    assert getattr(copy, "log_evidence_", 0) == getattr(model, "log_evidence_", 0)
    if hasattr(model, "posterior_"):
        model.save(tmp_path / "thin", n_draws=5)
        thin = load(tmp_path / "thin")
        assert thin.posterior_.n_draws == 5
        assert np.isin(thin.posterior_["noise_sd"], model.posterior_["noise_sd"]).all()
        assert getattr(thin, "log_evidence_", 0) == pytest.approx(
            getattr(model, "log_evidence_", 0)
        )
    if options["method"] in ("mcmc", "smc") or "noise" in options:
        with pytest.raises(ValueError, match="data=True"):
            copy.extend(1)
    if options["method"] == "smc":
        with pytest.raises(ValueError, match="data=True"):
            copy.partial_fit(X, Y)


def test_a_level_of_one_row_makes_a_fit_personal():
    model = NetworkRegressor(0, method="ml")
    assert not model.fit(X, Y)._fit.problem.without_rows().is_personal
    table = X.assign(g=["alone", *X.g[1:]])
    assert model.fit(table, Y)._fit.problem.without_rows().is_personal


def test_an_exposure_is_refused_as_an_offset_unless_trusted():
    exposure = np.linspace(1, 12, 60)
    counts = np.random.default_rng(0).poisson(exposure)
    model = NetworkRegressor(0, likelihood="negative_binomial", method="map")
    with pytest.raises(ValueError, match=r'pass its log.*trust="offset"'):
        model.fit(X, counts, offset=exposure)
    assert model.set_params(trust="offset").fit(X, counts, offset=exposure).coef_.shape == (4,)


@pytest.mark.filterwarnings("error")
def test_rates_that_rise_as_exposures_fall_are_no_mistake():
    # Doll and Hill's British doctors. R's glm gives smoking 0.3545, with a standard error of 0.107.
    table = pd.DataFrame({"smokes": [1] * 5 + [0] * 5, "age": list("abcde") * 2})
    years = [52407, 43248, 28612, 12663, 5317, 18790, 10673, 5710, 2585, 1462]
    deaths = [32, 104, 206, 186, 102, 2, 12, 28, 28, 31]
    model = NetworkRegressor(0, likelihood="poisson", method="map")
    model.fit(table, deaths, offset=np.log(years))
    assert model.coef_[0] == pytest.approx(0.3545, abs=0.005)


@pytest.mark.filterwarnings("error")
def test_the_rarer_of_two_values_is_no_outlier():
    NetworkRegressor(0, method="ml").fit(X, (np.arange(60) % 10 == 0).astype(float))


def test_score_reads_y_as_fit_does():
    both = pd.DataFrame({"u": Y, "v": LABELS})
    for model, y in [
        (NetworkRegressor(0, method="map"), both),
        (HybridNetwork(0, method="map", class_targets="v"), both),
        (NetworkClassifier(0, method="map"), both.v),
    ]:
        expected = model.fit(X, y).score(X, y, sample_weight=1 + CODES)
        given = {"v": y.v, "u": y.u} if y.ndim == 2 else y
        assert model.score(X.assign(w=1 + CODES), given, sample_weight="w") == expected
        with pytest.raises(ValueError, match="index"):
            model.score(X, y[::-1])
    assert model.score(X, LABELS) == np.mean(model.predict(X) == LABELS)
    with_new = np.where(LABELS == 0, 7, LABELS)
    assert model.score(X, with_new) == np.mean(model.predict(X) == with_new)


@pytest.mark.parametrize("call", ["score", "log_predictive", "partial_fit"])
def test_a_code_for_missing_is_refused_in_new_targets_too(call):
    model, coded = NetworkRegressor(0, method="smc", **QUICK).fit(X, Y), Y.mask(Y.index < 4, -999)
    with pytest.raises(ValueError, match=r"-999.*trust"):
        getattr(model, call)(X, coded)
    getattr(model, call)(X, coded, sample_weight=coded != -999)
    assert np.isfinite(model.set_params(trust="y").score(X, coded))
