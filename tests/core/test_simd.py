import os
import subprocess
import sys

import numpy as np
import pytest

from leapnet._core import simd

pytestmark = pytest.mark.usefixtures("simd_level")
DTYPES = [np.float64, np.float32]


def arguments(name, dtype):
    rng = np.random.default_rng(0)
    reach = 700 if dtype == np.float64 else 85
    if name == "log":
        return np.append(np.exp(rng.uniform(-reach, reach, 20001)), rng.uniform(0.5, 2, 20000))
    tiny = 10 ** rng.uniform(-30, 0, 10000)
    return np.concatenate([rng.uniform(-reach, reach, 10001), rng.normal(0, 2, 20000), tiny, -tiny])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_vector_functions_are_within_four_ulp(name, dtype):
    x = arguments(name, dtype).astype(dtype)
    exact = getattr(np, name)(x.astype(np.longdouble))
    error = np.abs(simd.elementwise(name, x) / exact - 1)
    assert error.max() < 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes(dtype):
    x = np.array([-np.inf, -1e4, 0, 1e4, np.inf, np.nan], dtype=dtype)
    np.testing.assert_array_equal(simd.elementwise("exp", x), [0, 0, 1, np.inf, np.inf, np.nan])
    np.testing.assert_allclose(
        simd.elementwise("tanh", x), [-1, -1, 0, 1, 1, np.nan], rtol=np.finfo(dtype).eps
    )
    assert not np.isfinite(simd.elementwise("log", x[-2:])).any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_tanh_is_odd_and_never_passes_one(dtype):
    x = np.linspace(0, 25, 100_001).astype(dtype)
    values = simd.elementwise("tanh", x)
    np.testing.assert_array_equal(simd.elementwise("tanh", -x), -values)
    assert values.max() == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_value_does_not_depend_on_its_position(dtype):
    x = np.linspace(-3, 3, 83).astype(dtype)
    whole = simd.elementwise("tanh", x)
    for length in range(1, len(x)):
        np.testing.assert_allclose(
            simd.elementwise("tanh", x[:length]), whole[:length], rtol=2 * np.finfo(dtype).eps
        )


def test_the_environment_chooses_the_level(simd_level):
    code = "from leapnet._core import simd; print(simd.current_level())"
    environment = os.environ | {"LEAPNET_SIMD": simd_level}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == simd_level
    with pytest.raises(ValueError, match="LEAPNET_SIMD must be one of"):
        simd.set_level("mmx")
