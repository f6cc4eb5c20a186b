"""Several states, against R's survfit and coxph with istate (survival 3.5.3) and SciPy's expm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import leapnet
from leapnet import SurvivalNetwork, plots
from leapnet._core import simd
from leapnet.priors import SurvivalPrior
from tests.survival.test_clinical import read

pytestmark = pytest.mark.filterwarnings("error")

SPELLS = {"entry": "tstart", "time": "tstop", "state": "from", "event": "to", "subject": "id"}
MGUS = SPELLS | {"causes": ["pcm", "death"]}
CHAIN = SPELLS | {"causes": [0, 1, 2]}
MAN = pd.DataFrame({"age": [70], "sex": ["M"]})
RATES = np.array([[0, 0.5, 0.05], [0.8, 0, 0.3], [0, 0, 0]])


def quick(formula, **options):
    options = {"method": "laplace", "n_chains": 1, "n_draws": 400, "random_state": 0} | options
    return SurvivalNetwork(formula=formula, **options)


def chain(n, rates=RATES, seed=0):
    """Spells until time 4 of a Markov chain, whose first state's exits are faster by exp(x / 2)."""
    rng, rows = np.random.default_rng(seed), []
    for person, x in enumerate(rng.normal(size=n)):
        state, now, z = 0, 0.0, rng.normal()
        while now < 4 and rates[state].any():
            stop = now + rng.exponential(1 / rates[state].sum()) * np.exp(-x / 2 * (state == 0))
            to = rng.choice(len(rates), p=rates[state] / rates[state].sum()) if stop < 4 else -1
            rows.append((person, x, z, person % 4, now, min(stop, 4), state, to))
            state, now = to, stop
    return pd.DataFrame(rows, columns=["id", "x", "z", "g", "tstart", "tstop", "from", "to"])


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


@pytest.fixture(scope="module")
def mgus():
    return read("mgus2_states")


@pytest.fixture(scope="module")
def model(mgus):
    return SurvivalNetwork(formula="age + sex", n_draws=400, random_state=0).fit(mgus, **MGUS)


@pytest.fixture(scope="module")
def spells():
    return chain(150)


def test_without_inputs_it_is_aalen_johansen(mgus):
    fitted = SurvivalNetwork(formula="1", random_state=0).fit(mgus, **MGUS)
    assert fitted.states_ == ("mgus", "pcm", "death")
    draws = fitted.predict_draws(MAN, [12, 60, 120, 240], what="states")[:, :, 0]
    chances = [[0.8684, 0.0065], [0.6455, 0.0160], [0.4045, 0.0121], [0.1762, 0.0115]]
    errors = [[0.00909, 0.00216], [0.01289, 0.00339], [0.01390, 0.00318]]
    assert_allclose(draws.mean(axis=(0, 1))[:, :2], chances, atol=0.005)
    assert_allclose(draws.std(axis=(0, 1))[:3, :2], errors, rtol=0.08)
    # R's curves fall at the end of each month, and these fall through it.
    assert_allclose(fitted.predict_time_in_state(MAN, 240)[0], [110.59, 2.95, 126.47], atol=0.7)
    later = fitted.predict_states(MAN, [72, 96], start="pcm", given=60.5)[0]
    assert_allclose(later, [[0, 0.605, 0.395], [0, 0.239, 0.761]], atol=0.03)  # with errors of 0.1


def test_nobody_moves_twice_at_one_tied_time(mgus):
    coarse = mgus.assign(tstart=np.ceil(mgus.tstart / 24), tstop=np.ceil(mgus.tstop / 24))
    fitted = quick("1", n_draws=4000).fit(coarse.query("tstart < tstop"), **MGUS)
    survfit = [[0.8129, 0.0173], [0.6956, 0.0217], [0.5945, 0.0208], [0.4143, 0.0218]]
    assert_allclose(fitted.predict_states(MAN, [1, 2, 3, 5])[0, :, :2], survfit, atol=0.002)


def test_a_man_of_seventy_meets_coxph(model, mgus):
    assert "robust" not in str(model.summary())  # Illness and then death is no recurrence.
    for fitted in (model, quick("age + sex", baseline="smooth").fit(mgus, **MGUS)):
        assert_allclose(fitted.predict_states(MAN, 120)[0, 0], [0.3786, 0.0113, 0.6101], atol=0.005)


def test_maximum_likelihood_is_coxph(mgus):
    cox = SurvivalNetwork(formula="age + sex", method="ml", baseline="cox", intervals="observed")
    coef = [[0.01304249, -0.02507184], [0.06454926, 0.39167254], [0.04099349, 0.06828057]]
    plain = [[0.00825923, 0.18845719], [0.00361673, 0.06969835], [0.01350324, 0.20590989]]
    robust = [[0.00667565, 0.18933341], [0.00367280, 0.06582120], [0.01357958, 0.22665661]]
    assert_allclose(cox.fit(mgus, **MGUS).coef_, coef, rtol=1e-5)
    assert cox.transitions_ == ("mgus -> pcm", "mgus -> death", "pcm -> death")
    assert_allclose(cox.coef_se_, plain, rtol=1e-5)
    assert_allclose(cox.fit(mgus, **MGUS, cluster="id").coef_se_, robust, rtol=1e-4)


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
def test_a_reversible_chain_meets_its_matrix_exponential(baseline):
    fitted = quick("x", baseline=baseline).fit(chain(1500), **CHAIN)
    assert "robust" in str(fitted.summary())  # Some subjects fall ill several times.
    for start, given in ((0, 0), (1, 1)):
        draws = fitted.predict_draws({"x": [0]}, [1.5, 3], what="states", start=start, given=given)
        truth = [expm(generator(RATES) * (time - given))[start] for time in (1.5, 3)]
        assert (draws.std(axis=(0, 1)) < 0.03).all()
        assert (np.abs(draws.mean(axis=(0, 1)) - truth) < 3.5 * draws.std(axis=(0, 1))).all()


@pytest.mark.parametrize("level", simd.supported_levels())
def test_the_product_is_exact_however_stiff(spells, level):
    fitted = quick("x", intervals=1, n_draws=5, robust=False).fit(spells, **CHAIN)
    X, times, given = {"x": [-3.0, 0.0, 4.0, 9.0, 16.0]}, [3.5, 0.2, 1.0], [0, 0.5, 0, 2, 0.1]
    rates = np.zeros((5, 5, 3, 3))
    for a, b in zip(*RATES.nonzero(), strict=True):
        rates[..., a, b] = fitted.predict_draws(X, 1, what="hazard", cause=(a, b))[0, ..., 0]
    before = simd.current_level()
    simd.set_level(level)
    try:
        chances = fitted.predict_draws(X, times, what="states", start=1, given=given)[0]
        areas = fitted.predict_draws(X, 3.5, what="time_in_state", start=1, given=given)[0]
    finally:
        simd.set_level(before)
    for draw, row in np.ndindex(5, 5):
        both = np.block([[generator(rates[draw, row]), np.eye(3)], [np.zeros((3, 6))]])
        exact = np.array([expm(both * max(time - given[row], 0))[1] for time in times])
        assert_allclose(chances[draw, row], exact[:, :3], atol=1e-7)
        assert_allclose(areas[draw, row], exact[0, 3:], atol=1e-7)
    assert fitted.predict_time_in_state({"x": [60.0]}, 3)[0].sum() == pytest.approx(3)


def test_many_rows_and_threads_change_nothing(model, mgus):
    rows, times = mgus[:300], [400, 3, 120]
    many = model.set_params(n_threads=1).predict_states(rows, times)
    assert_allclose(many.sum(axis=-1), 1, rtol=1e-12)
    assert_allclose(many[:20], model.predict_states(rows[:20], times), atol=2e-6)
    assert_array_equal(model.set_params(n_threads=3).predict_states(rows, times), many)
    lower, upper = model.states_interval(rows[:5], 120)
    assert ((lower[:, 0] < many[:5, 2]) & (many[:5, 2] < upper[:, 0])).all()
    lower, upper = model.time_in_state_interval(MAN, 100, given=40)
    assert (lower < (mean := model.predict_time_in_state(MAN, 100, given=40))).all()
    assert (mean < upper).all() and mean.sum() == pytest.approx(60)
    assert model.predict_states(rows[:0], times).shape == (0, 3, 3)


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
@pytest.mark.parametrize("formula", ["s(x) + tv(z)", "x + strata(g)", "x + (1 | g) + offset(z)"])
def test_a_first_state_has_the_curves_of_its_causes(spells, formula, baseline):
    """Its exits are competing risks, whatever the terms."""
    first = spells[spells.tstart == 0].assign(z=lambda rows: rows.z / 9)
    options = {"baseline": baseline, "intervals": [0, 0.5, 1, 2, 4]}
    states = quick(formula, **options).fit(first, **SPELLS, causes=[1, 2])
    causes = quick(formula, **options).fit(first, time="tstop", event="to", causes=[1, 2])
    chances = states.predict_states(first[:4], [1, 3], given=0.4)
    tolerance = 1e-8 if baseline == "smooth" else 0.03  # The free baselines are drawn anew.
    assert_allclose(
        chances[..., 1], causes.predict_incidence(first[:4], [1, 3], 1, given=0.4), atol=tolerance
    )


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
@pytest.mark.parametrize("method", ["mcmc", "variational"])
def test_every_term_works_where_a_state_lacks_a_level(spells, baseline, method):
    lacking = spells[(spells.g > 0) | (spells.tstart == 0)].assign(h=lambda rows: rows.id % 8)
    formula = "s(x) + tv(z) + strata(g) + (1 | h)"
    options = {"baseline": baseline, "method": method, "robust": False, "intervals": 4}
    options |= {"n_chains": 2, "n_draws": 600} if method == "mcmc" else {}
    fitted = quick(formula, **options).fit(lacking, **CHAIN)
    rows = pd.DataFrame({"x": 0.0, "z": 0.0, "g": [0, 1], "h": [0, 1]})
    lower, upper = fitted.states_interval(rows, 2, 0.999)
    assert ((lower < (truth := expm(2 * generator(RATES))[0])) & (truth < upper)).all()


def test_a_transition_is_the_fit_to_the_rows_in_its_state(spells):
    spells = spells.assign(w=1 + spells.id % 3, later=spells.z * (spells["from"] == 1))
    cox = SurvivalNetwork(formula="x + later", method="ml", robust=False)
    coef, se = cox.fit(spells, **CHAIN, sample_weight="w").coef_, cox.coef_se_
    assert np.allclose(coef[:2, 1], 0) and np.isnan(se[:2, 1]).all()
    ill = spells[spells["from"] == 1]
    cox.fit(ill, entry="tstart", time="tstop", event=ill.to == 2, sample_weight="w")
    assert_allclose([coef[3], se[3]], [cox.coef_, cox.coef_se_], rtol=1e-5)
    whitened = quick("x + later", method="mcmc", prior=SurvivalPrior(coef="covariance"), n_chains=4)
    assert_allclose(whitened.fit(spells, **CHAIN).coef_[0, 0], 0.5, atol=0.25)


def test_the_likelihood_is_that_of_the_transitions(spells):
    fitted = SurvivalNetwork(formula="x", method="ml", intervals=3).fit(spells, **CHAIN)
    assert fitted.log_predictive(spells).sum() == pytest.approx(fitted.log_likelihood_)
    fitted = quick("x", method="mcmc", n_chains=4, robust=False).fit(spells, **CHAIN)
    pointwise = fitted._pointwise_log_likelihood()
    assert pointwise.shape == (4, 400, 150) and np.isfinite(pointwise).all()
    assert len(fitted.check_proportional_hazards()) == 4


def test_sampling_weights_and_gaps(mgus, model):
    rng, options = np.random.default_rng(0), {"missing": "impute"}
    some = mgus[mgus.id <= 400]
    whole = quick("age + sex").fit(some, **MGUS)
    gaps = some.assign(age=some.age.mask(some.id % 7 == 0))
    imputed = quick("age + sex", **options).fit(gaps, **MGUS)
    assert (np.abs(imputed.coef_ - whole.coef_) < whole.coef_se_).all()
    assert imputed.predict_states(gaps[:10], 60).std(axis=0).all()
    weights = rng.uniform(0.2, 3, mgus.id.max() + 1)[mgus.id]
    small, large = (
        quick("age + sex")
        .fit(mgus, **MGUS, sample_weight=scale * weights)
        .states_interval(MAN, 120)
        for scale in (1, 100.5)
    )
    assert_allclose(small, large, atol=0.006)
    assert (
        np.diff(small, axis=0)[0, 0, 0, 0] > np.diff(model.states_interval(MAN, 120), axis=0).min()
    )


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
def test_copies_in_a_cluster_add_nothing(mgus, baseline):
    copies = pd.concat([mgus.assign(id=mgus.id + 5000 * k, family=mgus.id) for k in range(3)])
    sds = [
        quick("age + sex", baseline=baseline, n_draws=1000)
        .fit(rows, **MGUS, cluster=cluster)
        .predict_draws(MAN, [60, 120], what="states")
        .std(axis=(0, 1))
        for rows, cluster in ((mgus, None), (copies, "family"))
    ]
    assert_allclose(sds[1][..., ::2], sds[0][..., ::2], rtol=0.15)


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_a_rare_transition_has_wide_intervals(mgus, baseline, cluster):
    ill = mgus.id[mgus["from"] == "pcm"]
    rare = mgus[~mgus.id.isin(ill[2:])]
    fitted = quick("age + sex", baseline=baseline).fit(rare, **MGUS, cluster=cluster)
    assert fitted.coef_se_[2, 1] > 10 * fitted.coef_se_[1, 1]
    lower, upper = fitted.states_interval(MAN, 100, start="pcm", given=60)
    assert upper[0, 0, 2] - lower[0, 0, 2] > 0.5


def test_twenty_states_and_no_more():
    ring = 5 * np.roll(np.eye(20), 1, axis=1) + 0.5 * np.roll(np.eye(20), -1, axis=1)
    spells = chain(60, ring)
    fitted = quick("1", n_draws=50, robust=False).fit(spells, **SPELLS, causes=range(20))
    truth = expm(generator(ring))[3]
    assert_allclose(fitted.predict_states(spells[:1], 2, start=3, given=1)[0, 0], truth, atol=0.1)
    with pytest.raises(ValueError, match="21 states, and the limit is 20"):
        fitted.fit(spells.assign(**{"from": 20}), **SPELLS, causes=range(20))


@pytest.mark.parametrize("baseline", ["cox", "smooth"])
@pytest.mark.parametrize("data", [False, True])
def test_saving(spells, baseline, data, tmp_path):
    fitted = quick("x", baseline=baseline, method="mcmc", n_chains=4).fit(spells, **CHAIN)
    fitted.save(tmp_path / "model", data=data)
    loaded = leapnet.load(tmp_path / "model")
    assert loaded.states_ == (0, 1, 2) and str(loaded.summary()) == str(fitted.summary())
    assert_array_equal(*(each.states_interval(spells[:3], [1, 3]) for each in (loaded, fitted)))
    assert_array_equal(loaded.log_predictive(spells), fitted.log_predictive(spells))
    if data:
        assert loaded.extend(10).posterior_.n_draws == 410


def test_a_row_that_ends_in_its_own_state_is_censored(mgus):
    cox = SurvivalNetwork(formula="age", method="ml")
    coef = cox.fit(mgus, **MGUS).coef_
    stays = mgus.assign(to=mgus.to.mask(mgus.to == "none", mgus["from"]))
    assert_array_equal(cox.fit(stays, **MGUS).coef_, coef)


def test_mistakes_are_refused_with_their_rows(mgus):
    ill = int(np.flatnonzero(mgus["from"] == "pcm")[0])
    for row, column, value, message in [
        (ill, "from", "mgus", "did not enter"),
        (ill, "tstart", 1, "overlap in time"),
        (ill, "from", "pcn", "'pcn' is unknown"),
        (3, "from", "zombie", "'zombie' is unknown"),
        (3, "to", "deth", "unknown state"),
    ]:
        wrong = mgus.copy()
        wrong.loc[row, column] = value
        with pytest.raises(ValueError, match=rf"{message} in 1 row \(position {row}\)"):
            quick("age").fit(wrong, **MGUS)
    with pytest.raises(ValueError, match="need both state="):
        quick("age").fit(mgus, **SPELLS)
    with pytest.raises(ValueError, match="did not enter"):
        quick("x").fit(chain(50).replace({"to": {-1: 0}}), **SPELLS, causes=[1, 2])


def test_what_has_no_meaning_is_refused(model, mgus):
    for call in [
        lambda: model.predict(MAN),
        lambda: model.score(mgus),
        lambda: model.predict_survival(MAN, 1),
        lambda: model.predict_survival_function(MAN),
        lambda: model.predict_incidence(MAN, 1, "pcm"),
        lambda: model.predict_median(MAN),
        lambda: model.predict_restricted_mean(MAN),
        lambda: model.predict_path(mgus[:1], 1),
        lambda: model.contrast(mgus, "sex", "F", "M"),
        lambda: plots.survival_curves(model, mgus),
        lambda: plots.incidence(model, mgus),
        lambda: plots.calibration(model, mgus),
    ]:
        with pytest.raises(ValueError, match="With several states"):
            call()
    with pytest.raises(ValueError, match="start must be one of 'mgus', 'pcm', 'death'"):
        model.predict_states(MAN, 1, start="well")
    with pytest.raises(ValueError, match="cause must be one of 'mgus -> pcm'"):
        model.predict_hazard(MAN, 1)
    with pytest.raises(ValueError, match="never saw"):
        model.log_predictive(mgus[:1].assign(**{"from": "death", "to": "pcm"}))
    with pytest.raises(ValueError, match="has no states"):
        quick("age").fit(mgus, time="tstop", event=mgus.to == "pcm").predict_states(MAN, 1)


def test_contrasts_are_those_of_the_draws(model, mgus):
    some = mgus[mgus.id <= 120]
    people = some[some.tstart == 0]
    for what, drawn in (("state", "states"), ("time_in_state", "time_in_state")):
        arms = [model.predict_draws(people.assign(sex=sex), 60, what=drawn) for sex in "FM"]
        change = (arms[1] - arms[0])[..., 1].reshape(1600, -1).mean(axis=1)
        table = model.contrast(some, "sex", "F", "M", what=what, cause="pcm", at=60)
        assert table[60, "estimate"] == pytest.approx(np.median(change))
    ratio = model.contrast(some, "sex", "F", "M", what="hazard_ratio", cause="pcm -> death", at=60)
    assert ratio[60, "lower"] == pytest.approx(
        model.summary()["pcm -> death: sex=M", "lower"], 1e-3
    )


def test_the_stacked_plot_lies_under_survfit(model, mgus):
    ax = plots.states(model, mgus, times=[0, 120, 240])
    x, y = ax.lines[1].get_data()
    assert y[np.searchsorted(x, 120, "right") - 1] == pytest.approx(1 - 0.5834882)
    corners = ax.collections[0].get_paths()[0].vertices
    assert corners[corners[:, 0] == 120, 1].max() == pytest.approx(0.4045, abs=0.015)
    assert plots.baseline_hazard(model).lines and plots.hazard_ratios(model).lines


def test_a_lone_event_in_a_tiny_risk_set_stays_where_it_fell():
    rng = np.random.default_rng(0)
    ill = np.append(rng.uniform(20, 40, 500), 10)
    death = np.append(ill[:500] + rng.exponential(3000, 500), 15)
    first = pd.DataFrame({"start": 0, "stop": ill, "from": "well", "to": "ill"})
    second = first.assign(start=ill, stop=np.minimum(death, 200))
    second = second.assign(**{"from": "ill", "to": np.where(death < 200, "dead", "none")})
    model = SurvivalNetwork(formula="1", method="laplace", n_draws=250, random_state=0)
    times = {"entry": "start", "time": "stop"}
    model.fit(pd.concat([first, second]), **times, state="from", event="to", causes=["ill", "dead"])
    found = model.predict_states(first[:1], [60, 200])[0, :, model.states_.index("dead")]
    assert_allclose(found, [np.mean(death < 60), np.mean(death < 200)], atol=0.006)
    model.fit(second, **times, event="to", event_value="dead")
    found = model.predict_survival(first[:1], 60, given=30).item()
    assert found == pytest.approx(np.mean(death[death > 30] > 60), abs=0.01)

    model.fit(pd.concat([first, second]), **times, state="from", event="to", causes=["ill", "dead"])
    rows = pd.DataFrame({"now": ["ill", "well", "ill"]})
    each = [model.predict_states(rows[:1], 30, start=state)[0] for state in rows.now]
    assert_allclose(model.predict_states(rows, 30, start="now"), each)
