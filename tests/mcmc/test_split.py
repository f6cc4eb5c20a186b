"""The split updates against quadrature, and the plan's choice among them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import gamma, kstest

from leapnet import Regression, SurvivalNetwork, load, survival_target
from leapnet._additive.sampling import trials
from leapnet._mcmc.split_hmc import Float64Recheck, QuadraticHint, SplitHMC
from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start, Target
from leapnet._results.diagnostics import diagnose
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet.datasets import load_support
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors import Normal, SurvivalPrior
from tests.mcmc import skewed
from tests.mcmc.targets import grouped_prior

# Of the Gamma prior, with mean one, of the two log hazards' precision.
SHAPE = 1.5


def hierarchical_target(curvature):
    """Return the posterior with hints that are all wrong."""
    coupling = np.array([[0.4]]), np.array([0.5, -0.5])
    return Target(
        skewed.likelihood(),
        grouped_prior(np.zeros(2, int), np.ones(2), np.array([SHAPE]), np.ones(1), -np.ones(1)),
        lambda rng: Start(np.zeros(2), np.ones(1)),
        guide=skewed.likelihood([1, 0, 0, 1, 1, 1, 0]),
        hints=(QuadraticHint(np.full(2, curvature), np.array([0.3, -0.2]), *coupling),),
    )


def moments(weights, log_precision):
    return np.stack([weights, weights**2, log_precision, log_precision * weights**2], axis=-1)


def exact_moments():
    """Given the precision the weights are independent, so a grid in two dimensions will do."""
    log_precision, w = np.meshgrid(np.linspace(-12, 5, 500), np.linspace(-12, 4, 2000))
    precision = np.exp(log_precision)
    first, second = (
        np.exp(k * w - exposure * np.exp(w) - precision * w**2 / 2)
        for k, exposure in zip(skewed.SHAPE, skewed.RATE, strict=True)
    )
    density = first * second.sum(axis=0) * precision ** (SHAPE + 1) * np.exp(-SHAPE * precision)
    return np.tensordot(density, moments(w, log_precision)) / density.sum()


@pytest.mark.parametrize("curvature", [1.5, 0.05], ids=["poor Gaussian", "diverging"])
@pytest.mark.parametrize(
    "update",
    [SplitHMC(2), SplitHMC(2, fused=True), SplitHMC(1, fused=True, coupled=True)],
    ids=["apart", "fused", "coupled"],
)
def test_weights_and_their_precision_match_quadrature(update, curvature):
    draws = Sweep(hierarchical_target(curvature), [update], random_state=0).run(100_000)
    if curvature < 1:
        assert (draws.statistics["n_gradients"] > 3).mean() > 0.02, "retries must be tested"
    values = moments(draws.weights[..., 0], np.log(draws.precisions[..., 0]))
    error = values.std(axis=(0, 1)) / np.sqrt(diagnose(values).ess_bulk)
    assert np.abs((values.mean(axis=(0, 1)) - exact_moments()) / error).max() < 4.5


@pytest.mark.parametrize("update", [SplitHMC(2), SplitHMC(2, fused=True)], ids=["apart", "fused"])
def test_a_recheck_with_a_wide_enough_margin_mends_a_wrong_likelihood(update):
    def largest_score(margin):
        right = hierarchical_target(1.5)
        hints = (*right.hints, Float64Recheck(right.likelihood, margin))
        target = replace(right, likelihood=right.guide, hints=hints)
        draws = Sweep(target, [update], random_state=0).run(30_000)
        values = moments(draws.weights[..., 0], np.log(draws.precisions[..., 0]))
        error = values.std(axis=(0, 1)) / np.sqrt(diagnose(values).ess_bulk)
        return np.abs((values.mean(axis=(0, 1)) - exact_moments()) / error).max()

    assert largest_score(100.0) < 4.5 and largest_score(0.0) > 10


@pytest.mark.parametrize("formula", [None, "s(x0) + s(x5) + x1"])
def test_a_large_table_runs_in_float32_and_takes_the_decisions_of_float64(
    formula, monkeypatch, tmp_path
):
    support, options = load_support(), {"n_chains": 2, "n_draws": 150, "random_state": 0}
    options["formula"] = formula
    quick = SurvivalNetwork(**options).fit(support.data, support.target)
    monkeypatch.setattr(trials, "_MANY_VALUES", np.inf)
    plain = SurvivalNetwork(**options).fit(support.data, support.target)
    np.testing.assert_allclose(quick.posterior_["coef"], plain.posterior_["coef"], atol=1e-4)
    plan = quick._fit.run.plan
    target = plan.target()
    errors = [
        target.likelihood.evaluate(weights)[0]
        - target.hint(Float64Recheck).likelihood.evaluate(weights)[0]
        for weights in map(plan.locate, quick.posterior_.draws.weights[0])
    ]
    assert 0 < np.ptp(errors) < plan.margin / 3 and plain._fit.run.plan.margin == 0
    quick.save(tmp_path / "model", data=True)
    again = load(tmp_path / "model").extend(20).posterior_["coef"]
    np.testing.assert_array_equal(again, quick.extend(20).posterior_["coef"])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_so_does_a_large_regression(family, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 10))
    y = rng.poisson(np.exp(X[:, 0] / 2)).clip(max=1 if family == "binomial" else None)
    quick = Regression(".", family=family, n_draws=200, random_state=0).fit(X, y)
    monkeypatch.setattr(trials, "_MANY_VALUES", np.inf)
    plain = Regression(".", family=family, n_draws=200, random_state=0).fit(X, y)
    assert quick._fit.run.plan.margin > 0 == plain._fit.run.plan.margin
    np.testing.assert_allclose(quick.posterior_["coef"], plain.posterior_["coef"], atol=1e-4)


def gaussian_target(first_precision, slope):
    """Return one weight without data, whose precision therefore has its Gamma prior."""
    return Target(
        SurvivalLikelihood(np.zeros((1, 0)), None, [1e-300], [0], None, [0.0, 1.0]),
        grouped_prior(np.zeros(1, int), np.ones(1), np.array([6.0]), np.ones(1), -np.ones(1)),
        lambda rng: Start(np.zeros(1), np.array([first_precision])),
        hints=(QuadraticHint(np.zeros(1), np.array([slope])),),
    )


@pytest.mark.parametrize(
    ("first_precision", "slope"),
    [(1.0, 0.0), (1e-4, 0.0), (1.0, 1e-12)],
    ids=["inside", "beyond the histogram", "a slope of rounding error"],
)
def test_the_precision_has_its_marginal_and_swings_across_the_median(first_precision, slope):
    target = gaussian_target(first_precision, slope)
    sweep = Sweep(target, [SplitHMC(1)], n_warmup=2000, random_state=0)
    quantiles = gamma.cdf(sweep.run(10_000).precisions[..., 0], 6, scale=1 / 6)
    assert kstest(quantiles[:, ::3].ravel(), "uniform").pvalue > 0.001

    def autocorrelation(values):
        return np.corrcoef(values[:, 1:].ravel(), values[:, :-1].ravel())[0, 1]

    assert -1 / 3 < autocorrelation(quantiles) < -0.2
    assert abs(autocorrelation(np.abs(quantiles - 0.5))) < 0.1


def fit(n_in_category):
    rng, n_rows = np.random.default_rng(0), 3000
    X = np.column_stack([np.arange(n_rows) < n_in_category, rng.normal(size=(n_rows, 5))])
    time, censoring = rng.exponential(np.exp(-0.3 * X.sum(axis=1))), rng.uniform(0, 3, n_rows)
    y = survival_target(np.minimum(time, censoring), time < censoring)
    return SurvivalNetwork(random_state=0, progress=False).fit(X, y)


def test_a_fit_with_rows_enough_to_share_out_has_the_same_bits_on_any_threads():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(18_000, 31))
    X[:, 0] = np.arange(len(X)) < 30  # A rare category asks for two steps, and so for a guide.
    y = survival_target(rng.exponential(np.exp(-0.3 * X[:, 1])), rng.random(len(X)) < 0.7)
    options = {"n_draws": 4, "n_warmup": 0, "random_state": 0, "progress": False}
    with pytest.warns(ConvergenceWarning):
        one, three = (SurvivalNetwork(n_threads=n, **options).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(one.posterior_["coef"], three.posterior_["coef"])
    assert not one._fit.run.plan.spare, "a fit must not keep the kernels' copies of the inputs"


def test_ample_events_cost_under_two_gradients_for_an_effective_sample():
    model = fit(n_in_category=1000)
    assert model.posterior_.n_gradients < 2 * model.convergence_.ess_bulk


@pytest.mark.parametrize("n_in_category", [1, 5])
def test_a_rare_category_keeps_its_tail_ess(n_in_category):
    assert fit(n_in_category).convergence_.ess_tail > 1000


@pytest.mark.parametrize("n_events", [0, 1])
def test_a_rare_category_among_ample_events_has_its_whole_tail_at_a_low_cost(n_events):
    rng, n = np.random.default_rng(n_events), 1500
    time, event, x = rng.exponential(size=n), rng.random(n) < 0.5, np.zeros(n)
    x[[*np.flatnonzero(event)[:n_events], *np.flatnonzero(~event)[:20]]] = 1
    prior = SurvivalPrior(terms={"x": Normal(0, 10)})
    model = SurvivalNetwork(formula="x", prior=prior, random_state=0)
    draws = model.fit({"x": x}, time=time, event=event).posterior_["coef"].ravel()
    grid, order = np.linspace(-50, 5, 2000)[:, None], np.argsort(-time)
    log_risks = grid * x[order]
    logs = (log_risks - np.logaddexp.accumulate(log_risks, axis=1)) @ event[order]
    masses = np.exp(logs - logs.max() - grid[:, 0] ** 2 / 200)
    shares = np.array([0.025, 0.5, 0.975])
    quantiles = np.interp(shares, masses.cumsum() / masses.sum(), grid[:, 0])
    errors = np.sqrt(shares * (1 - shares) / model.convergence_.ess_tail)
    assert (np.abs((draws[:, None] < quantiles).mean(axis=0) - shares) < 4 * errors).all()
    assert model.convergence_.converged and model.posterior_.n_gradients < 25 * len(draws)
