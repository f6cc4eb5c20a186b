import signal

import pytest

from leapnet._core import simd


@pytest.fixture(params=simd.supported_levels())
def simd_level(request):
    """Run a test once at every SIMD level that the CPU has."""
    before = simd.current_level()
    simd.set_level(request.param)
    yield request.param
    simd.set_level(before)


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_raises():
    """A shell's background job ignores SIGINT, and a test that sends one would then never end."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
