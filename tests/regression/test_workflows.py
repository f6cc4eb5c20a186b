"""A regression in files, checkpoints, workers, scikit-learn, ArviZ and plots."""

import pickle

import arviz
import joblib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import leapnet
from leapnet import Regression, plots
from leapnet._regression.targets import FAMILIES
from leapnet.priors import HalfT
from tests.regression.fits import fitted, quick, simulated, table

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

FORMULA = "y ~ s(x) + arm + (1 + arm | g)"


def axes():
    return Figure().subplots()


def sampler(family="poisson", **options):
    options = {"n_chains": 2, "n_warmup": 30, "n_draws": 20, "random_state": 0} | options
    return Regression(FORMULA, family=family, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_without_rows_answers_the_same(family, tmp_path):
    frame = simulated(family)
    model = sampler(family, prior={"s(x)": HalfT(3, 1)}).fit(frame)
    model.save(tmp_path / "model")
    loaded, new = leapnet.load(tmp_path / "model"), frame.assign(g=frame.g + 6)
    assert not loaded._fit.problem.model.targets.size
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        assert str(other.summary()) == str(model.summary())
        assert str(other.group_effects()) == str(model.group_effects())
        np.testing.assert_array_equal(other.log_predictive(new), model.log_predictive(new))
    ours, theirs = (plots.effect(m, "x", ax=axes()).lines[0].get_ydata() for m in (model, loaded))
    np.testing.assert_allclose(ours, theirs, atol=1e-9)
    for needs_rows in (lambda: loaded.extend(5), loaded.to_arviz):
        with pytest.raises(ValueError, match="data=True"):
            needs_rows()


def test_one_seed_gives_one_run_however_it_is_made(tmp_path):
    frame = simulated("poisson")
    whole = sampler(n_draws=40).fit(frame).posterior_.draws.values
    sampler().fit(frame).save(tmp_path / "model", data=True)
    sampler(checkpoint=tmp_path / "run").fit(frame)
    for model in (
        leapnet.load(tmp_path / "model").extend(20),
        sampler(checkpoint=tmp_path / "run", n_draws=40).fit(frame),
        leapnet.load(tmp_path / "run"),
        sampler(n_jobs=2, n_draws=40).fit(frame),
    ):
        np.testing.assert_array_equal(model.posterior_.draws.values, whole)
    assert len(list((tmp_path / "run").glob("run-*"))) == 1


def test_a_checkpoint_tells_the_targets_units_apart(tmp_path):
    frame, model = simulated("gaussian"), sampler("gaussian", checkpoint=tmp_path)
    first = model.fit(frame).coef_
    with pytest.warns(leapnet.exceptions.ResumeWarning):
        assert model.fit(frame.assign(y=4 * frame.y)).coef_ == pytest.approx(4 * first)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_spent_budget_leaves_a_model_that_predicts(family):
    frame = simulated(family)
    model = sampler(family, max_time=1e-6).fit(frame)
    assert model.posterior_.provisional and np.isfinite(model.log_predictive(frame)).all()


def test_runs_are_shorter_when_asked_or_when_draws_are_large(monkeypatch):
    frame, model = simulated("gaussian"), Regression("y ~ x + (1 | g)", random_state=0)
    assert model.fit(frame).posterior_.n_draws == 1000
    assert model.set_params(target_ess=400).fit(frame).posterior_.n_draws < 500
    monkeypatch.setattr("leapnet._runs.stopping._CHEAP_VALUES", 1)
    assert model.set_params(target_ess=None).fit(frame).posterior_.n_draws < 1000


def test_a_warm_start_takes_more_rows():
    frame = simulated("poisson")
    model = sampler(warm_start=True, n_warmup="auto", n_draws=200).fit(frame[::2]).fit(frame)
    assert (np.abs(model.coef_ - [0.5, 0.8]) < 3 * model.coef_se_).all()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    reason = "It asks for nine decimals, beyond the optimiser's. test_references.py checks three."
    exceptions = {"check_sample_weight_equivalence_on_dense_data": reason}
    model = quick(None, n_chains=1, n_draws=50)
    results = check_estimator(model, expected_failed_checks=exceptions, on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_cross_validation_by_groups():
    frame = simulated("gaussian", n_groups=30)
    options = {"groups": frame.g, "cv": GroupKFold(3), "error_score": "raise"}
    scores = cross_val_score(quick("y ~ x + arm + (1 | g)"), frame, **options)
    assert 0 < scores.mean() < 0.4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["sleepstudy", "cbpp", "wine"])
def test_arviz(name):
    model = fitted(name)
    data = model.to_arviz()
    pointwise = data["log_likelihood"]["y"].to_numpy()
    means = np.log(np.exp(pointwise).mean(axis=(0, 1)))
    np.testing.assert_allclose(means, model.log_predictive(table(name)))
    total = data["sample_stats"]["total_log_likelihood"].to_numpy()
    np.testing.assert_allclose(total, pointwise.sum(axis=-1), rtol=1e-6)
    assert data["posterior_predictive"]["y"].shape == pointwise.shape
    loo = arviz.loo(data)
    assert -40 < (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) - means.sum() < -3


def test_plots_show_the_tables_figures():
    sleep, herds = fitted("sleepstudy"), fitted("cbpp")
    x, y = plots.effect(sleep, "Days", reference=0, ax=axes()).lines[0].get_data()
    np.testing.assert_allclose(y, sleep.coef_[0] * x, atol=1e-9)
    ratios = plots.effect(herds, "period", ax=axes()).lines[0].get_xdata()
    np.testing.assert_allclose(ratios, np.exp([0, *herds.coef_]))
    dots = plots.effect(sleep, "Subject", ax=axes()).lines[0].get_xdata()
    np.testing.assert_allclose(dots, np.sort(sleep.group_effects()["coef"][:18]))
    assert "divergence" not in plots.trace(sleep, "sd(Subject)", ax=axes()).get_title()


@pytest.mark.parametrize("name", ["sleepstudy", "cbpp", "wine", "owls"])
def test_a_predictive_check_counts_every_row(name):
    ax, n_rows = plots.predictive_check(fitted(name), ax=axes()), len(table(name))
    assert sum(bar.get_height() for bar in ax.patches) == n_rows
    assert ax.lines[0].get_ydata().sum() == pytest.approx(n_rows)
    if name == "owls":  # They are known to have too many zeros.
        assert ax.patches[0].get_height() > ax.lines[0].get_ydata()[0]


@pytest.mark.slow
def test_chains_on_dask_workers(tmp_path):
    from distributed import Client, LocalCluster

    frame = simulated("ordinal")
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        remote = sampler("ordinal", n_jobs=2, progress=True).fit(frame)
    np.testing.assert_array_equal(remote.coef_, sampler("ordinal").fit(frame).coef_)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "ordinal"])
def test_a_true_model_is_calibrated(family):
    frame = simulated(family, size=100)
    model = quick("y ~ x + arm + (1 | g)", family, n_draws=25).fit(frame[::2])
    ax = plots.calibration(model, frame[1::2], n_bins=3, ax=axes())
    assert len(ax.lines) == (5 if family == "ordinal" else 2)
    for line in ax.lines[1:]:  # Three binomial sds of 200 rows, and the fit's own error.
        np.testing.assert_allclose(*line.get_data(), atol=0.12)
