"""Sampling weights, clusters and gaps, against R's survival 3.5.3, mice and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import leapnet
from leapnet import Regression, SurvivalNetwork
from tests.survival.test_clinical import SPELLS, STATUS, read, words

pytestmark = pytest.mark.filterwarnings("error")

TE = {"time": "t", "event": "e"}
WEIGHTED = {"time": "dtime", "event": "death", "sample_weight": "sw"}
ROBUST = {
    "rotterdam_weights": ("hormon", WEIGHTED, -0.53239160, 0.18904845),
    "cgd": ("treat", SPELLS | {"cluster": "id"}, -1.09528674, 0.31193658),
    "diabetic": ("trt", STATUS | {"cluster": "id"}, -0.77663741, 0.14746083),
    "nwtco_case_cohort": (
        "C(stage) + age + histol",
        {"time": "edrel", "event": "rel", "sample_weight": "w"},
        1.45829267,
        0.14553560,
    ),
}


def survival(table, formula, outcome=TE, **options):
    return SurvivalNetwork(formula=formula, random_state=0, **options).fit(table, **outcome)


def confounded(n_rows, seed=0, kind="number"):
    """The treatment has no effect, and the confounder x is missing as the outcomes say."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    x = {"binary": 1.0 * (x > 0), "category": 1.0 * np.digitize(x, [-0.5, 0.5])}.get(kind, x)
    arm = 1 * (rng.random(n_rows) < 1 / (1 + np.exp(-1.5 * (x - x.mean()))))
    death, end = rng.exponential(np.exp(-0.8 * x)), rng.uniform(0, 2, n_rows)
    table = pd.DataFrame({"arm": arm, "t": np.minimum(death, end), "e": death < end})
    table["x"] = {"skewed": np.exp(x), "category": np.array(list("abc"))[x.astype(int) % 3]}.get(
        kind, x
    )
    table["y"] = 0.8 * x + rng.normal(size=n_rows)
    return table, rng.random(n_rows)


@pytest.mark.parametrize("name", ROBUST)
def test_robust_errors_are_coxphs(name):
    formula, outcome, coef, se = ROBUST[name]
    model = survival(read(name), formula, outcome, method="ml")
    assert_allclose([model.coef_[-1], model.coef_se_[-1]], [coef, se], atol=1e-6)
    for options in ({}, {"method": "laplace"}, {"method": "variational"}, {"baseline": "smooth"}):
        model = survival(read(name), formula, outcome, **options)
        assert model.coef_se_[-1] == pytest.approx(se, rel=0.05)
        assert "sandwich variance" in words(model.summary())


def test_breslows_ties_have_robust_errors_too():
    model = survival(read("cgd"), *ROBUST["cgd"][:2], method="ml", intervals="observed")
    assert_allclose([model.coef_[0], model.coef_se_[0]], [-1.097081, 0.311158], atol=1e-6)


def test_weighted_curves_have_survfits_robust_errors_at_any_scale_and_in_a_file(tmp_path):
    table, arms = read("rotterdam_weights"), {"hormon": [0, 1]}
    model = survival(table, "strata(hormon)", WEIGHTED)
    draws = model.predict_draws(arms, 1826)
    assert_allclose(draws.mean(axis=(0, 1, 3)), [0.7294, 0.7980], atol=0.004)
    assert_allclose(draws.std(axis=(0, 1, 3)), [0.00931, 0.03221], rtol=0.05)
    scaled = survival(table.assign(sw=1000 * table.sw), "strata(hormon)", WEIGHTED)
    assert_allclose(scaled.predict_draws(arms, 1826), draws, rtol=1e-5)
    model.save(tmp_path / "a")
    assert_array_equal(leapnet.load(tmp_path / "a").predict_draws(arms, 1826), draws)


def test_copies_of_rows_in_one_cluster_add_nothing_even_across_strata():
    table = read("veteran").reset_index(names="id")
    single = survival(table, "karno", STATUS, robust=True)
    copies = pd.concat([table.assign(copy=k) for k in range(3)])
    model = survival(copies, "karno + strata(copy)", STATUS | {"cluster": "id"})
    assert model.coef_se_[0] == pytest.approx(single.coef_se_[0], rel=0.05)
    draws = model.predict_draws({"karno": [60, 60], "copy": [0, 2]}, 100).reshape(-1, 2)
    assert np.corrcoef(draws.T)[0, 1] > 0.97
    assert draws.std() == pytest.approx(single.predict_draws({"karno": [60]}, 100).std(), rel=0.06)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_a_regressions_robust_errors_are_statsmodels(method, tmp_path):
    table = read("rotterdam_weights").assign(ward=lambda t: t.pid // 10)
    design = sm.add_constant(table.hormon)
    peer = sm.GLM(table.death, design, sm.families.Binomial(), var_weights=table.sw)
    model = Regression("death ~ hormon", family="binomial", method=method, random_state=0)
    assert_allclose(
        model.fit(table, sample_weight="sw").summary()["sd"],
        peer.fit(cov_type="HC0").bse,
        rtol=0.05,
    )
    peer = sm.OLS(table.dtime, design).fit(cov_type="cluster", cov_kwds={"groups": table.ward})
    model = Regression("dtime ~ hormon", method=method, random_state=0).fit(table, cluster="ward")
    assert_allclose(model.summary()["sd"][:2], peer.bse, rtol=0.05)
    model.save(tmp_path / "a", data=True)
    longer = leapnet.load(tmp_path / "a").extend(100).posterior_["coef"]
    assert_allclose(longer, model.extend(100).posterior_["coef"])


@pytest.mark.parametrize(
    ("formula", "more", "options", "message"),
    [
        ("hormon + (1 | pid)", {}, {}, "cannot go with group terms|more than 2,000 weights"),
        ("hormon + (1 | few)", {}, {}, "cannot go with group terms"),
        ("hormon", {"cluster": "few"}, {}, "at least 15 clusters"),
        ("hormon", {"cluster": "pid"}, {"robust": False}, "only serves the robust"),
        ("hormon", {}, {"n_hidden": 2}, "several hidden units"),
        ("hormon", {}, {"robust": "yes"}, "robust must be"),
    ],
)
def test_what_has_no_sound_robust_variance_is_refused(formula, more, options, message):
    table = read("rotterdam_weights").assign(few=lambda t: t.pid % 6)
    with pytest.raises(ValueError, match=message):
        survival(table, formula, WEIGHTED | more, **options)


def test_pbc_agrees_with_mice(tmp_path):
    table, outcome = read("pbc"), {"time": "time", "event": "dead"}
    formula = (
        "log(copper) + log(bili) + age + edema + albumin + log(protime) + log(ast) + log(chol)"
    )
    model, errors = (
        survival(table, formula, outcome, missing="impute"),
        np.array([0.153, 0.142, 0.0084]),
    )
    assert (np.abs(model.coef_[:3] - [0.361, 0.628, 0.0419]) < errors / 2).all()
    assert_allclose(model.coef_se_[:3], errors, rtol=0.15)
    assert "108 in copper (26%)" in words(model.summary())
    assert "missing at random" in words(model.summary())
    model.save(tmp_path / "a")
    curves = model.predict_survival(table[-5:], 1000)
    assert_array_equal(leapnet.load(tmp_path / "a").predict_survival(table[-5:], 1000), curves)
    assert_allclose(model.predict_survival(table[-1:], 1000), curves[-1:])


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        ("number", "arm + s(x)"),
        ("binary", "arm * x"),
        ("category", "arm + x"),
        ("skewed", "arm + log(x)"),
    ],
)
@pytest.mark.parametrize("is_survival", [True, False])
def test_a_confounder_with_gaps_is_adjusted_for(kind, formula, is_survival):
    table, chance = confounded(2000, kind=kind)
    gappy = table.assign(
        x=table.x.mask(chance < 0.25 + 0.3 * (table.e if is_survival else table.y > 0.5))
    )
    options = {"method": "laplace", "n_draws": 250, "missing": "impute"}
    if is_survival:
        whole, model = (survival(rows, formula, **options) for rows in (table, gappy))
        asked = {"what": "survival", "at": 0.5}
    else:
        whole, model = (
            Regression(f"y ~ {formula}", random_state=0, **options).fit(rows)
            for rows in (table, gappy)
        )
        asked = {}
    # The difference from the complete table's estimate has the difference of their variances.
    assert (np.abs(model.coef_ - whole.coef_) < 2.5 * model.coef_se_).all()
    assert model.coef_se_[1] > 1.05 * whole.coef_se_[1]
    effect = model.contrast(gappy, "arm", 0, 1, prob=0.999, **asked)
    assert effect["lower"][0] < 0 < effect["upper"][0]


def test_a_new_rows_gap_is_averaged_over_given_its_other_inputs():
    table, _ = confounded(2000)
    model = Regression("y ~ arm + x", method="laplace", missing="impute", random_state=0).fit(table)
    new = pd.DataFrame({"arm": [0, 1], "x": np.nan})
    assert_allclose(model.predict(new), table.groupby("arm").y.mean(), atol=0.02)
    lower, upper = model.predict_interval(new, prob=0.9)
    assert_allclose(upper - lower, 2 * 1.645 * table.groupby("arm").y.std(), rtol=0.05)


def test_an_input_of_a_group_gets_one_value_for_all_its_rows():
    rng, g = np.random.default_rng(0), np.arange(600) // 6
    x = rng.normal(size=100)
    table = pd.DataFrame(
        {"g": g, "x": np.where(np.arange(100) % 3, x, np.nan)[g], "y": x[g] + rng.normal(size=600)}
    )
    table.loc[7, "x"] = np.nan
    model = Regression("y ~ x + (1 | g)", method="laplace", missing="impute", random_state=0).fit(
        table
    )
    assert np.ptp(model._fit.problem.model.inputs.reshape(100, 6), axis=1).max() == 0
    assert model.coef_[0] == pytest.approx(1, abs=3 * model.coef_se_[0])


def test_a_model_that_cannot_average_over_gaps_only_predicts():
    table, chance = confounded(200)
    table["x"] = table.x.mask(chance < 0.3)
    with pytest.warns(UserWarning, match="typical values"):
        model = survival(table, "arm + x", n_hidden=2, method="map", missing="impute")
    assert np.isfinite(model.predict_survival(table.dropna(), 1)).all()
    with pytest.raises(ValueError, match="Effects would be biased"):
        model.summary()
    with pytest.raises(ValueError, match="Repeat the rows"):
        survival(table, "arm + x", TE | {"sample_weight": 1 + table.arm}, missing="impute")


@pytest.mark.parametrize(
    ("family", "groups"),
    [("gaussian", ""), ("student", ""), ("negative_binomial", ""), ("gaussian", " + (1 | g)")],
)
def test_a_familys_own_parameters_keep_their_size_under_clusters_and_gaps(family, groups):
    rng, g = np.random.default_rng(0), np.arange(600) // 2
    x = rng.normal(size=600)
    mean = 1.5 + 0.5 * x + bool(groups) * rng.normal(0, 0.5, 300)[g]
    y = rng.poisson(np.exp(mean) * rng.gamma(3, 1 / 3, 600))
    y = y if family == "negative_binomial" else mean + 0.5 * rng.standard_t(8, 600)
    table = pd.DataFrame({"y": y, "x": x, "g": g})
    model = Regression(f"y ~ x{groups}", family=family, method="laplace", random_state=0)
    name = "dispersion" if family == "negative_binomial" else "sigma"
    plain = model.fit(table).summary()
    clustered = model.fit(table, cluster="g").summary()
    gappy = table.assign(x=table.x.mask(rng.random(600) < 0.25))
    for found in clustered, model.set_params(missing="impute").fit(gappy).summary():
        assert found[name, "coef"] == pytest.approx(plain[name, "coef"], abs=2 * plain[name, "sd"])
        assert 0.7 < found[name, "sd"] / plain[name, "sd"] < 2  # The noise has heavy tails.


def hazards(rng, log_risk, **columns):
    death = rng.exponential(np.exp(-log_risk))
    return pd.DataFrame(columns | {"t": np.minimum(death, 2), "e": death < 2})


@pytest.mark.parametrize(
    "formula",
    ["x + strata(few)", "x + strata(set)", "x + (1 | few)", "x + I(z^2)", "x + offset(z)", "x"],
)
def test_gaps_are_drawn_given_all_else_that_the_model_has(formula):
    rng, row = np.random.default_rng(0), np.arange(1200)
    z, start = rng.normal(size=300)[row // 4], 0.0
    level = {"x + I(z^2)": z**2 - 1, "x + strata(set)": z, "x + offset(z)": z, "x": z}
    level = level.get(formula, row % 3 - 1)
    x = 2 * level + rng.normal(size=1200)
    log_risk = 0.7 * x + {"x": 0, "x + offset(z)": 1}.get(formula, -1.4) * level
    table = hazards(rng, log_risk, x=x, z=z, few=row % 3, set=row // 4)
    if formula == "x":  # It follows the time of entry.
        start = z - z.min()
    table, outcome = table.assign(start=start, t=table.t + start), TE | {"entry": "start"}
    gappy = table.assign(x=table.x.mask(rng.random(1200) < 0.35))
    whole, model = (
        survival(rows, formula, outcome, method="laplace", n_draws=50, missing="impute")
        for rows in (table, gappy)
    )
    assert whole.coef_se_[0] < model.coef_se_[0] < 2 * whole.coef_se_[0]
    assert model.coef_[0] == pytest.approx(whole.coef_[0], abs=2 * model.coef_se_[0])
    if "few" in formula:
        found = model.predict_survival({"x": [np.nan] * 3, "few": [0, 1, 2]}, 1)[:, 0]
        assert_allclose(found, (table.t > 1).groupby(table.few).mean(), atol=0.04)


def test_a_count_keeps_its_values_and_a_tight_fit_its_noise():
    table, rng = read("rotterdam"), np.random.default_rng(0)
    gappy = table.assign(nodes=table.nodes.mask(rng.random(len(table)) < 0.4))
    outcome = {"time": "time", "event": "event"}
    model = survival(gappy, "nodes + chemo", outcome, method="laplace", missing="impute")
    drawn = model._fit.problem.model.inputs[gappy.nodes.isna(), 0]
    assert np.mean(drawn == drawn.min()) == pytest.approx(np.mean(table.nodes == 0), abs=0.06)
    x, z = rng.normal(size=(2, 400))
    table = {"x": np.where(rng.random(400) < 0.3, np.nan, x), "z": z}
    model = Regression("x + z", method="laplace", missing="impute", random_state=0)
    summary = model.fit(table, x + z + rng.normal(0, 0.02, 400)).summary()
    assert summary["sigma", "coef"] == pytest.approx(0.02, rel=0.15)


def test_gaps_that_hide_an_effect_wholly_are_named():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "y": np.arange(400) % 2})
    model = Regression("y ~ x", family="binomial", method="laplace", missing="impute")
    with pytest.warns(UserWarning, match="hide nearly all"):
        model.fit(table.assign(x=table.x.mask(table.y == 1)))


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_rare_level_keeps_its_doubt_under_sampling_weights(count):
    rng = np.random.default_rng(count)
    table = hazards(rng, np.zeros(300), c=np.arange(300) < count, y=rng.normal(size=300))
    weight = rng.uniform(0.99, 1.01, 300)
    for model, outcome in (SurvivalNetwork(formula="c"), TE), (Regression("y ~ c"), {}):
        model.set_params(method="laplace", random_state=0)
        plain = model.fit(table, **outcome).coef_se_[0]
        robust = model.fit(table, **outcome, sample_weight=weight).coef_se_[0]
        assert 0.65 < robust / plain < 1.6


def test_a_stratum_that_is_one_cluster_keeps_its_band():
    table = hazards(np.random.default_rng(0), np.zeros(800), g=np.arange(800) // 40)
    plain, robust = (
        survival(table, "strata(g)", TE | more).predict_draws({"g": [0]}, 0.7).std()
        for more in ({}, {"cluster": "g"})
    )
    assert robust == pytest.approx(plain, rel=0.1)


def test_copies_in_a_cluster_change_no_smooth_and_no_check_of_proportional_hazards():
    table = read("veteran").reset_index(names="id")
    single, copied = (
        survival(rows, "trt + s(karno)", STATUS | {"cluster": "id"}, method="laplace")
        for rows in (table, pd.concat([table] * 5))
    )
    new = {"trt": [1] * 3, "karno": [20, 60, 90]}
    assert_allclose(*(m.predict_survival(new, 30) for m in (single, copied)), atol=0.04)
    checks = (m.check_proportional_hazards()["chi_squared"] for m in (single, copied))
    assert_allclose(*checks, rtol=0.15, atol=0.1)


def test_the_check_of_proportional_hazards_has_its_level_under_sampling_weights():
    statistics = []
    for rng in map(np.random.default_rng, range(60)):
        x = rng.normal(size=2000)
        table = hazards(rng, 0.5 * x - 3.3, x=x)
        table = table.assign(w=np.where(table.e, 1, 1 / 0.15))[table.e | (rng.random(2000) < 0.15)]
        model = survival(table, "x", TE | {"sample_weight": "w"}, method="ml")
        statistics.append(model.check_proportional_hazards()["chi_squared"][0])
    assert np.mean(statistics) == pytest.approx(1, abs=3 * np.sqrt(2 / 60))


def test_smooths_within_and_between_clusters_are_refused_together():
    rng, g = np.random.default_rng(0), np.arange(1200) // 30
    table = pd.DataFrame({"g": g, "a": rng.random(40)[g], "b": rng.random(1200)})
    table["y"] = rng.normal(size=40)[g] + rng.normal(0, 0.5, 1200)
    model = Regression("y ~ s(a)", method="laplace", random_state=0).fit(table, cluster="g")
    draws = model.predict_draws({"a": np.linspace(0.05, 0.95, 20)}).reshape(-1, 20)
    draws -= draws.mean(axis=1, keepdims=True)
    assert np.abs(draws.mean(axis=0) / draws.std(axis=0)).max() < 2.8
    with pytest.raises(ValueError, match=r"leave s\(a\) .* but not s\(b\)"):
        model.set_params(formula="y ~ s(a) + s(b)").fit(table, cluster="g")


def test_splitting_subjects_into_spells_changes_no_imputation():
    table, chance = confounded(1000)
    wide = table.assign(x=table.x.mask(chance < 0.4), id=table.index)
    long = wide.loc[wide.index.repeat(np.ceil(5 * wide.t).astype(int))].reset_index(drop=True)
    start = long.groupby("id").cumcount() / 5
    stop = (long.groupby("id").cumcount() + 1) / 5
    long = long.assign(start=start, e=long.e & (stop >= long.t), t=np.minimum(long.t, stop))
    options = {"method": "laplace", "missing": "impute", "n_draws": 50}
    whole = survival(wide, "arm + x", **options)
    split = survival(long, "arm + x", TE | {"entry": "start", "subject": "id"}, **options)
    assert (np.abs(split.coef_ - whole.coef_) < 0.6 * whole.coef_se_).all()


def misspecified(kind, rng):
    """Return a model that is right only for the mean, its table, and the arguments of fit."""
    x, id_ = rng.normal(size=600), np.arange(600)
    if kind == "recurrent":
        counts = 1 + rng.poisson(3 * np.exp(0.3 * x) * rng.gamma(1, 1, 600))
        table = pd.DataFrame({"id": id_, "x": x}).loc[id_.repeat(counts)].reset_index(drop=True)
        is_last = table.id.diff(-1) != 0
        table["t"] = np.where(is_last, 1, rng.random(len(table)))
        table = table.assign(e=~is_last).sort_values(["id", "t"])
        table["start"] = table.groupby("id").t.shift(fill_value=0)
        return SurvivalNetwork(formula="x"), table, TE | {"entry": "start", "subject": "id"}
    if kind == "weighted":
        table = hazards(rng, 0.8 * x, x=x, id=id_, w=rng.uniform(0.5, 2, 600))
        return SurvivalNetwork(formula="x"), table, TE | {"sample_weight": "w"}
    if kind == "clustered":
        own = np.arange(2000) // 20
        y = (0.5 * x + rng.normal(size=600))[own] + rng.normal(0, 0.5, 2000)
        return (
            Regression("y ~ x"),
            pd.DataFrame({"id": own, "x": x[own], "y": y}),
            {"cluster": "id"},
        )
    y = rng.poisson(np.exp(1 + 0.3 * x) * rng.gamma(1, 1, 600))
    if kind == "risks":
        x = 1.0 * (x > 0)
        y = 1 * (rng.random(600) < 0.4 * 2**x)
    model = Regression("y ~ x", family="poisson", robust=True)
    return model, pd.DataFrame({"id": id_, "x": x, "y": y}), {}


@pytest.mark.parametrize("kind", ["recurrent", "weighted", "clustered", "overdispersed", "risks"])
def test_gaps_do_not_trust_a_likelihood_that_the_sandwich_doubts(kind):
    shifts, ratios = [], []
    for seed in range(4):
        model, table, arguments = misspecified(kind, np.random.default_rng(seed))
        model.set_params(method="laplace", missing="impute", n_draws=250, random_state=0)
        coef, se = model.fit(table, **arguments).coef_[0], model.coef_se_[0]
        model.fit(table.assign(x=table.x.mask(table.id % 5 < 2)), **arguments)
        shifts.append((model.coef_[0] - coef) / se)
        ratios.append(model.coef_se_[0] / se)
    # Complete cases would shift it by 0.8 errors at random, and have 1.3 times the error.
    assert abs(np.mean(shifts)) < 3 * 0.8 / 2 and 1 < np.mean(ratios) < 1.5


def test_a_new_rows_gap_follows_the_survivors_and_leaves_no_holes_in_a_density():
    rng, new = np.random.default_rng(0), {"x": [np.nan]}
    x = rng.normal(size=1000)
    model = survival(hazards(rng, 1.5 * x, x=x), "x", method="laplace", missing="impute")
    early, late = model.predict_survival(new, [0.5, 1.5])[0]
    later = model.predict_survival(new, 1.5, given=0.5).item()
    assert later == pytest.approx(late / early, abs=0.01)
    hazard = model.predict_hazard(new, np.linspace(0.51, 1.49, 20)).mean()
    assert hazard == pytest.approx(np.log(early / late), rel=0.15)
    table = pd.DataFrame({"x": x, "y": x + rng.normal(0, 0.01, 1000)})
    model = Regression("y ~ x", method="laplace", missing="impute", random_state=0).fit(table)
    found = model.log_predictive(table[:300].assign(x=np.nan))
    assert found.mean() == pytest.approx(np.mean(-(x[:300] ** 2) / 2 - 0.919), abs=0.06)


def test_a_level_without_events_keeps_its_doubt_under_sampling_weights():
    rng, b = np.random.default_rng(0), np.arange(300) % 2
    table = pd.DataFrame({"b": b, "t": rng.random(300), "e": b * (rng.random(300) < 0.08)})
    weight, binomial = rng.uniform(0.99, 1.01, 300), Regression("e ~ b", family="binomial")
    for model, outcome in (SurvivalNetwork(formula="b"), TE), (binomial, {}):
        model.set_params(method="laplace", random_state=0)
        plain = model.fit(table, **outcome).coef_se_[0]
        robust = model.fit(table, **outcome, sample_weight=weight).coef_se_[0]
        assert robust == pytest.approx(plain, rel=0.1)
