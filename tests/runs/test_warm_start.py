import joblib
import numpy as np
import pandas as pd
import pytest

from leapnet import HybridNetwork, MultitaskRegressor, NetworkRegressor, load
from leapnet._network.predicting.predictor import DrawPredictor, NetworkRows
from leapnet._results.diagnostics import diagnose
from leapnet.datasets import load_sleepstudy
from leapnet.exceptions import IgnoredOptionWarning, ResumeWarning
from leapnet.samplers import HMC
from tests.runs.fits import assert_same_draws, build, data, fit

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(5, 3, (60, 2)), columns=["a", "b"]).sort_values("a", ignore_index=True)
Y = 100 + 10 * np.sin(X.a / 3) + X.b + RNG.normal(size=60)


def network(n_hidden=3, **options):
    defaults = {"sampler": HMC(10), "n_chains": 2, "n_draws": 20, "n_threads": 1, "random_state": 0}
    return NetworkRegressor(n_hidden, warm_start=True, **defaults | options)


def n_warmup_sweeps(model):
    run = model._fit.run
    return run.n_warmup - (int(0.4 * run.n_warmup) if run.warm_start else 0)


@pytest.mark.parametrize("n_hidden", [0, 3, (3, 2)])
def test_carried_draws_predict_the_same_on_the_new_scales(n_hidden):
    y = pd.DataFrame({"u": Y, "v": X.a * X.b, "c": np.arange(60) % 3 == 0})
    model = HybridNetwork(n_hidden, sampler=HMC(5), n_warmup=20, n_draws=4, random_state=0)
    old = model.fit(X[:40], y[:40])._fit
    new = model._read(X[10:], y[10:])
    draws, *counts = new.carried(old.problem, old.draws())
    assert counts == [40, 50, 30]
    predictor, inputs = DrawPredictor(new.model, draws), NetworkRows(new.encoding.transform(X))
    np.testing.assert_allclose(
        new.targets.restore(predictor.mean(inputs)), model.predict(X)[:, :2].astype(float)
    )
    np.testing.assert_allclose(predictor.probabilities(inputs), model.predict_proba(X)[0])
    np.testing.assert_allclose(new.readout.read("noise_sd", draws), model.posterior_["noise_sd"])


def test_a_refit_starts_where_the_chains_were_and_warms_up_briefly():
    seen = []
    steps = [lambda chain: seen.append((chain.iteration, chain.weights.copy())), HMC(10)]
    model = network(sampler=steps, n_chains=1).fit(X, Y)
    last, step = model.posterior_.draws.weights[0, -1], model.posterior_.statistics["step_size"]
    seen.clear()
    model.fit(X, Y)
    np.testing.assert_allclose(seen[0][1], last)
    assert len(seen) == 30 + 20
    model.set_params(n_warmup=0).fit(X, Y)
    assert (
        model.posterior_.statistics["step_size"][0, 0]
        == model._fit.run.warm_start.tunings[0]["1.step"][0]
    )
    assert model.posterior_.statistics["step_size"][0, 0] == pytest.approx(step[0, 0], rel=1.5)


def test_the_warm_up_grows_with_the_share_of_new_rows():
    assert n_warmup_sweeps(network().fit(X[:30], Y[:30]).fit(X, Y)) == 150


def agree(first, second):
    """Compare the means of two sets of draws, by their Monte Carlo errors."""
    variances = [v.var(axis=(0, 1)) / diagnose(v).ess_bulk for v in (first, second)]
    gap = first.mean(axis=(0, 1)) - second.mean(axis=(0, 1))
    return (np.abs(gap) < 4 * np.sqrt(sum(variances))).all()


def test_warm_and_cold_fits_have_one_posterior():
    warm = network(0, sampler="auto", n_draws=500).fit(X[:50], Y[:50]).fit(X, Y)
    cold = network(0, sampler="auto", n_draws=500, random_state=1).fit(X, Y)
    assert agree(warm.predict_draws(X[::10]), cold.predict_draws(X[::10]))
    assert agree(warm.posterior_["noise_sd"], cold.posterior_["noise_sd"])


@pytest.mark.parametrize("kind", ["survival", "survival-nuts"])
def test_survival_refits_are_right_even_on_unrelated_rows(kind):
    inputs, y = data(kind)
    warm = build(kind, warm_start=True, n_draws=400).fit(inputs, y).fit(-inputs, y)
    assert n_warmup_sweeps(warm) == 30
    cold = build(kind, n_draws=400, random_state=1).fit(-inputs, y)
    assert agree(warm.posterior_["coef"], cold.posterior_["coef"])


def test_a_multitask_refit_is_right():
    sleep = load_sleepstudy()
    model = MultitaskRegressor(method="mcmc", warm_start=True, n_draws=200, random_state=0)
    model.set_params(n_threads=1).fit(sleep.data[:160], sleep.target[:160], task=sleep.task[:160])
    model.fit(sleep.data, sleep.target, task=sleep.task)
    slopes = model.posterior_["coef"]
    assert n_warmup_sweeps(model) < 40
    # The design is balanced, so the posterior is centred on the least-squares slope.
    assert abs(slopes.mean() - 10.467) < 4 * slopes.std() / np.sqrt(diagnose(slopes).ess_bulk)


@pytest.mark.parametrize(
    ("options", "inputs", "y", "reason"),
    [
        ({}, X[["a"]], Y, "inputs"),
        ({}, X[["b", "a"]], Y, "inputs"),
        ({}, X, Y[::-1].to_numpy(), "only 0 of its 60 rows"),
        ({"n_hidden": 2}, X, Y, "n_hidden changed"),
        ({"n_chains": 3}, X, Y, "n_chains changed"),
        ({"prior": "neal"}, X, Y, "prior changed"),
    ],
)
def test_another_problem_gets_a_cold_start_and_a_notice(options, inputs, y, reason):
    model = network(n_warmup=60).fit(X, Y)
    with pytest.warns(ResumeWarning, match=reason):
        model.set_params(**options).fit(inputs, y)
    assert_same_draws(model, network(n_warmup=60, **options).fit(inputs, y))


def test_other_methods_say_that_they_ignore_it_and_leave_no_chains():
    with pytest.warns(IgnoredOptionWarning, match="warm_start"):
        model = build(method="laplace", warm_start=True).fit(*data())
    with pytest.warns(ResumeWarning, match="no chains"):
        model.set_params(method="mcmc").fit(*data())
    assert_same_draws(model, fit())


def test_a_warm_start_survives_files_slices_and_workers(tmp_path):

    network(n_warmup=60).fit(X[:55], Y[:55]).save(tmp_path / "first", data=True)
    whole = network(n_warmup=60).fit(X[:55], Y[:55]).fit(X, Y)
    with joblib.parallel_config(backend="threading"):
        assert_same_draws(load(tmp_path / "first").set_params(n_jobs=2).fit(X, Y), whole)
    load(tmp_path / "first").set_params(checkpoint=tmp_path / "run", max_time=1e-9).fit(X, Y)
    for state in tmp_path.glob("run/*/state-*"):  # as if it had died before its first state
        state.unlink()
    assert_same_draws(network(n_warmup=60, checkpoint=tmp_path / "run").fit(X, Y), whole)


def test_a_fit_loaded_without_its_rows_says_how_to_keep_them(tmp_path):
    network(n_warmup=20).fit(X, Y).save(tmp_path / "model")
    with pytest.warns(ResumeWarning, match=r"save\(path, data=True\)"):
        assert load(tmp_path / "model").fit(X, Y)._fit.run.warm_start is None
