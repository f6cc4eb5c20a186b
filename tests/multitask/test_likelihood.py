from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leapnet._multitask.fitting.starts import random_start
from leapnet._multitask.likelihood import marginal as passes
from tests.multitask.dense import build_model, joint, log_density, simulate


def every_form(test):
    for name in ("tanh", "intercept", "occasions", "free_mean"):
        test = pytest.mark.parametrize(name, [False, True], ids=[f"no_{name}", name])(test)
    return test


def setup(**form):
    """Return weighted rows as a model and as the repeated rows they stand for."""
    data, rng = simulate(8, 5), np.random.default_rng(1)
    weight = rng.integers(1, 3, len(data.y))
    model = build_model(data, weight=weight.astype(float), **form)
    likelihood = model.likelihood(1)
    repeated = data.take(np.repeat(np.arange(len(weight)), weight))
    return model, likelihood, random_start(likelihood, 2, rng), repeated


@every_form
@pytest.mark.parametrize("singular", [False, True])
def test_cost_is_that_of_a_dense_gaussian(tanh, intercept, occasions, free_mean, singular):
    model, likelihood, shared, data = setup(
        tanh=tanh, intercept=intercept, occasions=occasions, free_mean=free_mean
    )
    if singular:
        shared.prior[:, 0] = 0
    inputs = model.basis[0] + data.X @ model.basis[1:]
    features = (
        np.tanh(shared.units[0] + inputs @ shared.units[1:]) if tanh else inputs @ shared.units
    )
    if intercept:
        features = np.column_stack([np.ones(len(features)), features])
    cov = shared.root @ shared.root.T
    dense = joint(features, shared.mean, cov, shared.noise, shared.occasion_sd**2, data)
    assert (shared.occasion_sd > 0, len(shared.direct)) == (occasions, 3 * free_mean)
    target = data.y - inputs[:, : len(shared.direct)] @ shared.direct
    assert likelihood.evaluate(shared).cost == pytest.approx(-log_density(target, *dense), abs=1e-9)


@every_form
def test_gradient_matches_finite_differences(tanh, intercept, occasions, free_mean):
    _, likelihood, shared, _ = setup(
        tanh=tanh, intercept=intercept, occasions=occasions, free_mean=free_mean
    )
    gradient = likelihood.evaluate(shared).gradient
    for name in ("units", "prior", "noise", "occasion_sd", "direct"):
        value = np.asarray(getattr(shared, name))
        for index in np.ndindex(value.shape):
            step = np.zeros_like(value)
            step[index] = 1e-6
            up, down = (
                likelihood.evaluate(replace(shared, **{name: value + s})).cost
                for s in (step, -step)
            )
            exact = np.asarray(getattr(gradient, name))[index]
            assert exact == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
def test_whitened_tasks_shrink_to_stand_ins_with_the_same_likelihood(intercept):
    data = simulate(400, 6)
    model = build_model(data, whiten=True, intercept=intercept)
    general, pooled = model.likelihood(1), model.likelihood(1, pool=True)
    assert pooled.rows.n_tasks < 0.7 * general.rows.n_tasks
    assert pooled.multiplicity.sum() == pytest.approx(400)
    shared = random_start(general, 2, np.random.default_rng(0))
    slow, fast = general.evaluate(shared), pooled.evaluate(shared)
    assert fast.cost == pytest.approx(slow.cost, rel=1e-12)
    assert_allclose(fast.gradient.units, slow.gradient.units, atol=1e-7)
    assert_allclose(fast.gradient.prior, slow.gradient.prior, atol=1e-7)
    assert_allclose(pooled.mean_covariance(shared), general.mean_covariance(shared), atol=1e-12)


def test_the_size_of_the_whitened_problem_does_not_grow_with_the_tasks():
    def size(n_tasks):
        model = build_model(simulate(n_tasks, 12, equal=True), whiten=True)
        return len(model.likelihood(1, pool=True).rows.values)

    assert size(50) == size(2000) == 50


def test_the_occasions_matrix_is_inverted_alike_in_panels(monkeypatch):
    root = np.random.default_rng(0).normal(size=(23, 23))
    matrix = np.eye(23) + root @ root.T
    monkeypatch.setattr(passes, "_LONGEST_CALL", 2 * 23**2 * 5)
    monkeypatch.setattr(np.linalg, "eigh", None)  # the way out if a panel fails
    inverse, log_det = passes._invert_above_identity(matrix)
    assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-12)
    assert log_det == pytest.approx(np.linalg.slogdet(matrix)[1])


def test_designs_that_differ_are_not_pooled():
    data = simulate(60, 6, 2, equal=True)
    order = np.argsort(data.task, kind="stable")
    data = data.take(order)
    # A shift of each task's inputs leaves the last diagonal entry of its triangle as it is.
    data = data._replace(X=np.tile(data.X[:6], (60, 1)) + data.task[:, None])
    assert build_model(data).likelihood(1, pool=True).rows.n_tasks == 60
