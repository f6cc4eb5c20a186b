import numpy as np
import pytest

from leapnet._network.likelihood.network_kernel import forward
from tests.kernels.twins import finite_differences, network_log_likelihood, network_outputs
from tests.mcmc.targets import network_likelihood

pytestmark = pytest.mark.usefixtures("simd_level")

OUTPUTS = {
    "one target": (1, ()),
    "correlated targets": (3, ()),
    "binary": (0, (2,)),
    "softmax": (0, (5,)),
    "hybrid": (2, (3, 2)),
}


def problem(n_rows, n_inputs, hidden, n_real, n_classes):
    rng = np.random.default_rng(n_rows)
    labels = (rng.random((n_rows, len(n_classes))) * np.array(n_classes)).astype(int)
    weight = np.append(1.5, rng.choice([0, 0.5, 1, 2], n_rows - 1))
    inputs, real = rng.normal(size=(n_rows, n_inputs)), rng.normal(size=(n_rows, n_real))
    data = (inputs, real, labels, n_classes, hidden, weight)
    root = rng.normal(size=(n_real, n_real))
    weights = rng.normal(0, 0.5, network_likelihood(*data).n_weights)
    return data, weights, root @ root.T + np.eye(n_real)


@pytest.mark.parametrize("outputs", OUTPUTS)
@pytest.mark.parametrize(
    "shape", [(1, 1, (1,)), (17, 0, (2,)), (64, 3, ()), (131, 8, (7,)), (300, 2, (6, 1, 5))]
)
def test_matches_the_twin_and_its_finite_differences(shape, outputs):
    data, weights, noise = problem(*shape, *OUTPUTS[outputs])

    def twin(point):
        return network_log_likelihood(point, noise, *data)

    slope = finite_differences(twin, weights)
    for dtype, tolerance in [("float64", 1e-7), ("float32", 1e-4)]:
        value, gradient = network_likelihood(*data, dtype).evaluate(weights, noise)
        assert value == pytest.approx(twin(weights), rel=1e-12 if dtype == "float64" else 1e-5)
        np.testing.assert_allclose(gradient, slope, atol=tolerance * (1 + abs(slope).max()))


def test_every_width_of_layer_is_cut_into_whole_blocks():
    for width in [*range(1, 23), 32, 64]:
        data, weights, noise = problem(60 + 7 * width, 2, (width, width + 1), 1, ())
        direction = np.random.default_rng(0).normal(size=len(weights))
        below, above = (
            network_log_likelihood(weights + step * direction, noise, *data)
            for step in (-1e-7, 1e-7)
        )
        for dtype, tolerance in [("float64", 1e-7), ("float32", 1e-4)]:
            _, gradient = network_likelihood(*data, dtype).evaluate(weights, noise)
            error = gradient @ direction - (above - below) / 2e-7
            assert abs(error) < tolerance * np.linalg.norm(gradient), (width, dtype)


@pytest.mark.parametrize("outputs", ["binary", "softmax"])
def test_saturated_outputs_stay_finite(outputs):
    data, weights, noise = problem(20, 2, (3,), *OUTPUTS[outputs])
    value, gradient = network_likelihood(*data).evaluate(1e4 * weights)
    assert value == pytest.approx(network_log_likelihood(1e4 * weights, noise, *data))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_blocks_give_equal_bits_on_any_number_of_threads(dtype):
    data, weights, noise = problem(9001, 5, (13,), *OUTPUTS["hybrid"])
    likelihood = network_likelihood(*data, dtype)
    assert likelihood.n_blocks > 1
    value, gradient = likelihood.evaluate(weights, noise)
    assert value == pytest.approx(network_log_likelihood(weights, noise, *data), rel=1e-6)
    for n_threads in (2, 3):
        threaded = likelihood.evaluate(weights, noise, n_threads)
        assert threaded[0] == value
        np.testing.assert_array_equal(threaded[1], gradient)


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(50, 2), (20011, 40)], ids=["cached", "streamed"])
def test_batches_add_up_to_the_whole(n_rows, n_inputs):
    data, weights, noise = problem(n_rows, n_inputs, (4,), *OUTPUTS["hybrid"])
    whole = network_likelihood(*data)
    values, gradients = zip(*(b.evaluate(weights, noise) for b in whole.split(4)), strict=True)
    assert sum(values) == pytest.approx(whole.evaluate(weights, noise)[0])
    np.testing.assert_allclose(sum(gradients), whole.evaluate(weights, noise)[1])


@pytest.mark.parametrize("n_rows", [0, 1, 64, 1000, 180001])
def test_forward_matches_the_twin(n_rows):
    rng, sizes = np.random.default_rng(0), (3, 11, 4, 2)
    weights, inputs = rng.normal(size=(5, 102)), rng.normal(size=(n_rows, 3))
    expected = [network_outputs(draw, inputs, sizes) for draw in weights]
    np.testing.assert_allclose(forward(weights, inputs, sizes, 2), expected, atol=1e-13)


def test_labels_out_of_range_are_refused():
    with pytest.raises(ValueError, match="labels must count"):
        network_likelihood([[0.0]], np.zeros((1, 0)), [[3]], [3], (2,), None)
