"""The times of the gate's cases, under pytest-benchmark: ``python -m pytest bench``."""

import pytest

from bench.cases import CASES, INSTRUCTIONS


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].measure == INSTRUCTIONS])
def test_time(benchmark, name):
    benchmark(CASES[name].build(), 0)
