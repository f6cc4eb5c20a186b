"""More inputs than rows: the fit in their span against the one with a weight for every input."""

import pickle
import time
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest

import leapnet
from leapnet import SurvivalNetwork, survival_target
from leapnet._results.diagnostics import diagnose
from leapnet._survival.posing import unreduced
from leapnet.priors import Gamma, Normal, SurvivalPrior

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(Aliased|Constant) inputs"),
    pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning"),
]

PRECISION = Gamma(8, 0.15)
RIDGE = SurvivalPrior(coef_precision=PRECISION)
WITH_TERMS = SurvivalPrior(terms={"ridge": PRECISION, "x3": Normal(0.2, 0.1)})
FORMULA = "x0 * x1 + s(x2) + x3 + ridge(. - x0 - x1 - x2 - x3 - x4) + C(x4)"
CASES = {
    "ridge": {"prior": RIDGE},
    "covariance": {"prior": SurvivalPrior("covariance", PRECISION)},
    "dot": {"prior": RIDGE, "formula": "."},
    "terms": {"prior": WITH_TERMS, "formula": FORMULA},
}
TIMES = [0.2, 0.7]


def data(n_rows=30, n_inputs=60, n_new=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + n_new, n_inputs))
    X[:, 4] = np.arange(len(X)) % 3
    event = rng.exponential(size=n_rows) * np.exp(-X[:n_rows, 5:15].sum(axis=1) / 3)
    X[:, 5:] *= rng.uniform(0.5, 20, n_inputs - 5)
    X[:, 7] = 1.0
    return X[:n_rows], survival_target(np.minimum(event, 2), event < 2), X[n_rows:]


def network(kind=SurvivalNetwork, **options):
    return kind(
        **{"intervals": 3, "n_draws": 1000, "random_state": 0, "n_threads": 1, "progress": False}
        | options
    )


class Unreduced(SurvivalNetwork):
    def _read(self, X, y, **given):
        problem = super()._read(X, y, **given)
        assert problem.model.span is not None
        return replace(problem, model=unreduced(problem.model, problem.design))


def assert_same_distribution(ours, theirs):
    """Compare the means and the spreads of (chain, draw, ...) draws, within their errors."""
    centre = theirs.mean(axis=(0, 1))
    for power in (1, 2):
        a, b = (np.abs(v - centre) if power == 2 else v for v in (ours, theirs))
        error = np.sqrt(sum(v.var(axis=(0, 1)) / diagnose(v).ess_bulk for v in (a, b)))
        assert np.nanmax(np.abs(a.mean(axis=(0, 1)) - b.mean(axis=(0, 1))) / error) < 4.5


@pytest.mark.parametrize("case", CASES)
def test_the_mode_and_the_errors_are_those_of_the_unreduced_model(case):
    X, y, new = data()
    ours, theirs = (
        network(kind, method="map", **CASES[case]).fit(X, y)
        for kind in (SurvivalNetwork, Unreduced)
    )
    assert ours._fit.problem.model.n_linear < 40
    # Both stop within a few thousandths of an sd of the mode.
    assert np.all(np.abs(ours.coef_ - theirs.coef_) <= 0.01 * theirs.coef_se_)
    np.testing.assert_allclose(ours.coef_se_, theirs.coef_se_, rtol=5e-3)
    np.testing.assert_allclose(ours.log_evidence_, theirs.log_evidence_, atol=0.01)
    np.testing.assert_allclose(
        ours.predict_survival(new, TIMES), theirs.predict_survival(new, TIMES), atol=2e-3
    )
    assert ours.summary().index == theirs.summary().index


@pytest.mark.parametrize("case", ["ridge", "terms"])
def test_the_posterior_is_that_of_the_unreduced_model(case):
    X, y, new = data()
    ours, theirs = (network(kind, **CASES[case]).fit(X, y) for kind in (SurvivalNetwork, Unreduced))
    for name in ours.posterior_:
        assert_same_distribution(ours.posterior_[name], theirs.posterior_[name])
    logs = [np.log(fit.predict_draws(new, TIMES, what="hazard")) for fit in (ours, theirs)]
    assert_same_distribution(*logs)
    assert_same_distribution(*(np.diff(values, axis=2) for values in logs))
    table, expected = ours.summary(0.8), theirs.summary(0.8)
    sd = expected["sd"]
    assert np.all(np.abs(table["coef"] - expected["coef"]) <= 0.15 * sd)
    np.testing.assert_allclose(table["sd"], sd, rtol=0.1)
    for end in ("lower", "upper"):
        assert np.all(np.abs(np.log(table[end] / expected[end])) <= 0.25 * sd)


@pytest.mark.parametrize("method", ["mcmc", "laplace", "variational"])
def test_predictions_and_contrasts_follow_from_the_drawn_coefficients(method):
    X, y, new = data()
    fit = network(method=method, prior=RIDGE, n_draws=50).fit(X, y)
    coef, level = fit.posterior_["coef"][:, :, 0], fit.posterior_["log_hazard"][:, :, 0, :1]
    rows = np.vstack([new, X[:2]])
    logs = np.log(fit.predict_draws(rows, 0.01, what="hazard")[..., 0])
    np.testing.assert_allclose(logs, coef @ (rows - X.mean(axis=0)).T + level, atol=1e-8)
    ratio = fit.contrast(new, 20, 0, 1, what="hazard_ratio", at=0.5)
    np.testing.assert_allclose(np.log(ratio["estimate"]), np.median(coef[..., 20]), atol=1e-8)
    plotted = (view := fit._view()).log_ratios(view.column("x50"), np.ones(1), 0.0, None, 0)
    np.testing.assert_allclose(plotted.ravel(), coef[..., 50].ravel(), atol=1e-8)
    assert coef[..., 7].std() > 0.5 * np.median(coef.std(axis=(0, 1)))  # constant, so unknown


def test_each_cause_draws_under_its_own_precision():
    X, y, new = data()
    event = np.where(np.arange(30) % 3, 1, 2)
    prior = SurvivalPrior(coef_precision=Gamma(2, 0.05))
    fit = network(prior=prior, n_draws=300).fit(X, time=y["time"], event=event, causes=[1, 2])
    coef, inputs = fit.posterior_["coef"], (X - X.mean(axis=0))[:, X.std(axis=0) > 0]
    outside = np.linalg.svd(inputs / inputs.std(axis=0))[2][29:].T
    scores = np.delete(coef * X.std(axis=0), 7, axis=-1) @ outside
    scores *= np.sqrt(fit.posterior_["coef_precision"])[..., None]
    np.testing.assert_allclose(scores.var(axis=(0, 1, 3)), 1, atol=4 * np.sqrt(2 / 36_000))
    logs = np.log(fit.predict_draws(new, 0.01, what="hazard", cause=2)[..., 0])
    level = fit.posterior_["log_hazard"][:, :, 1, :1]
    np.testing.assert_allclose(logs, coef[:, :, 1] @ (new - X.mean(axis=0)).T + level, atol=1e-8)
    assert len(fit.summary()) == 120


def test_the_slopes_of_several_units_are_those_of_the_drawn_coefficients():
    X, y, _ = data()
    fit = network(n_hidden=2, prior=RIDGE, n_draws=400).fit(X, y)
    table, posterior = fit.summary(), fit.posterior_
    early = np.searchsorted(fit.edges_, float(table.index[0].partition("=")[2])) - 1
    rates = np.exp(posterior["log_hazard"][..., early, None])
    slopes = (rates * posterior["coef"]).sum(axis=2) / rates.sum(axis=2)
    sd = slopes.std(axis=(0, 1))
    np.testing.assert_allclose(table["sd"][::2], sd, rtol=0.08)
    assert np.all(np.abs(table["coef"][::2] - slopes.mean(axis=(0, 1))) <= 0.1 * sd)


@pytest.mark.parametrize("case", ["ridge", "terms"])
def test_a_stored_or_resumed_fit_draws_the_same(case, tmp_path):
    X, y, new = data()
    options = CASES[case] | {"n_warmup": 20}
    whole = network(n_draws=30, **options).fit(X, y)
    network(n_draws=10, checkpoint=tmp_path, **options).fit(X, y).save(tmp_path / "fit", data=True)
    loaded = leapnet.load(tmp_path / "fit").set_params(checkpoint=None).extend(20)
    resumed = network(n_draws=30, checkpoint=tmp_path, **options).fit(X, y)
    for other in (loaded, resumed, pickle.loads(pickle.dumps(whole))):
        np.testing.assert_array_equal(other.posterior_["coef"], whole.posterior_["coef"])
        np.testing.assert_array_equal(*(f.predict_survival(new, TIMES) for f in (other, whole)))


def test_elimination_gives_every_input_a_weight_again():
    X, y, _ = data(12, 18)
    paths = [
        network(kind, method="map", prior=RIDGE).fit(X, y).eliminate()
        for kind in (SurvivalNetwork, Unreduced)
    ]
    assert str(paths[0]) == str(paths[1])


def test_a_prior_that_adds_up_to_absurd_risks_is_named():
    X, y, _ = data(n_inputs=500)
    with pytest.warns(UserWarning, match=r"sd of about 27.*coef_precision=Gamma\(1, 0.002\)"):
        network(method="map", prior=SurvivalPrior(coef_precision=Gamma(2, 3))).fit(X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        network(method="map", prior=SurvivalPrior(coef_precision=Gamma(1, 0.002))).fit(X, y)
        network(method="map").fit(X, y)
    assert not [w for w in caught if "relative risk" in str(w.message)]


@pytest.mark.parametrize("options", [{"method": "ml"}, {"prior": SurvivalPrior("ard")}])
def test_what_needs_a_weight_for_every_input_is_refused_at_once(options):
    X, y, _ = data(n_inputs=3001)
    start = time.process_time()
    with pytest.raises(ValueError, match="the limit is 3,000"):
        network(**options).fit(X, y)
    assert time.process_time() - start < 1


@pytest.mark.slow
def test_plain_columns_do_not_count_against_a_formulas_limits():
    X, y, _ = data(n_inputs=20_500)
    prior = SurvivalPrior(terms={"ridge": Gamma(8, 1e-3)})
    fit = network(formula="x0 + ridge(. - x0)", prior=prior, method="map").fit(X, y)
    assert fit.coef_.shape == (20_500,) and fit._fit.problem.model.n_linear == 30


def test_memory_follows_the_table_and_not_the_draws():
    X, y, new = data(n_inputs=5000)
    tracemalloc.start()
    try:
        fit = network(prior=SurvivalPrior("ridge", Gamma(8, 1e-3)), method="laplace").fit(X, y)
        fit.summary(), fit.predict_survival(new, TIMES)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.4 * 8 * 4000 * X.shape[1]
