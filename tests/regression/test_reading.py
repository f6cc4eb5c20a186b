"""What each family takes as its target, and what is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from leapnet.exceptions import DataWarning
from leapnet.priors import HalfT, Normal
from tests.regression.fits import quick, simulated

pytestmark = pytest.mark.filterwarnings("error")

FRAME = simulated("poisson", n_groups=6, size=10).assign(
    word=np.tile(["low", "mid", "high"], 20), n=30, same=2.5, gap=lambda f: f.x.where(f.x > 2)
)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("arm ~ x", "gaussian", "holds labels.*family='binomial'"),
        ("same ~ x", "gaussian", "2.5 in all 60"),
        ("gap ~ arm", "gaussian", "'gap' is missing"),
        ("y ~ gap", "gaussian", "missing values"),
        ("Y ~ x", "gaussian", "needs 'Y', but X has 'y'"),
        ("x", "gaussian", "target y is None"),
        ("y ~ y + x", "gaussian", "'y'"),
        ("log(y) ~ x", "gaussian", "needs positive values"),
        ("log(x) ~ arm", "poisson", r"cannot take log\(x\)"),
        ("cbind(y, n - y) ~ x", "gaussian", "Use family='binomial'"),
        ("cbind(y, 1 - y) ~ x", "binomial", "failures in .* is negative"),
        ("cbind(x, n - x) ~ arm", "binomial", "successes in .* must hold counts"),
        ("cbind(0 * y, 0 * n) ~ x", "binomial", "no trials"),
        ("y ~ x", "binomial", r"write cbind\(successes, failures\)"),
        ("word ~ x", "binomial", "family='ordinal'"),
        ("x ~ arm", "poisson", r"offset\(log\(exposure\)\)"),
        ("word ~ x", "ordinal", "no stated order"),
        ("x ~ arm", "ordinal", "has fractions"),
        ("n ~ x", "ordinal", "2 to 100 levels"),
        ("y ~ 0 + x", "ordinal", "no intercept to remove"),
        ("y ~ 0", "poisson", "nothing to estimate"),
        ("y ~ tv(x)", "poisson", "baseline hazard"),
        ("y ~ x", "gamma", "family must be one of"),
    ],
)
def test_refusals_name_the_cause(formula, family, message):
    with pytest.raises(ValueError, match=message):
        quick(formula, family).fit(FRAME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robust": "yes"}, "robust must be"),
        ({"prior": Normal(0, 1)}, "a dict from the names"),
        ({"prior": {"z": Normal(0, 1)}}, "names the term 'z'"),
        ({"prior": {"x": HalfT(3, 1)}}, "takes a Normal"),
        ({"prior": {"x": Normal(0, -1)}}, "positive"),
        ({"method": "ml"}, "method must be one of"),
        ({"n_draws": 10**12}, "GB"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick("y ~ x", **options).fit(FRAME)


def test_too_many_crossed_groups_are_refused():
    rows = np.arange(40_000)
    frame = {"y": np.sin(rows), "a": rows // 2, "b": rows % 19_999}
    with pytest.raises(ValueError, match="limit"):
        quick("y ~ (1 | a) + (1 | b)").fit(frame)


def test_the_second_label_is_a_success():
    frame = simulated("binomial")
    expected = quick("y ~ x", "binomial").fit(frame).coef_
    words = np.array(["no", "yes"])[frame.y]
    for y in (frame.y > 0, frame.y + 1, words):
        np.testing.assert_allclose(quick("x", "binomial").fit(frame, y).coef_, expected)
    model = quick("y ~ x", "binomial").fit(frame.assign(y=pd.Categorical(words, ["yes", "no"])))
    assert list(model.classes_) == ["yes", "no"] and model.coef_[0] < 0 < expected[0]
    assert "successes (y=no)" in model.summary().notes[0]


def test_ordered_labels():
    frame, order = simulated("ordinal"), ["none", "mild", "bad", "awful"]
    words = np.array(order)[np.searchsorted([1, 2, 4, 7], frame.y)]
    numbers = quick("y ~ x", "ordinal").fit(frame)
    for rows in (
        frame.assign(y=pd.Categorical(words, order, ordered=True)),
        pl.DataFrame({"x": frame.x.to_numpy(), "y": pl.Series(words, dtype=pl.Enum(order))}),
    ):
        model = quick("y ~ x", "ordinal").fit(rows)
        assert model.summary().index == ["x", "none|mild", "mild|bad", "bad|awful"]
        np.testing.assert_allclose(model.log_predictive(rows), numbers.log_predictive(frame))
        np.testing.assert_allclose(model.predict(rows), model.predict_proba(rows) @ [1, 2, 3, 4])
    with pytest.raises(ValueError, match="no stated order"):
        quick("y ~ x", "ordinal").fit(frame.assign(y=pd.Categorical(words)))


def test_y_beside_a_left_side_must_repeat_it():
    model = quick("y ~ x").fit(FRAME, FRAME.y)
    assert model.score(FRAME) == model.score(FRAME[["x"]], FRAME.y)
    assert quick(".").fit(FRAME[["y", "x"]], "y").input_names_ == ("x",)
    with pytest.raises(ValueError, match="y differs"):
        model.fit(FRAME, FRAME.n)


def test_rows_of_weight_zero_may_hold_anything():
    counted = FRAME.gap.notna()
    weighted = quick("gap ~ arm + (1 | g)").fit(FRAME, sample_weight=1 * counted)
    np.testing.assert_allclose(weighted.coef_, quick(weighted.formula).fit(FRAME[counted]).coef_)


def test_counts_that_vary_too_much_are_reported():
    frame = simulated("negative_binomial")
    with pytest.warns(DataWarning, match="negative_binomial"):
        model = quick("y ~ x + arm + (1 | g)", "poisson").fit(frame)
    assert "too narrow" in model.summary().notes[1]
    quick("y ~ x + arm + (1 | g)", "poisson").fit(simulated("poisson"))


def test_an_exposure_in_place_of_its_log_is_refused():
    frame = simulated("poisson").assign(t=lambda frame: 1 + frame.index % 7)
    frame["y"] = np.random.default_rng(0).poisson(frame.t)
    with pytest.raises(ValueError, match="pass its log"):
        quick("y ~ x + offset(t)", "negative_binomial").fit(frame)
    assert abs(quick("y ~ offset(log(t))", "poisson").fit(frame).intercept_) < 0.12


def test_the_summary_tells_its_rows_and_priors_apart():
    summary = quick("y ~ sigma").fit(FRAME.assign(sigma=FRAME.x)).summary()
    assert summary.index == ["(Intercept)", "`sigma`", "sigma"]
    assert "shrunk" not in str(summary)
    assert "shrunk" in str(quick("y ~ arm + ridge(x + word)").fit(FRAME).summary())


def test_an_outcome_that_a_dot_sweeps_in_is_refused():
    with pytest.raises(ValueError, match="outcome is among the inputs"):
        quick("x ~ .").fit(FRAME[["x", "y"]].assign(copy=2 * FRAME.x))
