from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict

from leapnet import HybridNetwork, NetworkClassifier, NetworkRegressor
from leapnet._network.optimising.preconditioner import KroneckerBasis
from leapnet._network.optimising.pruning import prune
from leapnet._network.optimising.training import OPTIMIZERS, NetworkCost, Trainer
from leapnet.datasets import make_neal_regression
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors import NetworkPrior
from tests.network.cases import hybrid_case
from tests.network.linear import DESIGN, MEAN, OPTIONS, PRIOR, X, Y, coefficients

DECAYS = [0.1, 3.0, 30.0]
LABELS = np.digitize(Y + np.random.default_rng(1).normal(size=40), [0.5, 1.5])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimiser_gives_ridge_regression(optimizer):
    fitted = NetworkRegressor(method="map", weight_decay=3, optimizer=optimizer, **OPTIONS).fit(
        X, Y
    )
    ridge = Ridge(alpha=3).fit(X, Y)
    np.testing.assert_allclose(coefficients(fitted), [*ridge.coef_, ridge.intercept_], atol=1e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_cost_of_a_deep_hybrid_falls_to_a_stationary_point(optimizer):
    model, weights, noise = hybrid_case()
    cost = NetworkCost(Trainer(model, optimizer), np.full(len(weights), 5.0), noise)
    result = cost.minimise(weights, tolerance=1e-8)
    assert result.converged and (np.diff(result.costs) <= 0).all()
    assert np.abs(cost.evaluate(result.point)[1]).max() < 0.01


def test_the_preconditioners_two_maps_are_transposes():
    model, weights, noise = hybrid_case()
    precisions = np.where(np.arange(len(weights)) % 7, 1.0, np.inf)
    basis, gradient = KroneckerBasis(model, weights, precisions, noise), weights[precisions == 1]
    assert basis.expand(weights) @ gradient == pytest.approx(weights @ basis.contract(gradient))


def test_a_fixed_prior_gives_its_own_mode():
    fitted = NetworkRegressor(method="map", prior=PRIOR, **OPTIONS).fit(X, Y)
    np.testing.assert_allclose(coefficients(fitted), MEAN)


def test_ml_is_logistic_regression_with_its_standard_errors():
    summary = NetworkClassifier(0, method="ml").fit(X, LABELS > 0).summary()
    reference = sm.Logit(LABELS > 0, sm.add_constant(X)).fit(disp=False)
    np.testing.assert_allclose(summary["mean"], reference.params, rtol=1e-5)
    np.testing.assert_allclose(summary["sd"], reference.bse, rtol=1e-5)


def test_map_is_multinomial_regression():
    fitted = NetworkClassifier(method="map", weight_decay=2, **OPTIONS).fit(X, LABELS)
    reference = LogisticRegression(C=0.5, tol=1e-10).fit(X, LABELS)
    np.testing.assert_allclose(fitted.predict_proba(X), reference.predict_proba(X), atol=1e-5)


def test_softmax_coefficients_are_identified():
    fitted = NetworkClassifier(0, method="ml").fit(X, LABELS)
    contrasts = coefficients(fitted)[:, 1:] - coefficients(fitted)[:, :1]
    reference = sm.MNLogit(LABELS, DESIGN).fit(disp=False)
    np.testing.assert_allclose(contrasts, reference.params, atol=1e-5)
    assert fitted.summary()["sd"].max() < reference.bse.max()


def test_ml_gives_the_residual_covariance_and_least_squares_errors():
    targets = np.column_stack([Y, 100 * (Y + LABELS)])
    fitted = NetworkRegressor(0, method="ml", prior=NetworkPrior(full_noise=True)).fit(X, targets)
    residuals = targets - DESIGN @ np.linalg.lstsq(DESIGN, targets)[0]
    np.testing.assert_allclose(fitted.noise_covariance_, residuals.T @ residuals / 40, rtol=1e-6)
    expected = sm.OLS(Y, DESIGN).fit().bse[0] * np.sqrt(35 / 40)
    assert fitted.summary()["input_weights[x0, y0]", "sd"] == pytest.approx(expected)


def test_a_linear_hybrid_is_its_two_separate_fits():
    fitted = HybridNetwork(0, method="ml", class_targets=[0]).fit(X, np.column_stack([LABELS, Y]))
    reference = sm.MNLogit(LABELS, DESIGN).fit(disp=False)
    np.testing.assert_allclose(fitted.predict_proba(X)[0], reference.predict(), atol=1e-5)
    np.testing.assert_allclose(
        fitted.predict(X)[:, 1], sm.OLS(Y, DESIGN).fit().predict(), atol=1e-6
    )


def test_gpe_and_effective_parameters_use_the_hat_matrix_trace():
    fitted = NetworkRegressor(method="map", weight_decay=DECAYS, selection="gpe", **OPTIONS).fit(
        X, Y
    )
    for decay, score in zip(DECAYS, fitted.decay_path_["score"], strict=True):
        hat = DESIGN @ np.linalg.solve(DESIGN.T @ DESIGN + np.diag([decay] * 4 + [0]), DESIGN.T)
        squares, trace = ((Y - hat @ Y) ** 2).sum(), hat.trace()
        assert score == pytest.approx(squares / 40 + 2 * squares / (40 - trace) * trace / 40)
        if decay == fitted.weight_decay_:
            assert score == fitted.decay_path_["score"].min()
            assert fitted.effective_parameters_ == pytest.approx(trace)
            assert fitted.noise_sd_**2 == pytest.approx(squares / (40 - trace))


def test_validation_uses_contiguous_blocks():
    def scores(selection):
        fitted = NetworkRegressor(method="map", weight_decay=DECAYS, selection=selection, **OPTIONS)
        return fitted.fit(X, Y).decay_path_["score"]

    folds = [cross_val_predict(Ridge(decay), X, Y, cv=KFold(4)) for decay in DECAYS]
    errors = (np.array(folds) - Y) ** 2 / 2
    np.testing.assert_allclose(scores(4), errors.mean(axis=1))
    np.testing.assert_allclose(scores(0.25), errors[:, 30:].mean(axis=1))


def test_obs_equals_the_best_refit_and_obd_uses_the_diagonal():
    model = NetworkRegressor(**OPTIONS)._read(X, Y).model
    cost = NetworkCost(Trainer(model), np.full(5, 0.3), np.eye(1))
    weights = cost.minimise(np.zeros(5), 1e-12).point
    refits = [
        replace(cost, precisions=np.where(np.arange(5) == k, np.inf, 0.3)).minimise(weights, 1e-12)
        for k in range(4)
    ]
    best = min(refits, key=lambda refit: refit.cost)
    np.testing.assert_allclose(prune(cost, weights, "obs", 1)[1], best.point, atol=1e-10)
    smaller, after = prune(cost, weights, "obs", 2)
    np.testing.assert_allclose(after, smaller.minimise(weights, 1e-12).point, atol=1e-10)
    least = np.argmin(((X**2).sum(axis=0) + 0.3) * weights[:4] ** 2)
    assert np.flatnonzero(prune(cost, weights, "obd", 1)[1] == 0) == [least]


def test_the_pruning_path_is_scored_by_fpe():
    fitted = NetworkRegressor(method="ml", pruning="obs", selection="fpe", **OPTIONS).fit(X, Y)
    path = fitted.pruning_path_
    assert path["n_weights"].tolist() == [5, 4, 3, 2, 1]
    for size, weights, score in zip(path["n_weights"], path["weights"], path["score"], strict=True):
        error = np.mean(sm.OLS(Y, DESIGN[:, weights != 0]).fit().resid ** 2)
        assert score == pytest.approx(error * (40 + size) / (40 - size))
    assert np.count_nonzero(coefficients(fitted)) == path["n_weights"][path["score"].argmin()]


def test_lyngby_chooses_a_decay_and_prunes():
    X, y = make_neal_regression(1200, random_state=0)
    fitted = NetworkRegressor(8, method="map", prior="lyngby", random_state=0).fit(X[:200], y[:200])
    assert fitted.weight_decay_ <= 0.1
    path = fitted.pruning_path_
    assert path["n_weights"].tolist() == [*range(25, 0, -1)]
    assert np.count_nonzero(path["weights"], axis=1).tolist() == path["n_weights"].tolist()
    assert path["score"][path["chosen"]] == pytest.approx(path["score"].min())
    assert path["training_loss"][5] < 1.2 * path["training_loss"][0] < path["training_loss"][-1]
    assert np.median(np.abs(fitted.predict(X[200:]) - y[200:])) < 0.085  # the noise alone: 0.067


def test_ml_names_a_separating_input():
    inputs = np.column_stack([X[:, :2], (LABELS > 0) & (np.arange(40) < 12)])
    with pytest.warns(ConvergenceWarning, match="separated by 'x2',"):
        NetworkClassifier(0, method="ml").fit(inputs, LABELS > 0)


def test_an_unfinished_or_saturated_fit_warns():
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        NetworkRegressor(3, method="map", weight_decay=0.1, max_iter=2).fit(X, Y)
    with pytest.warns(ConvergenceWarning, match="as many weights"):
        NetworkRegressor(0, method="ml").fit(X[:5], Y[:5])
