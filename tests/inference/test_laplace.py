import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

from leapnet._approx import optimize
from leapnet._approx.curvature import Curvature
from leapnet._approx.laplace import Group, Penalised, StructuredPrior, fit_laplace
from leapnet._model.factors import GammaFactors


class LeastSquares:
    def __init__(self, X, y):
        self.X, self.y = X, y

    def evaluate(self, w):
        residual = self.X @ w - self.y
        return -stats.norm.logpdf(residual).sum(), self.X.T @ residual

    def curvature(self, w):
        return self.X.T @ self.X

    def diagonal(self, w):
        return self.curvature(w).diagonal()


class Logistic(LeastSquares):
    def evaluate(self, w):
        f = self.X @ w
        return (np.logaddexp(0, f) - self.y * f).sum(), self.X.T @ (expit(f) - self.y)

    def curvature(self, w):
        f = self.X @ w
        return self.X.T * (expit(f) * expit(-f)) @ self.X


@pytest.fixture
def linear():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    return LeastSquares(X, X @ rng.normal(size=6) + rng.normal(size=40))


def smooth_prior():
    difference = np.diff(np.eye(3), axis=0)
    fixed = np.zeros((6, 6))
    fixed[3:, 3:] = 0.1
    groups = [
        Group(np.arange(3), np.eye(3) + 0.5, 3),
        Group(np.arange(3, 6), difference.T @ difference, 2),
    ]
    hyperprior = GammaFactors(np.ones(2), np.full(2, 0.1))
    return StructuredPrior(np.repeat([0.0, 0.7], 3), fixed, groups, hyperprior)


@pytest.mark.parametrize(
    "minimise",
    [
        optimize.newton,
        optimize.levenberg_marquardt,
        optimize.gradient_descent,
        optimize.pseudo_gauss_newton,
        optimize.lbfgs,
    ],
)
def test_minimisers_descend_to_least_squares(linear, minimise):
    result = minimise(linear, np.full(6, 5.0), tolerance=1e-12)
    assert result.converged
    assert (np.diff(result.costs) <= 0).all()
    np.testing.assert_allclose(result.point, np.linalg.lstsq(linear.X, linear.y)[0], atol=1e-5)
    assert not minimise(linear, np.full(6, 5.0), max_iterations=1).converged


def test_newton_names_the_separating_coordinate_but_not_aliased_ones(linear):
    y = (np.random.default_rng(1).random(40) < 0.5).astype(float)
    rare = y * (np.arange(40) < 10)
    cost = Logistic(np.column_stack([linear.X[:, [0, 1, 1]], rare]), y)
    assert optimize.newton(cost, np.zeros(4)).drifting.tolist() == [False, False, False, True]
    assert not optimize.newton(Penalised(cost, np.zeros(4), np.eye(4)), np.zeros(4)).drifting.any()


def test_curvature_mirrors_negative_eigenvalues():
    curvature = Curvature(np.array([[1.0, 2.0], [2.0, 1.0]]))
    assert curvature.indefinite and not curvature.singular
    np.testing.assert_allclose(np.linalg.inv(curvature.inverse), [[2, 1], [1, 2]])
    draws = curvature.draw(np.zeros(2), (40_000,), np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(draws.T), curvature.inverse, atol=0.025)


def test_both_precision_updates_agree_and_give_the_exact_evidence(linear):
    prior = smooth_prior()
    fast, slow = (fit_laplace(linear, prior, np.zeros(6), fast=fast) for fast in (True, False))
    assert fast.converged and slow.converged
    np.testing.assert_allclose(fast.precisions, slow.precisions, rtol=1e-4)
    np.testing.assert_allclose(fast.factors.mean, fast.precisions, rtol=1e-4)
    X, matrix = linear.X, prior.matrix(fast.precisions)
    marginal = stats.multivariate_normal(
        X @ prior.center, np.eye(40) + X @ np.linalg.solve(matrix, X.T)
    )
    assert fast.log_evidence == pytest.approx(marginal.logpdf(linear.y))
    hat = X @ np.linalg.solve(X.T @ X + matrix, X.T)
    assert fast.effective_parameters == pytest.approx(np.trace(hat))


def test_gamma_terms_match_quadrature():
    prior, exact = GammaFactors(np.array([1.5]), np.array([0.3])), stats.gamma(1.5, scale=1 / 0.3)
    integral = integrate.quad(lambda x: exact.pdf(x) * x**2 * np.exp(-1.5 * x), 0, np.inf)[0]
    assert prior.bound(np.array([4.0]), np.array([3.0])) == pytest.approx(np.log(integral))
    assert prior.entropy[0] == pytest.approx(exact.entropy())
