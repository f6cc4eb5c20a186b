import numpy as np
import pytest

from leapnet import NetworkRegressor, load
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


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
@pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("is_later_batch", [False, True])
def test_filled_gaps_leave_predictions_but_no_effects(is_later_batch, tmp_path):
    gappy = np.where(np.arange(len(X))[:, None] < 3, np.nan, X)
    model = NetworkRegressor(0, method="smc", n_draws=20, missing="impute", random_state=0)
    assert np.isfinite(model.fit(X, Y).coef_).all()
    (model.partial_fit if is_later_batch else model.fit)(gappy, Y).save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        assert np.isfinite(each.predict(gappy)).all()
        assert not any(hasattr(each, name) for name in ("coef_", "coef_se_", "intercept_"))
        with pytest.raises(ValueError, match=r"biased effects.*x0.*Regression"):
            each.summary()
