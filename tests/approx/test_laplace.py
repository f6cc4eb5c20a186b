from functools import partial

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.optimize import minimize
from scipy.special import expit

from leapnet._approx import optimize
from leapnet._approx.curvature import Curvature
from leapnet._approx.laplace import NewtonSearch, Penalised, fit_laplace
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Parameters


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
    blocks = (
        Block("tied", np.arange(3), penalty=np.array([1.0, 1.0, 2.5])),
        Block(
            "smooth",
            np.arange(3, 6),
            precision=1,
            penalty=np.array([0.0, 1, 3]),
            fixed=np.array([0.3, 0, 0]),
            mean=0.7,
        ),
    )
    return Parameters(blocks, Hyperprior.independent([1, 1], [10, 10]))


@pytest.mark.parametrize(
    "minimise",
    [
        optimize.newton,
        optimize.levenberg_marquardt,
        optimize.gradient_descent,
        optimize.pseudo_gauss_newton,
        optimize.lbfgs,
        partial(optimize.bfgs, curvature=40.0, tolerance=1e-8, max_iterations=100),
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
    ridge = Parameters((Block("all", np.arange(4)),), Hyperprior.independent([1], [1]))
    assert not optimize.newton(Penalised(cost, ridge, np.ones(1)), np.zeros(4)).drifting.any()


def test_curvature_mirrors_negative_eigenvalues():
    curvature = Curvature(np.array([[1.0, 2.0], [2.0, 1.0]]))
    assert curvature.indefinite and not curvature.singular
    np.testing.assert_allclose(np.linalg.inv(curvature.inverse), [[2, 1], [1, 2]])


def test_the_laplace_loop_finds_the_precisions_of_greatest_evidence(linear):
    prior, X = smooth_prior(), linear.X
    search = NewtonSearch(linear, prior, np.zeros(6), 1e-7)
    fit = fit_laplace(prior, search, np.full(2, 10.0), 1e-7, max_rounds=500)

    def log_evidence(precisions):
        matrix = np.diag([1, 1, 2.5, 0, 1, 3] * np.repeat(precisions, 3) + 0.3 * np.eye(6)[3])
        covariance = np.eye(40) + X @ np.linalg.solve(matrix, X.T)
        return stats.multivariate_normal(X @ np.repeat([0, 0.7], 3), covariance).logpdf(linear.y)

    def cost(logs):
        return -log_evidence(np.exp(logs)) - (logs - 0.1 * np.exp(logs)).sum()

    assert fit.converged
    assert fit.log_evidence == pytest.approx(log_evidence(fit.precisions))
    np.testing.assert_allclose(fit.precisions, np.exp(minimize(cost, np.zeros(2)).x), rtol=1e-4)


def test_the_cost_of_a_gamma_factor_matches_quadrature():
    prior, exact = Hyperprior.independent([1.5], [5.0]), stats.gamma(1.5, scale=1 / 0.3)
    integral = integrate.quad(lambda x: exact.pdf(x) * x**2 * np.exp(-1.5 * x), 0, np.inf)[0]
    mean = 3.5 / 1.8
    cost = prior.factor_cost(prior.mean, np.array([4.0]), np.array([3.0]))
    assert 2 * np.log(mean) - 1.5 * mean - cost == pytest.approx(np.log(integral))
