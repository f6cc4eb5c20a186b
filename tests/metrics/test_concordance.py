from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv.metrics import concordance_index_censored, concordance_index_ipcw
from sksurv.util import Surv

from leapnet._data.outcomes import survival_target
from leapnet.datasets import load_support, make_crossing_hazards, make_proportional_hazards
from leapnet.exceptions import DataWarning
from leapnet.metrics import concordance, time_dependent_concordance, uno_concordance


def by_brute_force(time, event, risk_at, entry, weight, subject):
    concordant = comparable = 0.0
    for i in np.flatnonzero(event):
        risk = risk_at(time[i])
        for j in range(len(time)):
            outlasts = time[j] > time[i] or (time[j] == time[i] and not event[j])
            if outlasts and entry[j] < time[i] and subject[j] != subject[i]:
                comparable += weight[i] * weight[j]
                concordant += weight[i] * weight[j] * (1 + np.sign(risk[i] - risk[j])) / 2
    return concordant / comparable if comparable else None


@pytest.fixture(scope="module")
def support():
    """Tied times and tied risks."""
    data = load_support(1500)
    return data.target, np.round(data.columns["sps"])


@pytest.mark.filterwarnings("ignore:Rows of one subject overlap")
@pytest.mark.filterwarnings("ignore:The predicted survival rises")
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 40), st.booleans(), st.booleans())
def test_pairs_match_brute_force(seed, n, late, clustered):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 5, n) if late else np.full(n, -1)
    time, event = entry + rng.integers(1, 6, n), rng.random(n) < 0.6
    weight = np.append(1.0, rng.choice([0, 0.1, 1, 2.7], n - 1))
    subject = rng.integers(0, 6, n) if clustered else np.arange(n)
    risk, curves = rng.integers(0, 9, n), rng.integers(0, 5, (n, 10)) / 4
    y = survival_target(time, event, entry if late else None)
    options = {"sample_weight": weight, "subject": subject if clustered else None}

    expected = by_brute_force(time, event, lambda t: risk, entry, weight, subject)
    if expected is None:
        with pytest.raises(ValueError, match="no comparable pairs"):
            concordance(y, risk, **options)
        return
    assert concordance(y, risk, **options) == pytest.approx(expected, abs=1e-12)
    expected = by_brute_force(time, event, lambda t: -curves[:, t], entry, weight, subject)
    order = rng.permutation(10)
    found = time_dependent_concordance(y, curves[:, order], order, **options)
    assert found == pytest.approx(expected, abs=1e-12)


def test_harrell_matches_scikit_survival(support):
    y, risk = support
    expected = concordance_index_censored(y["event"], y["time"], risk)[0]
    theirs = Surv.from_arrays(y["event"], y["time"], name_event="dead", name_time="days")
    assert concordance(theirs, risk) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("tau", [None, 30, 365.5])
def test_uno_matches_scikit_survival(support, tau):
    y, risk = support
    # scikit-survival takes no left limit, which is the same once no event is tied with a censoring.
    y = survival_target(y["time"] + 0.25 * ~y["event"], y["event"])
    expected = concordance_index_ipcw(y[:1000], y[1000:], risk[1000:], tau=tau)[0]
    found = uno_concordance(y[1000:], risk[1000:], y_train=y[:1000], tau=tau)
    assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("metric", [concordance, uno_concordance])
def test_weights_repeat_and_drop_rows(support, metric):
    y, risk = support
    weight = np.random.default_rng(0).integers(0, 3, len(y))
    expected = metric(y.repeat(weight), risk.repeat(weight))
    assert metric(y, risk, sample_weight=weight) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("metric", [concordance, uno_concordance])
def test_splitting_follow_up_into_spells_changes_nothing(support, metric):
    y, risk = support
    cut = np.floor(y["time"] / 2)
    spells = survival_target(
        np.r_[cut, y["time"]], np.r_[np.zeros(len(y)), y["event"]], np.r_[np.zeros(len(y)), cut]
    )
    found = metric(spells, np.tile(risk, 2), subject=np.tile(np.arange(len(y)), 2))
    assert found == pytest.approx(metric(y, risk), abs=1e-12)


def test_uno_undoes_censoring_and_late_entry():
    rng = np.random.default_rng(0)
    X, full = make_proportional_hazards(60_000, coef=[2.0], censoring=0, random_state=rng)
    time, risk = full["time"], X[:, 0]
    entry = rng.uniform(0, 1.5, len(time)) * (rng.random(len(time)) < 0.7)
    limit = entry + rng.exponential(2, len(time))
    seen = entry < time
    y = survival_target(np.minimum(time, limit)[seen], (time <= limit)[seen], entry[seen])
    truth = uno_concordance(full, risk, tau=2)
    # The standard error is about 0.0015.
    assert uno_concordance(y, risk[seen], tau=2) == pytest.approx(truth, abs=0.006)
    assert abs(concordance(y, risk[seen]) - truth) > 0.015


def test_uno_is_undefined_past_the_training_follow_up(support):
    y, risk = support
    train = survival_target(np.minimum(y["time"], 200), y["event"] & (y["time"] < 200))
    with pytest.warns(DataWarning, match="tau of at most 200"):
        assert np.isnan(uno_concordance(y, risk, y_train=train))
    assert uno_concordance(y, risk, y_train=train, tau=200) == uno_concordance(y, risk, tau=200)


def test_uno_in_whole_years_is_the_uncensored_concordance():
    # Every combination of subject and censoring time once: independence holds exactly.
    subject, limit = (grid.ravel() for grid in np.meshgrid(range(20), range(1, 7)))
    time, risk = 1 + subject // 4, subject * 7 % 20 - subject
    y = survival_target(np.minimum(time, limit), time <= limit)
    truth = concordance(survival_target(time, np.ones(len(time))), risk)
    assert uno_concordance(y, risk) == pytest.approx(truth, abs=1e-12)


def test_uno_matches_r_under_ties():
    data = pd.read_csv(Path(__file__).parents[1] / "clinical" / "veteran.csv")
    y = survival_target(np.ceil(data.time / 30), data.status)
    # concordance(Surv(ceiling(time / 30), status) ~ karno, timewt = "n/G2"), and with ymax = 6.5
    found = [uno_concordance(y, -data.karno, tau=tau) for tau in (None, 6.5)]
    np.testing.assert_allclose(found, [0.723161080990, 0.735361253659], atol=1e-10)


def test_crossing_curves_get_credit_that_one_risk_cannot():
    X, y = make_crossing_hazards(2000, random_state=0)
    times, x = np.quantile(y["time"], np.linspace(0.02, 1, 50)), X[:, :1]
    curves = np.exp(-np.sqrt(times) * np.exp(x) / 2 - times**3 * np.exp(-x) / 2)
    assert time_dependent_concordance(y, curves, times) > concordance(y, x) + 0.02


def test_bad_predictions_are_refused():
    y = survival_target([1, 2, 3], [1, 1, 0])
    with pytest.raises(ValueError, match=r"risk is missing.*position 1"):
        concordance(y, [1, np.nan, 2])
    with pytest.raises(ValueError, match="y has 3, risk has 2"):
        concordance(y, [1, 2])
    with pytest.raises(ValueError, match="indexes of y and risk disagree"):
        concordance(pd.DataFrame(y), pd.Series([1, 2, 3], index=[2, 1, 0]))
    with pytest.raises(ValueError, match="no rows"):
        concordance(y[:0], [])
    with pytest.raises(ValueError, match="train_weight weighs y_train"):
        uno_concordance(y, [1, 2, 3], train_weight=[1, 1, 1])
