"""Reading far more inputs than rows, and the compiled passes that all reading uses."""

import tracemalloc
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from leapnet._data.columns import Table
from leapnet._data.features import Encoding
from leapnet._data.moments import aliased_columns, center_and_scale
from leapnet._data.passes import column_is_whole, column_moment, column_range


def test_passes_agree_with_numpy_and_ignore_rows_of_no_weight():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(3, 2, (50, 7)), rng.integers(0, 3, 50).astype(float)
    repeated = X.repeat(weight.astype(int), axis=0)
    X[weight == 0] = np.nan
    np.testing.assert_array_equal(column_range(X, weight), [repeated.min(0), repeated.max(0)])
    X[:, :3], X[np.flatnonzero(weight)[-1], 2] = X[:, :3].round() * [-1, 1e17, 1], -1e-9
    assert np.flatnonzero(column_is_whole(X, weight)).tolist() == [0, 1]
    repeated = X.repeat(weight.astype(int), axis=0)
    for power in (1, 2, 4):
        expected = np.mean(((repeated - 1) / np.arange(1, 8)) ** power, axis=0)
        np.testing.assert_allclose(column_moment(X, weight, power, 1, np.arange(1.0, 8)), expected)


@pytest.mark.parametrize("n_distinct_rows", [40, 25])
def test_wide_columns_are_aliased_when_they_add_no_rank(n_distinct_rows):
    X = np.random.default_rng(0).normal(size=(n_distinct_rows, 4000))[
        np.arange(40) % n_distinct_rows
    ]
    X[:, 10:3000] = X[:, :1] * np.arange(2990) + X[:, 1:2]
    kept = np.flatnonzero(~aliased_columns(X, None, *center_and_scale(X)))
    assert kept.tolist() == [*range(10), *range(3000, 3000 + n_distinct_rows - 11)]


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_read_together_equal_those_read_singly(library):
    rng = np.random.default_rng(0)
    kinds = [
        lambda: [0.5, None, *rng.normal(size=3).tolist()],
        lambda: [2**60 + 1, *rng.integers(9, size=4).tolist()],
        lambda: [1, None, 2, 3, 4],
        lambda: (rng.random(5) < 0.5).tolist(),
        lambda: list("abcab"),
        lambda: [timedelta(hours=k) for k in range(5)],
    ]
    frame = library.DataFrame({f"c{k}": kinds[k % 6]() for k in range(600)})
    for data in [frame, frame.convert_dtypes()] if library is pd else [frame]:
        table, positions = Table(data), range(599, 2, -1)
        for vector, position in zip(table.columns(positions), positions, strict=True):
            single = table.column(position)
            assert (vector.title, vector.is_duration) == (single.title, single.is_duration)
            np.testing.assert_array_equal(vector.values, single.values)
            np.testing.assert_array_equal(vector.levels, single.levels)


@pytest.mark.filterwarnings("ignore:Aliased inputs")
def test_memory_is_linear_in_the_inputs():
    X = np.random.default_rng(0).normal(size=(200, 5000))
    tracemalloc.start()
    Encoding.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
