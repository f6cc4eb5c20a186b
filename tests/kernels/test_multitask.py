import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from leapnet._multitask.likelihood.task_kernel import TaskKernel
from leapnet._multitask.likelihood.task_rows import compress, cross_products


def random_rows(sizes, n_inputs, rng):
    rows = rng.normal(size=(sum(sizes), n_inputs + 1))
    rows[:, 0] = rng.uniform(0.5, 2, len(rows))
    return rows, np.concatenate([[0], np.cumsum(sizes)])


def check_against_twin(sizes, n_inputs, n_latent, n_units):
    rng = np.random.default_rng(0)
    rows, starts = random_rows(sizes, n_inputs, rng)
    design, units, target = rows[:, :-1], None, rows[:, -1]
    if n_units:
        units = rng.normal(size=(n_inputs, 1 + n_units))
        constant, target = rows[:, :1], target - design @ units[:, 0]
        design = np.hstack([constant, constant * np.tanh(design @ units[:, 1:] / constant)])
    loadings, noise = rng.normal(size=(design.shape[1], n_latent + 1)), 0.7
    counts = rng.uniform(1, 3, len(sizes))
    kernel = TaskKernel(rows, starts, counts)
    totals = kernel.gradient(loadings, noise, units)[0]
    means, covs, residual, explained = kernel.posterior(loadings, noise, units)

    expected = np.zeros(4)
    for task, part in enumerate(map(slice, starts[:-1], starts[1:])):
        U, gap = design[part] @ loadings[:, :-1], target[part] - design[part] @ loadings[:, -1]
        precision = np.linalg.inv(noise * np.eye(len(U)) + U @ U.T)
        z, cov = U.T @ precision @ gap, np.eye(n_latent) - U.T @ precision @ U
        e, B = gap - U @ z, explained[part]
        assert_allclose(means[task], z, atol=1e-10)
        assert_allclose(covs[task], cov, atol=1e-10)
        assert_allclose(residual[part], e, atol=1e-10)
        assert_allclose(np.eye(len(U)) / noise - B @ B.T, precision, atol=1e-10)
        terms = [-np.linalg.slogdet(cov)[1], e @ e, z @ z, np.trace(U @ cov @ U.T)]
        expected += counts[task] * np.array(terms)
    assert_allclose(totals, expected, rtol=1e-9)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.integers(1, 9),
    st.integers(1, 9),
    st.integers(0, 5),
)
def test_passes_match_numpy_at_any_shape(sizes, n_inputs, n_latent, n_units):
    check_against_twin(sizes, n_inputs, n_latent, n_units)


def test_tanh_units_match_numpy_at_every_simd_level(simd_level):
    check_against_twin([1, 7, 20], 3, 4, 5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(1, 6), st.booleans())
def test_compression_keeps_cross_products(sizes, n_inputs, degenerate):
    rng = np.random.default_rng(1)
    rows, starts = random_rows(sizes, n_inputs, rng)
    if degenerate:
        rows[:, -1] = rows[:, 0]
        rows[:, n_inputs // 2] = 0
    order = rng.permutation(len(rows))
    short, short_starts = compress(rows, order, starts)
    assert_array_equal(np.diff(short_starts), np.minimum(sizes, n_inputs + 1))
    products = cross_products(short, short[:, 1:], short_starts)
    for task in range(len(sizes)):
        full = rows[order[starts[task] : starts[task + 1]]]
        triangle = short[short_starts[task] : short_starts[task + 1]]
        assert_allclose(triangle.T @ triangle, full.T @ full, atol=1e-12)
        assert_allclose(products[task], full.T @ full[:, 1:], atol=1e-12)
        assert not np.tril(triangle, -1).any()


def test_bits_do_not_depend_on_threads():
    rng = np.random.default_rng(2)
    rows, starts = random_rows(rng.integers(1, 30, 900), 4, rng)
    occasion = rng.integers(7, size=len(rows))
    kernel = TaskKernel(rows, starts, np.ones(900), occasion, rows[:, 0], 7)
    arguments = (rng.normal(size=(3, 4)), 0.5, rng.normal(size=(4, 3)), (np.ones(7), np.eye(7)))

    def everything(n_threads):
        posterior = kernel.posterior(*arguments, n_threads)
        return [
            *kernel.gradient(*arguments, n_threads),
            *posterior,
            kernel.occasion_products(posterior[3], n_threads),
            *compress(rows, np.arange(len(rows)), starts, n_threads),
        ]

    for n_threads in (2, 5):
        for ours, serial in zip(everything(n_threads), everything(1), strict=True):
            assert_array_equal(ours, serial)


ROWS, STARTS, ONES = np.ones((4, 3)), np.array([0, 1, 4]), np.ones(2)
PLAIN = TaskKernel(ROWS, STARTS, ONES)
COUPLED = TaskKernel(ROWS, STARTS, ONES, [0, 1, 0, 1], np.ones(4), 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: TaskKernel(ROWS, [0, 5], ONES[:1]),
        lambda: TaskKernel(ROWS, [0, 5, 4], ONES),
        lambda: TaskKernel(ROWS, [], ONES),
        lambda: TaskKernel(ROWS, STARTS, np.ones(3)),
        lambda: TaskKernel(ROWS[:0], [0, 0], ONES[:1]),
        lambda: TaskKernel(ROWS, STARTS, ONES, [0, 1, 2, 0], np.ones(4), 2),
        lambda: TaskKernel(ROWS, STARTS, ONES, [0, 1, 1, 0], np.ones(3), 2),
        lambda: PLAIN.gradient(np.ones((3, 2)), 1.0),
        lambda: PLAIN.posterior(np.ones((2, 1)), 1.0),
        lambda: PLAIN.gradient(np.ones((2, 2)), 1.0, np.ones((3, 1))),
        lambda: PLAIN.gradient(np.ones((2, 2)), 1.0, None, (ONES, np.eye(2))),
        lambda: PLAIN.occasion_products(np.ones((4, 1))),
        lambda: COUPLED.gradient(np.ones((2, 2)), 1.0, None, (ONES, np.eye(3))),
        lambda: COUPLED.occasion_products(np.ones((3, 1))),
        lambda: compress(ROWS, [0, 1, 2, 4], STARTS),
        lambda: compress(ROWS, [0, 1, 2], STARTS),
        lambda: cross_products(ROWS, ROWS[:3], STARTS),
        lambda: cross_products(ROWS, ROWS, [0, 5]),
    ],
)
def test_bad_shapes_and_indices_are_refused(call):
    with pytest.raises(ValueError):
        call()
