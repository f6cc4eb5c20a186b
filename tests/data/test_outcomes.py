import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sksurv.util import Surv, check_y_survival

from leapnet._data.outcomes import read_survival, read_times, survival_target
from leapnet.exceptions import DataWarning

pytestmark = pytest.mark.filterwarnings("error")

TIME = [5.0, 8.0, 2.0]
EVENT = [True, False, True]


@pytest.mark.parametrize(
    ("event", "event_value"),
    [
        (EVENT, None),
        ([1.0, 0.0, 1.0], None),
        (pd.Series([1, 0, 1], dtype="Int8"), None),
        (pd.Series(EVENT, dtype="bool[pyarrow]"), None),
        (pd.Categorical([1, 0, 1], [1, 0]), None),
        (pl.Series(EVENT), None),
        ([0, 1, 0], 0),
        ([2, 1, 2], 2),
        ([2, 0, 1], [1, 2]),
        (["dead", "alive", "dead"], "dead"),
    ],
)
def test_event_codings(event, event_value):
    y = survival_target(TIME, event, event_value=event_value)
    np.testing.assert_array_equal(check_y_survival(y), [EVENT, TIME])


def test_all_ones_are_all_events():
    assert survival_target(TIME, [1, 1, 1])["event"].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": [2, 1, 2]}, r"holds 1 \(1 row\), 2 \(2 rows\).*event_value="),
        ({"event": [0, 1, 2]}, "event_value="),
        ({"event": [2, 2, 2]}, "event_value="),
        ({"event": ["1", "0", "1"]}, "holds '0'"),
        ({"event": ["dead", "alive", "dead"], "event_value": "Dead"}, "'Dead' does not occur"),
        ({"event": [2, 1, 2], "event_value": "2"}, "'2' does not occur"),
        ({"event": [1, None, 0]}, r"event is missing.*position 1"),
        ({"event": [0, 0, 0]}, "no events in the 3 rows"),
        ({"sample_weight": [0, 1, 0]}, "no events"),
        ({"sample_weight": [1, -1, 1]}, r"sample_weight is negative in 1 row \(position 1\)"),
        ({"event": None}, "time= needs event="),
        ({"time": None}, "event= needs time="),
        ({"time": [1, np.inf, 2]}, "time is missing or infinite"),
        ({"time": [1, -2, -3]}, r"time is negative in 2 rows \(positions 1, 2\)"),
        ({"time": ["1", "2+", "3"]}, r"time should hold numbers.*'2\+'"),
        ({"time": [0, 0, 0]}, "Every time is 0"),
        ({"time": [1, 2]}, "time has 2, event has 3"),
        ({"time": "days"}, "no data frame"),
        ({"time": "days", "X": {"t": TIME}}, "not a column of X, which has 't'"),
        ({"time": "days", "X": {"days;status": TIME}}, "give read_csv its separator"),
        ({"entry": [0, 8, 3]}, "entry is not before time in 2 rows"),
        ({"y": survival_target(TIME, EVENT)}, "not both"),
        ({"y": np.ones((3, 2)), "time": None, "event": None}, "survival_target"),
        ({"time": pd.Series(TIME), "event": pd.Series(EVENT)[::-1]}, "indexes .* disagree"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_survival(**{"time": TIME, "event": EVENT} | arguments, fitting=True)


def test_every_way_to_give_an_outcome_agrees():
    frame = pd.DataFrame({"time": TIME, "event": EVENT, "w": [1, 2, 0]}, index=[9, 3, 5])
    outcomes = [
        read_survival(frame, time="time", event="event", sample_weight="w"),
        read_survival(pl.from_pandas(frame), time="time", event=EVENT, sample_weight="w"),
        read_survival(frame, frame[["time", "event"]], sample_weight=frame.w),
        read_survival(frame, Surv.from_arrays(EVENT, TIME, "dead", "days"), sample_weight="w"),
    ]
    for outcome in outcomes:
        found = [outcome.exit, outcome.event, outcome.weight]
        np.testing.assert_array_equal(found, [TIME, EVENT, [1, 2, 0]])


def test_event_value_does_not_recode_a_finished_target():
    y = survival_target(TIME, [0, 1, 0], event_value=0)
    assert read_survival(y=y, event_value=0).event.tolist() == EVENT
    with pytest.raises(ValueError, match="already marks the events"):
        read_survival(y=y, event_value=0, fitting=True)


def test_a_test_set_may_have_no_events():
    assert not read_survival(time=TIME, event=[1, 1, 1], event_value=2).event.any()


def test_lookalike_event_labels_are_named():
    with pytest.warns(DataWarning, match="'Dead ', 'dead'"):
        survival_target(TIME, ["dead", "alive", "Dead "], event_value="dead")


def test_time_zero_moves_to_half_the_first_later_time_for_fitting_only():
    arguments = {"time": [0, 1, 4, 0], "event": [1, 1, 1, 0], "sample_weight": [1, 0, 1, 1]}
    assert read_survival(**arguments, fitting=True).exit.tolist() == [2, 1, 4, 2]
    assert read_survival(**arguments).exit.tolist() == [0, 1, 4, 0]


def test_durations_are_days_and_dates_are_refused():
    spans = [datetime.timedelta(hours=36), datetime.timedelta(days=2)]
    for time in (spans, pd.Series(spans), pl.Series(spans), np.array([36, 48], "m8[h]")):
        assert survival_target(time, [1, 0])["time"].tolist() == [1.5, 2]
    assert read_times(spans[0]) == read_times(pd.Timedelta(hours=36)) == [1.5]
    with pytest.raises(ValueError, match="missing"):
        survival_target(pd.Series([spans[0], pd.NaT]), [1, 0])
    with pytest.raises(ValueError, match="holds dates"):
        survival_target(pd.to_datetime(["2020-01-01", "2021-01-01"]), [1, 0])
    with pytest.raises(TypeError, match="months or years"):
        survival_target(np.array([1, 2], "m8[M]"), [1, 0])


def test_durations_and_plain_numbers_do_not_share_a_clock():
    with pytest.raises(TypeError, match="both"):
        survival_target(np.array([50, 60], "m8[h]"), [1, 0], entry=[1, 2])


def test_prediction_times_are_kept_as_given():
    assert read_times([9, 0.5, 9, 0]).tolist() == [9, 0.5, 9, 0]
    assert read_times(3).tolist() == [3]
    with pytest.raises(ValueError, match="times is negative"):
        read_times([-1])


def test_overlapping_rows_of_a_subject_are_refused():
    arguments = {"time": TIME, "event": EVENT, "subject": ["b", "b", "a"]}
    assert read_survival(**arguments, entry=[0, 5, 0]).subject.tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match=r"overlap in time in 1 row \(position 1\)"):
        read_survival(**arguments, entry=[0, 4, 0])
    assert len(read_survival(**arguments, entry=[0, 4, 0], trust=["subject"])) == 3
