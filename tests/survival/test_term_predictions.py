"""Every prediction of a model with all kinds of term, against a NumPy twin under the same draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

from leapnet import SurvivalNetwork
from leapnet._survival.predicting.interpolation import stand_ins
from tests.kernels.term_twin import log_hazards, overlaps, row_log_likelihoods
from tests.survival.trials import CAUSES, EVERYTHING, EXACT, VISITS, terms_of, trial

pytestmark = pytest.mark.filterwarnings("error")

TABLE = trial()
NEW, TIMES = trial(7, seed=1, n_centres=4), np.array([9.0, 0.0, 2.5, 17.0])
GIVEN = np.array([0, 1, 2.5, 4, 0, 12, 3])
STEADY = EVERYTHING.replace(" + tv(arm)", "")
MODELS = {
    "everything": (EVERYTHING, EXACT),
    "steady": (STEADY, EXACT),
    "visits": (EVERYTHING, VISITS),
    "causes": (EVERYTHING, CAUSES),
    "plain causes": ("arm + age", CAUSES),
}


def fit(formula, outcome=EXACT, table=TABLE, **options):
    options = {"method": "laplace", "n_chains": 2, "n_draws": 10, "intervals": 6} | options
    model = SurvivalNetwork(formula=formula, n_threads=1, random_state=0, **options)
    return model.fit(table, **outcome)


@cache
def fitted(name):
    formula, outcome = MODELS[name]
    return fit(formula, outcome | {"entry": "entry"})


def twin_hazards(estimator, table):
    """Return (draws, causes, rows, intervals) hazards."""
    model, rows = estimator._fit.problem.model, estimator._fit.problem.rows(table)
    draws = estimator._fit.draws().weights.reshape(20, -1, model.layout.groups.stop)
    terms = terms_of(model, rows)
    return np.exp([[log_hazards(w, rows.inputs, 6, terms) for w in causes] for causes in draws])


def twin_survival(hazards, edges, given, times):
    spent = [overlaps(given, np.broadcast_to(time, len(given)), edges) for time in times]
    return np.exp(-np.einsum("dcrk,trk->drt", hazards, spent))


def twin_integral(hazards, edges, given, end, cause=None):
    """Integrate survival, times any cause's hazard, by Gauss's rule on each piece."""
    (nodes, weights), total = np.polynomial.legendre.leggauss(40), 0
    for k, width in enumerate(overlaps(given, np.full(len(given), end), edges).T):
        times = np.maximum(given, edges[k]) + np.outer((nodes + 1) / 2, width)
        piece = twin_survival(hazards, edges, given, times) @ weights * width / 2
        total += piece * (1 if cause is None else hazards[:, cause, :, k])
    return total


def drawn(model, *arguments, **options):
    draws = model.predict_draws(*arguments, **options)
    assert draws.shape[:2] == (2, 10)
    return draws.reshape(20, *draws.shape[2:])


def assert_summarises(draws, point, interval):
    np.testing.assert_allclose(point, draws.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(interval, np.quantile(draws, [0.05, 0.95], axis=0), atol=1e-9)


@pytest.mark.parametrize("given", [0 * GIVEN, GIVEN], ids=["from zero", "given"])
@pytest.mark.parametrize("name", MODELS)
def test_curves_and_their_summaries_match_the_twin(name, given):
    model = fitted(name)
    hazards, edges, on = twin_hazards(model, NEW), model.edges_, {"given": given}
    survival = twin_survival(hazards, edges, given, TIMES)
    np.testing.assert_allclose(drawn(model, NEW, TIMES, **on), survival, atol=1e-12)
    assert_summarises(
        survival,
        model.predict_survival(NEW, TIMES, **on),
        model.survival_interval(NEW, TIMES, **on),
    )

    means = np.minimum(given, 10) + twin_integral(hazards, edges, given, 10)
    np.testing.assert_allclose(drawn(model, NEW, 10, what="rmst", **on), means)
    point = model.predict_restricted_mean(NEW, 10, **on)
    assert_summarises(means, point, model.restricted_mean_interval(NEW, 10, **on))

    medians = drawn(model, NEW, what="median", **on)
    at_medians = twin_survival(hazards, edges, given, medians).diagonal(axis1=0, axis2=2)
    np.testing.assert_allclose(at_medians, 0.5)

    for k, cause in enumerate(getattr(model, "causes_", ())):
        risks = np.stack([twin_integral(hazards, edges, given, t, k) for t in TIMES], axis=-1)
        found = drawn(model, NEW, TIMES, what="incidence", cause=cause, **on)
        np.testing.assert_allclose(found, risks, atol=1e-9)
        point = model.predict_incidence(NEW, TIMES, cause, **on)
        assert_summarises(risks, point, model.incidence_interval(NEW, TIMES, cause, **on))


@pytest.mark.parametrize("name", MODELS)
def test_hazards_risk_scores_and_likelihoods_match_the_twin(name):
    model = fitted(name)
    hazards, edges = twin_hazards(model, NEW), model.edges_
    at_times = hazards[..., (TIMES[:, None] > edges[1:-1]).sum(axis=1)]
    point, interval = model.predict_hazard(NEW, TIMES), model.hazard_interval(NEW, TIMES)
    assert_summarises(at_times.sum(axis=1), point, interval)
    curves = [curve(TIMES) for curve in model.predict_survival_function(NEW)]
    np.testing.assert_allclose(curves, model.predict_survival(NEW, TIMES))
    if name != "steady":
        np.testing.assert_allclose(model.predict(NEW), -model.predict_restricted_mean(NEW))

    exit, events, upper = NEW.time.to_numpy(), [NEW.event.to_numpy()], None
    if name == "visits":
        exit, events = NEW.lower.to_numpy(), [(NEW.lower == NEW.upper).to_numpy()]
        upper = np.where(events[0], np.inf, NEW.upper)
    if "causes" in name:
        events = [(NEW.outcome == cause).to_numpy() for cause in model.causes_]
        found = drawn(model, NEW, TIMES, what="hazard", cause="death")
        np.testing.assert_allclose(found, at_times[:, 1])
    values = [
        sum(
            row_log_likelihoods(np.log(own), NEW.entry.to_numpy(), exit, event, edges, upper)
            for own, event in zip(draw, events, strict=True)
        )
        for draw in hazards
    ]
    np.testing.assert_allclose(model.log_predictive(NEW), logsumexp(values, axis=0) - np.log(20))


def test_the_named_draws_rebuild_the_hazard_in_the_users_units():
    model = fit("arm + age + offset(known) + strata(site) + (1 | centre) + (0 + dose | centre)")
    draws = {name: np.concatenate(values) for name, values in model.posterior_.items()}

    def inputs(table):
        return np.column_stack([table.arm == "high", table.arm == "low", table.age])

    log_risk = draws["coef"][:, 0] @ (inputs(NEW) - inputs(TABLE).mean(axis=0)).T
    log_risk += draws["(1 | centre)"][:, NEW.centre] + NEW.known.to_numpy()
    log_risk += draws["(0 + dose | centre)"][:, NEW.centre] * NEW.dose.to_numpy()
    baseline = draws["log_hazard"][:, np.searchsorted(["north", "south", "west"], NEW.site), 0]
    found = drawn(model, NEW, 0.1, what="hazard")[..., 0]
    np.testing.assert_allclose(np.log(found), log_risk + baseline)


@pytest.mark.parametrize("name", ["everything", "steady", "causes"])
def test_a_path_multiplies_the_conditional_survival_of_its_rows(name):
    model, start, stop = fitted(name), np.array([6.0, 1.0, 3.5]), np.array([11.0, 3.5, 6.0])
    path = NEW[:3].assign(entry=start, time=stop)
    windows = [overlaps(start, np.minimum(t, [np.inf, 3.5, 6]), model.edges_) for t in TIMES]
    curves = np.exp(-np.einsum("dcrk,trk->dt", twin_hazards(model, path), windows))
    np.testing.assert_allclose(drawn(model, path, TIMES, what="path"), curves)
    interval = model.path_interval(NEW[:3], TIMES, entry=start, time=stop)
    assert_summarises(curves, model.predict_path(path, TIMES), interval)
    with pytest.raises(ValueError, match="gaps, overlaps or several subjects"):
        model.predict_path(path[:2], TIMES)


@pytest.mark.parametrize("what", ["survival", "rmst", "incidence", "hazard_ratio"])
@pytest.mark.parametrize(
    "change",
    [("arm", "low", "high"), ("age", 50, 70.5), ("site", "west", "north"), ("centre", 0, 3)],
)
def test_a_contrast_is_a_difference_of_weighted_means_draw_by_draw(change, what):
    model, (column, *values), sides = fitted("causes"), change, []
    options = {"cause": "death"} if what in ("incidence", "hazard_ratio") else {}
    for value in values:
        table = NEW.assign(**{column: value})
        draws = drawn(model, table, 9, what=what.removesuffix("_ratio"), **options).reshape(20, 7)
        draws = np.log(draws) if what == "hazard_ratio" else draws
        sides.append(np.average(draws, axis=1, weights=NEW["count"]))
    difference = sides[1] - sides[0]
    ends = np.quantile(difference, [0.5, 0.1, 0.9])
    expected = [*(np.exp(ends) if what == "hazard_ratio" else ends), np.mean(difference > 0)]
    found = model.contrast(
        NEW, *change, what=what, at=9, prob=0.8, sample_weight="count", **options
    )
    columns = ("estimate", "lower", "upper", "p_greater")
    np.testing.assert_allclose([found[9, column] for column in columns], expected)


@pytest.mark.parametrize("what", ["survival", "rmst", "hazard_ratio"])
def test_a_few_risk_scores_stand_for_many_rows_in_a_contrast(what, monkeypatch):
    sizes = []

    def recorded(log_risk, weight):
        nodes, weights = stand_ins(log_risk, weight)
        sizes.append((len(log_risk), len(nodes)))
        return nodes, weights

    monkeypatch.setattr("leapnet._survival.predicting.hazard_draws.stand_ins", recorded)
    monkeypatch.setattr("leapnet._survival.predicting.predictor._BLOCK_VALUES", 20 * 60)
    model, table, sides = fitted("steady"), trial(600, seed=1, n_centres=4), []
    for arm in "low", "high":
        draws = drawn(model, table.assign(arm=arm), 9, what=what.removesuffix("_ratio"))
        draws = np.log(draws) if what == "hazard_ratio" else draws
        sides.append(np.average(draws.reshape(20, -1), axis=1, weights=table["count"]))
    ends = np.quantile(sides[1] - sides[0], [0.5, 0.025, 0.975])
    found = model.contrast(table, "arm", "low", "high", what=what, at=9, sample_weight="count")
    np.testing.assert_allclose(
        [found[9, column] for column in ("estimate", "lower", "upper")],
        np.exp(ends) if what == "hazard_ratio" else ends,
        atol=1e-8,
    )
    assert any(n_nodes < n_rows / 2 for n_rows, n_nodes in sizes)


@pytest.mark.parametrize("has_formula", [False, True])
@pytest.mark.parametrize(
    "kind", ["boolean", "nullable", "category", "numeric category", "array", "polars", "dict"]
)
def test_a_contrast_takes_any_kind_of_column(kind, has_formula):
    outcome, column = {"time": TABLE.time.to_numpy(), "event": TABLE.event.to_numpy()}, "sex"
    table, values = TABLE[["sex", "age"]], (0, 1)
    expected = fit(None, outcome, table).contrast(table, "sex", 0, 1)["estimate"]
    if kind in ("boolean", "nullable"):
        table, values = (
            table.astype({"sex": bool if kind == "boolean" else "boolean"}),
            (False, True),
        )
    elif kind == "category":
        values = ("woman", "man")
        table = table.assign(sex=pd.Categorical.from_codes(table.sex, values))
    elif kind == "numeric category":
        table = table.astype({"sex": "category"})
    elif kind == "array":
        table, column = table.to_numpy(), 0
    else:
        table = {name: table[name].to_numpy() for name in table}
        table = table if kind == "dict" else pytest.importorskip("polars").DataFrame(table)
    formula = ("x0 + x1" if kind == "array" else "sex + age") if has_formula else None
    found = fit(formula, outcome, table).contrast(table, column, *values)["estimate"]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("amr", "low", "high"), {}, "does not use a column 'amr'"),
        (("arm", "low", "hihg"), {}, "hihg"),
        (("arm", "low", ["high"]), {}, "one value"),
        (("arm", "low", "high"), {"what": "median"}, "what must be"),
        (("arm", "low", "high"), {"what": "incidence"}, "cause must be one of"),
        (("arm", "low", "high"), {"cause": "death"}, "all causes together"),
        (("arm", "low", "high"), {"at": -1}, "at"),
        (("arm", "low", "high"), {"at": []}, "at least one time"),
        (("arm", "low", "high"), {"sample_weight": np.zeros(7)}, "zero"),
    ],
)
def test_a_contrast_that_makes_no_sense_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        fitted("plain causes").contrast(NEW, *arguments, **options)


@pytest.mark.parametrize("formula", [None, "site", "(1 | site)"])
def test_a_contrast_with_a_misspelt_level_is_refused_where_predictions_average(formula):
    model = fit(formula, table=TABLE[["site", "time", "event"]], unseen="average")
    with pytest.raises(ValueError, match="saw no 'suoth' in 'site'"):
        model.contrast(NEW, "site", "north", "suoth")


def test_an_unseen_group_is_averaged_over_and_an_unseen_stratum_is_refused():
    model = fit("age + strata(site) + (1 | centre)", n_draws=2000)
    patient = NEW[:1].assign(centre=0)
    hazard = np.log(model.predict_draws(patient, 0, what="hazard")).ravel()
    typical = hazard - model.posterior_["(1 | centre)"][..., 0].ravel()
    new = np.log(model.predict_draws(patient.assign(centre=99), 0, what="hazard")).ravel()
    scores = (new - typical) / model.posterior_["sd(centre)"].ravel()
    np.testing.assert_allclose([scores.mean(), scores.std()], [0, 1], atol=0.01)
    assert abs(np.corrcoef(scores, typical)[0, 1]) < 0.06
    with pytest.raises(ValueError, match="east"):
        model.predict_survival(patient.assign(site="east"), 1)


def test_unseen_groups_are_independent_and_each_keeps_its_effect_in_any_call():
    model = fit("arm + (1 | centre) + (0 + dose | centre)", n_draws=1000)
    people = NEW.iloc[[0] * 5].assign(centre=[101, 102, 0, 101, 103])
    hazards = np.log(model.predict_draws(people, 1, what="hazard")).reshape(2000, 5)
    np.testing.assert_allclose(hazards[:, 0], hazards[:, 3])
    # Three independent effects come in each of their six orders equally often.
    counts = np.unique(np.argsort(hazards[:, [0, 1, 4]]), axis=0, return_counts=True)[1]
    np.testing.assert_allclose(counts, np.full(6, 2000 / 6), atol=4 * np.sqrt(2000 * 5 / 36))
    alone = model.predict_draws(people[4:].assign(centre=103.0), 1, what="hazard")
    np.testing.assert_allclose(np.log(alone).ravel(), hazards[:, 4])


def test_a_contrast_over_many_new_subjects_averages_over_their_effects():
    model = fit("sex + (1 | centre)", n_draws=500)
    people = NEW.iloc[[0] * 400].assign(centre=100 + np.arange(400))
    found = model.contrast(people, "sex", 0, 1, what="survival", at=15, prob=0.9)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    effects = model.posterior_["sd(centre)"].reshape(-1, 1) * nodes
    effects -= model.posterior_["(1 | centre)"][..., 0].reshape(-1, 1)
    sides = [
        model.predict_draws(people[:1].assign(centre=0, sex=sex), 15).reshape(-1, 1)
        ** np.exp(effects)
        for sex in (0, 1)
    ]
    expected = np.quantile((sides[1] - sides[0]) @ weights / weights.sum(), [0.05, 0.5, 0.95])
    ends = [found[15, column] for column in ("lower", "estimate", "upper")]
    np.testing.assert_allclose(ends, expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize("name", ["visits", "causes"])
def test_threads_and_blocks_change_no_prediction(name, monkeypatch):
    model, new = fitted(name), trial(40, seed=2, n_centres=12)

    def everything(n_threads):
        model.set_params(n_threads=n_threads)
        results = [model.predict_survival(new, TIMES), model.survival_interval(new, TIMES)]
        results += [model.predict_hazard(new, TIMES), model.predict_restricted_mean(new)]
        results += [drawn(model, new, what="median"), model.log_predictive(new)]
        results += [model.contrast(new, "sex", 0, 1)["upper"], model._pointwise_log_likelihood()]
        return np.concatenate([np.ravel(result) for result in results])

    whole = everything(1)
    monkeypatch.setattr("leapnet._survival.predicting.predictor._BLOCK_STEPS", 1000)
    threaded = everything(3)
    np.testing.assert_array_equal(threaded, everything(1))
    np.testing.assert_allclose(threaded, whole, rtol=1e-11)


@pytest.mark.parametrize("name", MODELS)
def test_no_rows_and_no_times_give_empty_answers(name):
    model = fitted(name)
    assert model.predict_survival(NEW[:0], TIMES).shape == (0, 4)
    assert model.predict_survival(NEW, []).shape == (7, 0)
    assert model.predict_hazard(NEW[:0], TIMES).shape == (0, 4)
    assert model.predict_median(NEW[:0]).shape == model.predict(NEW[:0]).shape == (0,)
