"""The sampled model against its documented prior, the dense Gaussian and simulated truths."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from leapnet import MultitaskRegressor, load
from leapnet._mcmc.split_hmc import SplitHMC
from leapnet._multitask.fitting.coordinates import DrawCoordinates, TaskBlocks
from leapnet._multitask.fitting.plan import plan_tasks
from leapnet._multitask.fitting.search import fit_shared
from leapnet._multitask.fitting.solve import Solver
from leapnet._multitask.predicting.posterior import TaskPosterior
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning
from leapnet.samplers import NUTS
from leapnet.sweep import Sweep, model_target
from tests.multitask.dense import build_model, joint, log_density, simulate

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::leapnet.exceptions.ConvergenceWarning"
)

DATA = simulate(19, 4)
DATA = DATA._replace(X=DATA.X * [10, 0.1, 1] + [5, 0.2, -1], y=20 * DATA.y + 7)
FORMS = [
    {},
    {"n_hidden": 3},
    {"n_hidden": 1},
    {"random": []},
    {"random": [1]},
    {"fit_intercept": False},
]


def fit(data=DATA, **options):
    defaults = {"method": "mcmc", "n_chains": 2, "n_draws": 10, "n_warmup": 30, "n_threads": 1}
    model = MultitaskRegressor(**defaults | {"n_hidden": 2, "random_state": 0} | options)
    return model.fit(data.X, data.y, task=data.task)


def with_constant(X):
    return np.column_stack([np.ones(len(X)), X])


def dense_draws(model, data):
    """Yield the mean and covariance of all targets at each draw, from the named draws alone."""
    names = ("intercept", "coef", "task_cov", "noise_sd")
    for level, coef, cov, sd in zip(
        *(np.concatenate(model.posterior_[n]) for n in names), strict=True
    ):
        yield joint(with_constant(data.X), np.r_[level, coef], cov, sd**2, 0.0, data)


def prior_draws(n_draws, n_slopes, n_hidden, rng):
    """Draw loadings and noise sds as the manual says, with no triangle and no Jacobian."""
    n_tries = 4 * n_draws + 50
    noise_sd, level, slopes = np.abs(2.5 * rng.standard_t(3, (3, n_tries)))
    loadings, chance = np.zeros((n_tries, 1 + n_slopes, 1 + n_hidden)), np.ones(n_tries)
    for length, group in ((level, loadings[:, :1]), (slopes, loadings[:, 1:, 1:])):
        group[:] = rng.normal(size=group.shape)
        group *= (length / np.linalg.norm(group, axis=(1, 2)))[:, None, None]
        size = group[0].size
        chance *= (1 + (0.2 * noise_sd / length) ** 2 / size) ** (-(size - 1) / 2)
    kept = np.flatnonzero(rng.random(n_tries) < chance)[:n_draws]
    return loadings[kept], noise_sd[kept]


def sampled_form(data, n_hidden):
    model = build_model(data, free_mean=True)
    shared = fit_shared(model, n_hidden, Solver("direct", 30, 1e-2), 1, None, 1)[0].shared
    coordinates = DrawCoordinates.around(TaskPosterior.infer(model, shared, model.likelihood(1)))
    return coordinates, TaskBlocks.of(model.likelihood(1), coordinates.n_random)


@pytest.mark.parametrize("options", [*FORMS, {"n_hidden": 9}])
def test_the_gradient_matches_finite_differences(options):
    data = simulate(19, 12, 9) if options.get("n_hidden") == 9 else DATA
    target = model_target(MultitaskRegressor(**options), data.X, data.y, task=data.task)
    point = np.random.default_rng(0).normal(size=target.n_weights)
    evaluate, steps = target.likelihood.evaluate, 1e-5 * np.eye(len(point))
    differences = [(evaluate(point + s)[0] - evaluate(point - s)[0]) / 2e-5 for s in steps]
    assert_allclose(evaluate(point)[1], differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("options", FORMS)
def test_the_tasks_likelihoods_are_those_of_the_dense_gaussian(options):
    model = fit(**options)
    found = model.to_datatree()["log_likelihood"]["y"].values.reshape(20, -1)
    expected = [log_density(DATA.y, *dense) for dense in dense_draws(model, DATA)]
    assert found.shape == (20, 19)
    assert_allclose(found.sum(axis=1), expected, rtol=1e-9)


@pytest.mark.parametrize("whiten", [False, True], ids=["plain", "pooled"])
def test_the_chains_density_less_the_prior_is_the_sum_of_those(whiten):
    model = fit(simulate(50, 8, equal=True), random=[] if whiten else [0], whiten=whiten)
    assert (model._fit.run.plan.tasks.multiplicity.max() > 1) == whiten
    tree = model.to_datatree()
    total = tree["log_likelihood"]["y"].values.sum(axis=2)
    assert_allclose(tree["sample_stats"]["total_log_likelihood"], total, rtol=1e-10)


@pytest.mark.parametrize("options", FORMS)
def test_predictions_average_the_dense_gaussians(options):
    old = (np.arange(len(DATA.y)) % 4 > 0) & (DATA.task > 0)
    model, new = fit(DATA.take(old), **options), DATA.take(~old)
    means, variances = [], []
    for mean, cov in dense_draws(model, DATA):
        gain = np.linalg.solve(cov[np.ix_(old, old)], cov[np.ix_(old, ~old)]).T
        means.append(mean[~old] + gain @ (DATA.y - mean)[old])
        variances.append(np.diag(cov[np.ix_(~old, ~old)] - gain @ cov[np.ix_(old, ~old)]))
    expected = [np.mean(means, axis=0), np.sqrt(np.var(means, axis=0) + np.mean(variances, axis=0))]
    assert_allclose(model.predict(new.X, task=new.task, return_std=True), expected, rtol=1e-7)
    each = stats.norm(means, np.sqrt(variances)).logpdf(new.y)
    with pytest.warns(UserWarning, match="population's weights"):
        found = model.log_predictive(new.X, new.y, task=new.task)
    assert_allclose(found, logsumexp(each, axis=0) - np.log(20), rtol=1e-7)
    assert_allclose(model.predict(new.X, population=True), model.intercept_ + new.X @ model.coef_)
    assert_allclose(model.coef_, model.summary()["mean"][1:])


@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_drawn_task_weights_agree_with_their_moments_and_intervals(options):
    data = simulate(20, 12, equal=True)
    model = fit(data, n_draws=1500, n_warmup="auto", **options)
    draws, table = (
        np.concatenate(model.posterior_["task_effects"]),
        model.task_weights(per_input=True),
    )
    for j, name in enumerate(model.summary().index):
        assert_allclose(
            (draws[..., j].mean(axis=0) - table[name]) / table[f"sd({name})"], 0, atol=0.09
        )
        assert_allclose(draws[..., j].std(axis=0), table[f"sd({name})"], rtol=0.07)
    rows = data.take(np.arange(30))
    means = np.sum(draws[:, rows.task] * with_constant(rows.X), axis=2)
    lower, upper = model.predict_interval(rows.X, 0.8, task=rows.task, noise=False)
    assert_allclose([(means < lower).mean(axis=0), (means > upper).mean(axis=0)], 0.1, atol=0.03)
    mean, sd = model.predict(rows.X, task=rows.task, return_std=True)
    ends = model.predict_interval(rows.X, 0.8, task=rows.task)
    assert_allclose((ends[1] - mean) / sd, 1.2816, atol=0.08)


@pytest.mark.parametrize(("n_slopes", "n_hidden"), [(1, 1), (3, 2), (3, 3)])
def test_without_rows_the_chains_give_the_documented_prior(n_slopes, n_hidden):
    coordinates, tasks = sampled_form(simulate(10, 8, n_slopes, 1), n_hidden)
    plan = plan_tasks(coordinates, tasks, "auto", np.random.SeedSequence(0))
    plan = replace(plan, tasks=tasks.take(np.array([-1])), matrix=np.eye(len(plan.matrix)))
    sweep = Sweep(plan.target(), plan.steps, n_chains=1, n_warmup=200, random_state=0, n_threads=1)
    points = sweep.run(600, thin=3).weights[0]
    samples = (
        coordinates.density(tasks).unpack(points),
        prior_draws(20_000, n_slopes, n_hidden, np.random.default_rng(0)),
    )

    def quantities(loadings, noise_sd):
        cov = loadings @ loadings.mT
        sds = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
        values = np.linalg.eigvalsh(cov[:, 1:, 1:])
        evenness = values[:, -n_hidden] / values[:, -1]
        return noise_sd, *sds.T, cov[:, 0, 1] / sds[:, 0] / sds[:, 1], evenness

    for ours, exact in zip(*(quantities(*sample) for sample in samples), strict=True):
        assert stats.ks_2samp(ours, exact).pvalue > 1e-4
    assert points[:, 0].std() == pytest.approx(10, rel=0.12)


@pytest.mark.slow
def test_truths_drawn_from_the_prior_have_uniform_ranks():
    rng, design, ranks = np.random.default_rng(0), simulate(8, 6, equal=True), []
    basis = build_model(design).basis
    columns = with_constant(basis[0] + design.X @ basis[1:])
    for loadings, noise_sd in zip(*prior_draws(250, 3, 2, rng), strict=True):
        mean, own = rng.normal(0, 10, 4), rng.normal(size=(8, 3)) @ loadings.T
        y = np.sum(columns * (mean + own[design.task]), axis=1) + noise_sd * rng.normal(size=48)
        coordinates, tasks = sampled_form(design._replace(y=y), 2)
        plan = plan_tasks(coordinates, tasks, "auto", np.random.SeedSequence(0))
        sweep = Sweep(plan.target(), plan.steps, n_chains=1, n_warmup=60, random_state=rng)
        points, density = sweep.run(39).weights[0], coordinates.density(tasks)
        roots, sds = density.unpack(points)
        drawn_own = density.conditionals(points, rng.normal(size=(39, 8, 1, 3)))[0][:, 0, :, 0]
        upper = np.triu_indices(4)
        drawn = np.column_stack([points[:, :4], (roots @ roots.mT)[:, *upper], sds, drawn_own])
        ranks.append((drawn < np.r_[mean, (loadings @ loadings.T)[upper], noise_sd, own[0]]).sum(0))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 8, minlength=5)).pvalue > 1e-4
    assert np.isin(ranks, [0, 39]).mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.slow
def test_six_tasks_give_intervals_that_cover_a_population_slope():
    covered = []
    for seed in range(150):
        rng, data = np.random.default_rng(seed), simulate(6, 10, 1, 1, equal=True)
        own = rng.normal(0.5, 1.0, (6, 2))[data.task]
        data = data._replace(y=own[:, 0] + own[:, 1] * data.X[:, 0] + rng.normal(size=60))
        slopes = fit(data, n_chains=1, n_draws=400, n_warmup=60).posterior_["coef"]
        covered.append(0.025 < np.mean(slopes < 0.5) < 0.975)
    assert np.mean(covered) >= 0.92


def test_many_tasks_agree_with_empirical_bayes_and_converge():
    data = simulate(300, 10, 4)
    model = fit(data, n_draws=500, n_warmup="auto")
    sampled = model.summary()
    estimate = MultitaskRegressor(2).fit(data.X, data.y, task=data.task)
    assert model.convergence_.converged and "Converged" in str(sampled)
    assert_allclose((sampled["mean"] - estimate.summary()["mean"]) / sampled["sd"], 0, atol=0.15)
    assert_allclose(sampled["sd"], estimate.summary()["sd"], rtol=0.15)
    for name in ("components_", "prior_cov_", "prior_mean_", "direct_coef_", "noise_sd_"):
        assert_allclose(getattr(model, name), getattr(estimate, name), atol=0.04)
    assert_allclose(model.task_coef_, estimate.task_coef_, atol=0.1)


def test_split_trajectories_sample_the_same_posterior_as_nuts():
    data = simulate(60, 12, 2, equal=True)
    split, nuts = (fit(data, n_draws=2000, n_warmup="auto", sampler=s) for s in ("auto", NUTS()))
    assert isinstance(split._fit.run.plan.steps[0], SplitHMC)
    for name in ("coef", "task_sd", "noise_sd"):
        ours, theirs = (np.concatenate(model.posterior_[name]) for model in (split, nuts))
        # With an ESS of 2,000 each, these are four standard errors.
        assert_allclose(
            (ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0), 0, atol=0.13
        )
        assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.09)


def test_runs_extend_resume_and_travel_with_the_same_bits(tmp_path):
    whole, short = fit(n_draws=20, n_threads=2), fit()
    short.save(tmp_path / "model", data=True)
    fit(checkpoint=tmp_path / "run")
    copies = [load(tmp_path / "model"), pickle.loads(pickle.dumps(short)), load(tmp_path / "run")]
    assert_allclose(short.posterior_["task_effects"], whole.posterior_["task_effects"][:, :10])
    for model in [copy.extend(10) for copy in copies] + [
        fit(n_draws=20, checkpoint=tmp_path / "run")
    ]:
        assert_array_equal(model.posterior_["task_effects"], whole.posterior_["task_effects"])
        assert_array_equal(model.task_coef_, whole.task_coef_)
        assert str(model.summary()) == str(whole.summary())


def test_a_run_that_stops_in_warm_up_carries_on():
    with pytest.warns(ConvergenceWarning, match="no draws yet"):
        model = fit(max_time=1e-9)
    assert model.posterior_.provisional
    assert np.isfinite(model.predict(DATA.X, task=DATA.task, return_std=True)).all()
    assert_array_equal(model.set_params(max_time=None).extend(10).coef_, fit().coef_)


def test_a_task_column_alone_can_be_sampled():
    X = pd.DataFrame({"g": DATA.task})
    model = MultitaskRegressor(method="mcmc", random_state=0).fit(X, DATA.y, task="g")
    estimate = MultitaskRegressor(method="empirical_bayes").fit(X, DATA.y, task="g")
    assert model.convergence_.converged and model.summary().index == ["(Intercept)"]
    assert_allclose(model.predict(X), estimate.predict(X), atol=0.15 * DATA.y.std())


def test_each_method_says_what_it_does_not_do():
    model = fit()
    with pytest.raises(ValueError, match="fit with all"):
        model.partial_fit(DATA.X, DATA.y, task=DATA.task)
    with pytest.warns(IgnoredOptionWarning, match="does not use n_"):
        model.set_params(method="empirical_bayes").fit(DATA.X, DATA.y, task=DATA.task)
    assert not hasattr(model, "posterior_") and not hasattr(model, "convergence_")
