import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.inspection import partial_dependence

from leapnet import (
    HybridNetwork,
    MultitaskRegressor,
    NetworkClassifier,
    NetworkRegressor,
    load,
    plots,
)

QUICK = {"method": "laplace", "n_chains": 2, "n_draws": 100, "random_state": 0}
POINT = {"method": "map", "weight_decay": 0.1, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 90
    X = pd.DataFrame({"dose": rng.uniform(100, 500, n), "site": rng.choice(["a", "b", "$c"], n)})
    X["male"] = rng.random(n) < 0.5
    size = 50 + 10 * np.sin(X["dose"] / 100) * (1 + X["male"]) + 8 * (X["site"] == "b")
    size += rng.normal(size=n)
    noisy = size + rng.normal(0, 8, n)
    grade = np.array(["low", "mid", "top"])[np.digitize(noisy, [45, 60])]
    return X, pd.DataFrame({"grade": grade, "size": size, "large": noisy > 52})


@pytest.fixture(scope="module")
def regressor(data):
    X, y = data
    return NetworkRegressor(3, **QUICK).fit(X, y[["size"]])


def band_at(band, x):
    corners = band.get_paths()[0].vertices
    return np.sort(corners[corners[:, 0] == x, 1])[[0, -1]]


def test_a_model_saved_without_rows_simulates_some_or_takes_x(regressor, data, tmp_path):
    regressor.save(tmp_path / "model")
    copy = load(tmp_path / "model")
    for column, values in (("dose", [150, 250, 350, 450]), ("site", None), ("male", None)):
        axes = [
            plots.partial_dependence(model, column, X=X, values=values)
            for model, X in ((regressor, None), (copy, data[0]), (copy, None))
        ]
        exact, given, simulated = (ax.lines[0].get_ydata() for ax in axes)
        assert given == pytest.approx(exact) and "simulated" in axes[2].get_ylabel()
        assert simulated == pytest.approx(exact, abs=0.05 * data[1]["size"].std())
    x = plots.predictive_bands(copy, along="dose").lines[0].get_xdata()
    assert data[0].dose.min() < x[0] < 130 and 470 < x[-1] < data[0].dose.max()
    pyplot.close("all")


def test_the_band_holds_the_draws_of_the_mean_over_rows(regressor, data, ax):
    plots.partial_dependence(regressor, "dose", prob=0.8, ax=ax)
    x, mean = ax.lines[0].get_xydata()[7]
    draws = regressor.predict_draws(data[0].assign(dose=x)).mean(axis=2)
    assert mean == pytest.approx(draws.mean())
    np.testing.assert_allclose(band_at(ax.collections[0], x), np.quantile(draws, [0.1, 0.9]))
    assert 100 < ax.lines[0].get_xdata()[0] < 110 and ax.get_ylabel() == "mean of size, 80% band"


@pytest.mark.parametrize(("column", "values"), [("site", ["$c", "a", "b"]), ("male", [0, 1])])
def test_levels_get_bars(regressor, data, column, values, ax):
    plots.partial_dependence(regressor, column, ax=ax)
    ticks = [label.get_text().replace("\\", "") for label in ax.get_xticklabels()]
    assert ticks == [str(value) for value in values]
    draws = [regressor.predict_draws(data[0].assign(**{column: v})).mean(axis=2) for v in values]
    expected = [np.quantile(own, [0.05, 0.95]) for own in draws]
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], expected)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("target", ["size", "grade", "large"])
def test_a_weighted_point_estimate_matches_scikit_learn(data, target, standardize, ax):
    X = np.column_stack([data[0]["male"], data[0]["dose"] / 100])
    kind, weight = NetworkRegressor if target == "size" else NetworkClassifier, np.arange(90) % 3
    model = kind(2, standardize=standardize, **POINT).fit(X, data[1][target], weight)
    expected = partial_dependence(model, X, [1], sample_weight=weight, grid_resolution=5)
    plots.partial_dependence(model, 1, values=expected["grid_values"][0], ax=ax)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines[:-1]], expected["average"])
    assert not ax.collections


@pytest.mark.parametrize("options", [QUICK, POINT])
def test_a_hybrid_draws_the_chosen_target(data, options):
    X, y = data
    model = HybridNetwork(2, **options).fit(X, y)
    at_b = X.assign(site="b")
    grades, large = model.predict_proba(at_b)
    expected = {"grade": grades, "size": model.predict(at_b)[:, 1:2], "large": large[:, 1:]}
    for target, values in expected.items():
        ax = plots.partial_dependence(model, "site", values="b", target=target)
        drawn = [line.get_ydata()[0] for line in ax.lines]
        # The mean of 200 draws against the exact mean.
        np.testing.assert_allclose(drawn, values.mean(axis=0).astype(float), rtol=0.01, atol=0.015)
    pyplot.close("all")


def test_a_large_table_costs_little_and_keeps_the_level(ax, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    model = NetworkRegressor(0, **QUICK).fit(X, X @ [1, 10, 0] + rng.normal(size=len(X)))
    rows, predict = [], model.predict_draws
    monkeypatch.setattr(model, "predict_draws", lambda t: rows.append(len(t["x0"])) or predict(t))
    plots.partial_dependence(model, 0, values=[-1, 0, 1], ax=ax)
    assert sum(rows) < 3000
    # A plain sample of 100 rows would miss by about 1.
    assert ax.lines[0].get_ydata()[1] == pytest.approx(10 * X[:, 1].mean(), abs=0.05)


def test_predictive_bands_make_their_own_grid(regressor, data, ax):
    X = data[0]
    plots.predictive_bands(regressor, along="dose", ax=ax)
    x = ax.lines[0].get_xdata()
    np.testing.assert_allclose(x[[0, -1]], [X["dose"].min(), X["dose"].max()])
    grid = pd.DataFrame({"dose": x, "site": X["site"].mode()[0], "male": X["male"].median()})
    np.testing.assert_allclose(ax.lines[0].get_ydata(), regressor.predict(grid)[:, 0])
    expected = np.array(regressor.predict_interval(grid))[:, 5, 0]
    np.testing.assert_allclose(band_at(ax.collections[0], x[5]), expected)


def test_refusals_say_what_to_pass(regressor, data):
    X, y = data
    tasks = MultitaskRegressor(0).fit(X, y["size"], task="site")
    cases = [
        ("one input: 'dose'", lambda: plots.partial_dependence(regressor, "Dose")),
        ("one input", lambda: plots.partial_dependence(regressor, X)),
        ("one input", lambda: plots.partial_dependence(regressor, 3)),
        ("among the levels", lambda: plots.partial_dependence(regressor, "site", values=["z"])),
        ("finite numbers", lambda: plots.partial_dependence(regressor, 0, values=[np.nan])),
        ("target must", lambda: plots.partial_dependence(regressor, "dose", target="grade")),
        ("along= must", lambda: plots.predictive_bands(regressor)),
        ("partial_dependence", lambda: plots.predictive_bands(regressor, along="site")),
        ("pass X too", lambda: plots.predictive_bands(regressor, y=y["size"], along="dose")),
        ("one task's rows", lambda: plots.predictive_bands(tasks, along="dose")),
    ]
    figures = pyplot.get_fignums()
    for words, call in cases:
        with pytest.raises(ValueError, match=words):
            call()
    assert pyplot.get_fignums() == figures
