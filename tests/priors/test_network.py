import math

import numpy as np
import pytest
from sklearn.base import clone

from leapnet._network.layers import Layout, split_layers
from leapnet._network.prior.hierarchy import network_parameters
from leapnet.priors import Gamma, NetworkPrior, WeightPrior


def mean_precisions(prior, sizes):
    grouped = network_parameters(prior, Layout(sizes), 1)
    return split_layers(grouped.weight_precisions(grouped.hyperprior.typical()), sizes)


@pytest.mark.parametrize(
    ("notation", "fields"),
    [
        ("100", (100, None, None, None, False)),
        ("x0.05:0.5:1", (0.05, 0.5, 1, None, True)),
        ("0.2::3", (0.2, None, 3, None, False)),
        ("1:2::4", (1, 2, None, 4, False)),
    ],
)
def test_notation(notation, fields):
    assert WeightPrior.parse(notation).get_params() == WeightPrior(*fields).get_params()


@pytest.mark.parametrize("notation", ["", "x", ":1", "1:2:3:4:5", "-1", "1:0", "nan", "inf:1", "a"])
def test_bad_notation_is_refused(notation):
    with pytest.raises(ValueError, match=repr(notation)):
        WeightPrior.parse(notation)


@pytest.mark.parametrize(
    ("notation", "units", "factor"),
    [
        ("x1:0.5", 8, 8),
        ("x1:0.5:3", 8, 24),
        ("x1:0.5:2", 8, 8 * math.log(8)),
        ("x1:0.5:2", 2, 2),
        ("x1:0.5:1", 8, 64),
        ("x1:0.5:1:4", 8, 16),
    ],
)
def test_width_scaling_follows_the_lowest_alpha(notation, units, factor):
    layers = mean_precisions(NetworkPrior(output_weights=notation), (1, units, 1))
    np.testing.assert_allclose(layers[1][:-1], factor)


def test_neal_preset():
    prior = NetworkPrior.preset("neal")
    first, last = mean_precisions(prior, (2, 8, 1))
    np.testing.assert_allclose(first, 400)
    np.testing.assert_allclose(last[:, 0], [3200] * 8 + [1e-4])
    assert network_parameters(prior, Layout((2, 8, 1)), 1).hyperprior.shape.tolist() == [
        0.25,
        0.25,
        0.25,
        math.inf,
    ]
    noise = network_parameters(prior, Layout((2, 8, 1)), 1).noise
    np.testing.assert_allclose([noise.shape[0], noise.mean[0]], [0.25, 400])


def test_three_levels_form_a_tree():
    sizes = (3, 2, 1)
    grouped = network_parameters(NetworkPrior(input_weights="0.5:1:2:3"), Layout(sizes), 1)
    names = {named.name: named.index for named in grouped.precisions}
    top, units, each = (names[f"input_weights_{n}precision"] for n in ("", "unit_", "weight_"))
    assert grouped.hyperprior.parent[top] == -1 and (grouped.hyperprior.parent[units] == top).all()
    assert (grouped.hyperprior.parent[each] == units[:, None]).all()
    assert (split_layers(grouped.group, sizes)[0][:-1] == each).all()
    assert [grouped.hyperprior.shape[n].max() for n in (top, units, each)] == [0.5, 1, 1.5]
    assert (grouped.hyperprior.parent < np.arange(len(grouped.hyperprior.parent))).all()


def test_tied_layers_share_a_precision_and_gamma_keeps_its_parameters():
    sizes = (2, 3, 3, 1)
    prior = NetworkPrior.preset("lyngby").set_params(input_weights=Gamma(3, 0.5))
    grouped = network_parameters(prior, Layout(sizes), 1)
    assert all((layer[:-1] == 0).all() for layer in split_layers(grouped.group, sizes))
    np.testing.assert_allclose([grouped.hyperprior.shape[0], grouped.hyperprior.mean[0]], [3, 6])


def test_nested_parameters_can_be_set():
    prior = clone(NetworkPrior(input_weights=WeightPrior(1.0))).set_params(input_weights__width=0.5)
    np.testing.assert_allclose(mean_precisions(prior, (2, 1))[0][:-1], 4)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"hidden_biases": "x1"}, "no source units"),
        ({"output_weights": "tied"}, "single precision"),
        ({"noise": "1:1:1"}, "at most one alpha"),
        ({"noise": [1.0]}, "2 real targets"),
        ({"noise": 1.0, "full_noise": True}, "one alpha for all"),
        ({"input_weights": "x1:1:0.001"}, "overflows"),
        ({"input_weights": None}, "must be a WeightPrior"),
    ],
)
def test_impossible_priors_are_refused(parts, message):
    prior = NetworkPrior(**parts)
    with pytest.raises((ValueError, TypeError), match=message):
        network_parameters(prior, Layout((4, 3, 2)), 2)
