"""Places where two features meet, at which the audit or a reading of the code found a fault."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import cross_val_score

from leapnet import Regression, SurvivalNetwork, load, plots
from leapnet._additive.fitting.cost import Cost

OUTCOME = {"time": "time", "event": "event"}
QUICK = {"method": "laplace", "random_state": 0}


def patients(n, seed=0, effect=0.8):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    x = 1 * (rng.random(n) < expit(z))
    death, end = rng.exponential(np.exp(-effect * z - 0.5 * x)), rng.uniform(0.5, 3, n)
    return pd.DataFrame({"x": x, "z": z, "time": np.minimum(death, end), "event": death < end}), rng


def axes():
    return Figure().add_subplot()


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_matched_sets_are_the_clusters_of_sampling_weights(method):
    table, rng = patients(300)
    table = table.assign(pair=table.index // 2, w=rng.uniform(1, 2, 150).repeat(2))
    model = SurvivalNetwork(formula="x + z + strata(pair)", method=method)
    by_pair = model.fit(table, **OUTCOME, sample_weight="w", cluster="pair").coef_se_
    assert_allclose(model.fit(table, **OUTCOME, sample_weight="w").coef_se_, by_pair)
    assert_allclose(by_pair, model.fit(table, **OUTCOME).coef_se_, rtol=0.2)


def test_a_smooth_baseline_for_each_matched_set_is_refused():
    table = patients(100)[0].assign(pair=np.arange(100) // 2)
    table["upper"] = np.where(table["event"], table["time"] + 0.5, np.inf)
    with pytest.raises(ValueError, match="50 strata have under 8 subjects"):
        SurvivalNetwork(formula="x + strata(pair)").fit(table, time="time", time_upper="upper")
    with pytest.raises(ValueError, match="baseline='cox', which conditions"):
        SurvivalNetwork(formula="x + strata(pair)", intervals=4).fit(table, **OUTCOME)


def test_many_groups_in_matched_sets_have_their_whole_curvature():
    table, rng = patients(400)
    table = table.assign(pair=table.index // 2, g=rng.permutation(400) % 110)
    model = SurvivalNetwork(formula="x + strata(pair) + (1 | g)", **QUICK).fit(table, **OUTCOME)
    cost = Cost(model._fit.problem.model)
    point, step = cost.start(), rng.normal(0, 1e-5, len(cost.start()))
    change = (cost.evaluate(point + step)[1] - cost.evaluate(point - step)[1]) / 2
    assert_allclose(cost.curvature(point) @ step, change, atol=1e-10)


def test_clusters_that_are_the_groups_leave_each_group_its_doubt():
    rng, g = np.random.default_rng(0), np.arange(600) // 20
    table = {"g": g, "y": rng.normal(size=30)[g] + rng.normal(size=600)}
    model = Regression("y ~ 1 + (1 | g)", **QUICK).fit(table, cluster="g")
    means = model.predict_draws({"g": np.arange(30)})
    assert np.all(means.std(axis=(0, 1)) > 0.9 * 20**-0.5)


def test_gaps_do_not_add_to_the_pull_of_heavy_ties():
    table, rng = patients(1500)
    table["time"] = np.ceil(table["time"] * 1.5)
    model = SurvivalNetwork(formula="z", missing="impute", **QUICK).fit(table, **OUTCOME)
    cox, weights = model._fit.problem.model, model._fit.mean_weights()
    rows, own = cox.rows, np.arange(len(table))
    # What the likelihood of a gap says of z, as a share of what the fitted hazard ratio would.
    likelihood = cox.row_likelihood(weights, rng)
    moved = cox.rows.take(own)
    moved.inputs[:] += 1e-4
    is_censored = ~table["event"].to_numpy() & (table["time"] == 1).to_numpy()
    slopes = (likelihood(rows, own) - likelihood(moved, own))[is_censored]
    effect = np.polyfit(table["z"][is_censored], np.log(slopes), 1)[0]
    raw = SurvivalNetwork(formula="z", method="ml").fit(patients(1500)[0], **OUTCOME).coef_[0]
    assert abs(effect - raw) < abs(model.coef_[0] - raw) / 2


def test_a_swept_in_treatment_is_not_shrunk_with_many_numbers():
    table, rng = patients(100)
    table = table.join(pd.DataFrame(rng.normal(size=(100, 50))).add_prefix("n"))
    swept, named = (SurvivalNetwork(formula=f, **QUICK) for f in (None, "x + ."))
    for model in swept, named:
        model.fit(table.assign(x=table["x"] + 1), **OUTCOME)
    assert_allclose(swept.coef_, named.coef_, atol=0.02)
    assert swept.coef_se_[0] > 0.2 and swept.coef_se_[2:].max() < 0.13


def test_a_hazard_under_separation_lies_within_its_interval():
    table = patients(60)[0].sort_values("time").assign(x=np.arange(60) < 20, event=True)
    model = SurvivalNetwork(formula="x", n_draws=300, random_state=0).fit(table, **OUTCOME)
    asked = {"x": [True]}, [table["time"].iloc[40]]
    lower, upper = model.hazard_interval(*asked)
    assert model.predict_draws(*asked, what="hazard").mean() > upper
    assert lower < model.predict_hazard(*asked) < upper


def test_a_gap_follows_from_having_stayed_in_the_first_state():
    table, rng = patients(400, effect=1.5)
    first = table.assign(start=0.0, was="well", to=np.where(table["event"], "ill", "well"))
    ill = first[first["event"]].assign(was="ill", to="dead")
    ill = ill.assign(start=ill["time"], time=ill["time"] + rng.exponential(size=len(ill)))
    model = SurvivalNetwork(formula="z", missing="impute", **QUICK)
    spells = {"entry": "start", "time": "time", "state": "was", "event": "to"}
    model.fit(pd.concat([first, ill], ignore_index=True), **spells, causes=["ill", "dead"])
    row = {"z": [np.nan]}
    early, late = model.predict_states(row, [0.5, 1.5])[0, :, 0]
    assert_allclose(model.predict_states(row, 1.5, given=0.5)[0, 0, 0], late / early, atol=0.015)


def test_a_regression_keeps_its_column_of_weights(tmp_path):
    table = patients(300)[0]
    table["w"] = np.where(table["z"] > 0, 0.3, 2.5)
    model = Regression("event ~ x * z", family="binomial", **QUICK).fit(table, sample_weight="w")
    model.save(tmp_path / "model")
    plain = table.drop(columns="w")
    change = model.predict_draws(plain.assign(x=1)) - model.predict_draws(plain.assign(x=0))
    wanted = np.median(np.average(change, axis=-1, weights=table["w"]))
    for own in model, load(tmp_path / "model"):
        assert_allclose(own.contrast(table, "x", 0, 1)["estimate"], wanted)
    assert model.score(table) == model.score(plain, sample_weight=table["w"]) != model.score(plain)
    line = plots.calibration(model, table, n_bins=1, ax=axes()).lines[-1]
    assert_allclose(line.get_ydata(), np.average(table["event"], weights=table["w"]))


def test_an_averaged_interaction_counts_each_subject_once():
    table = patients(200)[0].assign(id=range(200), start=0.0)
    treated = table[table["x"] == 1]
    halves = treated.assign(time=treated["time"] / 2, event=False)
    cut = pd.concat([halves, table.assign(start=table["time"] / 2 * table["x"])], ignore_index=True)
    lines = []
    for rows in table, cut:
        model = SurvivalNetwork(formula="x * z", method="ml")
        model.fit(rows, **OUTCOME, entry="start", subject="id")
        lines.append(plots.effect(model, "z", values=[1, 2], reference=0, ax=axes()).lines[0])
    assert_allclose(lines[0].get_ydata(), lines[1].get_ydata(), rtol=1e-4)


def test_scikit_learn_scores_a_binomial_regression_by_its_probabilities():
    table = patients(200)[0]
    X, y = table[["x", "z"]], np.where(table["event"], "yes", "no")
    model = Regression("x + z", family="binomial", **QUICK).fit(X, y)
    assert get_scorer("roc_auc")(model, X, y) == roc_auc_score(y, model.predict(X))
    for scoring in "roc_auc", "neg_log_loss", "r2":
        scores = cross_val_score(model, X, 1 * table["event"], scoring=scoring, cv=2)
        assert np.isfinite(scores).all()
    # With the levels in another order it would score the wrong one, so it must keep failing.
    model.fit(X, pd.Series(pd.Categorical(y, ["yes", "no"])))
    with pytest.raises(ValueError, match=r"classifier|1d array"):
        get_scorer("roc_auc")(model, X, y)


def test_an_effect_is_drawn_within_each_level(tmp_path):
    table, rng = patients(300)
    table = table.assign(g=np.where(table["x"], "b", "a"), u=rng.normal(size=300))
    table["y"] = np.sin(2 * table["z"]) * table["x"] + rng.normal(0, 0.3, 300)
    model = Regression("y ~ s(z, by=g) + u", **QUICK).fit(table)
    model.save(tmp_path / "model")
    for own in model, load(tmp_path / "model"):
        ax = plots.effect(own, "z", by="g", values=[-1, 0, 1], reference=0, ax=axes())
        for line, level in zip(ax.lines, "ab", strict=False):
            means = model.predict(pd.DataFrame({"z": [-1, 0, 1], "g": level, "u": 0}))
            assert line.get_label() == f"g={level}"
            assert_allclose(line.get_ydata(), means - means[1], atol=1e-9)
    with pytest.raises(ValueError, match="no interaction of 'z' with 'u'"):
        plots.effect(model, "z", by="u", ax=axes())

    cox = SurvivalNetwork(formula="g * z", method="ml").fit(table, **OUTCOME)
    ax = plots.effect(cox, "z", by="g", values=[0, 1], reference=0, ax=axes())
    assert_allclose([line.get_ydata()[1] for line in ax.lines[:2]], np.exp(cox.coef_[1:].cumsum()))
    forest = plots.effect(cox, "g", by="z", ax=axes())
    assert sum(text.get_text().startswith("b, z=") for text in forest.get_yticklabels()) == 3


def test_censorings_between_rounded_times_do_not_move_the_states():
    table, rng = patients(300)
    first = table.assign(start=0.0, time=np.ceil(3 * table["time"]), id=table.index, was="well")
    first["to"] = np.where(first["event"], "ill", "well")
    ill = first[first["event"]].assign(was="ill", to="dead")
    ill = ill.assign(start=ill["time"], time=ill["time"] + rng.geometric(0.3, len(ill)))
    whole = pd.concat([first, ill], ignore_index=True)
    cut = whole["time"] - rng.uniform(0.05, 0.95, len(whole))
    parts = [whole.assign(time=cut, to=whole["was"]), whole.assign(start=cut)]
    spells = {"entry": "start", "time": "time", "state": "was", "event": "to", "subject": "id"}
    found = []
    for rows in whole, pd.concat(parts, ignore_index=True):
        model = SurvivalNetwork(formula="x", method="ml")
        model.fit(rows, **spells, causes=["ill", "dead"])
        found.append(model.predict_time_in_state({"x": [1]}, 6))
    assert_allclose(*found, atol=0.01)


def test_a_split_spell_is_no_examination():
    table = patients(200)[0].assign(id=range(200), start=0.0)
    table["upper"] = np.where(table["event"], np.ceil(table["time"]), np.inf)
    table["time"] = np.where(table["event"], table["upper"] - 1, np.ceil(table["time"]))
    early = table[table["time"] > 0].assign(time=0.3, upper=np.inf)
    cut = pd.concat([early, table.assign(start=0.3 * (table["time"] > 0))], ignore_index=True)
    model = SurvivalNetwork(formula="x", method="map")
    spells = {"entry": "start", "time": "time", "time_upper": "upper", "subject": "id"}
    assert_allclose(*(model.fit(rows, **spells).edges_ for rows in (table, cut)))


def test_gaps_in_spells_are_not_drawn_from_the_length_of_life():
    table, rng = patients(600, effect=1.0)
    table = table.assign(id=table.index, hidden=table["z"].mask(rng.random(600) < 0.4))
    rows = table.loc[table.index.repeat(np.ceil(3 * table["time"]).astype(int))]
    start = rows.groupby("id").cumcount().to_numpy() / 3
    stop = np.minimum(rows["time"], start + 1 / 3)
    rows = rows.assign(start=start, time=stop, event=rows["event"] & (stop == rows["time"]))
    rows["dose"] = start * rng.uniform(0.5, 1.5, 600)[rows["id"]]
    spells = OUTCOME | {"entry": "start", "subject": "id"}
    whole = SurvivalNetwork(formula="z + dose", **QUICK).fit(rows, **spells)
    model = SurvivalNetwork(formula="hidden + dose", missing="impute", **QUICK).fit(rows, **spells)
    assert abs(model.coef_[0] - whole.coef_[0]) < 2 * model.coef_se_[0]
    # A new row's gap is that of a subject, and not that of the many rows of those who lived long.
    model.set_params(formula="hidden").fit(rows, **spells)
    assert (
        abs(
            model.predict({"hidden": [np.nan]})
            - model.predict(table.assign(hidden=table["z"])).mean()
        )
        < 0.15
    )
