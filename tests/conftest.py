import pytest

from leapnet._core import simd


@pytest.fixture(params=simd.supported_levels())
def simd_level(request):
    """Run a test once at every SIMD level that the CPU has."""
    before = simd.current_level()
    simd.set_level(request.param)
    yield request.param
    simd.set_level(before)
