import sys
from importlib import resources

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

from leapnet import datasets


def test_support_matches_its_file():
    with (resources.files("leapnet.datasets") / "support.csv").open() as file:
        expected = pd.read_csv(file)
    data = datasets.load_support(as_frame=True)
    pd.testing.assert_frame_equal(data.frame, expected, check_dtype=False)
    assert data.data.shape == (9105, 31)
    np.testing.assert_array_equal(data.target["time"], expected["time"])
    np.testing.assert_array_equal(data.target["event"], expected["event"])
    np.testing.assert_array_equal(datasets.load_support(600).data, data.data[:600])
    assert "Vanderbilt" in data.DESCR


def test_every_table_is_read_as_pandas_reads_it_and_has_a_credit():
    files = [f for f in resources.files("leapnet.datasets").iterdir() if f.name.endswith(".csv")]
    assert len(files) == 15
    for file in files:
        name = file.name.removesuffix(".csv")
        pd.testing.assert_frame_equal(datasets.load_table(name, as_frame=True), pd.read_csv(file))
        assert f'``"{name}"``' in datasets.load_table.__doc__
    with pytest.raises(ValueError, match=r"one of .*'colon'.* not 'lung'"):
        datasets.load_table("lung")


def test_loaders_need_no_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert datasets.load_support(1).data.shape == (1, 31)
    assert set(datasets.load_table("colon")["rx"]) == {"Obs", "Lev", "Lev+5FU"}
    data = datasets.load_sleepstudy()
    assert len(set(data.task)) == 18
    # The design is balanced, so least squares gives lme4's fixed effects.
    fit = np.polyfit(data.data[:, 0], data.target, 1)
    np.testing.assert_allclose(fit, [10.46729, 251.4051], rtol=1e-6)
    with pytest.raises(ImportError, match="needs pandas"):
        datasets.load_sleepstudy(as_frame=True)


def test_neal_regression_has_its_curve_and_noise():
    X, y = datasets.make_neal_regression(5000, random_state=0)
    x = X[:, 0]
    residual = y - (0.3 + 0.4 * x + 0.5 * np.sin(2.7 * x) + 1.1 / (1 + x**2))
    assert kstest(residual / 0.1, "norm").pvalue > 1e-4


def test_event_times_follow_the_documented_survival_functions():
    X, y = datasets.make_proportional_hazards(5000, coef=[1, -2], censoring=0, random_state=0)
    assert kstest(y["time"] ** 1.5 * np.exp(X @ [1, -2]), "expon").pvalue > 1e-4
    X, y = datasets.make_crossing_hazards(5000, censoring=0, random_state=0)
    hazard = (np.sqrt(y["time"]) * np.exp(X[:, 0]) + y["time"] ** 3 * np.exp(-X[:, 0])) / 2
    assert kstest(hazard, "expon").pvalue > 1e-4


@pytest.mark.parametrize(
    "make", [datasets.make_proportional_hazards, datasets.make_crossing_hazards]
)
def test_the_censored_share_is_as_asked(make):
    _, y = make(10_000, censoring=0.6, random_state=0)
    assert 1 - y["event"].mean() == pytest.approx(0.6, abs=0.02)
    with pytest.raises(ValueError, match="censoring"):
        make(censoring=1)
