"""The regression plots, for counts with an offset."""

import numpy as np
import pandas as pd
import pytest

from leapnet import NetworkClassifier, NetworkRegressor, plots

pytestmark = pytest.mark.filterwarnings("error::leapnet.exceptions.DataWarning")


@pytest.fixture(scope="module", params=["named", "array"])
def counts(request):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=2000), "logs": rng.normal(0.5, 0.3, 2000)})
    y = rng.poisson(np.exp(-1 + 0.5 * X.x + X.logs))
    X, offset = (X, "logs") if request.param == "named" else (X[["x"]], X.logs)
    model = NetworkRegressor(0, likelihood="poisson", method="laplace", n_draws=50, random_state=0)
    return model.fit(X, y, offset=offset), X, y, None if request.param == "named" else offset


def test_grids_say_which_offset_they_are_drawn_at(counts):
    rate = plots.partial_dependence(counts[0], "x", values=[-1, 0, 1])
    assert "per unit of exposure" in " ".join(rate.get_ylabel().split())
    np.testing.assert_allclose(np.log(rate.lines[0].get_ydata()), [-1.5, -1, -0.5], atol=0.15)
    typical = plots.predictive_bands(counts[0], along="x")
    offset = float(typical.get_xlabel().removeprefix("x (offset ").removesuffix(")"))
    assert offset == pytest.approx(0.5, abs=0.03)
    at_zero = np.interp(0, *typical.lines[0].get_data())
    assert at_zero == pytest.approx(rate.lines[0].get_ydata()[1] * np.exp(offset), rel=0.01)


def test_bands_of_given_rows_take_their_offsets(counts):
    model, X, y, offset = counts
    mean, dots = plots.predictive_bands(model, X, y, along="x", offset=offset).lines
    order = np.argsort(X.x)
    np.testing.assert_allclose(mean.get_ydata(), model.predict(X, offset=offset)[order])
    np.testing.assert_allclose(dots.get_ydata(), y[order], atol=1e-12)


def test_a_true_model_of_small_counts_lies_on_the_diagonal(counts):
    model, X, y, offset = counts
    held, inside = plots.calibration(model, X, y, n_bins=3, offset=offset).lines[1].get_data()
    assert held[0] > 0.4  # the interval of one sixth is a whole count
    np.testing.assert_allclose(inside, held, atol=4 * np.sqrt(0.25 / len(y)))


def test_only_counts_take_an_offset():
    X, y = np.arange(8.0)[:, None], [0, 1, 0, 0, 1, 1, 0, 1]
    for kind in (NetworkClassifier, NetworkRegressor):
        with pytest.raises(ValueError, match="offset is for"):
            plots.calibration(kind(0, method="map").fit(X, y), X, y, offset=0.0)
