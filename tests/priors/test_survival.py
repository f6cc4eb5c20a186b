import numpy as np
import pytest
from sklearn.base import clone

from leapnet.priors import Gamma, SurvivalPrior


def test_changing_one_prior_leaves_the_defaults_alone():
    changed = clone(SurvivalPrior()).set_params(smoothness__rate=5.0)
    SurvivalPrior().set_params(coef_precision__shape=3.0)
    assert (changed.smoothness.rate, changed.coef_precision.rate) == (5.0, 1.5)
    assert SurvivalPrior().coef_precision.get_params() == {"shape": 1.0, "rate": 1.5}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("coef", "lasso"),
        ("coef_precision", 3.0),
        ("smoothness", Gamma(0, 1)),
        ("width", 1e-3),
        ("width", "wide"),
        ("level_mean", np.nan),
        ("level_sd", np.inf),
    ],
)
def test_bad_values_are_refused_by_name(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        SurvivalPrior(**{name: value})._check()
