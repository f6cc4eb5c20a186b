"""The estimator as users meet it: frames, options, hard data and scikit-learn."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics as peer

from leapnet import SurvivalNetwork, survival_target
from leapnet.__main__ import main
from leapnet.datasets import make_proportional_hazards
from leapnet.exceptions import IgnoredOptionWarning
from leapnet.priors import SurvivalPrior

METHODS = ["mcmc", "variational", "laplace", "map", "ml"]
DIRECT = METHODS[1:]
X, Y = make_proportional_hazards(160, coef=(1.0, -0.5, 0.0), random_state=0)
TIMES = [0.9, 0.1, 30.0]


def network(method="laplace", **options):
    return SurvivalNetwork(method=method, random_state=0, **{"n_draws": 250, **options})


def patients():
    return pd.DataFrame(X, columns=["age", "dose", "noise"]).assign(
        ward=list("abcd") * 40, days=Y["time"], status=Y["event"] + 1
    )


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_hidden", [1, 2])
@pytest.mark.parametrize("method", METHODS)
def test_one_script_works_for_every_method(method, n_hidden):
    frame = patients()
    model = network(method, n_hidden=n_hidden)
    model.fit(frame, time="days", event="status", event_value=2)
    assert model.input_names_ == ("age", "dose", "noise", "ward=b", "ward=c", "ward=d")
    assert model.score(frame) == model.score(frame.drop(columns=["days", "status"]), Y) > 0.7
    assert np.isfinite(model.log_predictive(frame)).all()
    curves = model.predict_survival(frame, TIMES)
    assert (np.diff(curves[:, np.argsort(TIMES)]) <= 0).all()
    assert_allclose(model.predict_survival(frame.iloc[[7], ::-1], TIMES)[0], curves[7])
    assert model.predict_survival(frame[:0], TIMES).shape == (0, 3)
    assert model.predict(frame[:0]).shape == model.log_predictive(frame[:0]).shape == (0,)
    assert "hazard_ratio" in repr(model.summary())
    assert hasattr(model, "coef_") == (n_hidden == 1)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))
    if method in ("map", "ml"):
        with pytest.raises(ValueError, match="point estimate"):
            model.survival_interval(frame, TIMES)
        return
    assert model.posterior_["coef"].shape == (4, 250, n_hidden, 6)
    assert model.posterior_["log_hazard"].shape == (4, 250, n_hidden, len(model.edges_) - 1)
    assert model.posterior_["coef_precision"].shape == (4, 250)
    assert ("smoothness" in model.posterior_) == (n_hidden > 1)
    assert ("r_hat" in model.summary().columns) == (method == "mcmc")


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
def test_swapping_the_labels_of_units_changes_no_diagnostic():
    model = network("mcmc", n_hidden=2, n_draws=50, n_warmup=50).fit(X, Y)
    before, draws = model.posterior_, model.posterior_.draws
    swapped = replace(draws, values=draws.values.copy())
    swapped.weights[:2] = np.roll(draws.weights[:2], draws.n_weights // 2, axis=-1)
    table = model.summary()
    after = model._adopt(replace(model._fit, table=swapped)).posterior_
    assert not np.allclose(after["coef"], before["coef"])
    for name, values in model._fit.problem.monitored(before, 1).quantities.items():
        assert_allclose(model._fit.problem.monitored(after, 1).quantities[name], values)
    assert_allclose(model.summary()["r_hat"], table["r_hat"], rtol=1e-3)
    with pytest.raises(ValueError, match="Elimination needs"):
        model.eliminate()


def test_predictions_follow_from_the_named_draws():
    model = network(prior=SurvivalPrior("ard"), intervals=[0, 1, 2]).fit(10 * X + 5, Y)
    assert model.posterior_["coef_precision"].shape == (4, 250, 3)
    coef = model.posterior_["coef"].reshape(-1, 3)
    rates = np.exp(model.posterior_["log_hazard"].reshape(-1, 2))
    risk, new = np.exp(coef @ (10 * (X[0] - X.mean(axis=0)))), 10 * X[:1] + 5
    for draws, point, interval in [
        (risk * rates[:, 1], model.predict_hazard(new, 5), model.hazard_interval(new, 5)),
        (
            np.exp(-risk * (rates @ [0.5, 2])),
            model.predict_survival(new, 3, given=0.5),
            model.survival_interval(new, 3, given=[0.5]),
        ),
        (
            -np.expm1(-risk * rates[:, 0]) / (risk * rates[:, 0]),
            model.predict_restricted_mean(new, 1),
            model.restricted_mean_interval(new, 1),
        ),
    ]:
        assert_allclose(point.ravel(), draws.mean())
        assert_allclose(np.ravel(interval), np.quantile(draws, [0.05, 0.95]))
    medians = 4 + np.log(2) / (risk * rates[:, 1])
    assert_allclose(model.predict_median(new, given=4), np.median(medians))
    assert_allclose(
        np.ravel(model.median_interval(new, 0.5, given=4)), np.quantile(medians, [0.25, 0.75])
    )


@pytest.mark.parametrize("method", DIRECT)
def test_units_of_inputs_and_time_do_not_matter(method):
    rescaled = X * [1e6, 1e-6, 1] + [0, 0, 1e9]
    plain = network(method).fit(X, Y)
    other = network(method).fit(rescaled, time=365.25 * Y["time"], event=Y["event"])
    assert_allclose(other.coef_ * [1e6, 1e-6, 1], plain.coef_, atol=1e-6)
    found = other.predict_survival(rescaled, 365.25 * np.array(TIMES))
    assert_allclose(found, plain.predict_survival(X, TIMES), atol=1e-5)


@pytest.mark.parametrize("method", DIRECT)
def test_weights_are_repeated_or_dropped_rows(method):
    weight = np.arange(len(X)) % 3
    rows = np.repeat(np.arange(len(X)), weight)
    weighted = network(method).fit(X, Y, sample_weight=weight)
    repeated = network(method).fit(X[rows], Y[rows])
    assert_allclose(
        weighted.predict_survival(X, TIMES), repeated.predict_survival(X, TIMES), atol=1e-6
    )
    assert weighted.score(X, Y, sample_weight=weight) == pytest.approx(
        repeated.score(X[rows], Y[rows])
    )


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
def test_hundreds_of_constant_inputs_change_nothing():
    padded = network().fit(np.hstack([np.ones((len(X), 200)), X]), Y)
    assert_allclose(padded.coef_, np.append(np.zeros(200), network().fit(X, Y).coef_), atol=1e-9)


def test_start_stop_rows_add_up_to_their_subject():
    whole = patients().assign(start=0.0, id=range(len(X)))
    early = whole.assign(days=whole["days"] / 2, status=1)
    split = pd.concat([early, whole.assign(start=early["days"])], ignore_index=True)
    names = {"time": "days", "event": "status", "entry": "start", "subject": "id"}
    first, second = (
        network(intervals=[0, 0.5, 1, 3]).fit(frame, event_value=2, **names)
        for frame in (whole, split)
    )
    assert_allclose(first.coef_, second.coef_, atol=1e-4)
    assert second.score(split) == pytest.approx(second.score(whole))
    assert_allclose(
        first._pointwise_log_likelihood(), second._pointwise_log_likelihood(), atol=0.02
    )
    with pytest.raises(ValueError, match="entry='start' is not a column"):
        second.log_predictive(split.drop(columns="start"))


def test_a_remembered_event_code_is_not_applied_to_booleans():
    frame = patients()
    model = network().fit(frame, time="days", event="status", event_value=2)
    assert_array_equal(model.log_predictive(frame, event=Y["event"]), model.log_predictive(frame))


HARD_DATA = {
    "three events": (X, survival_target(Y["time"], np.arange(len(X)) < 3)),
    "separation": (np.column_stack([X, Y["event"]]), Y),
    "more inputs than rows": (np.random.default_rng(0).standard_normal((20, 40)), Y[:20]),
    "constant and duplicate": (np.column_stack([X, X[:, 0], np.ones(len(X))]), Y),
    "only a constant": (np.ones((len(X), 1)), Y),
    "one row": (X[:1], survival_target([2.0], [1])),
    "ties and time zero": (X, survival_target(np.floor(2 * Y["time"]), Y["event"])),
}


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
@pytest.mark.filterwarnings("error::leapnet.exceptions.ConvergenceWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("kind", ["ridge", "covariance", "ard"])
@pytest.mark.parametrize("method", ["variational", "laplace"])
@pytest.mark.parametrize("name", HARD_DATA)
def test_hard_data_converges_to_finite_intervals(name, method, kind):
    inputs, y = HARD_DATA[name]
    model = network(method, prior=SurvivalPrior(kind), n_draws=20, trust="x3").fit(inputs, y)
    assert np.isfinite([model.summary()[end] for end in ("lower", "upper")]).all()
    lower, upper = model.median_interval(inputs)
    assert np.isfinite(lower).all() and (lower <= upper).all()
    assert np.isfinite(model.restricted_mean_interval(inputs)).all()


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("n_hidden", [1, 2])
@pytest.mark.parametrize("name", HARD_DATA)
def test_maximum_likelihood_never_predicts_nan(name, n_hidden):
    inputs, y = HARD_DATA[name]
    model = network("ml", n_hidden=n_hidden, trust="x3").fit(inputs, y)
    far = np.vstack([inputs, 1e4 * inputs])
    for values in (
        model.predict(far),
        model.predict_median(far),
        model.predict_survival(far, TIMES),
    ):
        assert not np.isnan(values).any()
    assert not np.isnan(model.summary()["coef"]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_hidden": 0}, "n_hidden"),
        ({"method": "smc"}, "method"),
        ({"exposure": "rounded"}, "exposure"),
        ({"method": "variational", "covariance": "diagonal"}, "covariance"),
        ({"prior": "ridge"}, "SurvivalPrior"),
        ({"prior": SurvivalPrior(width=-1)}, "width"),
        ({"intervals": 100_000}, "too many"),
        ({"n_draws": 10**12}, "memory"),
    ],
)
def test_bad_options_are_refused_and_the_last_fit_stays(options, message):
    model = network().fit(X, Y)
    before = model.predict_survival(X, TIMES)
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(**options).fit(X[:50], Y[:50])
    assert_array_equal(model.predict_survival(X, TIMES), before)


def test_bad_requests_are_refused():
    for name in ("predict", "predict_median", "predict_survival_function", "median_interval"):
        with pytest.raises(NotFittedError):
            getattr(network(), name)(X)
    model = network().fit(X, Y)
    for request, message in [
        (lambda: model.predict_survival(X, [-1.0]), "times"),
        (lambda: model.predict_survival(X, TIMES, given=[1.0, 2.0]), "given has 2"),
        (lambda: model.survival_interval(X, TIMES, prob=90), "prob"),
        (lambda: model.predict_restricted_mean(X, [1, 2]), "horizon"),
    ]:
        with pytest.raises(ValueError, match=message):
            request()
    with pytest.warns(IgnoredOptionWarning, match="prior"):
        network("ml", prior=SurvivalPrior()).fit(X, Y)


def test_works_in_scikit_learn():
    pipeline = make_pipeline(StandardScaler(), network("map"))
    assert_allclose(cross_val_score(pipeline, X, Y), cross_val_score(network("map"), X, Y))
    by_name = {"time": "days", "event": "status", "event_value": 2}
    assert (
        cross_val_score(network("map"), patients(), params=by_name, error_score="raise").min() > 0.6
    )
    search = GridSearchCV(network("map"), {"prior__width": [1.0, 8.0]}, error_score="raise").fit(
        X, Y
    )
    assert search.best_estimator_.prior.width == search.best_params_["prior__width"]
    assert clone(search.best_estimator_).prior is not search.best_estimator_.prior
    importance = permutation_importance(search.best_estimator_, X, Y, random_state=0)
    assert list(np.argsort(-importance.importances_mean)) == [0, 1, 2]


def test_works_with_the_scorers_of_scikit_survival():
    times = np.quantile(Y["time"], [0.2, 0.4, 0.6])
    model = network().fit(X, Y)
    brier = peer.as_integrated_brier_score_scorer(network(), times).fit(X, Y).score(X, Y)
    assert brier == pytest.approx(
        -peer.integrated_brier_score(Y, Y, model.predict_survival(X, times), times)
    )
    assert (
        peer.as_concordance_index_ipcw_scorer(network(), tau=times[-1]).fit(X, Y).score(X, Y) > 0.7
    )
    assert peer.as_cumulative_dynamic_auc_scorer(network(), times).fit(X, Y).score(X, Y) > 0.7
    curve = model.predict_survival_function(X[:2])[1]
    assert curve(curve.x[3]) == pytest.approx(curve.y[3])


def test_the_demonstration_converges_and_ranks_held_out_patients(capsys):
    main([])
    output = capsys.readouterr().out
    assert "Converged" in output
    assert "hazard_ratio" in output
    assert float(output.split("held-out patients: ")[1].split()[0]) > 0.65
