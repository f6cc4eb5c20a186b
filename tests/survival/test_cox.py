"""The default model against R's coxph and survfit (survival 3.5.3), and against a dense twin."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import leapnet
from leapnet import SurvivalNetwork, plots
from leapnet._additive.fitting.cost import Cost
from leapnet.exceptions import DataWarning
from leapnet.priors import Gamma, Normal, SurvivalPrior
from tests.survival.simulated import central_differences
from tests.survival.test_clinical import CAUSES, SPELLS, STATUS, read
from tests.survival.trials import EVERYTHING, EXACT, problem_of, trial

pytestmark = pytest.mark.filterwarnings("error")

YEARS = {"time": "years", "event": "dead"}
TE = {"time": "t", "event": "e"}
COXPH = {
    "lung_years": (
        "sex + ecog",
        YEARS,
        [-0.56177847, 0.43950744],
        [0.16765225, 0.11177709],
        -757.149673,
    ),
    "colon": (
        "sex + age + node4 + strata(extent)",
        STATUS,
        [0.04041626, 0.00612798, 0.93570982],
        [0.09456928, 0.00403047, 0.09785426],
        -2623.652424,
    ),
    "cgd": ("treat", SPELLS, [-1.09528674], [0.26101432], -332.090822),
    "channing": (
        "gender",
        {"entry": "ageentry", "time": "age", "event": "death"},
        [-0.31625776],
        [0.17313371],
        -801.280955,
    ),
    "diabetic": ("trt + strata(id)", STATUS, [-0.96227585], [0.20161280], -68.354898),
}


def fit(table, formula, outcome=TE, **options):
    return SurvivalNetwork(formula=formula, random_state=0, **options).fit(table, **outcome)


def censored(death, end, **columns):
    return pd.DataFrame(columns | {"t": np.minimum(death, end), "e": death < end})


def efron(model, weights):
    """Sum over the event times, with each row's predictor spelled out."""
    outcome, rows, layout = model.outcome, model.rows, model.layout
    varying = weights[layout.varying].reshape(rows.varying.shape[1], len(model.time_basis))
    entry = np.zeros(len(rows)) if outcome.entry is None else outcome.entry
    total = 0.0
    for stratum, time in set(
        zip(rows.stratum_codes[outcome.event], outcome.exit[outcome.event], strict=True)
    ):
        cell = np.searchsorted(model.edges, time) - 1
        log_risk = (
            model.predictor(rows, weights) + rows.varying @ varying @ model.time_basis[:, cell]
        )
        at_risk = (rows.stratum_codes == stratum) & (entry < time) & (time <= outcome.exit)
        dies = at_risk & outcome.event & (outcome.exit == time)
        risk, count = outcome.weight * np.exp(log_risk), int(model.counts[dies].sum())
        sums = risk[at_risk].sum() - np.arange(count) / count * risk[dies].sum()
        total += (
            outcome.weight[dies] @ log_risk[dies] - outcome.weight[dies].sum() * np.log(sums).mean()
        )
    return total


@pytest.mark.parametrize("formula", ["arm + age", "age + strata(site)", EVERYTHING])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"entry": "entry"},
        {"sample_weight": "count"},
        {"sample_weight": "share", "entry": "entry"},
    ],
)
def test_the_kernel_and_the_hessian_are_those_of_efrons_formula(formula, more):
    table = trial(140)
    table = table.assign(
        time=np.ceil(table.time), entry=np.floor(table.entry), share=table.dose / 3
    )
    model = problem_of(table, EXACT | more, formula=formula, robust=False).model
    cost, rng = Cost(model), np.random.default_rng(0)
    point = rng.normal(0, 0.3, cost.coordinates.parameters.n_weights)
    value, gradient = cost.evaluate(point)
    assert -value == pytest.approx(efron(model, cost.coordinates.weights(point)), rel=1e-12)
    assert_allclose(gradient, central_differences(lambda p: cost.evaluate(p)[0], point), atol=1e-5)
    hessian = central_differences(lambda p: cost.evaluate(p)[1], point)
    assert_allclose(cost.expand(point)[2].whole(), hessian, atol=1e-5)
    rough = model.kernel_maker()("float32").evaluate(cost.coordinates.weights(point))
    assert rough[0] == pytest.approx(-value, rel=1e-5)


def test_threads_change_no_bit_and_late_rows_of_huge_risk_leave_no_trace():
    rng, n = np.random.default_rng(0), 40_000
    start = rng.integers(10, size=n) * 1.0
    table = censored(
        start + rng.exponential(size=n), start + 1, start=start, x=start + rng.random(n)
    )
    model = problem_of(table, TE | {"entry": "start"}, formula="x").model
    kernel, weights = model.kernel_maker()("float64"), np.array([12.0, 0])  # ratios of 1e17
    assert kernel.n_blocks > 1
    (value, gradient), (other, slope) = (kernel.evaluate(weights, n_threads=k) for k in (1, 2))
    assert value == other and (gradient == slope).all()
    apart = replace(model, rows=replace(model.rows, stratum=start.astype(int)), n_strata=10)
    assert value == pytest.approx(apart.kernel_maker()("float64").evaluate(weights)[0], rel=1e-10)


@pytest.mark.usefixtures("simd_level")
@pytest.mark.parametrize(
    ("formula", "n_times", "more"),
    [
        ("x + z", 10**9, {}),
        ("x + z + offset(w) + (1 + z | few)", 300, {}),
        ("x + z", 2, {"sample_weight": "w"}),
        ("x + strata(few) + (1 | many)", 3000, {}),
        ("x + z + strata(many)", 5, {}),
    ],
)
def test_chunks_of_rows_give_what_one_running_sum_does(formula, n_times, more):
    rng, n = np.random.default_rng(0), 23_003
    x, z = rng.normal(size=(2, n))
    groups = {"few": rng.integers(3, size=n), "many": rng.integers(700, size=n)}
    death, end = np.ceil(n_times * rng.random((2, n)))
    table = censored(death, end + 0.5, x=x, z=z, w=rng.uniform(0.5, 2, n), **groups)
    make = problem_of(table, TE | more, formula=formula).model.kernel_maker()
    kernel = make("float64")
    assert kernel.sets.by_row is not None and kernel.n_blocks > 1
    weights = rng.normal(0, 0.5, kernel.n_weights)
    value, gradient, _ = kernel.expand(weights)
    for own, error in (kernel, 1e-12), (make("float32"), 1e-6):
        one, *others = (own.evaluate(weights, n_threads=k) for k in (1, 2, 3))
        assert one[0] == pytest.approx(value, rel=error)
        assert_allclose(one[1], gradient, rtol=0, atol=error * n)
        assert all(one[0] == other[0] and (one[1] == other[1]).all() for other in others)
    # Log risks that would overflow are held within bounds, by the running sum alone.
    assert kernel.evaluate(1e3 * weights)[0] == kernel.expand(1e3 * weights)[0] > -np.inf


@pytest.mark.parametrize("name", COXPH)
def test_maximum_likelihood_is_coxph(name):
    formula, outcome, coef, se, log_likelihood = COXPH[name]
    model = fit(read(name), formula, outcome, method="ml")
    assert_allclose([model.coef_, model.coef_se_], [coef, se], atol=1e-6)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-5)


@pytest.mark.parametrize("method", ["mcmc", "variational", "laplace", "map"])
def test_every_method_conditions_on_matched_sets(method):
    table, outcome = read("infert").assign(t=1.0), {"time": "t", "event": "case"}
    model = fit(table, "spontaneous + induced + strata(stratum)", outcome, method=method)
    errors = np.array([0.352444, 0.360712])  # clogit's
    assert (np.abs(model.coef_ - [1.985876, 1.409012]) < errors / 2).all()
    assert_allclose(model.coef_se_, errors, rtol=0.1)


def test_the_posterior_and_the_evidence_of_one_coefficient_are_those_of_quadrature():
    table, prior = read("lung_years")[:60], SurvivalPrior(terms={"sex": Normal(0.3, 1)})
    model = fit(table, "sex", YEARS, prior=prior, n_draws=5000)
    own, grid = model._fit.problem, np.linspace(-2.5, 2, 181)
    logs = [efron(own.model, np.array([x * own.design.linear.scale[0], 0])) for x in grid]
    logs = logs - (grid - 0.3) ** 2 / 2 - np.log(2 * np.pi) / 2
    mean = softmax(logs) @ grid
    sd, error = np.sqrt(softmax(logs) @ (grid - mean) ** 2), 4 / model.convergence_.ess_bulk**0.5
    assert model.coef_[0] == pytest.approx(mean, abs=error * sd)
    assert model.coef_se_[0] == pytest.approx(sd, rel=2 * error)
    evidence = np.log(np.trapezoid(np.exp(logs), grid))
    laplace, bound = (
        fit(table, "sex", YEARS, prior=prior, method=m) for m in ("laplace", "variational")
    )
    assert_allclose([laplace.log_evidence_, bound.elbo_], evidence, atol=0.02)


def test_counts_are_repeated_rows_even_in_millions():
    table = (
        read("lung_years").groupby(["years", "dead", "sex", "ecog"]).size().reset_index(name="n")
    )
    model = fit(table, "sex + ecog", YEARS | {"sample_weight": "n"}, method="ml")
    assert_allclose([model.coef_, model.coef_se_], COXPH["lung_years"][2:4], atol=1e-6)
    counted = YEARS | {"sample_weight": "n"}
    with pytest.warns(UserWarning, match="sample_weight counts rows"):
        some, many = (
            fit(table.assign(n=k * table.n), "sex + ecog", counted, method="ml")
            for k in (100, 10**6)
        )
    assert_allclose(some.coef_, many.coef_, atol=2e-4)


def test_curves_and_their_errors_are_survfits():
    model = fit(read("colon"), "sex + age + node4", STATUS)
    draws = model.predict_draws({"sex": [1], "age": [60], "node4": [1]}, [200, 730, 1826])
    errors = np.array([0.010673, 0.030146, 0.032864])
    assert (np.abs(draws.mean(axis=(0, 1, 2)) - [0.946274, 0.607414, 0.315757]) < errors / 4).all()
    assert_allclose(draws.std(axis=(0, 1, 2)), errors, rtol=0.05)


@pytest.mark.parametrize("method", ["laplace", "ml"])
def test_whole_years_meet_kaplan_meier_and_causes_aalen_johansen(method):
    model = fit(table := read("lung_years"), "1", YEARS, method=method)
    assert_allclose(
        model.predict_survival(table[:1], [1, 2, 3])[0], [0.471, 0.196, 0.105], atol=0.012
    )
    table, outcome = read("mgus2"), CAUSES
    model = fit(table, "1", outcome, method=method)
    found = [model.predict_incidence(table[:1], [120, 240], k)[0] for k in model.causes_]
    assert_allclose(found, [[0.064, 0.100], [0.532, 0.724]], atol=0.005)
    years = fit(table.assign(time=np.ceil(table.time / 60)), "1", outcome, method=method)
    first = table[table.time <= 60].outcome.value_counts()[outcome["causes"]] / len(table)
    assert_allclose(
        [years.predict_incidence(table[:1], 1, k).item() for k in model.causes_], first, atol=0.002
    )


@pytest.mark.parametrize("shape", [0.4, 3])
def test_bands_cover_from_the_first_percent_to_past_the_follow_up(shape):
    rng, risks, hits = np.random.default_rng(0), np.array([0.01, 0.1, 0.5, 0.7]), []
    times = (-np.log1p(-risks)) ** (1 / shape)
    for _ in range(100):
        table = censored(rng.weibull(shape, 150), 0.8 ** (1 / shape), x=np.zeros(150))
        model = fit(table, "1", method="laplace", n_draws=100)
        with pytest.warns(UserWarning, match="past the last follow-up"):
            lower, upper = model.survival_interval(table[:1], times, 0.95)
        hits.append((lower[0] < 1 - risks) & (1 - risks < upper[0]))
    assert (np.sum(hits, axis=0) >= 88).all()  # three standard errors under 95


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
def test_a_plateau_and_a_small_fast_stratum_are_followed(baseline):
    rng, acute = np.random.default_rng(0), np.arange(2000) < 100
    death = np.where(rng.random(2000) < 0.5, rng.exponential(0.3, 2000), np.inf)
    model = fit(table := censored(death, 20.0, x=acute), "1", method="laplace", baseline=baseline)
    assert model.predict_survival(table[:1], 3).item() == pytest.approx(
        np.mean(death > 3), abs=0.01
    )
    table, at = (
        censored(np.where(acute, 1, 100) * rng.weibull(2, 2000), 200.0, x=acute),
        [0.3, 0.5, 1, 1.5],
    )
    model = fit(table, "strata(x)", method="laplace", baseline=baseline)
    assert_allclose(
        model.predict_survival(table[:1], at)[0],
        [np.mean(table.t[acute] > t) for t in at],
        atol=0.08,
    )


def test_one_examination_each_gives_the_curve():
    rng, ages = np.random.default_rng(1), np.array([10, 13, 15])
    seen = rng.uniform(9, 17, 3000)
    past = 13 * rng.exponential(size=3000) ** 0.1 < seen
    bracket = {"time": np.where(past, 0, seen), "time_upper": np.where(past, seen, np.inf)}
    model = fit({"x": seen}, "1", bracket, method="laplace")
    assert_allclose(
        model.predict_survival({"x": [0]}, ages)[0], np.exp(-((ages / 13) ** 10)), atol=0.05
    )


@pytest.mark.parametrize("method", ["laplace", "map"])
def test_the_survivors_of_a_new_group_are_the_less_frail(method):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(150), 6)
    table = censored(rng.exponential(10 * np.exp(-rng.normal(size=150)[g])), 30.0, g=g)
    model, new = fit(table, "(1 | g)", method=method), {"g": [-1]}
    early, late, last = model.predict_survival(new, [10, 20, 29])[0]
    assert last == pytest.approx(np.mean(table.t > 29), abs=0.035)
    assert model.predict_survival(new, 20, given=10).item() == pytest.approx(late / early, abs=0.01)
    path = model.predict_path({"g": [-1, -1]}, [20], entry=[10, 15], time=[15, 20])
    assert path.item() == pytest.approx(late / early, abs=0.01)
    hazard = model.predict_hazard(new, np.linspace(10.05, 19.95, 100)).mean()
    assert hazard == pytest.approx(np.log(early / late) / 10, rel=0.15)


def spells(changing):
    rng = np.random.default_rng(3)
    x, z = rng.integers(2, size=300), rng.normal(size=300)
    wide = censored(
        rng.exponential(4 * np.exp(0.7 * x - z)), 9.0, x=x, z=z, id=np.arange(300), n=1 + x
    )
    long = wide.loc[wide.index.repeat(np.ceil(wide.t).astype(int))].reset_index(drop=True)
    start = 1.0 * long.groupby("id").cumcount()
    long = long.assign(
        start=start, e=long.e & (start + 1 >= long.t), t=np.minimum(long.t, start + 1)
    )
    long["z"] += changing * rng.random(len(long))
    outcome = TE | {"entry": "start", "subject": "id", "sample_weight": "n"}
    return fit(long, "x + z", outcome, method="laplace", n_draws=100), wide, long[::-1]


def test_a_subject_counts_once_and_by_its_weight_in_contrasts_and_plots():
    model, wide, long = spells(changing=False)
    expected = model.contrast(wide[["x", "z"]], "x", 0, 1, at=2, sample_weight=wide.n)["estimate"]
    assert_allclose(model.contrast(long, "x", 0, 1, at=2)["estimate"], expected)
    ax = plots.survival_curves(model, long, times=[0, 5])
    observed = np.average(wide.t > 5, weights=wide.n)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(observed, abs=0.02)
    ax.figure.clear()


def test_inputs_that_change_are_not_frozen_in_silence():
    model, wide, long = spells(changing=True)
    with pytest.raises(ValueError, match="inputs change between their rows"):
        model.contrast(long, "x", 0, 1, at=2)
    with pytest.warns(UserWarning, match="holds them fixed"):
        model.predict_survival(wide, 2)
    model.predict_path(long[long.id == 0], 2)


@pytest.mark.parametrize("method", ["mcmc", "laplace", "ml"])
def test_a_file_without_rows_predicts_the_same(method, tmp_path):
    table, times = trial(), [1, 5, 12]
    outcome = {"time": "time", "event": "outcome", "causes": ["relapse", "death"], "entry": "entry"}
    model = fit(table, "age + strata(site)", outcome, method=method)
    expected = model.predict_incidence(table, times, "death")
    model.save(tmp_path / "a")
    for copy in (leapnet.load(tmp_path / "a"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_incidence(table, times, "death"), expected)
    leapnet.load(tmp_path / "a").save(tmp_path / "b", n_draws=250)
    assert_allclose(
        leapnet.load(tmp_path / "b").predict_incidence(table, times, "death"), expected, atol=0.03
    )
    if method != "ml":
        logs = model.posterior_["log_hazard"]
        assert logs.shape == (4, 1000, 2, 3, len(model.edges_) - 1)
        assert_array_equal(leapnet.load(tmp_path / "a").posterior_["log_hazard"], logs)
        assert_allclose(model.extend(50).posterior_["log_hazard"][:, :1000], logs)
        with pytest.raises(ValueError, match="data=True"):
            leapnet.load(tmp_path / "a").extend(10)


def test_thousands_of_pairs_need_no_baselines_until_asked(tmp_path):
    rng, pair = np.random.default_rng(0), np.arange(6000) // 2
    x = rng.normal(size=3000)[pair] + rng.normal(size=6000)
    table = censored(
        rng.exponential(np.exp(-rng.normal(size=3000)[pair] - 0.5 * x)), 2.0, x=x, pair=pair
    )
    model = fit(table, "x + strata(pair)")
    assert model.coef_[0] == pytest.approx(0.5, abs=3 * model.coef_se_[0])
    assert list(model.posterior_) == ["coef", "coef_precision"]
    assert np.isfinite(model.survival_interval(table[:6], 0.01)).all()
    model.save(tmp_path / "a")
    assert_array_equal((loaded := leapnet.load(tmp_path / "a")).coef_, model.coef_)
    with pytest.raises(ValueError, match="data=True"):
        loaded.predict_survival(table[:1], 1)


@pytest.mark.parametrize(
    "options",
    [
        {"n_hidden": 2},
        {"exposure": "interval"},
        {"prior": SurvivalPrior(smoothness=Gamma(1, 1))},
        {"prior": SurvivalPrior(level_sd=1.0)},
    ],
)
def test_what_only_a_smooth_baseline_has_chooses_it_or_is_refused(options):
    table = trial()
    assert problem_of(table, EXACT, formula="age", **options).model.is_sum_over_rows
    with pytest.raises(ValueError, match="baseline='smooth'"):
        fit(table, "age", EXACT, baseline="cox", **options)


def test_an_input_that_was_constant_has_no_error_without_a_prior():
    with pytest.warns(UserWarning, match="Constant inputs"):
        model = fit(trial().assign(k=1), "age + k", EXACT, method="ml")
    assert np.isnan(
        [model.coef_se_[1], model.summary()["k", "lower"], model.summary()["k", "p_value"]]
    ).all()


def test_the_automatic_formula_keeps_cox_where_a_smooth_baseline_would_mislead():
    def is_smooth(table, outcome):
        return problem_of(table, outcome, formula="auto").model.is_sum_over_rows

    table = trial()[["age", "time", "event", "entry"]]
    assert is_smooth(table.drop(columns="entry"), EXACT)
    assert not is_smooth(table, EXACT | {"entry": "entry"})
    assert not is_smooth(table.drop(columns="entry").assign(time=np.ceil(table.time)), EXACT)


def test_sets_with_several_cases_are_refused_and_the_remedy_finds_their_odds_ratio():
    rng, sets = np.random.default_rng(0), np.repeat(np.arange(600), 8)
    case = np.arange(len(sets)) % 8 < 4
    # Exposure has its own odds in each set, and three times those among the cases.
    x = rng.logistic(size=len(sets)) < rng.normal(size=600)[sets] + np.log(3) * case
    table = pd.DataFrame({"x": x, "s": sets, "e": case, "t": 1})
    with pytest.raises(ValueError, match="several cases"):
        fit(table, "x + strata(s)")
    meant = fit(table, "x + strata(s)", method="laplace", trust="time")
    assert meant.coef_[0] < np.log(3) - 3 * meant.coef_se_[0]
    rank = table.groupby("s").e.cumsum()
    table = table.assign(start=(rank - 1) * case, t=np.where(case, rank, 4))
    model = fit(table, "x + strata(s)", TE | {"entry": "start", "cluster": "s"})
    assert abs(model.coef_[0] - np.log(3)) < 3 * model.coef_se_[0] < 0.3


def test_pairs_whose_times_are_often_tied_draw_a_warning():
    rng, x = np.random.default_rng(0), np.arange(2000) % 2
    table = censored(rng.exponential(3.0**-x), 5, x=x, s=np.arange(2000) // 2)
    exact = fit(table, "x + strata(s)", method="ml")
    with pytest.warns(DataWarning, match="tied with another in their own matched set"):
        coarse = fit(table.assign(t=np.ceil(table.t)), "x + strata(s)", method="ml")
    assert coarse.coef_[0] < exact.coef_[0] - 4 * exact.coef_se_[0]
