"""Posteriors on the defaults, against stored figures of lme4 1.1.31 (ML), ordinal and glmmTMB."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from leapnet import Regression
from leapnet.priors import HalfT, Normal
from tests.regression.fits import fitted, quick, simulated, table

pytestmark = pytest.mark.filterwarnings("error")

# Estimates with their standard errors, and estimates alone.
REFERENCES = {
    "sleepstudy": (
        {"(Intercept)": (251.405, 6.632), "Days": (10.467, 1.502)},
        {"sd(Subject)": 23.78, "sd(Days | Subject)": 5.717, "cor(1, Days | Subject)": 0.081}
        | {"sigma": 25.59},
    ),
    "pastes": ({}, {"sd(batch)": 1.095, "sd(batch:cask)": 2.904, "sigma": 0.823}),
    "penicillin": ({}, {"sd(plate)": 0.846, "sd(sample)": 1.771, "sigma": 0.550}),
    "cbpp": (
        {"period=2": (-0.992, 0.303)},
        {"period=3": -1.128, "period=4": -1.580, "sd(herd)": 0.642},
    ),
    "contraception": (
        {"urban=Y": (0.774, 0.164)},
        {"sd(district)": 0.620, "sd(urban=Y | district)": 0.736}
        | {"cor(1, urban=Y | district)": -0.79},
    ),
    # By quadrature. glmer's default gives -2.51 and 4.56.
    "toenail": ({"(Intercept)": (-1.618, 0.434), "time": (-0.391, 0.044)}, {"sd(patientID)": 4.01}),
    "grouseticks": (
        {"YEAR=96": (1.180, 0.238), "cHEIGHT": (-0.0238, 0.0034)},
        {"sd(LOCATION)": 0.529, "sd(BROOD)": 0.750, "sd(INDEX)": 0.542},
    ),
    "owls": ({"FoodTreatment=Satiated": (-0.673, 0.111)}, {"sd(Nest)": 0.351, "dispersion": 0.841}),
    "wine": (
        {"temp=warm": (3.063, 0.595), "contact=yes": (1.835, 0.513)},
        {"1|2": -1.62, "2|3": 1.51, "3|4": 4.23, "4|5": 6.09, "sd(judge)": 1.13},
    ),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_the_posterior_lies_near_the_point_estimate(name):
    summary, (with_errors, alone) = fitted(name).summary(), REFERENCES[name]
    for row, (estimate, error) in with_errors.items():
        assert abs(summary[row, "coef"] - estimate) < 0.5 * error, row
        assert 0.85 * error < summary[row, "sd"] < 1.35 * error, row
    for row, estimate in alone.items():
        assert abs(summary[row, "coef"] - estimate) < summary[row, "sd"], row
    assert fitted(name).convergence_.converged and summary["ess_bulk"].min() >= 400
    assert summary["r_hat"].max() < 1.01 and fitted(name).posterior_.n_draws >= 1000


def test_group_effects_are_lme4s():
    effects = fitted("sleepstudy").group_effects()
    ranef = {"308": 2.26, "309": -40.40, "337": 34.89, "Days | 308": 9.20, "Days | 335": -10.75}
    for row, estimate in ranef.items():
        assert abs(effects[row, "coef"] - estimate) < 0.3 * effects[row, "sd"], row
    slopes = fitted("sleepstudy").group_effects("(0 + Days | Subject)")
    assert len(effects) == 36 and slopes["308", "coef"] == effects["Days | 308", "coef"]
    assert fitted("pastes").group_effects("batch:cask").index[:2] == ["A:a", "A:b"]
    with pytest.raises(ValueError, match="one of 'batch', 'batch:cask'"):
        fitted("pastes").group_effects()


@pytest.mark.parametrize(
    "formula", ["y ~ x * arm", "y ~ 0 + arm + x", "y ~ 0 + x", "log(y) ~ x", "y ~ 1"]
)
def test_without_groups_it_is_least_squares(formula):
    frame = simulated("gaussian").assign(y=lambda frame: frame.y + 1000)
    summary = Regression(formula, n_draws=500, random_state=0).fit(frame).summary()
    ols = smf.ols(formula.replace("log", "np.log"), frame).fit()
    order, ours = np.argsort(ols.params.to_numpy()), np.argsort(summary["coef"][:-1])
    errors = ols.bse.to_numpy()[order]
    assert (np.abs(summary["coef"][ours] - ols.params.to_numpy()[order]) < 0.15 * errors).all()
    np.testing.assert_allclose(summary["sd"][ours], errors, rtol=0.12)
    assert summary["sigma", "coef"] == pytest.approx(ols.scale**0.5, rel=0.02)


def test_priors_and_offsets_are_in_the_targets_units():
    frame = simulated("gaussian").assign(base=lambda frame: 500 * frame.x**2)
    prior = {"x": Normal(40, 0.01), "(1 | g)": HalfT(30, 0.01)}
    model = Regression("y ~ x + (1 | g)", prior=prior, random_state=0)
    summary = model.fit(frame).summary()
    assert summary["x", "coef"] == pytest.approx(40, abs=0.005)
    assert summary["x", "sd"] == pytest.approx(0.01, rel=0.15)
    assert summary["sd(g)", "coef"] == pytest.approx(0.0082, rel=0.15)  # The prior's mean.
    assert "Normal(40, 0.01) for x" in " ".join(summary.notes)

    plain = quick("y ~ x + (1 | g)").fit(frame)
    moved = quick("y ~ x + offset(base) + (1 | g)").fit(frame.assign(y=frame.y + frame.base))
    np.testing.assert_allclose(moved.predict(frame) - frame.base, plain.predict(frame), rtol=1e-5)


def test_weights_and_trials_count_rows():
    herds = table("cbpp")
    formula = "C(period) + (1 | herd)"
    counts = pd.concat(
        [
            herds.assign(y=1, n=herds.incidence),
            herds.assign(y=0, n=herds["size"] - herds.incidence),
        ],
        ignore_index=True,
    )
    weighted = quick(f"y ~ {formula}", "binomial").fit(counts, sample_weight="n")
    repeated = quick(f"y ~ {formula}", "binomial").fit(counts.loc[counts.index.repeat(counts.n)])
    np.testing.assert_allclose(weighted.summary()["coef"], repeated.summary()["coef"], atol=1e-3)
    pairs = np.column_stack([herds.incidence, herds["size"] - herds.incidence])
    np.testing.assert_allclose(
        quick(formula, "binomial").fit(herds, pairs).coef_, repeated.coef_, atol=0.05
    )


def test_exponentiating_changes_only_the_coefficients():
    plain, ratios = fitted("cbpp").summary(), fitted("cbpp").summary(exponentiate=True)
    for column in ("coef", "lower", "upper"):
        np.testing.assert_allclose(ratios[column], [*np.exp(plain[column][:4]), plain[column][4]])
    np.testing.assert_allclose(fitted("cbpp").coef_, plain["coef"][1:4])
    np.testing.assert_allclose(fitted("cbpp").coef_se_, plain["sd"][1:4])
    assert fitted("cbpp").intercept_ == pytest.approx(plain["(Intercept)", "coef"])
    with pytest.raises(ValueError, match=r"fit log\(Reaction\)"):
        fitted("sleepstudy").summary(exponentiate=True)


def test_hard_cases_give_finite_and_wide_posteriors():
    frame = simulated("gaussian", n_groups=2)
    separated = Regression("y ~ x", family="binomial", random_state=0)
    summary = separated.fit(frame.assign(y=frame.x > 3)).summary()
    assert 1 < summary["x", "lower"] < summary["x", "upper"] < 20
    summary = Regression("y ~ x + (1 | g)", random_state=0).fit(frame).summary()
    assert summary["sd(g)", "lower"] < 7 < summary["sd(g)", "upper"] < 200
    summary = Regression("Yield ~ (1 | Batch)", random_state=0).fit(table("dyestuff2")).summary()
    assert summary["sd(Batch)", "lower"] < 0.2  # lme4's is singular.
    # With one row for each group, only the sum of the two variances is known.
    frame = simulated("gaussian").assign(row=range(180))
    draws = Regression("y ~ 1 + (1 | row)", random_state=0).fit(frame).posterior_
    total, sd = np.hypot(draws["sd(row)"], draws["sigma"]), frame.y.std()
    assert total.mean() == pytest.approx(sd, rel=0.03)
    low, high = np.quantile(draws["sd(row)"], [0.025, 0.975])
    assert low < 0.2 * sd and high > 0.9 * sd
