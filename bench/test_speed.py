"""The gate's cases under pytest-benchmark: ``python -m pytest bench``."""

import pytest

from bench.cases import CASES
from bench.gate.counts import COUNTS


@pytest.mark.parametrize("name", CASES)
def test_time(benchmark, name):
    benchmark(CASES[name]())


@pytest.mark.parametrize("count", COUNTS, ids=lambda count: count.__name__)
def test_count(count):
    assert count()
