"""The population's effects by empirical Bayes, and what a fit says of its own limits."""

import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from leapnet import MultitaskRegressor, load, plots
from leapnet.datasets import load_sleepstudy
from leapnet.exceptions import DataWarning
from tests.fixtures.make import CASES, FOLDER, read_table
from tests.multitask.dense import simulate

pytestmark = pytest.mark.filterwarnings("error")

SLEEP = load_sleepstudy(as_frame=True)


def fit_sleep(sample_weight=None, **options):
    model = MultitaskRegressor(method="empirical_bayes", **options)
    return model.fit(SLEEP.data, SLEEP.target, task=SLEEP.task, sample_weight=sample_weight)


def trial(seed, treated_sd=0.0, n_tasks=100):
    """Random intercepts and slopes on a and b, and a mean effect of 0.3 for the treated."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(n_tasks), 20)
    X = pd.DataFrame(rng.normal(size=(len(task), 2)), columns=["a", "b"])
    X = X.assign(treated=rng.integers(2, size=len(task)), g=task)
    own = rng.normal([0, 0, 0, 0.3], [1, 1, 1, treated_sd], (n_tasks, 4))[task].T
    y = own[0] + own[1] * X.a + own[2] * X.b + own[3] * X.treated
    return X, y + rng.normal(size=len(task))


@pytest.mark.parametrize("options", [{"random": []}, {"n_hidden": 0}])
@pytest.mark.parametrize("solver", ["auto", "em"])
def test_a_random_intercept_matches_lme4(options, solver):
    model = fit_sleep(solver=solver, **options)
    assert model.log_marginal_likelihood_ == pytest.approx(-897.03932, abs=1e-4)
    assert_allclose([model.intercept_, *model.coef_], [251.4051, 10.46729], atol=1e-4)
    assert model.summary()["Days", "sd"] == pytest.approx(0.80422, rel=1e-3)  # near REML's
    assert_allclose(model.summary()["df"], [22.8, 161], rtol=0.02)  # Satterthwaite's
    assert model.task_coef_.shape == (18, 1)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("random", [["a"], "a", ["arm"], ["arm=new", "b"], None])
def test_chosen_slopes_and_a_task_level_input_match_statsmodels(random):
    X, y = trial(0, 1.0, n_tasks=25)
    X = X.assign(treated=np.where(X.treated, "new", "control"), region=X.g % 3)
    X, y = X.rename(columns={"treated": "arm"}), y + X.region
    design = np.column_stack([np.ones(len(y)), X.a, X.b, X.arm == "new", X.region])
    own = [0, 1, 2, 3] if random is None else {"a": [0, 1], "arm": [0, 3]}.get(random[0], [0, 2, 3])
    peer = sm.MixedLM(y.to_numpy(), design, X.g, design[:, own]).fit(reml=False, gtol=1e-6)
    model = MultitaskRegressor(4, random=random).fit(X, y, task="g")
    assert model.log_marginal_likelihood_ == pytest.approx(peer.llf, abs=1e-3)
    assert_allclose(model.summary()["mean"], peer.fe_params, atol=1e-3)
    assert np.flatnonzero(model.summary()["task_sd"] > 1e-12).tolist() == own


def test_an_effect_outside_the_units_is_covered():
    tables = [
        MultitaskRegressor(random_state=0).fit(*trial(seed), task="g").summary()
        for seed in range(20)
    ]
    lower, upper, mean, sd = (
        np.array([table["treated", name] for table in tables])
        for name in ("lower", "upper", "mean", "sd")
    )
    assert np.sum((lower < 0.3) & (upper > 0.3)) >= 17
    assert mean.mean() == pytest.approx(0.3, abs=3 * 0.05 / np.sqrt(20))
    assert_allclose(sd, 0.05, rtol=0.2)


def test_a_random_slope_that_the_units_miss_still_widens_the_interval():
    X, y = trial(0, 1.0)
    few, enough = (MultitaskRegressor(n).fit(X, y, task="g").summary() for n in (2, 3))
    assert few["treated", "task_sd"] < 0.5
    assert few["treated", "sd"] == pytest.approx(enough["treated", "sd"], rel=0.15)


@pytest.mark.parametrize("n_hidden", [0, 2])
def test_a_confined_mean_gets_no_interval(n_hidden):
    table = MultitaskRegressor(n_hidden, mean="units").fit(*trial(0), task="g").summary()
    assert np.isnan([table["sd"], table["lower"], table["upper"]]).all()
    assert "mean='free'" in str(table) and "t interval" not in str(table)


@pytest.mark.parametrize("name", ["multitask", "multitask-tanh", "multitask-whitened"])
def test_format_1_models_are_the_published_one_and_absorb_rows(name):
    model, case, table = (
        load(FOLDER.with_name("format1") / f"{name}.leapnet"),
        CASES[name],
        read_table(),
    )
    X, y = case.arguments(table.assign(site="new " + table.site))
    assert model.mean == "units" and not model.direct_coef_.any()
    model.partial_fit(X, y)
    assert_allclose(model.task_coef_[5:], model.task_coef_[:5], atol=0.1)
    assert "rows added by partial_fit" in " ".join(model.summary().notes)


@pytest.mark.parametrize(
    "options", [{}, {"activation": "tanh"}, {"whiten": True}, {"mean": "units"}]
)
def test_a_task_column_alone_gives_the_null_model(options):
    X = pd.DataFrame({"g": SLEEP.task})
    model = MultitaskRegressor(method="empirical_bayes", **options).fit(X, SLEEP.target, task="g")
    # A balanced one-way layout has its maximum in closed form.
    groups = pd.Series(SLEEP.target).groupby(X.g)
    noise = groups.var().mean()
    between = groups.mean().var(ddof=0) - noise / 10
    assert_allclose([model.noise_sd_**2, model.prior_cov_[0, 0]], [noise, between], rtol=1e-3)
    assert model.summary().index == ["(Intercept)"]
    gaps = groups.transform("mean") - SLEEP.target.mean()
    expected = SLEEP.target.mean() + gaps * between / (between + noise / 10)
    assert_allclose(model.predict(X), expected, rtol=1e-4)


def test_task_level_inputs_are_named_where_they_cannot_be_fitted_as_asked():
    X, y = trial(0, n_tasks=10)
    X["size"] = X.g**2
    with pytest.warns(DataWarning, match="'size' are constant within every task, so they get no"):
        model = MultitaskRegressor(random=["a", "size"], random_state=0).fit(X, y, task="g")
    assert model.n_hidden_ == 1
    with pytest.warns(DataWarning, match="'size' .* remove their effects"):
        table = MultitaskRegressor(standardize=True).fit(X, y, task="g").summary()
    assert np.isnan(table["sd"]).tolist() == [False] * 4 + [True]


def test_a_column_of_ones_is_an_intercept_that_differs_between_tasks():
    with pytest.warns(DataWarning, match="Constant inputs"):
        model = MultitaskRegressor(fit_intercept=False, random_state=0)
        model.fit(SLEEP.data.assign(one=1.0), SLEEP.target, task=SLEEP.task)
    assert model.log_marginal_likelihood_ == pytest.approx(-875.96967, abs=1e-3)


def test_a_boolean_target_warns():
    with pytest.warns(DataWarning, match="only the values 0 and 1.*trust='y'"):
        MultitaskRegressor(random_state=0).fit(SLEEP.data, SLEEP.target > 300, task=SLEEP.task)
    MultitaskRegressor(trust="y", random_state=0).fit(
        SLEEP.data, SLEEP.target > 300, task=SLEEP.task
    )


def test_two_rows_a_task_support_a_random_intercept_but_no_slope():
    ends = SLEEP.data.Days.isin([0, 9])
    data = {"X": SLEEP.data[ends], "y": SLEEP.target[ends], "task": SLEEP.task[ends]}
    with pytest.warns(DataWarning, match=r"more rows than its 2 weights.*random=\[\]"):
        MultitaskRegressor(random_state=0).fit(**data)
    MultitaskRegressor(random=[], random_state=0).fit(**data)


def test_the_footer_gives_the_weighted_total_and_the_exact_probability():
    with pytest.warns(DataWarning, match="counts rows"):
        notes = " ".join(fit_sleep(np.r_[0, np.full(179, 500)]).summary(0.99999).notes)
    assert "Rows: 179, weighted to count as 89,500." in notes and "99.999% t" in notes
    assert "Rows: 180. " in fit_sleep().summary().notes[0]


@pytest.mark.slow
def test_ctrl_c_is_prompt_with_many_occasions():
    rng, occasion = np.random.default_rng(0), np.tile(np.arange(4000), 5)
    X, sent = rng.normal(size=(len(occasion), 1)), []

    def interrupt():
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(1.5, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        MultitaskRegressor(n_threads=1).fit(
            X, rng.normal(size=len(X)), task=np.repeat(np.arange(5), 4000), occasion=occasion
        )
    assert time.process_time() - sent[0] < 1


def test_the_plot_shows_each_tasks_slope_in_order():
    model, ax = fit_sleep(), Figure().subplots()
    plots.task_effects(model, "Days", prob=0.9, ax=ax)
    table = model.task_weights(per_input=True).to_frame("pandas").sort_values("Days")
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, table.index))
    df = model._answers.task_df
    assert 180 - 2 * 18 < df < 180 - 2
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends.mean(axis=1), table["Days"])
    assert_allclose(np.ptp(ends, axis=1), 2 * stats.t.ppf(0.95, df) * table["sd(Days)"], rtol=1e-6)
    assert ax.lines[1].get_xdata()[0] == pytest.approx(10.46729, abs=1e-4)
    with pytest.raises(ValueError, match="choose from"):
        plots.task_effects(model, "days", ax=ax)


def test_the_plot_takes_tanh_units_and_many_tasks():
    X, y, task, _ = simulate(80, rank=1, tanh=True)
    model = MultitaskRegressor(1, activation="tanh").fit(X, y, task=task)
    ax = plots.task_effects(model, "unit0", ax=Figure().subplots())
    assert_allclose(ax.lines[0].get_xdata(), np.sort(model.task_coef_[:, 1]))
    assert ax.get_ylabel() == "rank of the task"
