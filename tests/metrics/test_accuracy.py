import numpy as np
import pytest
from scipy.stats import binomtest
from sksurv import metrics as peer
from sksurv.nonparametric import kaplan_meier_estimator

from leapnet._data.outcomes import survival_target
from leapnet.datasets import load_support, make_proportional_hazards
from leapnet.exceptions import DataWarning
from leapnet.metrics import brier_score, calibration, integrated_brier_score

TIMES = np.array([5, 30, 180.5, 365, 1000])


@pytest.fixture(scope="module")
def support():
    data = load_support(1500)
    return data.target, np.exp(-np.outer(data.columns["sps"] + 1, np.sqrt(TIMES)) / 600)


def test_brier_score_matches_scikit_survival(support):
    y, curves = support
    # scikit-survival takes no left limit, which is the same once no event is tied with a censoring.
    y = survival_target(y["time"] + 0.25 * ~y["event"], y["event"])
    train, test, curves = y[:1000], y[1000:], curves[1000:]
    order = [3, 0, 4, 1, 2]
    arguments = (test, curves[:, order], TIMES[order])
    expected = peer.brier_score(train, test, curves, TIMES)[1]
    np.testing.assert_allclose(brier_score(*arguments, y_train=train), expected[order], rtol=1e-12)
    expected = peer.integrated_brier_score(train, test, curves, TIMES)
    assert integrated_brier_score(*arguments, y_train=train) == pytest.approx(expected, rel=1e-12)


def test_without_censoring_it_is_the_mean_squared_error():
    y = survival_target([0, 2, 2, 5], [1, 1, 1, 1])
    survival = np.array([0.1, 0.4, 0.5, 0.8])
    assert brier_score(y, survival, 2) == pytest.approx(np.mean((survival - [0, 0, 0, 1]) ** 2))


@pytest.mark.parametrize("at", [1, 3, 3.5, 5])
def test_heavy_ties_leave_no_bias(at):
    # Every combination of event time, cause and censoring time once: independence holds exactly.
    time, cause, limit = (grid.ravel() for grid in np.meshgrid(range(1, 8), [1, 1, 2], range(1, 6)))
    status, risk = cause * (time <= limit), 0.9 - (time * 3 % 7) / 9 - cause / 20
    y = survival_target(np.minimum(time, limit), status, causes=[1, 2])
    truth = np.mean((risk - (time <= at)) ** 2)
    assert brier_score(y, 1 - risk, at) == pytest.approx(truth)
    assert brier_score(y, 1 - risk, at, y_train=y) == pytest.approx(truth)
    happened = (time <= at) & (cause == 1)
    assert brier_score(y, risk, at, cause=1) == pytest.approx(np.mean((risk - happened) ** 2))
    table = calibration(y, risk, at, n_bins=1, cause=1)
    assert table.observed == pytest.approx(happened.mean())
    uncensored = survival_target(time, cause, causes=[1, 2])
    assert table.slope == pytest.approx(
        calibration(uncensored, risk, at, cause=1).slope, nan_ok=at == 1
    )


def test_weights_repeat_and_drop_rows(support):
    y, curves = support
    weight = np.random.default_rng(0).integers(0, 3, len(y))
    long_y, long_curves = y.repeat(weight), curves.repeat(weight, axis=0)
    np.testing.assert_allclose(
        brier_score(y, curves, TIMES, sample_weight=weight, y_train=y, train_weight=weight),
        brier_score(long_y, long_curves, TIMES),
    )
    weighted = calibration(y, curves[:, 3], 365, sample_weight=weight)
    for name, expected in vars(calibration(long_y, long_curves[:, 3], 365)).items():
        np.testing.assert_allclose(getattr(weighted, name), expected)


def test_nothing_is_known_past_the_follow_up():
    y = survival_target([1, 2], [1, 0])
    with pytest.warns(DataWarning, match="Nobody is followed to time 3"):
        np.testing.assert_allclose(brier_score(y, [[0.5] * 2] * 2, [2, 3]), [0.25, np.nan])
    with pytest.warns(DataWarning, match="Nobody is followed to time 5"):
        assert np.isnan(brier_score(survival_target([4, 9], [1, 0]), [0.2, 0.6], 5, y_train=y))
    with pytest.warns(DataWarning, match="Follow-up ends before time 3"):
        table = calibration(y, [0.5, 0.5], 3)
    assert np.isnan([*table.observed, table.slope, table.error]).all()
    # Once everyone has had the event, every status is known.
    assert brier_score(survival_target([1, 2], [1, 1]), [0.1, 0.1], 3) == pytest.approx(0.01)


@pytest.mark.parametrize("late", [False, True])
def test_calibration_groups_match_kaplan_meier(support, late):
    y, curves = support
    entry = np.floor(y["time"] / 3) * (np.arange(len(y)) % 2) if late else None
    survival = curves[:, 3]
    table = calibration(survival_target(y["time"], y["event"], entry), survival, 365, n_bins=2)
    rows = survival <= np.quantile(survival, 0.5, method="inverted_cdf")
    # scikit-survival counts a row as at risk from just after its entry, as we do.
    times, estimate, (lower, upper) = kaplan_meier_estimator(
        y["event"][rows], y["time"][rows], entry[rows] if late else None, conf_type="log-log"
    )
    at = np.searchsorted(times, 365, "right") - 1
    np.testing.assert_allclose(
        [table.predicted[0], table.observed[0], table.lower[0], table.upper[0], table.size[0]],
        [survival[rows].mean(), estimate[at], lower[at], upper[at], rows.sum()],
    )


def test_calibration_tells_true_probabilities_from_overconfident_ones():
    X, y = make_proportional_hazards(20_000, coef=[1.0], random_state=0)
    assert calibration(y, np.exp(-np.exp(X)), 1).error < 0.025
    assert calibration(y, np.exp(-np.exp(2 * X)), 1).error > 0.08


def test_groups_in_which_all_or_none_survive_get_binomial_bounds():
    y = survival_target([1] * 5 + [9] * 5, [1] * 10)
    table = calibration(y, [0.2] * 5 + [0.8] * 5, 4)
    np.testing.assert_allclose(table.observed, [0, 1])
    assert table.upper[0] == pytest.approx(binomtest(0, 5).proportion_ci().high)
    assert table.lower[1] == pytest.approx(binomtest(5, 5).proportion_ci().low)


def test_bad_arguments_are_refused():
    y = survival_target([1, 2, 3], [1, 1, 0])
    with pytest.raises(ValueError, match=r"outside \[0, 1\] in 1 row"):
        brier_score(y, [0.5, 2, 0.5], 1)
    with pytest.raises(ValueError, match=r"survival is missing"):
        brier_score(y, [[0.5], [np.nan], [0.5]], 1)
    with pytest.raises(ValueError, match="1 columns for 2 times"):
        brier_score(y, [0.5] * 3, [1, 2])
    with pytest.raises(ValueError, match="followed from time 0"):
        brier_score(survival_target([2, 3], [1, 0], [0, 1]), [0.5, 0.5], 2)
    with pytest.raises(ValueError, match="two different times"):
        integrated_brier_score(y, [0.5] * 3, [1])
    with pytest.raises(ValueError, match="n_bins"):
        calibration(y, [0.5] * 3, 1, n_bins=0)
    with pytest.raises(ValueError, match="one time"):
        calibration(y, [0.5] * 3, [1, 2])
