import numpy as np
import pytest

from leapnet import NetworkRegressor
from leapnet.priors import NetworkPrior
from tests.network.linear import X, Y

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")


def words(model, **options):
    return " ".join(str(model.summary(**options)).split())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "on a fixed scale."),
        ({"prior": NetworkPrior("x1:1:2")}, "on a scale learnt for each input."),
        ({"prior": "neal"}, "on a scale learnt for all inputs together."),
        ({"prior": NetworkPrior(input_weights=1.0)}, "on a fixed scale."),
        ({"prior": NetworkPrior(input_weights=np.inf)}, "Prior: flat"),
        ({"method": "map", "weight_decay": 1}, "Prior: weight decay"),
        ({"method": "ml"}, "Prior: none."),
    ],
)
def test_it_states_the_prior_of_the_fit(options, expected):
    model = NetworkRegressor(0, **{"method": "laplace", "n_draws": 10} | options).fit(X, Y)
    assert expected in words(model.set_params(prior="rasmussen"))


def test_it_gives_the_weighted_total_and_the_exact_probability():
    model = NetworkRegressor(0, method="ml")
    assert "40 rows, 5 weights. 99.9% intervals." in words(model.fit(X, Y), prob=0.999)
    assert "40 rows that count as 100," in words(model.fit(X, Y, np.tile([2, 3], 20)))


def test_it_names_rows_that_mixed_worse_than_its_verdict():
    model = NetworkRegressor(0, n_draws=30, n_warmup=50, random_state=0).fit(X, Y)
    assert "not on the table. There, 'output_biases" in words(model)
    assert min(model.extend(1500).summary()["ess_bulk"]) > 200
    assert "mixed slowly" not in words(model)
