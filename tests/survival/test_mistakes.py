"""Mistakes that reach a survival model by its own routes: offsets, and copies of the time."""

import numpy as np
import pytest

from leapnet import SurvivalNetwork
from tests.survival.trials import EXACT, trial

TABLE = trial(200)


def fit(formula, table, trust=None, **outcome):
    return SurvivalNetwork(formula=formula, method="map", trust=trust).fit(table, **EXACT | outcome)


@pytest.mark.parametrize("term", ["offset(x)", "offset(log(x))"])
def test_a_code_for_missing_in_an_offset_is_refused(term):
    with pytest.raises(ValueError, match=r"999.*trust='x'"):
        fit(f"sex + {term}", TABLE.assign(x=TABLE.dose.where(TABLE.index > 3, 999)))


def test_an_offset_that_is_no_log_is_refused_unless_meant():
    with pytest.raises(ValueError, match=r"offset\(log\(age\)\)"):
        fit("sex + offset(age)", TABLE)
    assert np.isfinite(fit("sex + offset(age)", TABLE, trust="offset").coef_).all()


@pytest.mark.parametrize(("unit", "digits"), [(0.7, 0), (12, 2)])
def test_a_rounded_copy_of_the_time_is_refused(unit, digits):
    with pytest.raises(ValueError, match="outcome is among the inputs, as 'x'"):
        fit("sex + x", TABLE.assign(x=(TABLE.time / unit).round(digits)))


def test_an_input_that_truly_follows_the_time_is_fitted():
    on_age = TABLE.assign(time=TABLE.age + TABLE.time / 100, born=TABLE.age)
    assert np.isfinite(fit("sex + born", on_age, entry="age").coef_).all()
    last = TABLE.index == TABLE.time.idxmax()
    fit("sex + x", TABLE.assign(time=TABLE.time * (1 + 99 * last), x=1.0 * last))
