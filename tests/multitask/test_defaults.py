"""What the defaults choose, what their intervals cover, and what no result may depend on."""

import re
import stat

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from leapnet import MultitaskRegressor, load
from leapnet.datasets import load_sleepstudy
from leapnet.exceptions import IgnoredOptionWarning
from tests.multitask.dense import simulate

pytestmark = pytest.mark.filterwarnings("error", "ignore::leapnet.exceptions.ConvergenceWarning")

SHORT = {"n_chains": 2, "n_warmup": 40, "n_draws": 40, "random_state": 0}


def fit(data, occasion=False, **options):
    model = MultitaskRegressor(**SHORT | options)
    return model.fit(data.X, data.y, task=data.task, occasion=data.occasion if occasion else None)


@pytest.mark.parametrize(
    ("shape", "options", "n_hidden", "is_sampled"),
    [
        ((24, 8, 3), {}, 3, True),
        ((25, 8, 3), {}, 3, False),
        ((30, 4, 6), {}, 6, True),
        ((6, 8, 3), {"occasion": True}, 3, False),
        ((6, 8, 3), {"standardize": True}, 3, False),
        ((6, 8, 3), {"mean": "units"}, 3, False),
        ((60, 30, 24), {}, 2, False),
        ((60, 10, 3, 1), {"activation": "tanh"}, 1, False),
    ],
)
def test_what_auto_chooses(shape, options, n_hidden, is_sampled):
    model = fit(simulate(*shape, equal=True, tanh="activation" in options), **options)
    assert (model.n_hidden_, hasattr(model, "posterior_")) == (n_hidden, is_sampled)
    assert model.converged_ and model.validation_scores_ == {}
    assert model.log_marginal_likelihood_ == pytest.approx(model.start_log_likelihoods_[0])


def test_auto_says_when_it_ignores_a_checkpoint(tmp_path):
    with pytest.warns(IgnoredOptionWarning, match="does not use checkpoint"):
        fit(simulate(), checkpoint=tmp_path)


def test_a_sampled_default_absorbs_rows_at_its_posterior_mean():
    data = simulate(12)
    model, new = fit(data.take(data.task > 0)), data.take(data.task == 0)
    before = (model.coef_, model.prior_cov_, model.noise_sd_)
    model.partial_fit(new.X, new.y, task=new.task)
    for old, now in zip(before, (model.coef_, model.prior_cov_, model.noise_sd_), strict=True):
        assert_allclose(now, old, atol=1e-12)
    errors = [model.predict(new.X, task=new.task), model.predict(new.X, population=True)] - new.y
    assert np.sum(errors[0] ** 2) < np.sum(errors[1] ** 2) and not hasattr(model, "posterior_")


def covered(n_tasks, n_rows, width, sd, seed):
    """Return the coverage of the effects between and within tasks, own slopes and own means."""
    rng, (task, week) = np.random.default_rng(seed), np.divmod(np.arange(n_tasks * n_rows), n_rows)
    axes = np.linalg.qr(rng.normal(size=(width, width)))[0]
    slopes = 0.5 + sd * rng.normal(size=(n_tasks, width)) @ axes
    level = (rng.normal(size=n_tasks) + 0.3 * (np.arange(n_tasks) % 2))[task]
    old, new = rng.normal(size=(2, len(task), width))
    y = level + np.sum(old * slopes[task], axis=1) + rng.normal(size=len(task))
    model = MultitaskRegressor(method="empirical_bayes", random_state=seed)
    table = model.fit(np.column_stack([old, task % 2]), y, task=task).summary()
    truth = np.append(np.full(width, 0.5), 0.3)
    holds = (table["lower"][1:] < truth) & (truth < table["upper"][1:])
    own, names = model.task_weights(per_input=True), table.index[1:-1]
    scores = [(own[name] - slopes[:, j]) / own[f"sd({name})"] for j, name in enumerate(names)]
    some, mean = week < 2, level + np.sum(new * slopes[task], axis=1)
    rows = np.column_stack([new, task % 2])[some]
    lower, upper = model.predict_interval(rows, 0.95, noise=False, task=task[some])
    inside = (lower < mean[some]) & (mean[some] < upper)
    return [np.mean(part) for part in (holds[-1], holds[:-1], np.abs(scores) < 1.96, inside)]


@pytest.mark.parametrize("design", [(4, 10, 3, 0.5), (25, 10, 2, 0.2), (25, 30, 10, 1.0)])
def test_intervals_cover_where_nothing_is_sampled(design):
    between, within, slopes, means = np.mean([covered(*design, seed) for seed in range(50)], 0)
    # Each bound is about three standard errors below 95%.
    assert min(between, within) >= 0.86 and min(slopes, means) > 0.91 and means < 0.985


def test_sleepstudy_has_the_variance_parts_of_lme4_and_the_errors_of_reml():
    sleep = load_sleepstudy(as_frame=True)
    model = MultitaskRegressor(method="empirical_bayes")
    table = model.fit(sleep.data, sleep.target, task=sleep.task).summary()
    assert_allclose(table["task_sd"], [23.7798, 5.7168], rtol=1e-4)
    assert_allclose(table["sd"], [6.8246, 1.5458], rtol=0.02)
    assert_allclose(table["df"], 17)
    assert "Residual sd 25.592" in str(table) and "(Intercept) with Days 0.081" in str(table)


@pytest.mark.parametrize("is_nested", [False, True])
def test_two_levels_have_the_variances_of_the_analysis_of_variance(is_nested):
    rng, (a, b, _) = np.random.default_rng(0), np.indices((12, 8, 2)).reshape(3, -1)
    task = 8 * a + b if is_nested else b
    y = pd.Series(2 * rng.normal(size=12)[a] + rng.normal(size=96)[task] + rng.normal(size=192))
    model = MultitaskRegressor().fit(pd.DataFrame({"g": task}), y, task="g", occasion=a)
    table, means = model.summary(), y.groupby(a).mean()
    residuals = y - y.groupby(task).transform("mean")
    if is_nested:
        assert model.residual_sd_**2 == pytest.approx(residuals @ residuals / 96, rel=1e-3)
        cells = y.groupby(task).mean().to_numpy().reshape(12, 8)
        between = means.var(ddof=0) - cells.var(axis=1, ddof=1).mean() / 8
        assert model.occasion_sd_**2 == pytest.approx(between, rel=1e-3)
        assert table["sd"][0] == pytest.approx(means.sem(), rel=0.05)
        assert table["df"][0] == pytest.approx(11, rel=0.01)
    else:
        residuals -= residuals.groupby(a).transform("mean")
        assert model.residual_sd_**2 == pytest.approx(residuals @ residuals / 173, rel=0.01)
    shown = re.search(r"Residual sd (\S+)\. Sd between occasions (\S+)\. ", " ".join(table.notes))
    assert_allclose(np.array(shown.groups(), float), [model.residual_sd_, model.occasion_sd_], 1e-4)


def test_a_randomised_block_design_leaves_room_for_noise():
    rng, (block, arm) = np.random.default_rng(0), np.indices((40, 4)).reshape(2, -1)
    y = rng.normal(size=40)[block] + arm + 0.5 * rng.normal(size=160)
    model = MultitaskRegressor().fit({"arm": np.array(list("abcd"))[arm]}, y, task=block)
    assert model.n_hidden_ == 2 and model.noise_sd_ == pytest.approx(0.5, rel=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_hidden": 1},
        {"n_hidden": 1, "mean": "units"},
        {"n_hidden": 1, "activation": "tanh"},
        {"n_hidden": 2, "whiten": True},
        {"random": ["kind"]},
        {"random": ["x"], "fit_intercept": False},
        {"method": "mcmc", "n_chains": 2, "n_draws": 500, "n_warmup": 100},
    ],
    ids=str,
)
def test_the_names_of_levels_change_no_prediction(options):
    rng, task = np.random.default_rng(0), np.repeat(np.arange(30), 12)
    # The last level is constant within tasks, and the others are not.
    level, x = np.where(task < 5, 3, np.arange(360) % 3), rng.normal(size=360)
    y = np.tanh(x + level) * rng.normal(2, 1, 30)[task] + rng.normal(size=(30, 4))[task, level]
    y, found = y + 0.5 * rng.normal(size=360), []
    for names in ("abcd", "dcba"):
        X = pd.DataFrame({"x": x, "kind": np.array(list(names))[level], "g": task})
        model = MultitaskRegressor(random_state=0, **options).fit(X, y, task="g")
        new = X.assign(kind=np.roll(X.kind, 1))
        found.append(model.predict(new, return_std=True))
        assert model.summary().index[2:5] == ["kind=b", "kind=c", "kind=d"]
    # Rounding sends chains along other paths, so they agree to their Monte Carlo error.
    assert_allclose(*found, atol=0.15 if "method" in options else 2e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"occasion": True},
        {"activation": "tanh", "n_hidden": 1},
        {"method": "mcmc", "n_hidden": 1},
        {"method": "mcmc", "random": [], "fit_intercept": True},
        {"method": "mcmc", "fit_intercept": False},
    ],
    ids=str,
)
def test_a_file_without_rows_answers_alike(options, tmp_path):
    data, path = simulate(rho=0.3), tmp_path / "model"
    model = fit(data, **options)
    model.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600, "some tasks have one row"
    with np.load(path) as members:
        arrays = [members[name] for name in members if name.startswith("arrays/")]
    stored = np.abs(np.concatenate([a.ravel() for a in arrays if a.dtype.kind == "f"]))
    lone = data.take(np.bincount(data.task)[data.task] == 1)
    for values, column in ((lone.y, data.y), (lone.X[:, 0], data.X[:, 0])):
        for value in (*values, *((values - column.mean()) / column.std())):
            assert not np.isclose(stored, abs(value), rtol=1e-9, atol=0).any()

    load(path).save(path)
    copy = load(path)
    labels = {"task": data.task, "occasion": data.occasion if "occasion" in options else None}
    assert_allclose(
        copy.predict_interval(data.X, **labels), model.predict_interval(data.X, **labels), 1e-10
    )
    assert str(copy.summary()) == str(model.summary())
    for estimate in ("posterior", "ml"):
        assert str(copy.task_weights(estimate=estimate)) == str(
            model.task_weights(estimate=estimate)
        )
    with pytest.raises(ValueError, match="data=True"):
        copy.partial_fit(data.X, data.y, **labels)
    if "method" in options:
        assert_array_equal(copy.posterior_["task_effects"], model.posterior_["task_effects"])
        assert "posterior" in copy.to_datatree(log_likelihood=False)
        model.save(path, n_draws=10)
        assert load(path).posterior_["task_effects"].shape[:2] == (2, 10)


def test_only_small_tasks_make_a_file_personal(tmp_path):
    assert not fit(simulate(equal=True))._fit.problem.without_rows().is_personal
    with pytest.raises(ValueError, match="their only row"):
        fit(simulate(), standardize=True).save(tmp_path / "model")


@pytest.mark.parametrize("shown", [lambda p: p, lambda p: p.round(2), lambda p: (100 * p).round(1)])
def test_proportions_weighted_by_their_sizes_are_refused(shown):
    rng, herd = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    size, X = rng.integers(2, 30, 90), rng.normal(size=(90, 1))
    data = {"X": X, "y": shown(rng.binomial(size, 0.3) / size), "task": herd, "sample_weight": size}
    with pytest.raises(ValueError, match="Leave out sample_weight"):
        MultitaskRegressor().fit(**data)
    MultitaskRegressor(trust="sample_weight").fit(**data)
    MultitaskRegressor().fit(**data | {"y": shown(rng.random(90))})


@pytest.mark.parametrize("method", ["fit", "partial_fit", "score", "log_predictive"])
def test_every_method_checks_the_index_of_y(method):
    data = simulate()
    X, y = pd.DataFrame(data.X, columns=list("abc")).assign(g=data.task), pd.Series(data.y)
    call, shuffled = getattr(MultitaskRegressor().fit(X, y, task="g"), method), y[::-1]
    for wrong in (shuffled, shuffled.to_frame("y")):
        with pytest.raises(ValueError, match="indexes"):
            call(X, wrong, task="g")


def test_the_search_that_goes_on_from_aic_ends_at_the_maximum_for_its_units():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(80), 12)
    X = rng.normal(size=(len(task), 22))
    y = np.sum(X[:, :2] * rng.normal(size=(80, 2))[task], axis=1) + rng.normal(size=len(task))
    chosen = MultitaskRegressor().fit(X, y, task=task)
    given = MultitaskRegressor(chosen.n_hidden_, solver="em", tol=1e-8).fit(X, y, task=task)
    assert chosen.converged_ and 2 <= chosen.n_hidden_ < 10
    assert chosen.log_marginal_likelihood_ == pytest.approx(
        given.log_marginal_likelihood_, abs=1e-4
    )
