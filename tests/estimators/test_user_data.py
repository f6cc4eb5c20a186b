"""Every estimator meets the same kinds of data, and must treat them alike."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from leapnet import (
    HybridNetwork,
    MultitaskRegressor,
    NetworkClassifier,
    NetworkRegressor,
    SurvivalNetwork,
)
from leapnet._data.outcomes import survival_target
from leapnet.exceptions import ConvergenceWarning, DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

N = 90
OPTIONS = {"random_state": 0, "n_threads": 1, "progress": False}
LAPLACE = {"method": "laplace", "n_chains": 1, "n_draws": 50, **OPTIONS}
MCMC = {"method": "mcmc", "n_restarts": "auto", "n_warmup": 30, "n_draws": 20}


def simulate():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(60, 10, N).round(),
            "city": rng.choice(["Zürich", "東京", "Αθήνα"], N),
            "smoker": rng.random(N) < 0.5,
        }
    )
    signal = (X.age - 60) / 10 + X.smoker - 0.5
    task = np.arange(N) % 9
    outcomes = {
        "real": signal + 0.1 * task + rng.normal(0, 0.5, N),
        "label": np.where(signal + rng.logistic(0, 0.7, N) > 0, "ill", "well"),
        "time": np.ceil(100 * rng.exponential(np.exp(-signal))),
        "event": rng.random(N) < 0.8,
        "task": task,
    }
    return X, pd.DataFrame(outcomes)


X, OUTCOMES = simulate()


class Case:
    """Gives the estimators one calling convention. Results are (rows, numbers)."""

    def __init__(self, **options):
        known = self.estimator.get_params()
        options = {name: value for name, value in options.items() if name in known}
        self.estimator = clone(self.estimator).set_params(**options)

    def __repr__(self):
        return f"{type(self).__name__}-{getattr(self.estimator, 'method', 'default')}"

    def fit(self, X, outcomes=OUTCOMES, weight=None, **options):
        model = clone(self.estimator).set_params(**options)
        return model.fit(X, **self.arguments(outcomes), sample_weight=weight)

    def fit_predict(self, X, outcomes=OUTCOMES):
        return self.predict(self.fit(X, outcomes), X)

    def log_predictive(self, model, X, outcomes=OUTCOMES):
        return model.log_predictive(X, **self.arguments(outcomes))


class Survival(Case):
    estimator = SurvivalNetwork(**LAPLACE)
    target = "time"

    def arguments(self, outcomes):
        return {"time": outcomes.time, "event": outcomes.event}

    def predict(self, model, X):
        bounds = model.survival_interval(X, [50])
        return np.column_stack([model.predict_survival(X, [50]), *bounds, model.predict(X)])


class Regressor(Case):
    estimator = NetworkRegressor(2, n_restarts=1, **LAPLACE)
    target = "real"

    def arguments(self, outcomes):
        return {"y": outcomes.real}

    def predict(self, model, X):
        return np.column_stack([model.predict(X), *model.predict_interval(X)])


class Classifier(Case):
    estimator = NetworkClassifier(2, n_restarts=1, **LAPLACE)
    target = "label"

    def arguments(self, outcomes):
        return {"y": outcomes.label}

    def predict(self, model, X):
        return model.predict_proba(X)


class Hybrid(Case):
    estimator = HybridNetwork(2, n_restarts=1, **LAPLACE)
    target = "real"

    def arguments(self, outcomes):
        return {"y": outcomes[["real", "label"]]}

    def predict(self, model, X):
        return np.column_stack([*model.predict_interval(X), *model.predict_proba(X)])


class Multitask(Case):
    estimator = MultitaskRegressor(1, method="empirical_bayes", **OPTIONS)
    target = "real"

    def arguments(self, outcomes):
        return {"y": outcomes.real, "task": outcomes.task}

    def predict(self, model, X):
        task = np.zeros(len(X), dtype=int)
        return np.column_stack([model.predict(X, task=task), *model.predict_interval(X, task=task)])


SAMPLERS = [Survival, Regressor, Classifier, Hybrid]
DETERMINISTIC = [kind() for kind in (*SAMPLERS, Multitask)]
# Rounding in the data sends chains apart, so these tests have a twin for MCMC, with longer runs.
to_rounding = pytest.mark.parametrize("case", DETERMINISTIC, ids=repr, indirect=True)


@pytest.fixture(
    scope="module", params=DETERMINISTIC + [kind(**MCMC) for kind in SAMPLERS], ids=repr
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def model(case):
    return case.fit(X)


@pytest.fixture(scope="module")
def expected(case, model):
    return case.predict(model, X)


def assert_same(found, expected):
    # Iterative fits stop at a tolerance, so rounding in the data shows above rounding level.
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_the_baseline_fit_finds_the_signal(expected):
    # Otherwise the comparisons below would hold for a model that ignores its inputs.
    assert abs(np.corrcoef(expected[:, 0], X.age)[0, 1]) > 0.6
    assert np.ptp(expected[:, 0]) > 0.3


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.to_numpy().tolist(),
    ],
    ids=["polars", "nullable", "arrow", "list"],
)
def test_containers_give_the_same_fit(case, expected, convert):
    np.testing.assert_array_equal(case.fit_predict(convert(X)), expected)


def test_the_order_and_precision_of_an_array_do_not_matter(case):
    array = np.asfortranarray(np.c_[X.age, X.city == "Αθήνα", X.city == "東京", X.smoker], "f4")
    plain = np.ascontiguousarray(array, dtype=float)
    np.testing.assert_array_equal(case.fit_predict(array), case.fit_predict(plain))


def test_data_is_neither_changed_nor_shared(case, expected):
    inputs, outcomes, weight = X.copy(), OUTCOMES.copy(), np.ones(N)
    model = case.fit(inputs, outcomes, weight)
    pd.testing.assert_frame_equal(inputs, X)
    pd.testing.assert_frame_equal(outcomes, OUTCOMES)
    inputs.loc[:, "age"], outcomes.loc[:, ["real", "time"]], weight[:] = 0, 1, 5
    assert_same(case.predict(model, X), expected)


def test_rows_and_columns_may_come_in_any_order(case, model, expected):
    order = np.random.default_rng(0).permutation(N)
    shuffled = X.iloc[order, ::-1].assign(note="seen")
    np.testing.assert_allclose(case.predict(model, shuffled), expected[order], atol=1e-7)
    np.testing.assert_allclose(case.predict(model, X.iloc[[4]]), expected[[4]], atol=1e-7)
    assert case.predict(model, X.iloc[:0]).shape == (0, expected.shape[1])
    np.testing.assert_allclose(
        case.log_predictive(model, shuffled, OUTCOMES.iloc[order]),
        case.log_predictive(model, X)[order],
    )
    with pytest.raises(ValueError, match=r"lacks .*'city'"):
        case.predict(model, X.drop(columns="city"))
    with pytest.raises(ValueError, match=r"indexes .* disagree"):
        case.fit(X.iloc[order])
    with pytest.raises(ValueError, match=r"indexes .* disagree"):
        case.log_predictive(model, shuffled)


def test_names_are_kept(model):
    assert list(model.feature_names_in_) == list(X)
    assert model.n_features_in_ == 3
    assert "city=東京" in str(model.summary())


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (X.age.map("{:.0f},5".format), "should hold numbers"),
        (X.age.astype(object).mask(X.index == 3, "n/a"), r"'n/a' in 1 row \(position 3\)"),
        (pd.date_range("2020", periods=N), "dates"),
        ([f"P{i}" for i in range(N)], "identifier"),
        (X.age.mask(X.index == 3, np.inf), r"position 3.*impute"),
    ],
)
def test_bad_inputs_are_refused_by_name(case, column, message):
    with pytest.raises(ValueError, match=f"Column 'age' .*{message}"):
        case.fit(X.assign(age=column))


def test_bad_outcomes_and_weights_are_refused(case):
    holed = OUTCOMES.assign(**{case.target: OUTCOMES[case.target].mask(X.index == 3)})
    with pytest.raises(ValueError, match=r"missing.*position 3"):
        case.fit(X, holed, missing="impute")
    for bad, cause in [(-1, "negative"), (np.nan, "missing")]:
        with pytest.raises(ValueError, match=f"sample_weight is {cause}.*position 3"):
            case.fit(X, weight=np.where(X.index == 3, bad, 1))


def test_gaps_and_new_levels_need_an_opt_in(case, model):
    holed, abroad = X.assign(age=X.age.mask(X.index == 3)), X.assign(city="Oslo")
    with pytest.raises(ValueError, match="impute"):
        case.predict(model, holed)
    with pytest.raises(ValueError, match="unseen at fit, 'Oslo'"):
        case.predict(model, abroad)
    if isinstance(case, Survival):  # It averages over them: see tests/additive.
        lenient = case.fit(holed, missing="impute", unseen="average")
        assert np.isfinite(case.predict(lenient, holed)).all()
    else:
        with pytest.warns(DataWarning, match="imputed"):
            lenient = case.fit(holed, missing="impute", unseen="average")
            found = case.predict(lenient, holed)
        assert_same(found, case.fit_predict(holed.fillna({"age": holed.age.median()})))
    assert np.isfinite(case.predict(lenient, abroad)).all()


def test_lookalike_labels_are_named(case):
    with pytest.warns(DataWarning, match="'Zürich', 'zürich '"):
        case.fit(X.assign(city=X.city.mask(X.index == 3, "zürich ")))


@to_rounding
def test_weights_repeat_and_drop_rows(case):
    weight = np.append(0, np.random.default_rng(1).integers(0, 3, N - 1))
    inputs, outcomes = X.copy(), OUTCOMES.copy()
    inputs.loc[0, ["age", "city"]] = 1e12, "Oslo"
    outcomes.loc[0, ["real", "time", "label", "task"]] = 1e12, 1e12, "other", 99
    rows = X.index.repeat(weight)
    assert_same(
        case.predict(case.fit(inputs, outcomes, weight), X),
        case.predict(case.fit(X.loc[rows], OUTCOMES.loc[rows]), X),
    )


@to_rounding
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_units_of_inputs_do_not_matter(case, expected, scale, shift):
    assert_same(case.fit_predict(X.assign(age=X.age * scale + shift)), expected)


@pytest.mark.parametrize("case", [Regressor(), Multitask()], ids=["Regressor", "Multitask"])
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_units_of_targets_do_not_matter(case, scale, shift):
    found = case.fit_predict(X, OUTCOMES.assign(real=OUTCOMES.real * scale + shift))
    assert_same((found - shift) / scale, case.fit_predict(X))


def test_unit_of_time_does_not_matter():
    def curves(time, times):
        y = survival_target(time, OUTCOMES.event)
        return clone(Survival.estimator).fit(X, y).predict_survival(X, times)

    days, times = OUTCOMES.time.mask(X.index < 5, 0), np.array([90, 0.5, 1e4, 0])
    expected = curves(days, times)
    assert_same(curves(days / 365.25, times / 365.25), expected)
    assert_same(curves(pd.to_timedelta(days, "D"), pd.to_timedelta(times, "D")), expected)


@pytest.mark.parametrize("kind", SAMPLERS)
def test_weights_and_units_leave_the_sampled_posterior_alone(kind):
    # One unit, because the posterior of two has modes between which short chains do not move.
    case = kind(**MCMC | {"n_hidden": 1, "n_chains": 2, "n_warmup": 150, "n_draws": 400})
    weight = np.where(OUTCOMES.real > OUTCOMES.real.median(), 3, X.index % 2)
    rows, new = X.index.repeat(weight), X[:5]

    def rescale(frame):
        return frame.assign(age=frame.age * 1e6 + 1e9)

    def draws(model, inputs, unit=1):
        if kind is Survival:
            coef = model.posterior_["coef"][:, :, 0] * [unit, 1, 1, 1]
            return np.dstack([coef, model.posterior_["log_hazard"][:, :, 0]])
        parts = model.predict_draws(inputs)
        parts = parts.values() if kind is Hybrid else [parts]
        return np.dstack([part.reshape(2, 400, -1) for part in parts])

    def distance(a, b):
        # In standard errors, from the means of 20 batches of draws.
        a, b = (x.reshape(20, 40, -1).mean(axis=1) for x in (a, b))
        return np.max(abs(a.mean(0) - b.mean(0)) / np.sqrt((a.var(0) + b.var(0)) / 19))

    repeated = draws(case.fit(X.loc[rows], OUTCOMES.loc[rows]), new)
    weighted = draws(case.fit(rescale(X), weight=weight, random_state=1), rescale(new), 1e6)
    assert distance(repeated, weighted) < 5
    unweighted = draws(case.fit(X), new)[..., :4]
    assert distance(repeated[..., :4], unweighted) > 5


@pytest.mark.parametrize("weight", [1e-12, 1e12])
def test_extreme_weights_give_finite_results(case, weight):
    model = case.fit(X[:30], OUTCOMES[:30], np.full(30, weight))
    assert np.isfinite(case.predict(model, X[:30])).all()


def test_the_sampler_fits_a_target_without_noise():
    # With no unit to spare, one chain in six settles in a worse mode.
    case = Regressor(**MCMC | {"n_hidden": 4, "n_warmup": 300})
    exact = OUTCOMES.assign(real=np.tanh(X.age / 20 - 3) + X.smoker)
    found = case.fit_predict(X, exact)
    assert np.abs(found - exact[["real"]].to_numpy()).max() < 0.1 * exact.real.std()


def test_three_events_give_a_finite_wide_posterior():
    case = Survival(**MCMC | {"n_draws": 200})
    rare = case.fit(X, OUTCOMES.assign(event=X.index < 3))
    assert np.isfinite(case.predict(rare, X)).all()
    # Three events know their rate to a factor of about exp(1 / sqrt(3)).
    surviving = rare.predict_draws(X, OUTCOMES.time[:3].max()).mean(axis=2)
    assert 0.4 < np.log(-np.log(surviving)).std() < 1.5


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_wild_scales_are_named_unless_standardised(scale, shift):
    case = Regressor(**MCMC, standardize=False)
    inputs, real = X.assign(age=X.age * scale + shift), OUTCOMES.real * scale + shift
    with pytest.warns(DataWarning, match=r"Far from that: 'age', 'real'\. Use standardize=True"):
        assert np.isfinite(case.fit_predict(inputs, OUTCOMES.assign(real=real))).all()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        case.fit(X)


@to_rounding
def test_an_outcome_left_among_the_inputs_is_refused(case):
    outcome = OUTCOMES[case.target]
    copy = outcome if case.target == "label" else 7 - outcome / 365
    with pytest.raises(ValueError, match=r"among the inputs, as 'copy':.*trust='copy'"):
        case.fit(X.assign(copy=copy))
    assert case.fit(X.assign(copy=copy), trust="copy").n_features_in_ == 4
    # One row that differs by more than rounding makes it another column.
    others = copy[copy != copy[N - 1]]
    other = (
        others.iloc[0] if case.target == "label" else others[(others - copy[N - 1]).abs().idxmax()]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        case.fit(X.assign(copy=copy.mask(X.index == N - 1, other)))


def test_redundant_columns_are_named_and_harmless(case):
    inputs = X.assign(flat=7, twin=X.age, near=X.age + 1e-3 * np.sin(X.index), once=X.index == 0)
    with pytest.warns(DataWarning, match=r"Constant inputs: 'flat'\. Aliased.*'twin'"):
        assert np.isfinite(case.fit_predict(inputs)).all()


def test_more_inputs_than_rows(case):
    inputs = np.random.default_rng(0).standard_normal((18, 25))
    with pytest.warns(DataWarning, match="25 inputs on 18 rows"):
        assert np.isfinite(case.fit_predict(inputs, OUTCOMES[:18])).all()


def test_a_separating_column_leaves_the_posterior_finite(case):
    inputs = X.assign(ill=OUTCOMES.label == "ill", died=OUTCOMES.event)
    assert np.isfinite(case.predict(case.fit(inputs, trust=["ill", "died"]), inputs)).all()


@pytest.mark.parametrize("case", [Survival(), Classifier()], ids=["Survival", "Classifier"])
def test_maximum_likelihood_names_a_separating_column(case):
    leak = OUTCOMES.event if isinstance(case, Survival) else OUTCOMES.label == "ill"
    with pytest.warns(ConvergenceWarning, match="leak"):
        case.fit(X.assign(leak=leak * X.age), method="ml")


def assert_finite_or_refused(case, inputs, outcomes):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        try:
            model = case.fit(inputs, outcomes)
        except ValueError as error:
            # A refusal is ours, not a failure that surfaces from NumPy or SciPy.
            origin = pytest.ExceptionInfo.from_exception(error).traceback[-1]
            assert origin.frame.f_globals["__name__"].startswith("leapnet."), error
            assert str(origin.statement).lstrip().startswith("raise"), error
        else:
            assert np.isfinite(case.predict(model, inputs)).all()
            assert np.isfinite(case.log_predictive(model, inputs, outcomes)).all()


def test_one_row_and_constant_outcomes(case):
    assert_finite_or_refused(case, X[:1], OUTCOMES[:1].assign(event=True))
    assert_finite_or_refused(case, X, OUTCOMES.assign(real=2.5, time=3, event=True))
    assert_finite_or_refused(case, X, OUTCOMES.assign(label="ill", event=False, task=0))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 12))
def test_small_wild_tables_give_finite_results_or_a_refusal(case, seed, n_rows):
    rng = np.random.default_rng(seed)
    wild = rng.choice([0, 1, -1, 1e-9, 1e9, 3.5], (n_rows, 4))
    outcomes = OUTCOMES[:n_rows].assign(real=wild[:, 0], time=np.abs(wild[:, 1]))
    outcomes["task"] = rng.integers(0, 3, n_rows) * (np.arange(n_rows) > 0)
    assert_finite_or_refused(case, X[:n_rows].assign(a=wild[:, 2], b=wild[:, 3]), outcomes)
