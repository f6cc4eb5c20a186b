"""The pictures of formulas, competing risks, delayed entry and interval censoring."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.optimize import minimize
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator

from leapnet import SurvivalNetwork, metrics, plots, survival_target
from tests.plots.test_plots import band_at, bars, legend, tick_labels

CAUSES = ["progression", "death"]
OUTCOMES = {
    "veteran": {"time": "time", "event": "status"},
    "diabetic": {"time": "time", "event": "status"},
    "mgus2": {"time": "time", "event": "outcome", "causes": CAUSES},
    "channing": {"time": "age", "event": "death", "entry": "ageentry"},
    "bcdeter": {"time": "lower", "time_upper": "upper"},
}


@cache
def table(name):
    rows = pd.read_csv(Path(__file__).parents[1] / "clinical" / f"{name}.csv")
    return rows[rows["age"] > rows["ageentry"]] if name == "channing" else rows


@cache
def fitted(name, formula, method="laplace", n_hidden=1):
    options = {"n_chains": 1, "n_draws": 101, "n_threads": 1, "random_state": 0}
    model = SurvivalNetwork(n_hidden, formula=formula, method=method, **options)
    return model.fit(table(name), **OUTCOMES[name])


def texts(ax, gid):
    return [text.get_text() for text in ax.texts if text.get_gid() == gid]


def step_at(line, times):
    return line.get_ydata()[np.searchsorted(line.get_xdata(), times, "right") - 1]


def log_ratio(model, rows, column, value, reference, times, **options):
    """Return the (draws, times) mean log ratio over the rows, from the public predictions."""
    first, second = (
        np.log(model.predict_draws(rows.assign(**{column: x}), times, what="hazard", **options))
        for x in (reference, value)
    )
    return (second - first)[0].mean(axis=1)


@pytest.mark.parametrize(
    "formula", [None, "s(karno) + age", "log(karno) * celltype", "karno + log(karno):age + age"]
)
def test_a_curve_is_the_mean_log_ratio_against_the_median(formula, ax):
    model, rows = fitted("veteran", formula), table("veteran")
    plots.effect(model, "karno", prob=0.8, ax=ax)
    x, drawn = ax.lines[0].get_data()
    assert x[[0, -1]] == pytest.approx([10, 99]) and "karno=60" in ax.get_ylabel()
    for k in (0, 17, -1):
        draws = log_ratio(model, rows, "karno", x[k], 60, 50)[:, 0]
        assert np.log(drawn[k]) == pytest.approx(draws.mean())
        ends = np.log(band_at(ax.collections[0], x[k]))
        np.testing.assert_allclose(ends, np.quantile(draws, [0.1, 0.9]))
    np.testing.assert_allclose(ax.lines[1].get_xdata(), np.sort(rows["karno"]))


def test_under_auto_both_views_hold_every_term(ax):
    model, rows = fitted("veteran", "auto"), table("veteran")
    plots.effect(model, "karno", reference=50, values=[30, 80, 120], ax=ax)
    assert legend(ax) == ["at time 10", "at time 314", "extrapolated"]
    draws = log_ratio(model, rows, "karno", 80, 50, [10, 314])
    drawn = [line.get_ydata()[1] for line in ax.lines[1:3]]
    np.testing.assert_allclose(np.log(drawn), draws.mean(axis=0))
    deaths = rows["time"][rows["status"] == 1]
    average = log_ratio(model, rows, "karno", 80, 50, deaths).mean()
    assert np.log(ax.lines[0].get_ydata()[1]) == pytest.approx(average)
    other = plots.effect(model, "karno", over="time", ax=Figure().subplots())
    assert legend(other) == ["karno=40", "karno=75"]


def test_a_ratio_over_time_of_one_cause(ax):
    model = fitted("mgus2", "tv(sex) + age")
    plots.effect(model, "sex", cause="death", ax=ax)
    draws = log_ratio(model, table("mgus2")[:1], "sex", "M", "F", model.edges_[1:], cause="death")
    np.testing.assert_allclose(np.log(ax.lines[0].get_ydata()[::2]), draws.mean(axis=0))
    np.testing.assert_array_equal(ax.lines[0].get_xdata()[1::2], model.edges_[1:])


def test_several_units_are_compared_at_the_mean_input(ax):
    model, rows = fitted("veteran", "trt + karno", n_hidden=2), table("veteran")
    plots.effect(model, "trt", ax=ax)
    draws = log_ratio(model, rows[:1].assign(karno=rows["karno"].mean()), "trt", 2, 1, [5, 900])
    np.testing.assert_allclose(np.log(step_at(ax.lines[0], [5, 900])), draws.mean(axis=0))


@pytest.mark.parametrize("formula", [None, "celltype + strata(trt) + offset(log(age))"])
def test_levels_of_a_point_estimate_against_a_chosen_reference(formula, ax):
    model = fitted("veteran", formula, "ml")
    plots.effect(model, "celltype", reference="large", ax=ax)
    assert tick_labels(ax) == ["adeno", "large", "smallcell", "squamous"] and not ax.collections
    coef = dict(zip(model.input_names_, model.coef_, strict=True))
    logs = np.array([coef.get(f"celltype={level}", 0) for level in tick_labels(ax)])
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.exp(logs - logs[1]))


def test_groups_and_slopes_are_sorted_under_their_names(ax):
    model = fitted("veteran", "karno + (1 | celltype) + (0 + karno | celltype)")
    for column, term in [
        ("celltype", "(1 | celltype)"),
        ("karno|celltype", "(0 + karno | celltype)"),
    ]:
        ax.clear()
        plots.effect(model, column, prob=0.5, ax=ax)
        draws = model.posterior_[term][0]
        order = np.argsort(draws.mean(axis=0))
        assert tick_labels(ax) == list(np.unique(table("veteran")["celltype"])[order])
        np.testing.assert_allclose(
            np.log(bars(ax, 0)), np.quantile(draws, [0.25, 0.75], 0)[:, order]
        )


def test_many_groups_are_thinned_and_keep_their_extremes(ax):
    rows = table("mgus2").assign(pair=np.arange(1384) // 2)
    model = SurvivalNetwork(formula="(1 | pair)", method="map", n_threads=1)
    model.fit(rows, **OUTCOMES["mgus2"])
    plots.effect(model, "pair", cause="death", ax=ax)
    ratios, ranks = ax.lines[0].get_data()
    hazards = np.sort(model.predict_hazard(rows[::2], 9, cause="death")[:, 0])
    np.testing.assert_allclose(ratios / ratios[0], hazards[ranks - 1] / hazards[0])
    assert ratios[0] < 1 < ratios[-1]
    assert list(ranks[[0, -1]]) == [1, 692] and "200 of 692" in ax.get_ylabel()


def test_incidence_over_aalen_johansen(ax):
    model, rows = fitted("mgus2", "tv(sex) + age"), table("mgus2")[:300]
    plots.incidence(model, rows, by="sex", cause="death", times=[0, 60, 240], ax=ax)
    assert legend(ax) == ["sex=F", "sex=M", "Aalen-Johansen"]
    men = rows[rows["sex"] == "M"]
    expected = model.predict_incidence(men, [0, 60, 240], "death").mean(axis=0)
    np.testing.assert_allclose(ax.lines[2].get_ydata(), expected)
    codes = (men["outcome"] == "death") + 2 * (men["outcome"] == "progression")
    times, estimate = cumulative_incidence_competing_risks(codes.to_numpy(), men["time"].to_numpy())
    np.testing.assert_allclose(step_at(ax.lines[3], times[times < 240]), estimate[1, times < 240])


def test_incidences_and_event_free_survival_add_up_to_one(ax):
    model, rows = fitted("mgus2", "tv(sex) + age"), table("mgus2")[:50]
    plots.incidence(model, rows, given=12, ax=ax)
    assert legend(ax) == [*CAUSES, "Aalen-Johansen"]
    plots.survival_curves(model, rows, given=12, ax=ax)
    assert "event-free" in ax.get_ylabel()
    for lines in ((0, 2, 5), (1, 3, 6)):
        np.testing.assert_allclose(sum(ax.lines[k].get_ydata() for k in lines), 1)


@pytest.mark.parametrize("given", [None, 816])
def test_curves_start_at_the_first_entry_of_their_stratum(given, ax):
    model, rows = fitted("channing", "strata(gender)"), table("channing")
    plots.survival_curves(model, rows, by="gender", given=given, at_risk=[850, 1000], ax=ax)
    counts = []
    for k, (_, own) in enumerate(rows.groupby("gender")):
        (x, curve), start = ax.lines[2 * k].get_data(), given or own["ageentry"].min()
        assert x[0] == ax.lines[2 * k + 1].get_xdata()[0] == start
        np.testing.assert_allclose(curve, model.predict_survival(own[:1], x, given=start)[0])
        counts += [str(((own["ageentry"] < t) & (t <= own["age"])).sum()) for t in (850, 1000)]
    later = own[own["age"] > start]
    times, estimate = kaplan_meier_estimator(later["death"] == 1, later["age"], later["ageentry"])
    np.testing.assert_allclose(step_at(ax.lines[3], times[times > start]), estimate[times > start])
    assert texts(ax, "count") == counts


def test_numbers_at_risk_lie_under_the_ticks_and_inside_the_figure():
    model, rows = fitted("veteran", None), table("veteran")
    ax = plots.survival_curves(model, rows, ax=Figure().subplots())
    ticks = [t for t in ax.get_xticks() if 0 <= t <= 1000]
    assert texts(ax, "count") == [str((rows["time"] >= t).sum()) for t in ticks]
    ax.figure.draw_without_rendering()
    assert min(text.get_window_extent().y0 for text in ax.texts) > 0
    assert not plots.survival_curves(model, rows, at_risk=False, ax=Figure().subplots()).texts


@pytest.mark.filterwarnings("error::leapnet.exceptions.DataWarning")
def test_extrapolation_is_marked_and_not_warned_of(ax):
    model, rows = fitted("veteran", None), table("veteran")
    assert not plots.survival_curves(model, rows, ax=ax).patches
    plots.incidence(model, rows, times=[100, 3000], ax=ax)
    span = ax.patches[0].get_window_extent().transformed(ax.transData.inverted())
    assert span.intervalx == pytest.approx([999, 3000]) and "extrapolated" in legend(ax)


def test_turnbulls_estimate_maximises_the_likelihood(ax):
    rows = table("bcdeter").query("treat == 2")
    plots.survival_curves(fitted("bcdeter", "treat"), rows, ax=ax)
    assert legend(ax)[1].startswith("Turnbull")
    lower, upper = rows["lower"].to_numpy()[:, None], rows["upper"].fillna(99).to_numpy()[:, None]
    points = np.unique(upper)
    covers = (lower < points) & (points <= upper) | (lower == points) & (upper == points)
    mass = minimize(
        lambda p: (
            p.sum() - np.log(covers @ p).mean(),
            1 - covers.T @ (1 / (covers @ p)) / len(rows),
        ),
        np.full(len(points), 1 / len(points)),
        jac=True,
        bounds=[(1e-12, 1)] * len(points),
        tol=1e-14,
    ).x
    drawn = np.interp(points[:-1], *ax.lines[1].get_data())
    np.testing.assert_allclose(drawn, 1 - mass.cumsum()[:-1], atol=1e-3)


def test_interval_censoring_with_late_entry_says_that_it_has_no_estimate(ax):
    rows = table("bcdeter").query("lower > 0")
    y = survival_target(rows["lower"], entry=rows["lower"] / 2, time_upper=rows["upper"])
    plots.survival_curves(fitted("bcdeter", "treat"), rows[["treat"]], y, ax=ax)
    assert legend(ax)[1].startswith("no Kaplan-Meier") and not len(ax.lines[1].get_xdata())


def test_a_baseline_for_each_stratum_and_cause(ax):
    model = fitted("mgus2", "tv(age) + strata(sex)")
    plots.baseline_hazard(model, ax=ax)
    assert legend(ax) == [f"{cause}, sex={sex}" for cause in CAUSES for sex in "FM"]
    rates = np.exp(model.posterior_["log_hazard"]).mean(axis=(0, 1)).reshape(4, -1)
    np.testing.assert_allclose([line.get_ydata()[::2] for line in ax.lines], rates)


def test_baselines_start_at_the_first_entry_and_many_are_thinned(ax):
    plots.baseline_hazard(fitted("channing", "strata(gender)"), ax=ax)
    assert [line.get_xdata()[0] for line in ax.lines] == [751, 733]
    ax.clear()
    plots.baseline_hazard(fitted("diabetic", "trt + strata(id)", "ml"), ax=ax)
    assert len(ax.lines) == 100 and legend(ax) == ["100 of 197 strata"]


def test_the_forest_has_numbers_and_reference_rows_by_cause(ax):
    model = fitted("mgus2", "tv(sex) + age")
    plots.hazard_ratios(model, ax=ax)
    summary, written = model.summary(), texts(ax, "beside")
    assert tick_labels(ax) == summary.index
    references = {t.get_position()[1]: t.get_text() for t in ax.get_yticklabels(minor=True)}
    assert references == {-0.5: "progression: sex=F", 1.5: "death: sex=F"}
    assert written[4:] == ["reference"] * 2 and ["*" in text for text in written[:2]] == [1, 0]
    for k, text in enumerate(written[:4]):
        numbers = [float(word.strip("()")) for word in text.split() if word not in ("to", "*")]
        expected = [summary[name][k] for name in ("hazard_ratio", "lower", "upper")]
        np.testing.assert_allclose(numbers, expected, atol=(expected[2] - expected[1]) / 20)
    heights = ax.transData.transform([(1, y) for y in (-0.5, 0, 1, 1.5, 2, 3)])[:, 1]
    np.testing.assert_allclose(np.diff(heights), heights[1] - heights[0])


def test_a_plain_forest_per_sd_by_cause(ax):
    model = fitted("mgus2", None)
    plots.hazard_ratios(model, per_sd=True, numbers=False, references=False, ax=ax)
    assert not ax.texts and not ax.get_yticklabels(minor=True)
    expected = np.exp(model.coef_[:, 0] * table("mgus2")["age"].std(ddof=0))
    np.testing.assert_allclose(ax.lines[0].get_xdata()[::2], expected)


def test_a_ratio_per_tiny_unit_keeps_its_digits(ax):
    rows = table("veteran").assign(karno=lambda t: 1e4 * t["karno"])
    model = SurvivalNetwork(formula="karno", method="ml").fit(rows, **OUTCOMES["veteran"])
    assert len(set(texts(plots.hazard_ratios(model, ax=ax), "beside")[0].strip(")").split())) == 4
    assert texts(ax, "beside")[0].startswith("0.999996")


def test_calibration_of_a_cause_from_a_landmark(ax):
    model, rows = fitted("mgus2", "tv(sex) + age"), table("mgus2")
    options = {"n_bins": 3, "cause": "death", "given": 24}
    plots.calibration(model, rows, time=120, ax=ax, **options)
    y = survival_target(rows["time"], rows["outcome"], causes=CAUSES)
    risk = model.predict_incidence(rows, 120, "death", given=24)
    expected = metrics.calibration(y, risk, 120, **options)
    np.testing.assert_allclose(ax.lines[1].get_data(), [expected.predicted, expected.observed])
    assert texts(ax, "slope") == [f"slope {expected.slope:.2f}"]


@pytest.mark.parametrize("given", [None, 100])
def test_calibration_is_given_at_least_the_first_entry(given, ax):
    model, rows = fitted("channing", "strata(gender)"), table("channing")
    plots.calibration(model, rows, time=1000, n_bins=1, given=given, slope=False, ax=ax)
    y = survival_target(rows["age"], rows["death"], rows["ageentry"])
    survival = model.predict_survival(rows, 1000, given=751)
    expected = metrics.calibration(y, survival, 1000, n_bins=1, given=751)
    np.testing.assert_allclose(ax.lines[1].get_data(), [expected.predicted, expected.observed])
    assert "given survival to 751" in ax.get_xlabel() and not ax.texts


def test_users_text_stays_text_everywhere(ax):
    rows = table("veteran").assign(celltype=lambda t: r"$\b^{$" + t["celltype"])
    rows = rows.rename(columns={"celltype": "$a^{$", "karno": "$b^{$", "time": "$c^{$"})
    model = SurvivalNetwork(formula="`$a^{$` * `$b^{$`", method="map")
    model.fit(rows, time="$c^{$", event="status")
    for draw in (
        lambda: plots.effect(model, "$a^{$", ax=ax),
        lambda: plots.effect(model, "$b^{$", over="time", ax=ax),
        lambda: plots.survival_curves(model, rows, by="$a^{$", ax=ax),
        lambda: plots.hazard_ratios(model, ax=ax),
    ):
        ax.clear()
        draw().figure.draw_without_rendering()  # which fails on any of these as mathematics
    assert ax.get_yticklabels(minor=True)[0].get_text() == r"\$a^{\$=\$\b^{\$adeno"


def test_refusals_give_the_reason_and_open_no_figure():
    model = fitted("veteran", "celltype + strata(trt) + offset(log(age))", "ml")
    plain, causes = fitted("veteran", None), fitted("mgus2", None)
    cases = {
        "baseline_hazard": lambda: plots.effect(model, "trt"),
        "offset": lambda: plots.effect(model, "age"),
        "Did you mean 'celltype'": lambda: plots.effect(model, "cell_type"),
        "among the levels": lambda: plots.effect(model, "celltype", reference="oat"),
        "finite numbers": lambda: plots.effect(plain, "age", values=["old"]),
        "1 to 10 values": lambda: plots.effect(plain, "age", over="time", values=range(20)),
        "only in interactions": lambda: plots.effect(fitted("veteran", "trt + trt:age"), "trt"),
        "cause must be one of": lambda: plots.effect(causes, "age"),
        "one kind of event": lambda: plots.incidence(plain, table("veteran"), cause=1),
        "start at 2000": lambda: plots.survival_curves(plain, table("veteran"), given=2000),
        "interval-censored": lambda: plots.calibration(
            fitted("bcdeter", "treat"), table("bcdeter")
        ),
    }
    figures = pyplot.get_fignums()
    for words, call in cases.items():
        with pytest.raises(ValueError, match=words):
            call()
    assert pyplot.get_fignums() == figures
