import numpy as np
import pandas as pd
import pytest

from leapnet._data.features import Encoding

LABELS = np.repeat(list("abcde"), [3, 20, 7, 7, 13])


def encoded(labels):
    X = pd.DataFrame({"x": np.arange(50.0) % 7, "g": labels})
    encoding, inputs = Encoding.fit(X)
    return encoding, encoding.contrasts(inputs, np.ones(50)), inputs


@pytest.mark.parametrize("order", ["edcba", "cadbe"])
def test_the_order_of_the_levels_changes_no_input(order):
    _, contrasts, inputs = encoded(LABELS)
    _, other, other_inputs = encoded(pd.Categorical(LABELS, list(order)))
    np.testing.assert_allclose(contrasts.inputs(inputs), other.inputs(other_inputs), atol=1e-12)


def test_any_two_levels_are_equally_far_apart_and_variances_average_one():
    _, contrasts, inputs = encoded(LABELS)
    mapped = contrasts.inputs(inputs)[:, 1:]
    levels = mapped[np.unique(LABELS, return_index=True)[1]]
    distances = np.linalg.norm(levels[:, None] - levels, axis=2)[np.triu_indices(5, 1)]
    np.testing.assert_allclose(distances, distances[0])
    np.testing.assert_allclose(mapped.var(axis=0).mean(), 1)


def test_the_maps_agree_with_each_other():
    _, contrasts, inputs = encoded(LABELS)
    weights = np.random.default_rng(0).normal(size=(3, 5))
    mapped, coefficients = contrasts.inputs(inputs), contrasts.coefficients(weights)
    np.testing.assert_allclose(mapped @ weights.T, inputs @ coefficients.T, atol=1e-12)
    np.testing.assert_allclose(contrasts.indicators(mapped), inputs, atol=1e-12)
    np.testing.assert_allclose(contrasts.weights(coefficients), weights, atol=1e-12)
