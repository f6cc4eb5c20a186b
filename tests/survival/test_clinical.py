"""Clinical data against R: survival 3.5.3 with Breslow's ties, mgcv 1.8 and cmprsk."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leapnet import SurvivalNetwork
from leapnet.priors import Gamma, SurvivalPrior

pytestmark = pytest.mark.filterwarnings("error")

STATUS = {"time": "time", "event": "status"}
SPELLS = {"entry": "tstart", "time": "tstop", "event": "status"}
CAUSES = {"time": "time", "event": "outcome", "causes": ["progression", "death"]}
COX = {"method": "ml", "intervals": "observed"}


def read(name):
    return pd.read_csv(Path(__file__).parents[1] / "clinical" / f"{name}.csv")


def fit(table, formula, outcome=STATUS, **options):
    options = {"n_chains": 2, "n_draws": 1000, "n_threads": 1, "random_state": 0} | options
    if options.get("method") == "ml":
        options = {name: v for name, v in options.items() if name not in ("n_chains", "n_draws")}
    return SurvivalNetwork(formula=formula, **options).fit(table, **outcome)


def words(summary):
    return " ".join(summary.notes)


# The table, formula and outcome; each input's coefficient and error; each term's cox.zph statistic.
COX_CASES = {
    "interactions and strata": (
        ("colon", 'C(rx, "Obs") * sex + age + node4 + strata(extent)', STATUS),
        {
            "rx=Lev": (-0.149928338, 0.170671532),
            "rx=Lev+5FU": (-0.181819604, 0.163110349),
            "sex": (0.087086877, 0.155636766),
            "age": (0.005883524, 0.004025280),
            "node4": (0.938613278, 0.097882549),
            "rx=Lev:sex": (0.156764798, 0.224769212),
            "rx=Lev+5FU:sex": (-0.438083361, 0.242653769),
        },
        [1.809981, 0.747639, 0.680513, 5.939438, 0.449828],
    ),
    "plain": (
        ("veteran", "trt + karno", STATUS),
        {"trt": (0.173595720, 0.183090263), "karno": (-0.033757470, 0.005082233)},
        [0.313677, 11.749243],
    ),
    "a factor": (
        ("veteran", "celltype + karno + age", STATUS),
        {
            "celltype=large": (-0.842870334, 0.293804060),
            "celltype=smallcell": (-0.443523097, 0.255953484),
            "celltype=squamous": (-1.164345769, 0.293624731),
            "karno": (-0.031830986, 0.005400735),
            "age": (-0.005898882, 0.009057267),
        },
        [13.966966, 14.472603, 1.993037],
    ),
    "an offset": (
        ("veteran", "trt + karno + offset(known)", STATUS),
        {"trt": (0.115473439, 0.182932449), "karno": (-0.031170709, 0.004990720)},
        [0.416897, 11.571081],
    ),
    # R's figures are for repeated rows: under weights its Kaplan-Meier time ignores them.
    "weights": (
        ("veteran", "trt + karno", STATUS | {"sample_weight": "count"}),
        {"trt": (0.141405293, 0.130636306), "karno": (-0.033095468, 0.003718652)},
        [0.655042, 32.832302],
    ),
    "crossed strata": (
        ("veteran", "trt + log(karno) + trt:karno + strata(celltype) + strata(prior)", STATUS),
        {
            "trt": (1.347245563, 0.581919819),
            "log(karno)": (-0.120485380, 0.662277043),
            "trt:karno": (-0.019711119, 0.008970478),
        },
        [0.021137, 5.040919, 1.725182],
    ),
    "start and stop": (
        ("cgd", "treat + enum", SPELLS),
        {"treat=rIFN-g": (-0.921010743, 0.270673712), "enum": (0.275265419, 0.095611665)},
        [1.988495, 5.073027],
    ),
    "start, stop and strata": (
        ("cgd", "treat + strata(enum)", SPELLS),
        {"treat=rIFN-g": (-0.859386562, 0.280212335)},
        [0.825854],
    ),
    "delayed entry": (
        ("channing", "gender", {"entry": "ageentry", "time": "age", "event": "death"}),
        {"gender": (-0.315788832, 0.173140581)},
        [2.203693],
    ),
    "causes": (
        ("mgus2", "age + sex", CAUSES),
        {
            "progression: age": (0.013037795, 0.008259108),
            "progression: sex=M": (-0.025136957, 0.188454389),
            "death: age": (0.064543802, 0.003616639),
            "death: sex=M": (0.391576147, 0.069697720),
        },
        [3.680997, 0.171359, 35.025119, 1.046310],
    ),
}


def with_extras(table):
    return table.assign(known=table.age / 50, count=1 + table.age % 3) if "age" in table else table


@pytest.mark.parametrize("name", COX_CASES)
def test_maximum_likelihood_is_coxph_and_its_check_is_cox_zph(name):
    (table, formula, outcome), estimates, statistics = COX_CASES[name]
    model = fit(with_extras(read(table)), formula, outcome, **COX)
    assert list(model.summary().index) == list(estimates)
    found = np.column_stack([model.coef_.ravel(), model.coef_se_.ravel()])
    np.testing.assert_allclose(found, list(estimates.values()), atol=1e-6)
    check = model.check_proportional_hazards()
    np.testing.assert_allclose(check["chi_squared"], statistics, atol=1e-4)


def test_a_curve_with_an_offset_and_strata_is_survfits():
    formula = "trt + karno + offset(known) + strata(celltype)"
    model = fit(with_extras(read("veteran")), formula, **COX)
    patient = pd.DataFrame({"trt": [2], "karno": 60, "known": 1.4, "celltype": "large"})
    curve = model.predict_survival(patient, [52, 100, 200])
    np.testing.assert_allclose(curve, [[0.668942041, 0.556656000, 0.142411742]], atol=1e-6)


@pytest.mark.parametrize("formula", [None, "trt + karno"])
@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_the_check_of_a_bayesian_fit_gives_rs_p_values_and_the_remedy(method, formula):
    table = read("veteran")[["trt", "karno", "time", "status"]]
    check = fit(table, formula, method=method).check_proportional_hazards()
    assert list(check.index) == ["trt", "karno"]
    np.testing.assert_allclose(check["p"], [0.5794205, 0.0005439], rtol=1e-3)
    assert "chi-squared 13.6 on 2 df" in words(check)
    assert "tv(karno)" in words(check) and "strata(karno)" in words(check)


def test_karnofskys_score_matters_only_early():
    table = read("veteran")
    model = fit(table, "trt + tv(karno)")
    assert "tv(karno)" not in words(model.check_proportional_hazards())
    # Cox's estimate for a period averages over its events.
    deaths = table.time[table.status == 1].to_numpy()
    pair = pd.DataFrame({"trt": 1, "karno": [60, 61]})
    slopes = np.diff(np.log(model.predict_draws(pair, deaths, what="hazard")), axis=2)
    assert slopes[..., deaths <= 90].mean() == pytest.approx(-0.049, abs=0.012)
    assert slopes[..., deaths > 90].mean() == pytest.approx(0.001, abs=0.020)


def test_colons_contrasts_lie_within_half_an_sd_of_rs():
    table = read("colon")
    model = fit(table, "rx + sex + age + node4")
    for what, expected in [("survival", 0.113), ("rmst", 130.6)]:
        found = model.contrast(table, "rx", "Obs", "Lev+5FU", what=what, at=[1826])
        sd = (found[1826, "upper"] - found[1826, "lower"]) / (2 * 1.96)
        assert found[1826, "estimate"] == pytest.approx(expected, abs=sd / 2)
        assert found[1826, "p_greater"] > 0.99


def test_rotterdams_curve_in_the_nodes_is_mgcvs():
    table = read("rotterdam")
    formula = "s(year) + s(age) + s(nodes) + s(pgr) + s(er) + meno + size + grade + hormon + chemo"
    model = fit(table, formula, {"time": "time", "event": "event"}, n_draws=600)
    for nodes, expected in [(3, 0.79), (10, 1.54), (20, 1.29)]:
        found = model.contrast(table[:1], "nodes", 0, nodes, what="hazard_ratio", at=1000)
        assert found[1000, "lower"] < np.exp(expected) < found[1000, "upper"]
        assert found[1000, "upper"] / found[1000, "lower"] < 2.5


@pytest.mark.parametrize("method", ["mcmc", "laplace", "variational"])
@pytest.mark.parametrize(
    ("name", "formula", "outcome", "coef", "error", "sd"),
    [
        ("cgd", "treat + (1 | id)", SPELLS | {"subject": "id"}, -1.016, 0.30, 0.75),
        ("diabetic", "trt + age + risk + (1 | id)", STATUS, -0.906, 0.175, 0.87),
    ],
    ids=["cgd", "diabetic"],
)
def test_frailties_are_near_coxphs(name, formula, outcome, coef, error, sd, method):
    model = fit(read(name), formula, outcome, method=method, n_draws=2000)
    assert model.coef_[0] == pytest.approx(coef, abs=error / 2)
    assert model.coef_se_[0] == pytest.approx(error, rel=0.15)
    # The posterior sd of a frailty's sd is about 0.2 in both.
    assert model.summary()["sd(id)", "coef"] == pytest.approx(sd, abs=0.2)


@pytest.mark.parametrize("formula", ["treat", "treat + (1 | center)", "treat + (1 | row)"])
def test_recurrent_events_without_a_frailty_of_their_own_are_clustered(formula):
    table = read("cgd").reset_index(names="row")
    model = fit(table, formula, SPELLS | {"subject": "id"}, method="laplace")
    assert model.coef_se_[0] == pytest.approx(0.312, rel=0.12)  # R's robust one; 0.261 without
    assert "128 clusters" in words(model.summary())
    assert "203 rows, 128 subjects, 76 events" in words(model.summary())


def test_one_event_of_each_cause_is_no_recurrence():
    table = read("cgd").query("enum <= 2")
    outcome = SPELLS | {"subject": "id", "causes": [1, 2]}
    model = fit(table.assign(status=table.status * table.enum), "treat", outcome, method="laplace")
    assert "too narrow" not in words(model.summary())


def test_the_default_prior_is_honest_about_an_effect_and_a_strong_one_owns_up():
    table = read("cgd").query("enum == 1")[["treat", "center", "tstop", "status"]]
    outcome = {"time": "tstop", "event": "status"}
    summary = fit(table, None, outcome).summary()
    # Cox's ratio is 0.30, from 0.16 to 0.60, so its log has an error of 0.34.
    assert summary["treat=rIFN-g", "coef"] == pytest.approx(np.log(0.30), abs=0.34)
    assert summary["treat=rIFN-g", "lower"] < 0.30 < summary["treat=rIFN-g", "upper"] < 0.8
    assert "Prior:" in words(summary) and "treat=rIFN-g (about" not in words(summary)

    strong = SurvivalPrior(coef_precision=Gamma(1, 0.01))
    note = words(fit(table, None, outcome, prior=strong).summary())
    assert "Gamma(1, 0.01)" in note
    (unshrunk,) = re.findall(r"treat=rIFN-g \(about ([\d.]+) without it\)", note)
    assert float(unshrunk) == pytest.approx(0.30, abs=0.03)


@pytest.mark.parametrize("method", ["mcmc", "laplace", "ml"])
def test_mgus2s_incidences_are_aalen_and_johansens(method):
    table, times = read("mgus2"), [120, 240, 360]
    smooth = {"method": method, "baseline": "smooth"}
    model = fit(table, "1", CAUSES, **(COX if method == "ml" else smooth))
    progression, death = (model.predict_incidence(table[:1], times, k)[0] for k in model.causes_)
    np.testing.assert_allclose(progression, [0.064, 0.100, 0.134], atol=0.015)
    np.testing.assert_allclose(death, [0.532, 0.724, 0.784], atol=0.015)
    np.testing.assert_allclose(progression + death + model.predict_survival(table[:1], times), 1)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_bcdeters_interval_holds_the_weibull_ratio(method):
    outcome = {"time": "lower", "time_upper": "upper"}
    summary = fit(read("bcdeter"), None, outcome, method=method).summary()
    assert 1 < summary["treat", "lower"] < 2.59 < summary["treat", "upper"] < 5


def test_bcdeters_smoothness_mixes_though_the_data_leave_some_directions_flat():
    outcome = {"time": "lower", "time_upper": "upper"}
    fits = (fit(read("bcdeter"), None, outcome, n_chains=4, random_state=k) for k in range(3))
    assert np.median([model.convergence_.ess_bulk for model in fits]) > 2000


@pytest.mark.parametrize("formula", [None, "gender", "strata(gender)"])
def test_channings_predictions_are_given_the_first_entry(formula):
    table = read("channing")
    outcome = {"entry": "ageentry", "time": "age", "event": "death"}
    model, pair = fit(table, formula, outcome, method="laplace"), pd.DataFrame({"gender": [1, 2]})
    lower, upper = model.median_interval(pair, 0.95)
    assert (lower < [948, 996]).all() and (upper > [948, 996]).all()
    if formula != "strata(gender)":  # R's medians are those of Cox's model.
        np.testing.assert_allclose(model.predict_median(pair), [948, 996], rtol=0.04)
    first = table.ageentry.min()
    np.testing.assert_allclose(model.predict_survival(pair, [0, first]), 1)
    # The two first men both died before the third came, so their own curve falls at once.
    assert (
        model.predict_restricted_mean(pair) > [900 - 100 * ("strata" in str(formula)), 900]
    ).all()
    assert f"first entry, at {first}" in words(model.summary())
    with pytest.warns(UserWarning, match="Nobody was at risk before"):
        model.predict_hazard(pair, 100)
    with pytest.warns(UserWarning, match="Nobody was at risk before"):
        model.contrast(pair, "gender", 1, 2, what="hazard_ratio", at=100)


@pytest.mark.parametrize("method", ["mcmc", "laplace", "variational", "map", "ml"])
@pytest.mark.parametrize("formula", [None, "1"])
def test_the_null_model_is_near_kaplan_and_meier(formula, method):
    table = read("veteran")[["time", "status"]]
    model = SurvivalNetwork(formula=formula, method=method, random_state=0, n_threads=1)
    curves = model.fit(table, **STATUS).predict_survival(table[:2], [30, 100, 300])
    errors = np.array([0.039, 0.043, 0.030])
    assert (abs(curves - [0.700, 0.418, 0.117]) < 2 * errors).all()
    assert model.coef_.shape == (0,) and model.score(table) == 0.5
    assert "137 rows, 128 events" in str(model.summary())
    assert not len(model.check_proportional_hazards().index)


def test_answers_past_the_follow_up_are_flagged():
    table = read("colon")
    model = fit(table, "rx + node4", method="laplace")
    for ask in (model.predict_survival, model.predict_hazard, model.predict_restricted_mean):
        ask(table[:2], table.time.max())
        with pytest.warns(UserWarning, match="reaches 9000, past the last follow-up, 3329"):
            ask(table[:2], 9000)
    with pytest.warns(UserWarning, match="past the last follow-up"):
        model.contrast(table[:2], "node4", 0, 1, at=9000)
    assert np.isfinite(model.predict_median(table.query("node4 == 1"))).all()
    late = table.query("node4 == 0 and rx == 'Lev+5FU'")
    assert (model.predict_median(late) == np.inf).all()
    lower, upper = model.median_interval(late)
    assert (lower <= table.time.max()).all() and (upper == np.inf).all()


def test_a_newcomers_slips_get_their_remedies():
    veteran = read("veteran")
    with pytest.raises(ValueError, match="write formula='karno'"):
        SurvivalNetwork("karno").fit(veteran, **STATUS)
    model = fit(veteran, "karno", method="ml")
    with pytest.raises(TypeError, match=r"Column 'karno' of X .* For a single row, write \[60\]"):
        model.predict({"karno": 60})
