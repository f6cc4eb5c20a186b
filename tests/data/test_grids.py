import numpy as np
import pytest

from leapnet._data.grids import interval_edges
from leapnet._data.outcomes import read_survival
from leapnet.datasets import load_support


def edges(intervals, time, event=None, **more):
    event = np.ones(len(time)) if event is None else event
    return interval_edges(intervals, read_survival(time=time, event=event, fitting=True, **more))


def test_auto_shares_the_events_evenly_and_resolves_both_tails_and_a_plateau():
    time, event = np.append(np.arange(1, 201), 500), np.append(np.ones(200), 0)
    assert edges("auto", time, event).tolist() == [0, 5, *range(10, 200, 10), 195, 200, 500]


def test_auto_coarsens_for_few_or_tied_events():
    assert edges("auto", [1, 2, 3, 9], [1, 1, 1, 0]).tolist() == [0, 3, 9]
    assert edges("auto", [1, 2, 3, 4], [1, 1, 1, 0]).tolist() == [0, 4]
    assert edges("auto", np.arange(1, 10)).tolist() == [0, 3, 6, 9]
    assert edges("auto", [1] * 50 + [2] * 50 + [7], [1] * 100 + [0]).tolist() == [0, 1, 2, 7]


def test_observed_has_every_entry_and_exit():
    assert edges("observed", [4, 2, 4], [1, 0, 1], entry=[0, 1, 3]).tolist() == [0, 1, 2, 3, 4]
    assert edges("observed", [0, 2]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("intervals", ["auto", "observed", 7])
def test_weights_repeat_and_drop_rows(intervals):
    data = load_support(300)
    weight = np.random.default_rng(0).integers(0, 3, 300) * (data.time < 1500)
    np.testing.assert_array_equal(
        edges(intervals, data.time, data.event, sample_weight=weight),
        edges(intervals, data.time.repeat(weight), data.event.repeat(weight)),
    )


@pytest.mark.parametrize("intervals", ["auto", 30])
@pytest.mark.parametrize("unit", [7, 30.4375, 365.25])
def test_times_fall_in_the_same_intervals_in_any_unit(intervals, unit):
    days = np.arange(1, 301)
    np.testing.assert_array_equal(
        np.searchsorted(edges(intervals, days / unit), days / unit),
        np.searchsorted(edges(intervals, days), days),
    )


def test_equal_widths_and_given_edges():
    assert edges(np.int64(4), [1, 10]).tolist() == [0, 2.5, 5, 7.5, 10]
    assert edges([0, 3, 5], [1, 10]).tolist() == [0, 3, 5]


@pytest.mark.parametrize("bad", ["all", 0, True, 2.5, None, [0], [1, 2], [0, 2, 2], [0, np.inf]])
def test_bad_intervals_are_refused(bad):
    with pytest.raises(ValueError, match="intervals"):
        edges(bad, [1, 2])
