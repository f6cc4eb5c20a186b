"""Fits against lme4, statsmodels, closed forms and the dense Gaussian."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

from leapnet import MultitaskRegressor
from leapnet._multitask.predicting.widening import Level, Widening
from leapnet.datasets import load_sleepstudy
from leapnet.exceptions import ConvergenceWarning, DataWarning
from tests.multitask.dense import Tasks, features_of, joint, joint_of, log_density, simulate

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning",
    "error::leapnet.exceptions.DataWarning",
    "error::leapnet.exceptions.ConvergenceWarning",
)

FORMS = [
    pytest.param({}, False, id="linear"),
    pytest.param({"n_hidden": 3}, True, id="full rank, rho"),
    pytest.param({"n_hidden": 0}, False, id="intercept only"),
    pytest.param({"fit_intercept": False}, False, id="no intercept"),
    pytest.param({"fit_intercept": False}, True, id="no intercept, rho"),
    pytest.param({"activation": "tanh"}, False, id="tanh"),
    pytest.param({"activation": "tanh", "fit_intercept": False}, True, id="bare tanh, rho"),
    pytest.param({"random": [2]}, True, id="one random slope, rho"),
    pytest.param({"mean": "units"}, False, id="published"),
    pytest.param({"activation": "tanh", "mean": "units"}, False, id="published tanh"),
]


def fit(data, rho=False, **options):
    occasion = data.occasion if rho else None
    model = MultitaskRegressor(**{"n_hidden": 2, "method": "empirical_bayes"} | options)
    return model.fit(data.X, data.y, task=data.task, occasion=occasion)


def in_odd_units(data):
    return data._replace(X=data.X * [10, 0.1, 1] + [5, 0.2, -1], y=20 * data.y + 7)


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])


@pytest.mark.parametrize("solver", ["auto", "direct", "em"])
def test_sleepstudy_matches_lme4(solver):
    sleep = load_sleepstudy()
    model = MultitaskRegressor(method="empirical_bayes", solver=solver)
    model.fit(sleep.data, sleep.target, task=sleep.task)
    assert model.n_hidden_ == 1
    assert model.log_marginal_likelihood_ == pytest.approx(-875.96967, abs=1e-4)
    assert model.noise_sd_ == pytest.approx(25.5919, rel=1e-4)
    assert_allclose(model.prior_mean_, [251.4051, 10.46729], rtol=1e-5)
    assert_allclose(model.prior_cov_, [[565.48, 11.055], [11.055, 32.682]], rtol=2e-3)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_random_slopes_match_statsmodels():
    data = simulate(40, 10, 2)
    design = with_constant(data.X)
    peer = sm.MixedLM(data.y, design, data.task, design).fit(reml=False, gtol=1e-7)
    model = fit(data)
    assert model.log_marginal_likelihood_ == pytest.approx(peer.llf, abs=1e-4)
    assert_allclose(model.summary()["mean"], peer.fe_params, atol=1e-3)
    restricted = sm.MixedLM(data.y, design, data.task, design).fit(gtol=1e-7)
    assert_allclose(model.summary()["sd"], restricted.bse_fe, rtol=0.02)
    assert_allclose(model.summary()["task_sd"], np.sqrt(np.diag(peer.cov_re)), atol=1e-3)
    table = model.task_weights(per_input=True)
    for j, name in enumerate(["(Intercept)", "x0", "x1"]):
        effects = np.array([np.asarray(peer.random_effects[t])[j] for t in model.tasks_])
        variances = [np.asarray(peer.random_effects_cov[t])[j, j] for t in model.tasks_]
        assert_allclose(table[name], peer.fe_params[j] + effects, atol=1e-3)
        # The peer takes the shared parameters as known.
        ratios = table[f"sd({name})"] / np.sqrt(variances)
        assert 1 < ratios.min() < np.median(ratios) < 1.1


@pytest.mark.parametrize(("options", "rho"), FORMS)
def test_attributes_and_predictions_are_those_of_the_dense_gaussian(options, rho):
    data = in_odd_units(simulate(20, rho=0.4 * rho, tanh="activation" in options))
    # The new rows have known and unseen tasks, on known and unseen occasions.
    old = (np.arange(len(data.y)) % 4 > 0) & (data.task > 1) & (data.occasion > 1)
    train, test = data.take(old), data.take(~old)
    model = fit(train, rho, **options)
    mean, cov = joint_of(model, data)
    known = cov[np.ix_(old, old)]
    assert model.log_marginal_likelihood_ == pytest.approx(log_density(train.y, mean[old], known))

    gain = np.linalg.solve(known, cov[np.ix_(old, ~old)]).T
    expected = mean[~old] + gain @ (train.y - mean[old])
    labels = {"task": test.task, "occasion": test.occasion if rho else None}
    assert_allclose(model.predict(test.X, **labels), expected, rtol=1e-6)

    for label, coef in zip(model.tasks_, model.task_coef_, strict=True):
        cross = (features_of(model, train.X) * (train.task == label)[:, None]) @ model.prior_cov_
        gain = np.linalg.solve(known, cross).T
        assert_allclose(coef, model.prior_mean_ + gain @ (train.y - mean[old]), atol=1e-5)


def widened(model, data):
    """Return the loadings, the noise and all targets' covariance, as intervals have them."""
    shared, problem = model._fit.intervals.widening.shared, model._fit.problem
    cases = problem.reader.cases(data.X, None, None, population=True)
    scale = problem.reader.scales.target_scale
    loadings = scale * problem.model.features(shared.units, cases) @ shared.root
    variances = scale**2 * np.array([shared.noise, shared.occasion_sd**2])
    cov = joint(loadings, loadings[0], np.eye(loadings.shape[1]), *variances, data)[1]
    return loadings, variances[0], cov


def design_of(model, X):
    if model.activation == "tanh":
        direct = X - (not model.fit_intercept) * model._reader.encoding.center
        return np.hstack([features_of(model, X), direct[:, : 3 * (model.mean == "free")]])
    return with_constant(X) if model.fit_intercept else X


@pytest.mark.parametrize(("options", "rho"), FORMS)
def test_intervals_are_universal_kriging_under_the_wider_variances(options, rho, monkeypatch):
    # The terms for error in the variances have no dense twin. Coverage tests them.
    monkeypatch.setattr(Widening, "with_error", lambda self, cov: cov)
    monkeypatch.setattr(Level, "covariates", lambda self: 0 * self.pulls[0].T @ self.pulls[0])
    data = in_odd_units(simulate(20, rho=0.4 * rho, tanh="activation" in options))
    old = (np.arange(len(data.y)) % 4 > 0) & (data.task > 1) & (data.occasion > 1)
    model, test = fit(data.take(old), rho, **options), data.take(~old)
    (loadings, noise, cov), design = widened(model, data), design_of(model, data.X)
    known, cross = cov[np.ix_(old, old)], cov[np.ix_(old, ~old)]
    gain = np.linalg.solve(known, cross).T
    mean_cov = np.linalg.inv(design[old].T @ np.linalg.solve(known, design[old]))
    left = design[~old] - gain @ design[old]
    variance = np.diag(cov[np.ix_(~old, ~old)] - gain @ cross + left @ mean_cov @ left.T)
    # The tasks' own means move under the wider variances, and intervals reach that far too.
    residuals = (data.y - joint_of(model, data)[0])[old]
    own = (loadings[~old] @ loadings[old].T) * (test.task[:, None] == data.task[old])
    moved = own @ np.linalg.solve(known, residuals)
    unseen = np.full(len(test.y), -1) if rho else None
    moved -= model.predict(test.X, task=test.task, occasion=unseen)
    variance = variance + (moved + model.predict(test.X, population=True)) ** 2

    labels = {"task": test.task, "occasion": test.occasion if rho else None}
    mean, sd = model.predict(test.X, return_std=True, **labels)
    assert_allclose(sd, np.sqrt(variance), rtol=1e-4)
    df = model._answers._sd_and_df(
        model._reader.cases(test.X, *labels.values(), False), noise=True
    )[1]
    student = stats.t(df, mean, sd)
    assert_allclose(model.predict_interval(test.X, 0.8, **labels), student.interval(0.8))
    with pytest.warns(DataWarning, match="population's weights"):
        assert_allclose(model.log_predictive(test.X, test.y, **labels), student.logpdf(test.y))
    lower, upper = model.predict_interval(test.X, 0.8, noise=False, **labels)
    assert_allclose((upper - lower) / 2, 1.31 * np.sqrt(variance - noise), rtol=0.05)


@pytest.mark.parametrize(
    ("options", "rho"),
    [
        ({}, False),
        ({"n_hidden": 0}, False),
        ({"random": [2]}, True),
        ({"n_hidden": 3, "fit_intercept": False}, True),
        ({"n_hidden": 3, "mean": "units"}, True),
        ({"activation": "tanh", "mean": "units"}, False),
        ({"activation": "tanh", "mean": "units", "fit_intercept": False}, True),
    ],
)
def test_standard_errors_are_those_of_generalised_least_squares(options, rho, monkeypatch):
    monkeypatch.setattr(Level, "covariates", lambda self: 0 * self.pulls[0].T @ self.pulls[0])
    data = in_odd_units(simulate(20, rho=0.4 * rho, tanh="activation" in options))
    model = fit(data, rho, **options)
    design = design_of(model, data.X)
    information = design.T @ np.linalg.solve(widened(model, data)[2], design)
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    assert_allclose(model.summary()["sd"][-len(errors) :], errors, rtol=1e-5)


def test_a_free_tanh_fit_reports_the_line_nearest_to_its_curve(monkeypatch):
    monkeypatch.setattr(Level, "covariates", lambda self: 0 * self.pulls[0].T @ self.pulls[0])
    data = in_odd_units(simulate(40, tanh=True))
    model, line = fit(data, activation="tanh"), with_constant(data.X)
    table, nearest = model.summary(), np.linalg.pinv(line)
    assert table.index == ["(Intercept)", "x0", "x1", "x2", "unit0", "unit1"]
    assert_allclose(
        [model.intercept_, *model.coef_], nearest @ model.predict(data.X, population=True)
    )
    design = np.hstack([features_of(model, data.X), data.X])
    cov = np.linalg.inv(design.T @ np.linalg.solve(widened(model, data)[2], design))
    maps = np.vstack([nearest @ design, np.eye(6)[1:3]])
    assert_allclose(table["sd"], np.sqrt(np.diag(maps @ cov @ maps.T)), rtol=1e-4)


def test_rho_and_the_occasion_effects_are_recovered():
    data = simulate(150, 40, noise=1.0)
    effects = np.random.default_rng(5).normal(size=80)
    model = fit(data._replace(y=data.y + effects[data.occasion]), rho=True, solver="direct")
    assert model.rho_ == pytest.approx(effects.var() / (1 + effects.var()), abs=0.03)
    assert np.corrcoef(model.occasion_effects_, effects[model.occasions_])[0, 1] > 0.98


def test_linear_units_are_canonical_and_find_the_true_plane():
    data = simulate(200, 10, 5, 2)
    model = fit(data)
    V, cov = model.components_.T, model.prior_cov_[1:, 1:]
    assert_allclose(V.T @ V, np.eye(2), atol=1e-12)
    assert abs(cov[0, 1]) < 1e-12
    assert cov[0, 0] > cov[1, 1]
    assert (V[np.abs(V).argmax(axis=0), [0, 1]] > 0).all()
    assert_allclose(fit(data, solver="em").components_, model.components_, atol=2e-3)
    noiseless = simulate(200, 10, 5, 2, noise=0.0)
    big = [noiseless.take(noiseless.task == t) for t in np.argsort(np.bincount(data.task))[-9:]]
    slopes = [np.linalg.lstsq(with_constant(t.X), t.y)[0][1:] for t in big]
    assert linalg.subspace_angles(V, np.linalg.svd(slopes)[2][:2].T).max() < 0.08


def test_tanh_units_beat_linear_ones_on_a_curved_truth():
    data = simulate(100, 20, rank=1, noise=0.2, tanh=True)
    curved = fit(data, n_hidden=1, activation="tanh")
    assert curved.noise_sd_ == pytest.approx(0.2, rel=0.07)
    assert np.linalg.norm(curved.components_) == pytest.approx(1.5, rel=0.1)
    assert fit(data, n_hidden=1).noise_sd_ > 0.3
    assert not hasattr(fit(data, n_hidden=1, activation="tanh", mean="units"), "coef_")


def test_tasks_that_do_not_differ_give_the_pooled_fit():
    data = simulate(200, 10, spread=0.0)
    model = fit(data)
    pooled = sm.OLS(data.y, with_constant(data.X)).fit()
    # Twice the gain is at most chi-squared with the 6 + 1 parameters that the tasks add.
    assert 0 <= model.log_marginal_likelihood_ - pooled.llf + 1e-6 < 12
    assert_allclose([model.intercept_, *model.coef_], pooled.params, atol=0.01)
    assert np.std(model.predict(data.X, task=data.task) - pooled.fittedvalues) < 0.05


@pytest.mark.parametrize("solver", ["auto", "em"])
def test_identical_tasks_give_exactly_the_pooled_fit(solver):
    one = simulate(1, 12, equal=True)
    data = one.take(np.tile(np.arange(12), 9))._replace(task=np.repeat(np.arange(9), 12))
    model = fit(data, solver=solver)
    pooled = sm.OLS(data.y, with_constant(data.X)).fit()
    assert model.log_marginal_likelihood_ == pytest.approx(pooled.llf, abs=1e-5)
    assert_allclose(model.predict(data.X, task=data.task), pooled.fittedvalues, atol=1e-3)


def test_a_task_with_one_row_is_shrunk_and_an_unseen_one_gets_a_wider_interval():
    data = simulate(60)
    lone = np.flatnonzero(np.bincount(data.task)[data.task] == 1)
    model, rows = fit(data), data.take(lone)
    own, own_sd = model.predict(rows.X, task=rows.task, return_std=True)
    anyone, any_sd = model.predict(rows.X, population=True, return_std=True)
    share = (own - anyone) / (rows.y - anyone)
    assert len(lone) > 0
    assert ((share > 0) & (share < 1) & (any_sd > own_sd)).all()
    assert_allclose(anyone, model.intercept_ + rows.X @ model.coef_)


def test_tasks_of_one_row_each_warn_and_still_learn_the_population():
    data = simulate(2000, 1, equal=True, spread=0.3)
    with pytest.warns(DataWarning, match="more than one row"):
        model = fit(data)
    pooled = sm.OLS(data.y, with_constant(data.X)).fit()
    assert model.converged_
    assert_allclose([model.intercept_, *model.coef_], pooled.params, atol=0.03)


def test_inputs_constant_within_tasks_get_their_population_effect():
    data = simulate(150, 8, 2)
    region = np.random.default_rng(4).normal(size=150)[data.task]
    data = data._replace(X=np.column_stack([data.X, region]), y=data.y + 2 * region)
    model = fit(data, n_hidden=3, n_init=3, random_state=0)
    assert np.ptp(model.start_log_likelihoods_) < 1e-3
    assert abs(model.coef_[2] - 2) < 4 * model.summary()["x2", "sd"] < 0.4
    mean, cov = joint_of(model, data)
    assert model.log_marginal_likelihood_ == pytest.approx(log_density(data.y, mean, cov))


def test_collinear_dummies_change_nothing():
    data = simulate(n_inputs=2)
    dummies = np.eye(3)[data.occasion % 3]
    full, lean = np.hstack([data.X, dummies]), np.hstack([data.X, dummies[:, 1:]])
    with pytest.warns(DataWarning, match="Aliased"):
        model = fit(data._replace(X=full), n_hidden=9)
    reference = fit(data._replace(X=lean), n_hidden=9)
    assert model.n_hidden_ == 4
    assert model.log_marginal_likelihood_ == pytest.approx(reference.log_marginal_likelihood_)
    assert_allclose(
        model.predict(full, task=data.task), reference.predict(lean, task=data.task), atol=1e-3
    )


def test_ml_weights_are_each_tasks_least_squares_fit():
    data = in_odd_units(simulate(20, 8, equal=True))
    model = fit(data)
    features, table = features_of(model, data.X), model.task_weights(estimate="ml")
    predictions = model.predict(data.X, task=data.task, estimate="ml")
    for label in model.tasks_:
        rows = data.task == label
        direct = data.X[rows] @ model.direct_coef_
        weights = np.linalg.lstsq(features[rows], data.y[rows] - direct)[0]
        assert_allclose([table[label, name] for name in table.columns], weights)
        assert_allclose(predictions[rows], direct + features[rows] @ weights)


def by_task(data, transform):
    X, y = data.X.copy(), data.y.copy()
    for label in np.unique(data.task):
        rows = data.task == label
        X[rows], y[rows] = transform(X[rows], y[rows])
    return data._replace(X=X, y=y)


def test_standardize_is_scaling_each_task_by_hand():
    data = simulate(30, 10, equal=True)
    data = data._replace(y=data.y * (1 + data.task) + 10 * data.task)
    scaled = by_task(data, lambda X, y: (X - X.mean(axis=0), (y - y.mean()) / y.std(ddof=1)))
    sd = by_task(data, lambda X, y: (X, y.std(ddof=1))).y
    model, manual = fit(data, standardize=True), fit(scaled)
    assert model.log_marginal_likelihood_ == pytest.approx(
        manual.log_marginal_likelihood_ - np.log(sd).sum()
    )
    errors = (data.y - model.predict(data.X, task=data.task)) / sd
    assert_allclose(errors, scaled.y - manual.predict(scaled.X, task=data.task), atol=1e-4)


def test_whiten_is_whitening_each_task_by_hand():
    data = in_odd_units(simulate(120, 10, equal=True))  # enough tasks for the fast path
    spread = data.X.std(axis=0)

    def whiten(X, y):
        X = (X - X.mean(axis=0)) / spread
        return X @ np.linalg.inv(linalg.sqrtm(X.T @ X / len(X))), y

    white = by_task(data, whiten)
    model = fit(data, whiten=True)
    manual = fit(white)
    assert model.log_marginal_likelihood_ == pytest.approx(
        log_density(data.y, *joint_of(model, white))
    )
    assert_allclose(
        model.predict(data.X, task=data.task), manual.predict(white.X, task=data.task), atol=1e-3
    )


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_coefficients_per_input_reproduce_the_predictions(standardize, whiten, fit_intercept):
    data = in_odd_units(simulate())
    model = fit(data, standardize=standardize, whiten=whiten, fit_intercept=fit_intercept)
    table = model.task_weights(per_input=True)
    lines = np.column_stack([table[name] for name in ("(Intercept)", "x0", "x1", "x2")])
    expected = np.sum(with_constant(data.X) * lines[data.task], axis=1)
    assert_allclose(model.predict(data.X, task=data.task), expected)
    assert_allclose(model.predict(data.X, population=True), model.intercept_ + data.X @ model.coef_)


@pytest.mark.parametrize("standardize", [False, True])
def test_intervals_cover(standardize):
    data = simulate(400, 40, equal=True, noise=1.0)
    train = (np.arange(len(data.y)) % 2 == 0) & (data.task < 200)
    model = fit(data.take(train), standardize=standardize)
    lower, upper = model.predict_interval(data.X, task=data.task)
    covered = (lower < data.y) & (data.y < upper)
    assert covered[~train & (data.task < 200)].mean() == pytest.approx(0.9, abs=0.025)
    assert covered[data.task >= 200].mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(("options", "rho"), FORMS)
def test_partial_fit_conditions_on_new_rows_and_tasks(options, rho):
    data = in_odd_units(simulate(20, rho=0.4 * rho, tanh="activation" in options))
    first = (np.arange(len(data.y)) % 3 > 0) & (data.task % 5 > 0) & (data.occasion != 3)
    model = fit(data.take(first), rho, **options)
    before = (model.components_, model.prior_cov_, model.noise_sd_, model.rho_)
    rest = data.take(~first)
    model.partial_fit(rest.X, rest.y, task=rest.task, occasion=rest.occasion if rho else None)
    after = (model.components_, model.prior_cov_, model.noise_sd_, model.rho_)
    for old, new in zip(before, after, strict=True):
        assert_array_equal(old, new)
    mean, cov = joint_of(model, data)
    assert model.log_marginal_likelihood_ == pytest.approx(log_density(data.y, mean, cov))
    private = (1 - model.rho_) * model.noise_sd_**2
    assert_allclose(
        model.predict(data.X, task=data.task, occasion=data.occasion if rho else None),
        data.y - private * np.linalg.solve(cov, data.y - mean),
        atol=1e-5,
    )


def test_a_task_absorbed_row_by_row_is_scaled_as_if_it_came_at_once():
    data = simulate(20, 8, equal=True)
    old, new = data.take(data.task > 0), data.take(data.task == 0)
    at_once, in_turn = (fit(old, standardize=True, whiten=True) for _ in range(2))
    at_once.partial_fit(new.X, new.y, task=new.task)
    for row in zip(*new, strict=True):
        row = Tasks(*(np.array([part]) for part in row))
        in_turn.partial_fit(row.X, row.y, task=row.task)
    assert_allclose(in_turn.task_coef_, at_once.task_coef_, atol=1e-9)


def test_validation_finds_enough_units():
    model = fit(simulate(100, 12, 6, 2), n_hidden=[1, 2, 4], random_state=0)
    scores = model.validation_scores_
    assert scores[model.n_hidden_] == max(scores.values())
    assert scores[2] > scores[1] + 0.1
    assert scores[2] > scores[model.n_hidden_] - 0.01
    assert len(model.components_) == model.n_hidden_


def test_an_early_stop_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = fit(simulate(), max_iter=2)
    assert (model.n_iter_, model.converged_) == (2, False)


def test_an_exact_fit_warns_and_is_right():
    data = simulate(noise=0.0)
    with pytest.warns(DataWarning, match="exactly"):
        model = fit(data)
    assert_allclose(model.predict(data.X, task=data.task), data.y, atol=1e-4)
