import tracemalloc
from functools import partial

import numpy as np

from leapnet._memory import row_blocks
from leapnet._network.likelihood import jacobian
from leapnet._network.likelihood.jacobian import Linearisation, gauss_newton, gauss_newton_diagonal
from leapnet._network.likelihood.network_kernel import forward
from tests.network.cases import differences, hybrid_case


def test_jacobian_matches_differences_of_the_kernel():
    model, weights, _ = hybrid_case()
    expected = differences(lambda w: forward(w[None], model.inputs, model.sizes)[0].T, weights)
    jacobian = Linearisation(weights, model.inputs, model.layout).jacobian()
    np.testing.assert_allclose(jacobian, expected, atol=1e-8)


def test_gauss_newton_is_the_hessian_of_a_linear_model():
    model, weights, noise = hybrid_case(hidden=())
    likelihood = model.likelihood()
    hessian = -differences(lambda w: likelihood.evaluate(w, noise)[1], weights)
    np.testing.assert_allclose(gauss_newton(model, weights, noise), hessian, atol=1e-6)


def test_blocks_and_diagonal_agree_with_the_whole(monkeypatch):
    model, weights, noise = hybrid_case()
    whole = gauss_newton(model, weights, noise)
    monkeypatch.setattr(jacobian, "row_blocks", partial(row_blocks, size=1))
    np.testing.assert_allclose(gauss_newton(model, weights, noise), whole, atol=1e-10)
    np.testing.assert_allclose(gauss_newton_diagonal(model, weights, noise), whole.diagonal())


def test_the_whole_jacobian_is_never_held():
    model, weights, noise = hybrid_case(n_rows=40_000)
    tracemalloc.start()
    gauss_newton(model, weights, noise)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 40_000 * 6 * len(weights) / 5
