"""Student's t, counts and noise that varies, against SciPy's distributions."""

from dataclasses import replace

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import leapnet
from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor
from leapnet._families.mixture_quantiles import count_quantile, mixture_quantile
from leapnet._network.likelihood.jacobian import Linearisation, gauss_newton
from leapnet.exceptions import DataWarning
from tests.network.cases import DISTRIBUTIONS, differences, family_case, twin_distribution

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
SHORT = {"n_chains": 2, "n_warmup": 100, "n_draws": 100, "random_state": 0, "n_threads": 1}


def log_density(distribution, values):
    is_discrete = hasattr(distribution.dist, "pmf")
    return distribution.logpmf(values) if is_discrete else distribution.logpdf(values)


@pytest.mark.parametrize("options", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_the_kernel_and_the_family_equal_scipy_and_its_differences(options):
    model, weights, noise = family_case(options, n_rows=150)

    def twin(weights):
        each = log_density(twin_distribution(model, weights, noise), model.targets[:, :2])
        return each.sum(axis=1)

    value, gradient = model.likelihood().evaluate(weights, noise if noise.size else None)
    assert value == pytest.approx(twin(weights) @ model.weight, rel=1e-11)
    np.testing.assert_allclose(gradient, differences(twin, weights) @ model.weight, atol=2e-5)
    rough = model.likelihood("float32").evaluate(weights, noise if noise.size else None)
    assert rough[0] == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(rough[1], gradient, atol=1e-4 * np.abs(gradient).max())
    outputs = model.forward(weights[None], model.inputs)
    each = model.outputs.log_likelihood(outputs, model.targets, noise[None])
    np.testing.assert_allclose(each[0], twin(weights), rtol=1e-10)
    expected = differences(lambda w: model.forward(w[None], model.inputs)[0].T, weights)
    jacobian = Linearisation(weights, model.inputs, model.layout).jacobian()
    np.testing.assert_allclose(jacobian, expected, atol=1e-8)


def test_noise_that_varies_beside_classes_equals_scipy_and_its_differences():
    rng = np.random.default_rng(0)
    y = pd.DataFrame({"u": rng.normal(size=70), "k": rng.choice(list("abc"), 70)})
    model = HybridNetwork()._read(rng.normal(size=(70, 2)), y).model
    weights, noise = rng.normal(size=model.n_weights) / 9, np.array([[2.0]])

    def twin(weights):
        mean, *logits, raw = model.forward(weights[None], model.inputs)[0].T
        reach, (real, codes) = np.where(raw < 0, 1.5, 8), model.targets.T
        each = stats.t.logpdf(real, 20, mean, np.exp(reach * np.tanh(raw / reach)) / 2**0.5)
        return np.sum(each + np.choose(codes.astype(int), special.log_softmax(logits, axis=0)))

    value, gradient = model.likelihood().evaluate(weights, noise)
    assert value == pytest.approx(twin(weights), rel=1e-11)
    np.testing.assert_allclose(gradient, differences(twin, weights), atol=2e-5)
    outputs = model.forward(weights[None], model.inputs)
    each = model.outputs.log_likelihood(outputs, model.targets, noise[None])
    assert each.sum() == pytest.approx(value, rel=1e-11)


@pytest.mark.parametrize("options", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_the_curvature_is_the_variance_of_the_gradient(options):
    model, weights, noise = family_case(options, n_rows=40)
    model, rng = replace(model, weight=np.ones(40)), np.random.default_rng(1)
    truth, gradients, curvature = twin_distribution(model, weights, noise), [], 0
    for values in truth.rvs((1000, 40, 2), random_state=rng):
        new = replace(model, targets=np.hstack([values, model.targets[:, 2:]]))
        gradients.append(new.likelihood().evaluate(weights, noise if noise.size else None)[1])
        curvature += gauss_newton(new, weights, noise).diagonal() / 1000
    squares = np.square(gradients)
    errors = (squares.mean(axis=0) - curvature) / (squares.std(axis=0) / np.sqrt(1000))
    assert np.abs(errors).max() < 4.5


@pytest.mark.parametrize("level", [1e-4, 0.05, 0.5, 0.975])
def test_quantiles_of_mixtures_invert_their_distribution_functions(level):
    rng = np.random.default_rng(0)
    means, shape = rng.normal(size=(30, 9)), rng.uniform(0.2, 3, (30, 1))
    quantile = mixture_quantile(means, shape, level, 2 + shape)
    below = stats.t.cdf(quantile, 2 + shape, means, shape).mean(axis=0)
    np.testing.assert_allclose(below, level, rtol=1e-5)
    means = np.exp(means / 3 + np.linspace(-8, 16, 9))
    for size, each in [
        (None, stats.poisson(means)),
        (shape, stats.nbinom(shape, shape / (shape + means))),
    ]:
        quantile = count_quantile(means, level, size)
        assert (each.cdf(quantile).mean(axis=0) >= level - 1e-12).all()
        assert (each.cdf(quantile - 1).mean(axis=0) < level + 1e-12).all()


def simulate(options, n_rows, seed):
    """Return a table whose truth is linear, the targets, and their distribution."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(5, 2, n_rows), "b": rng.uniform(-1, 1, n_rows)})
    linear = (0.3 * X.a - 0.5 * X.b).to_numpy()
    scale = 0.5 * np.exp(X.b.to_numpy() * (options.get("noise") == "input"))
    truth = {
        "gaussian": stats.norm(linear, scale),
        "student": stats.t(3, linear, scale),
        "poisson": stats.poisson(np.exp(linear)),
        "negative_binomial": stats.nbinom(2, 2 / (2 + np.exp(linear))),
    }[options.get("likelihood", "gaussian")]
    return X, truth.rvs(random_state=rng), truth


SLOW = ("smc", "variational")
METHODS = [
    pytest.param(
        options, method, id=f"{name}-{method}", marks=[pytest.mark.slow] * (method in SLOW)
    )
    for name, options in DISTRIBUTIONS.items()
    for method in ("mcmc", "smc", "variational", "laplace", "map", "ml")
    if "noise" not in options or method in ("mcmc", "smc", "variational")
]


@pytest.mark.parametrize(("options", "method"), METHODS)
def test_every_method_finds_the_true_predictive_distribution(options, method, tmp_path):
    X, y, _ = simulate(options, 400, seed=0)
    new, new_y, truth = simulate(options, 300, seed=1)
    settings = SHORT | ({} if method == "mcmc" else {"n_warmup": "auto"})
    n_hidden = 0 if method in ("smc", "ml") else 3
    model = NetworkRegressor(n_hidden, method=method, **options, **settings).fit(X, y)

    # A right model of p parameters loses about p / 800 in each row, and is off by sqrt(p) / 20 sds.
    assert model.log_predictive(new, new_y).mean() > log_density(truth, new_y).mean() - 0.04
    mean, sd = model.predict(new, return_std=True)
    assert np.sqrt(np.mean((mean - truth.mean()) ** 2 / truth.var())) < 0.25
    np.testing.assert_allclose(model.predict(new), mean)
    if options.get("likelihood") != "student":  # whose variance hangs on the far tail
        assert np.median(sd / truth.std()) == pytest.approx(1, abs=0.15)
    lower, upper = model.predict_interval(new, 0.8)
    is_count = hasattr(truth.dist, "pmf")
    held = truth.cdf(upper) - truth.cdf(lower - is_count)
    nominal = truth.cdf(truth.ppf(0.9)) - truth.cdf(truth.ppf(0.1) - is_count)
    assert held.mean() == pytest.approx(nominal.mean(), abs=0.06)
    draws = model.sample_predictive(new, random_state=0)
    assert np.mean((lower <= draws) & (draws <= upper)) == pytest.approx(nominal.mean(), abs=0.02)
    assert not is_count or (lower.min() >= 0 and not (draws % 1).any())

    str(model.summary())
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(leapnet.load(tmp_path / "model").predict(new), model.predict(new))


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial", "student"])
def test_maximum_likelihood_equals_a_general_optimiser(likelihood):
    X, y, _ = simulate({"likelihood": likelihood}, 300, seed=2)
    offset = None if likelihood == "student" else np.linspace(-0.2, 0.2, 300) + 3

    def cost(point):
        linear = point[0] + X.to_numpy() @ point[1:3] + (0 if offset is None else offset)
        shape = np.exp(point[3])
        if likelihood == "student":
            return -stats.t.logpdf(y, 2 + shape, linear, np.exp(point[4])).sum()
        if likelihood == "poisson":
            return -stats.poisson.logpmf(y, np.exp(linear)).sum()
        return -stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(linear))).sum()

    best = optimize.minimize(cost, [-3 * (offset is not None), 0.3, -0.5, 0, 0])
    model = NetworkRegressor(0, likelihood=likelihood, method="ml").fit(X, y, offset=offset)
    assert model.log_predictive(X, y, offset=offset).sum() == pytest.approx(-best.fun, abs=1e-4)
    np.testing.assert_allclose(model.summary()["mean"][:3], best.x[:3], atol=1e-3)
    if likelihood == "negative_binomial":
        assert model.dispersion_ == pytest.approx(np.exp(-best.x[3]), rel=1e-3)
    if likelihood == "student":
        assert model.df_ == pytest.approx(2 + np.exp(best.x[3]), rel=1e-2)
        assert model.noise_sd_ == pytest.approx(np.exp(best.x[4]), rel=1e-2)


def test_an_offset_scales_the_mean_and_a_named_one_is_remembered():
    X, y, _ = simulate({"likelihood": "poisson"}, 100, seed=0)
    logs = np.linspace(-0.1, 0.1, 100)
    given = NetworkRegressor(0, likelihood="poisson", method="laplace").fit(X, y, offset=logs)
    np.testing.assert_allclose(
        given.predict(X, offset=logs), given.predict(X, offset=0) * np.exp(logs)
    )
    with pytest.raises(ValueError, match="had an offset"):
        given.predict(X)
    table = X.assign(logs=logs)
    named = leapnet.NetworkRegressor(**given.get_params()).fit(table, y, offset="logs")
    assert named.input_names_.tolist() == ["a", "b"]
    assert named.score(table, y) == pytest.approx(given.score(X, y, offset=logs))


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"likelihood": "t"}, {}, "likelihood must be one of"),
        ({"noise": True}, {}, "noise must be one of"),
        ({"likelihood": "poisson", "noise": "input"}, {}, "follows its mean"),
        ({"noise": "input", "method": "laplace"}, {}, "at a mode the noise shrinks"),
        ({"likelihood": "poisson"}, {"y": [1, 2, -1, 0]}, "negative in 1 row"),
        ({"likelihood": "poisson"}, {"y": [1, 2, 0.5, 0]}, "fractions in 1 row"),
        ({"likelihood": "poisson"}, {"y": [1, 2, 1e12, 0]}, "above the limit"),
        ({"likelihood": "poisson"}, {"offset": [1, 2, 365, 0]}, "log of the exposure"),
        ({"likelihood": "poisson"}, {"offset": [1, 2]}, "offset"),
        ({"likelihood": "poisson"}, {"offset": [1, 2, -np.inf, 0]}, "an exposure of 0"),
        ({}, {"offset": 0.0}, "offset is for counts"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(options, change, message):
    data = {"X": np.arange(4.0)[:, None], "y": [1, 2, 4, 0]} | change
    with pytest.raises(ValueError, match=message):
        NetworkRegressor(**options).fit(**data)


def test_a_misfit_names_the_likelihood_that_would_mend_it():
    X, y, _ = simulate({"likelihood": "negative_binomial"}, 200, seed=0)
    with pytest.warns(DataWarning, match='likelihood="negative_binomial"'):
        NetworkRegressor(0, likelihood="poisson", method="laplace").fit(X, y)
    exposure = np.random.default_rng(0).uniform(1, 12, 200)
    counts = np.random.default_rng(1).poisson(exposure)
    with pytest.raises(ValueError, match="pass its log"):
        NetworkRegressor(0, likelihood="negative_binomial", method="map").fit(
            X, counts, offset=exposure
        )


def test_students_t_resists_the_outliers_that_a_gaussian_fit_names():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (200, 1))
    clean = rng.normal(np.sin(2 * X[:, 0]), 0.1)
    dirty = clean + 1000 * (np.arange(200) % 20 == 3)

    def error(y, **options):
        model = NetworkRegressor(6, **SHORT, **options).fit(X, y)
        return np.sqrt(np.mean((model.predict(X) - np.sin(2 * X[:, 0])) ** 2) + 0.1**2)

    with pytest.warns(DataWarning, match=r'10 rows \(positions 3, 23.*likelihood="student"'):
        assert error(dirty) > 1
    assert error(dirty, likelihood="student") < 1.3 * error(clean)


def test_arviz_gets_the_familys_log_likelihood_and_predictive_draws():
    X, y, _ = simulate({"likelihood": "poisson"}, 60, seed=0)
    model = NetworkRegressor(0, likelihood="poisson", **SHORT).fit(X, y, offset=1.0)
    exported = model.to_arviz()
    means = model.predict_draws(X, offset=1.0)
    np.testing.assert_allclose(exported.log_likelihood["y"], stats.poisson.logpmf(y, means))
    np.testing.assert_array_equal(exported.observed_data["y"], y)
    scores = (exported.posterior_predictive["y"].to_numpy() - means) / np.sqrt(means)
    assert abs(scores.mean()) < 4.5 / np.sqrt(scores.size)
    assert scores.var() == pytest.approx(1, abs=4.5 * np.sqrt(3 / scores.size))
    assert arviz.loo(exported)["p_loo"] < 6


@pytest.mark.filterwarnings("error::leapnet.exceptions.DataWarning")
@pytest.mark.parametrize("options", [{"method": "laplace"}, {"n_hidden": "auto", **SHORT}])
def test_a_poisson_fit_that_follows_single_counts_says_so(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    means = 50 * np.exp(0.3 * X[:, 0])
    model = NetworkRegressor(likelihood="poisson", **{"random_state": 0} | options)
    model.fit(X, rng.poisson(means))
    with pytest.warns(DataWarning, match='likelihood="negative_binomial"'):
        model.fit(X, rng.poisson(means * rng.gamma(3, 1 / 3, 100)))


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_a_gaussian_fit_to_counts_of_zero_names_mcmc(likelihood):
    rng = np.random.default_rng(0)
    groups = pd.DataFrame({"g": np.repeat(list("abc"), 30)})
    with pytest.warns(DataWarning, match='all zero.*method="mcmc"'):
        model = NetworkRegressor(0, likelihood=likelihood, method="map", weight_decay=1e-4)
        model.fit(groups, rng.poisson(np.repeat([5, 20, 0], 30)))
    with pytest.warns(DataWarning, match='all zero.*method="mcmc"'):
        model = NetworkRegressor(2, likelihood=likelihood, method="laplace", random_state=0)
        model.fit(rng.normal(size=(60, 2)), np.zeros(60))


def test_students_t_keeps_its_scale_under_a_fifth_of_outliers_on_one_side():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    y = np.where(np.arange(200) < 40, rng.uniform(5e4, 15e4, 200), rng.normal(X[:, 0], 0.1))
    model = NetworkRegressor(0, likelihood="student", **SHORT).fit(X, y)
    assert np.abs(model.predict(X) - X[:, 0]).max() < 0.1 and model.noise_sd_ < 0.3


def test_a_standardised_offset_and_a_late_one_are_noticed():
    X, y, _ = simulate({"likelihood": "poisson"}, 40, seed=0)
    model = NetworkRegressor(0, likelihood="poisson", method="smc", n_draws=50, random_state=0)
    model.partial_fit(X[:20], y[:20]).partial_fit(X[20:], y[20:], offset=0.1)
    with pytest.raises(ValueError, match="had an offset"):
        model.predict(X)
    with pytest.warns(DataWarning, match='likelihood="negative_binomial"'):
        model.partial_fit(X, 30 * (np.arange(40) % 2), offset=0.0)
    with pytest.raises(ValueError, match="a scaler"):
        model.fit(X, y, offset=stats.zscore(np.arange(40)))


def test_new_labels_follow_the_probabilities_and_scores_take_a_named_weight():
    X, y, _ = simulate({"likelihood": "student"}, 80, seed=0)
    labels = np.where(y > np.median(y), "high", "low")
    classifier = NetworkClassifier(0, method="laplace", random_state=0).fit(X, labels)
    shares = (classifier.sample_predictive(X, random_state=0) == "high").mean(axis=(0, 1))
    np.testing.assert_allclose(shares, classifier.predict_proba(X)[:, 0], atol=0.04)
    hybrid = HybridNetwork(0, method="laplace").fit(X, pd.DataFrame({"label": labels, "y": y}))
    new = hybrid.sample_predictive(X, random_state=0)
    assert list(new) == ["label", "y"] and set(new["label"].ravel()) == {"high", "low"}
    assert new["y"].mean() == pytest.approx(y.mean(), abs=0.1 * y.std())

    table = X.assign(w=np.arange(80) % 3)
    for model, target in ((classifier, labels), (NetworkRegressor(0, method="map"), y)):
        model.fit(table, target, "w")
        assert model.score(table, target, "w") == model.score(table, target, table.w)
