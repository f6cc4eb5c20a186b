"""Formulas, causes and interval censoring, through every method and every part of the interface."""

import pickle
import time
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leapnet
from leapnet import SurvivalNetwork, survival_target
from leapnet.priors import Gamma, Normal, SurvivalPrior
from tests.survival.trials import CAUSES, EVERYTHING, EXACT, VISITS, trial

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::leapnet.exceptions.ConvergenceWarning", "ignore::FutureWarning"
)

TABLE, TIMES = trial(), [2, 8, 15]
OUTCOMES = {"exact": EXACT, "visits": VISITS, "causes": CAUSES}
METHODS = ("mcmc", "laplace", "variational", "map")


def estimator(formula, method="laplace", **options):
    if method in ("mcmc", "laplace", "variational"):
        options = {"n_chains": 2, "n_draws": 40} | options
    options = {"intervals": 5, "n_threads": 1, "random_state": 0} | options
    return SurvivalNetwork(formula=formula, method=method, **options)


def curves(model, table=TABLE[:8]):
    return model.predict_survival(table, TIMES)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_every_method_fits_every_term_and_is_stored_whole(kind, tmp_path):
    outcome = OUTCOMES[kind] | {"entry": "entry", "sample_weight": "count"}
    exact = estimator(EVERYTHING, "mcmc", n_draws=200).fit(TABLE, **outcome)
    sds = exact.predict_draws(TABLE[:8], TIMES).std(axis=(0, 1))
    for method in METHODS:
        if (kind, method) == ("visits", "variational"):
            with pytest.raises(ValueError, match="needs exact event times"):
                estimator(EVERYTHING, method).fit(TABLE, **outcome)
            continue
        model = exact if method == "mcmc" else estimator(EVERYTHING, method).fit(TABLE, **outcome)
        assert method == "mcmc" or model.converged_
        assert (abs(curves(model) - curves(exact)) < sds).all(), method
        assert (abs(model.coef_ - exact.coef_) < 0.6 * exact.coef_se_).all(), method
        np.testing.assert_allclose(model.coef_se_, exact.coef_se_, rtol=0.35)
        assert kind == "visits" or model.score(TABLE) > 0.6
        model.save(tmp_path / method)
        for copy in (leapnet.load(tmp_path / method), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(curves(copy), curves(model))
            np.testing.assert_array_equal(copy.log_predictive(TABLE), model.log_predictive(TABLE))
            assert str(copy.summary()) == str(model.summary())


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("intervals", ["auto", 4])
def test_a_weight_is_a_repeated_row(kind, intervals):
    table = TABLE.assign(count=TABLE["count"] - (TABLE.index % 5 == 0))
    outcome, model = OUTCOMES[kind] | {"entry": "entry"}, estimator(EVERYTHING, "map")
    weighted = model.set_params(intervals=intervals).fit(table, **outcome, sample_weight="count")
    repeated = clone(model).fit(table.loc[table.index.repeat(table["count"])], **outcome)
    np.testing.assert_allclose(curves(weighted), curves(repeated), atol=1e-5)
    np.testing.assert_allclose(weighted.coef_se_, repeated.coef_se_, rtol=1e-4)


@pytest.mark.parametrize("method", ["map", "ml"])
def test_each_cause_is_a_fit_with_the_others_censored(method):
    model = estimator("arm + age + strata(sex)" + " + (1 | centre)" * (method == "map"), method)
    together = clone(model).fit(TABLE, **CAUSES)
    for k, cause in enumerate(together.causes_):
        alone = model.fit(TABLE.assign(event=TABLE.outcome == cause), **EXACT)
        np.testing.assert_allclose(together.coef_[k], alone.coef_)
        np.testing.assert_allclose(together.coef_se_[k], alone.coef_se_)
        hazard = together.predict_hazard(TABLE, TIMES, cause=cause)
        np.testing.assert_allclose(hazard, alone.predict_hazard(TABLE, TIMES))


@pytest.mark.parametrize("coef", ["ridge", "ard"])
@pytest.mark.parametrize(
    "formula", ["arm * sex * age", "tv(arm) + tv(sex) + s(age)", "ridge(.) + net(.) + tv(.)"]
)
def test_a_reference_level_or_a_coding_changes_no_prediction(formula, coef):
    table = TABLE[["arm", "sex", "age", "time", "event"]]
    arm = pd.Categorical(table.arm, ["low", "control", "high"])
    recoded = table.assign(arm=arm, sex=1 - table.sex, age=12 * table.age - 100)
    model = estimator(formula, "map", prior=SurvivalPrior(coef))
    expected = curves(model.fit(table, **EXACT), table)
    np.testing.assert_allclose(curves(model.fit(recoded, **EXACT), recoded), expected, atol=1e-4)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_run_is_the_same_when_resumed_or_extended(kind, tmp_path):
    model, outcome = estimator("tv(sex) + s(age) + (1 | centre)", "mcmc"), OUTCOMES[kind]
    whole = clone(model).fit(TABLE, **outcome).posterior_
    model.set_params(n_draws=15, checkpoint=tmp_path / "run").fit(TABLE, **outcome)
    model.save(tmp_path / "file", data=True)
    resumed = clone(model).set_params(n_draws=40).fit(TABLE, **outcome)
    extended = leapnet.load(tmp_path / "file").set_params(checkpoint=None).extend(25)
    for other in (resumed, extended, leapnet.load(tmp_path / "run")):
        for name, draws in whole.items():
            np.testing.assert_array_equal(other.posterior_[name], draws)


@pytest.mark.slow
def test_workers_give_the_same_draws():
    model = estimator("tv(sex) + (1 | centre)", "mcmc")
    expected = model.fit(TABLE, **CAUSES).posterior_["coef"]
    found = clone(model).set_params(n_jobs=2).fit(TABLE, **CAUSES).posterior_["coef"]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "change",
    [
        {"formula": "age + offset(known) + (1 | site)"},
        {"formula": "age + (1 | centre)"},
        {"prior": SurvivalPrior(terms={"age": Normal(0, 0.01)})},
        {"prior": SurvivalPrior(terms={"(1 | centre)": Gamma(2, 1)})},
    ],
)
def test_another_formula_or_prior_is_another_run(change, tmp_path):
    model = estimator("age + offset(known) + (1 | centre)", "mcmc", checkpoint=tmp_path)
    first = model.fit(TABLE, **EXACT).posterior_["coef"]
    other = clone(model).set_params(**change)
    expected = clone(other).set_params(checkpoint=None).fit(TABLE, **EXACT).posterior_["coef"]
    assert not np.array_equal(first, expected)
    np.testing.assert_array_equal(other.fit(TABLE, **EXACT).posterior_["coef"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", OUTCOMES)
def test_draws_go_to_arviz_and_on_to_netcdf(kind, tmp_path):
    arviz = pytest.importorskip("arviz")
    model = estimator(EVERYTHING).fit(TABLE, **OUTCOMES[kind])
    model.to_arviz().to_netcdf(tmp_path / "draws.nc")
    data = arviz.from_netcdf(tmp_path / "draws.nc")
    for name, draws in model.posterior_.items():
        np.testing.assert_array_equal(np.squeeze(data.posterior[name]), np.squeeze(draws))
    assert list(data.posterior["stratum"].values) == ["site=north", "site=south", "site=west"]
    (pointwise,) = data.log_likelihood.values()
    mean = np.log(np.exp(pointwise).mean(["chain", "draw"]))
    np.testing.assert_allclose(mean, model.log_predictive(TABLE))


def test_polars_and_arrays_give_the_fit_of_pandas():
    polars = pytest.importorskip("polars")
    expected = curves(estimator(EVERYTHING, "map").fit(TABLE, **CAUSES))
    frame = polars.DataFrame(TABLE.to_dict("list"))
    found = curves(estimator(EVERYTHING, "map").fit(frame, **CAUSES), frame[:8])
    np.testing.assert_allclose(found, expected)

    expected = curves(estimator("s(age) + strata(sex) + (1 | centre)", "map").fit(TABLE, **VISITS))
    array = TABLE[["dose", "age", "sex", "centre"]].to_numpy()
    model = estimator("s(x1) + strata(x2) + (1 | x3)", "map")
    model.fit(array, time=TABLE.lower, time_upper=TABLE.upper.replace(np.inf, np.nan))
    np.testing.assert_allclose(curves(model, array[:8]), expected)


def test_formulas_can_be_cross_validated_searched_and_piped():
    X, y = TABLE[["arm", "age", "dose", "centre"]], survival_target(TABLE.time, TABLE.event)
    model = estimator("arm + s(age) + (1 | centre)")
    scores = cross_val_score(model, X, y, cv=2, error_score="raise")
    assert scores[0] == model.fit(X[75:], y[75:]).score(X[:75], y[:75])
    search = GridSearchCV(model, {"formula": ["1", model.formula]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_params_ == {"formula": model.formula}

    numbers, model = X[["age", "dose"]], estimator("tv(age) + s(dose)", "map")
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), clone(model))
    expected = model.fit(numbers, y).predict(numbers)
    np.testing.assert_allclose(pipeline.fit(numbers, y).predict(numbers), expected, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("formula", [None, "age + arm"])
def test_a_prior_on_a_term_is_in_the_users_units(formula, method):
    table = TABLE[["age", "arm", "time", "event"]]
    free = estimator(formula, "ml").fit(table, **EXACT)
    coef, error = free.coef_[0], free.coef_se_[0]
    # A prior as strong as the data meets them halfway.
    prior = SurvivalPrior(terms={"age": Normal(coef + 2 * error, error), "arm": Normal(-0.3, 1e-3)})
    options = {"n_draws": 1000} if method == "mcmc" else {}
    model = estimator(formula, method, prior=prior, **options).fit(table, **EXACT)
    assert model.coef_[0] == pytest.approx(coef + error, abs=0.3 * error)
    np.testing.assert_allclose(model.coef_se_, [error / np.sqrt(2), 1e-3, 1e-3], rtol=0.1)
    np.testing.assert_allclose(model.coef_[1:], -0.3, atol=2e-4)
    assert "arm is Gaussian with mean -0.3 and sd 0.001" in " ".join(model.summary().notes)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ({"aeg": Normal(0, 1)}, ValueError, "Did you mean 'age'"),
        ({"age": Gamma(1, 1)}, TypeError, "takes a Normal"),
        ({"(1|centre)": Normal(0, 1)}, TypeError, "takes a HalfT"),
    ],
)
def test_a_prior_that_fits_no_term_is_refused(terms, error, message):
    with pytest.raises(error, match=message):
        estimator("age + (1 | centre)", prior=SurvivalPrior(terms=terms)).fit(TABLE, **EXACT)


@pytest.mark.parametrize("method", ["laplace", "variational", "ml"])
@pytest.mark.parametrize("formula", [None, "arm + age + dose + count", "arm * dose + age + count"])
def test_elimination_keeps_what_it_is_told_to_and_the_parts_of_interactions(formula, method):
    table = trial(600)[["arm", "age", "dose", "count", "time", "event"]]
    model = estimator(formula, method).fit(table, **EXACT)
    assert "count" not in model.eliminate().inputs
    path = model.eliminate(keep="count")
    assert "count" not in path.dropped and {"count", "age"} <= set(path.inputs)
    assert "dose" not in path.inputs
    if "arm:dose" in path.dropped:
        assert path.dropped.index("arm:dose") < min(map(path.dropped.index, ["arm", "dose"]))
    alone = estimator("count", method).fit(table, **EXACT)
    left = dict(zip(model.input_names_, path[-1].coef_, strict=True))
    assert left.pop("count") == pytest.approx(alone.coef_[0], abs=1e-3)
    np.testing.assert_allclose(list(left.values()), 0, atol=1e-12)
    with pytest.raises(ValueError, match="keep names 'cuont'"):
        model.eliminate(keep=["cuont"])


def test_elimination_keeps_an_arrays_column_by_position():
    model = estimator(None).fit(
        TABLE[["age", "dose"]].to_numpy(), time=TABLE.time, event=TABLE.event
    )
    assert model.eliminate(keep=1).dropped == model.eliminate(keep=[1]).dropped == ("x0",)


def test_a_cause_whose_events_have_no_weight_is_refused():
    with pytest.raises(ValueError, match="cause 'death' has a weight of 0"):
        estimator("age").fit(TABLE, **CAUSES, sample_weight=1.0 * (TABLE.outcome != "death"))


@pytest.mark.parametrize("method", ["map", "ml"])
@pytest.mark.parametrize("shift", [-400, 800])
def test_a_constant_in_the_offset_changes_no_prediction(shift, method):
    model, shifted = (
        estimator("age + offset(known)", method),
        TABLE.assign(known=TABLE.known + shift),
    )
    expected = curves(model.fit(TABLE, **EXACT))
    np.testing.assert_allclose(
        curves(model.fit(shifted, **EXACT), shifted[:8]), expected, atol=1e-6
    )


def test_elimination_leaves_the_other_kinds_of_term():
    model = estimator("s(age) + tv(sex) + dose + count + strata(site) + (1 | centre)")
    path = model.fit(TABLE, **EXACT).eliminate()
    assert set(path.dropped) == {"dose", "count"} and (path.support > 0).all()
    alone = estimator("s(age) + tv(sex) + strata(site) + (1 | centre)").fit(TABLE, **EXACT)
    assert path[-1].log_evidence_ == pytest.approx(alone.log_evidence_, abs=0.01)
    np.testing.assert_allclose(path[-1].coef_[:2], alone.coef_, atol=1e-3)
    assert "sd(centre)" in str(path[-1].summary())


AWKWARD = {
    "one column": TABLE[["age"]],
    "one binary column": TABLE[["sex"]],
    "no columns": TABLE[[]],
    "only constants": TABLE[[]].assign(a=1.0, b="same"),
    "a constant and a copy": TABLE[["age", "sex"]].assign(a=1.0, copy=TABLE.age),
    "all categorical": TABLE[["arm", "site"]],
    "a rare value": TABLE[["age"]].assign(rare=(TABLE.index == 3) * 1.0),
    "20 rows": TABLE[["arm", "sex", "age", "dose"]][:20],
    "3 rows": TABLE[["sex", "age"]][:3],
    "more columns than rows": pd.DataFrame(np.random.default_rng(0).normal(size=(20, 30))),
}


@pytest.mark.parametrize("method", ["laplace", pytest.param("mcmc", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", AWKWARD)
def test_the_automatic_formula_takes_awkward_tables(name, method):
    X, outcome = AWKWARD[name], TABLE[: len(AWKWARD[name])]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(constant|linear combination|aliased)", UserWarning)
        model = estimator("auto", method, intervals="auto")
        model.fit(X, time=outcome.time, event=outcome.event)
    assert method == "mcmc" or model.converged_
    # Nobody is censored this early, so the share alive is a binomial estimate.
    early = min(5, outcome.time.median())
    alive = model.predict_survival(X, early).mean()
    assert alive == pytest.approx((outcome.time > early).mean(), abs=len(X) ** -0.5)
    assert np.isfinite(model.predict(X)).all() and "nan" not in " ".join(model.summary().notes)


@pytest.mark.parametrize(
    ("formula", "outcome", "options", "message"),
    [
        ("s(age)", EXACT, {"n_hidden": 2}, "Several hidden units"),
        ("age", CAUSES, {"n_hidden": 2}, "Several hidden units"),
        ("age", VISITS, {"n_hidden": 2}, "Several hidden units"),
        ("age", VISITS, {"method": "ml"}, "needs exact event times"),
        ("age", VISITS, {"exposure": "interval"}, "exposure='exact'"),
        ("s(age)", EXACT, {"method": "ml"}, r"no prior, which 's\(age\)'"),
        ("(1 | centre)", EXACT, {"method": "ml"}, "no prior"),
        ("s(age)", EXACT, {"prior": SurvivalPrior("covariance")}, "only linear terms"),
        ("tv(age)", EXACT, {"method": "variational", "covariance": "block"}, "linear terms alone"),
        ("tv(age)", EXACT, {"intervals": 201}, "at most 200 intervals"),
        ("age", EXACT, {"intervals": 5001}, "takes 5,000 in all"),
        ("strata(pair)", EXACT, {"intervals": 20}, "takes 40,000 in all"),
        ("strata(pair)", EXACT, {"intervals": 2000, "method": "ml"}, "takes 5,000,000 in all"),
        ("(1 | pair) + (1 | other)", EXACT, {}, "the limit is 6,000"),
        ("(1 | centre)", EXACT, {"intervals": 5000}, "Rows times intervals"),
        ("age", EXACT | {"event": "kind", "causes": list(range(101))}, {}, "100 causes"),
    ],
)
def test_what_cannot_be_fitted_is_refused_within_a_second(formula, outcome, options, message):
    table, row = pd.concat([TABLE] * 280, ignore_index=True), np.arange(42_000)
    table = table.assign(pair=row // 6, other=row % 7000, kind=row % 102)
    started = time.process_time()
    with pytest.raises(ValueError, match=message):
        estimator(formula, **options).fit(table, **outcome)
    assert time.process_time() - started < 1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_far_proposal_for_few_frailties_is_not_accepted_by_rounding(dtype):
    model = estimator(EVERYTHING, "mcmc", n_draws=1500, dtype=dtype, baseline="smooth")
    model.fit(TABLE, **EXACT, entry="entry", sample_weight="count")
    assert np.ptp(model.posterior_.statistics["log_likelihood"]) < 60  # its sd is about 5
    by_nuts = [0.292, 0.277, 0.272, 0.0082, 0.095, 0.379, 0.371]  # with an ESS of 250 or more
    np.testing.assert_allclose(model.coef_se_, by_nuts, rtol=4 / np.sqrt(2 * 250))
