"""Interval censoring, competing risks, codings of the status, and near-tied times."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leapnet import SurvivalNetwork, metrics, survival_target
from leapnet._data.grids import interval_edges
from leapnet._data.outcomes import read_survival
from leapnet._survival.arguments import OutcomeArguments
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error")

INF, NAN = np.inf, np.nan
VISITS = {"seen": [2, 3, 4, 0, NAN, 1, 0], "ill": [2, INF, None, 6, 8, 9, 0]}
CLINICAL = Path(__file__).parents[1] / "clinical"


def test_every_kind_of_row_with_an_upper_time():
    y = survival_target(VISITS["seen"], time_upper=VISITS["ill"])
    arguments = OutcomeArguments.remember({"time": "seen", "time_upper": "ill"}, None)
    for outcome in (
        read_survival(VISITS, time="seen", time_upper="ill", fitting=True),
        read_survival(VISITS, y, fitting=True),
        arguments.read(VISITS, None, {"time": None}, None).for_fitting(),
    ):
        assert outcome.exit.tolist() == [2, 3, 4, 0, 0, 1, 0.5]
        assert outcome.upper.tolist() == [INF, INF, INF, 6, 8, 9, INF]
        assert outcome.event.tolist() == [1, 0, 0, 0, 0, 0, 1]
    assert outcome.take([4]).upper == [8]
    assert outcome.at_midpoints().exit.tolist() == [2, 3, 4, 3, 4, 5, 0.5]
    assert all(interval_edges(kind, outcome)[-1] == 9 for kind in ("auto", "observed", 3))
    with pytest.raises(ValueError, match=r"interval-censored in 3 rows.*log_predictive"):
        metrics.concordance(y, np.arange(7))


def test_left_censoring_starts_at_entry_and_counts_as_an_event():
    outcome = read_survival(time=[0, NAN, 3], time_upper=[5, 6, 7], entry=[1, 2, 3], fitting=True)
    assert outcome.exit.tolist() == [1, 2, 3]
    assert read_survival(time=[1, 2], time_upper=[1 + 1e-15, INF]).upper is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time_upper": [1, 1, 5]}, r"before time.*position 1"),
        ({"time_upper": [1, 2, INF], "event": [1, 0, 0]}, r"contradicts.*position 1"),
        ({"time_upper": [1, 2, NAN], "time": [1, 2, NAN]}, "time is missing"),
        ({"time_upper": [None] * 3}, "no events"),
        ({"time_upper": ["1", "never", "4"]}, "'never'"),
        ({"time_upper": [1, 2, 3], "event": [1, 2, 1], "causes": [1, 2]}, "leave out time_upper"),
        ({"event": [0, 1, 2], "causes": [1, 2], "event_value": 1}, "leave out event_value"),
        ({"event": [0, 1, 2], "causes": [1, 3]}, "names 3, which does not occur"),
        ({"event": [0, 1, 2], "causes": [1, 1]}, "different values"),
        ({"event": [0, 1, 2]}, r"competing risks.*causes=\[1, 2\].*event_value=\[1, 2\]"),
        ({"event": [2, 1, 2]}, "as in event_value=2 for the usual"),
        ({"time": range(9), "event": [0, 1] * 4 + [4e2]}, r"400.0 in 1 row \(position 8\).*total"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_survival(**{"time": [1, 2, 3]} | arguments, fitting=True)


@pytest.mark.parametrize("labels", [["none", "relapse", "death"], [0.0, 2.0, 1.0]])
def test_causes_are_numbered_as_listed(labels):
    table, causes = {"t": [1, 2, 3, 4], "s": [labels[k] for k in (2, 0, 1, 2)]}, labels[1:]
    y = survival_target(table["t"], table["s"], causes=causes)
    arguments = OutcomeArguments.remember({"time": "t", "event": "s"}, None, causes)
    for outcome in (
        read_survival(table, time="t", event="s", causes=causes, fitting=True),
        read_survival(table, y, causes=causes, fitting=True),
        arguments.read(table, None, {"time": None}, None),
    ):
        assert outcome.cause.tolist() == [1, -1, 0, 1]
        assert outcome.event.tolist() == [1, 0, 1, 1]
        assert outcome.for_cause(1).event.tolist() == [1, 0, 0, 1]
    assert read_survival(y=y[1:2], causes=causes).cause == [-1]
    with pytest.raises(ValueError, match="y holds competing risks"):
        read_survival(y=y, fitting=True)
    with pytest.warns(DataWarning, match="not among the causes"):
        read_survival(table, time="t", event="s", causes=causes[:1])


def test_codings_that_would_lose_or_reverse_events_are_flagged():
    with pytest.raises(ValueError, match="names 'Death', which does not occur"):
        survival_target([1, 2, 3], ["ill", "death", "no"], event_value=["ill", "Death"])
    with pytest.raises(ValueError, match=r"no status: 9 in 1 row \(position 8\)"):
        survival_target(range(9), [1, 2] * 4 + [9], event_value=2)
    fitted = OutcomeArguments.remember({"time": "t", "event": "s"}, 2)
    with pytest.warns(DataWarning, match=r"event_value=\[2\] does not occur"):
        fitted.read({"t": [1, 2], "s": [0, 1]}, None, {"time": None}, None)
    for name in ("uncensored", "not_censored", "alive_or_dead", "sensor"):
        read_survival({name: [0, 1]}, time=[1, 2], event=name)
    series = pd.Series([0, 1], name="CNSR")
    survival_target([1, 2], series == 0)
    with pytest.warns(DataWarning, match="CNSR.*event_value=0"):
        survival_target([1, 2], series)
    for name in ("CNSR", "censored", "is_censored", "alive", "OS_CNSR"):
        table = {"t": [1, 2], name: [False, True]}
        with pytest.raises(ValueError, match=f"{name}.*event_value=0"):
            read_survival(table, time="t", event=name)
        fitted = OutcomeArguments.remember({"time": "t", "event": name}, 0)
        assert fitted.read(table, None, {"time": None}, None).event.tolist() == [True, False]


@pytest.mark.parametrize("intervals", ["auto", "observed", 11, np.arange(0, 36, 3) / 12])
def test_rounding_in_the_times_does_not_change_a_fit(intervals):
    data = pd.read_csv(CLINICAL / "veteran.csv")
    months = data.time // 30
    exact, noisy = months / 12, (data.age + months / 12) - data.age
    noisy[noisy == 0] = np.resize([0, 5.4e-79], (noisy == 0).sum())
    assert noisy.nunique() > exact.nunique() + 5
    X, targets = data[["karno"]], [survival_target(t, data.status) for t in (exact, noisy)]
    model = SurvivalNetwork(method="ml", intervals=intervals, n_threads=1)
    curves = [model.fit(X, y).predict_survival(X[:3], [0.04, 0.3, 1.1]) for y in targets]
    np.testing.assert_allclose(*curves, rtol=1e-7)
    assert len({metrics.concordance(y, -data.karno) for y in targets}) == 1


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1.7e9)])
def test_only_rounding_is_merged_on_any_clock(unit, origin):
    time = origin + unit * np.array([0.3, 0.1 + 0.2, 0.5, 0.6, 0.7, 0.8, 0.9, 1e12])
    entry = origin + unit * np.array([0, 0, 0.7 - 0.4, 0, 0, 0, 0, 0])
    outcome = read_survival(time=time, event=np.ones(8), entry=entry)
    assert outcome.exit[0] == outcome.exit[1] == outcome.entry[2]
    np.testing.assert_array_equal(outcome.exit[2:], time[2:])


def test_a_short_spell_stays_and_one_made_of_rounding_is_refused():
    outcome = read_survival(time=[1 + 1e-9, 5], event=[1, 1], entry=[1, 0])
    assert outcome.exit[0] > outcome.entry[0]
    with pytest.raises(ValueError, match="entry is not before time"):
        read_survival(time=[0.1 + 0.2, 5], event=[1, 1], entry=[0.3, 0])


def test_new_times_fall_on_the_edges_of_a_fit():
    outcome = read_survival(time=[0.1 + 0.2, 0.31], event=[1, 1])
    assert outcome.snapped_to(np.array([0, 0.3, 1])).exit.tolist() == [0.3, 0.31]


@pytest.mark.parametrize("named", [{"event_value": 1}, {"causes": [1, 2]}])
@pytest.mark.parametrize("code", [9, 99, -1, "?"])
def test_an_unknown_status_is_not_taken_for_censored(named, code):
    table = {"t": np.arange(1, 13), "s": [0, 1, 2, code] * 3}
    with pytest.raises(ValueError, match=r"no status: .* in 3 rows \(positions 3, 7.*trust='s'"):
        read_survival(table, time="t", event="s", **named)
    assert not read_survival(table, time="t", event="s", trust=["s"], **named).event[3]
    assert not survival_target(table["t"], table["s"], trust="event", **named)["event"][3]


@pytest.mark.parametrize("status", [range(10), [0, 1, 20010, 50060], [1, 9]])
def test_ordinary_statuses_are_quiet(status):
    assert survival_target(np.arange(len(status)), list(status), event_value=1)["event"].sum() == 1
