"""The default priors and curves, on inputs whose sds and ranks say little of them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit
from statsmodels.genmod.families import Binomial

from leapnet import Regression, SurvivalNetwork
from leapnet.priors import Gamma, SurvivalPrior
from tests.regression.fits import quick, simulated

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("log_sd", [1.5, 3])
def test_a_long_tail_does_not_shrink_a_slope(log_sd):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, log_sd, 300)
    frame = pd.DataFrame({"x": x, "y": 1 * (rng.logistic(size=300) < 1.5 * x - 2)})
    plain = smf.glm("y ~ x", frame, family=Binomial()).fit()
    model = Regression("y ~ x", family="binomial", random_state=0).fit(frame)
    assert model.coef_[0] == pytest.approx(plain.params["x"], abs=0.5 * plain.bse["x"])
    assert model.coef_se_[0] == pytest.approx(plain.bse["x"], rel=0.15)


@pytest.mark.parametrize("labels", ["ab", (0, 1), (3, 250)])
def test_one_row_in_a_level_has_the_posterior_of_one_trial(labels):
    frame = {"f": [labels[0]] * 1000 + [labels[1]], "y": [0, 1] * 500 + [0]}
    model = Regression("y ~ f", family="binomial", random_state=0).fit(frame)
    odds = np.linspace(-30, 30, 2001)
    chance = np.average(expit(odds), weights=stats.norm.pdf(odds, 0, 5) * expit(-odds))
    assert model.predict({"f": [labels[1]]})[0] == pytest.approx(chance, abs=0.02)


def test_the_prior_of_cells_ignores_their_sizes():
    cells = pd.DataFrame({"f": [*"aaabbb"], "g": [*"uvwuvw"]})
    frame = cells.loc[cells.index.repeat([400, 30, 7, 90, 200, 1])].reset_index(drop=True)
    model = Regression("y ~ f * g", family="poisson")
    problem = model._read(frame.assign(y=frame.index % 3), None, None)
    effects = problem.rows(cells).rows.inputs @ problem.model.terms.basis
    a, b = effects.reshape(2, 3, -1)
    np.testing.assert_allclose(np.linalg.norm((a - b).mean(axis=0)), 5)
    np.testing.assert_allclose(np.linalg.norm(np.diff((a + b) / 2, axis=0), axis=1), 5)
    np.testing.assert_allclose(np.std(np.linalg.norm(np.diff(a - b, axis=0), axis=1)), 0, atol=1e-9)


def test_a_logarithm_beside_its_column_is_not_shrunk():
    rng = np.random.default_rng(0)
    x = rng.uniform(40, 70, 200)
    frame = pd.DataFrame({"x": x, "y": rng.normal((x - 55) ** 2 / 50)})
    plain = smf.ols("y ~ x + np.log(x)", frame).fit()
    gaps = (quick("y ~ x + log(x)").fit(frame).coef_ - plain.params[1:]) / plain.bse[1:]
    assert gaps.abs().max() < 0.2


CURVES = {
    "mostly zeros": (
        lambda rng: np.append(np.zeros(900), rng.uniform(0, 10, 100)),
        lambda x: np.sin(x / 1.5),
    ),
    "a long tail": (lambda rng: rng.exponential(1, 300), lambda x: x**2 / 3),
    "a gap": (lambda rng: rng.random(300) + 3 * (np.arange(300) % 2), lambda x: np.sin(1.5 * x)),
    "ten seasons": (lambda rng: rng.uniform(0, 10, 1000), lambda x: np.sin(2 * np.pi * x) / 3),
}


@pytest.mark.parametrize("case", CURVES)
def test_bands_cover_a_curve_all_along_its_range(case):
    (draw, curve), rng = CURVES[case], np.random.default_rng(0)
    x = draw(rng)
    model = Regression("y ~ s(x)", random_state=0).fit({"x": x, "y": rng.normal(curve(x), 0.1)})
    grid = np.linspace(x.min(), x.max(), 200)
    lower, upper = model.predict_interval({"x": grid}, 0.95, noise=False)
    assert np.mean((lower < curve(grid)) & (curve(grid) < upper)) > 0.75
    assert model.summary()["sigma", "coef"] == pytest.approx(0.1, rel=0.12)


def test_k_sets_the_size_of_a_smooth():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 20, 1000), "z": rng.random(1000), "f": [*"ab"] * 500})
    frame["y"] = rng.normal(np.sin(2 * np.pi * frame.x), 0.3)
    assert quick("y ~ s(x, k=60)").fit(frame).summary()["sigma", "coef"] < 0.33
    for terms, sizes in {
        "s(x) + s(z, k=4)": [30, 4],
        "s(x, k=20, by=f)": [20, 20],
        "s(x, by=f)": [15, 15],
        "s(. - f)": [10, 10],
    }.items():
        design = Regression(f"y ~ {terms}")._read(frame, None, None).design
        assert [term.size - 2 for term in design.terms] == sizes  # Two are ramps.


def test_a_count_beyond_the_data_stays_within_its_interval():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 10, 200), {"x": [5, 11, 15]}
    model = quick("y ~ s(x)", "poisson").fit({"x": x, "y": rng.poisson(np.exp(1 + np.sin(x)))})
    assert (model.predict(new) < model.predict_interval(new, noise=False)[1]).all()
    assert model.predict(new)[0] == pytest.approx(model.predict_draws(new)[..., 0].mean())


def test_a_logged_target_has_the_density_of_the_target():
    frame = simulated("gaussian")
    logged = quick("log(y) ~ x").fit(frame, frame.y)
    plain = quick("y ~ x").fit(logs := frame.assign(y=np.log(frame.y)))
    np.testing.assert_allclose(logged.log_predictive(frame), plain.log_predictive(logs) - logs.y)
    assert logged.log_evidence_ == pytest.approx(plain.log_evidence_ - logs.y.sum())
    ratio = logged.contrast(frame, "x", 2, 3, what="ratio")["estimate"]
    assert ratio == pytest.approx(np.exp(np.median(logged.posterior_["coef"])))


def test_a_prior_on_the_dot_replaces_its_shrinkage():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 25))).add_prefix("x")
    outcome = {"time": rng.exponential(size=30), "event": np.ones(30, bool)}

    def coef(**options):
        model = SurvivalNetwork(method="map", prior=SurvivalPrior(**options))
        return model.fit(frame, **outcome).coef_

    weak = coef(terms={".": Gamma(1, 1.5)})
    np.testing.assert_allclose(weak, coef(coef_precision=Gamma(1, 1.5 + 1e-9)), atol=1e-6)
    assert np.linalg.norm(coef()) < 0.6 * np.linalg.norm(weak)
