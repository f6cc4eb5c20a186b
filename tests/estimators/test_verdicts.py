"""What each estimator says of chains that have not converged."""

import re

import numpy as np
import pandas as pd
import pytest

from leapnet import MultitaskRegressor, load
from leapnet.datasets import load_sleepstudy
from leapnet.exceptions import ConvergenceWarning, MixingWarning
from tests.runs.fits import build, data


def warning_of(model, *arguments, **keywords):
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(*arguments, **keywords)
    (warning,) = caught
    return warning


@pytest.mark.parametrize(
    ("kind", "category"), [("network", MixingWarning), ("survival", ConvergenceWarning)]
)
def test_rows_are_named_by_position_and_never_by_label(kind, category, tmp_path):
    X, y = data(kind, n=60)
    model = build(kind, n_draws=30, n_chains=4)
    warning = warning_of(model, pd.DataFrame(X, index=[f"id{k}" for k in range(len(X))]), y)
    assert warning.category is category and model.convergence_.status == "stable"
    rows = re.findall(r"fitted row (\d+)", str(warning.message))
    assert rows and max(map(int, rows)) < 60 and not re.search(r"id\d", str(warning.message))
    model.save(tmp_path / "model")
    assert str(load(tmp_path / "model").convergence_) == str(model.convergence_)
    assert model.convergence_.headline in str(warning.message)


def test_the_stated_error_is_that_of_the_models_own_predictions():
    X, y = data("network")
    warning_of(model := build("network", n_draws=30, n_chains=4), X, y)
    errors = model.predict_draws(X).mean(axis=1).std(axis=0, ddof=1) / 2
    halves = model.predict_draws(X).reshape(8, 15, -1).mean(axis=1).std(axis=0, ddof=1) / 8**0.5
    sd = model.predict(X, return_std=True)[1]
    largest = max(np.sqrt(np.mean((each / sd) ** 2)) for each in (errors, halves))
    assert model.convergence_.prediction_error == pytest.approx(largest)


def test_a_model_without_a_prior_option_is_not_told_to_change_it():
    sleep, model = load_sleepstudy(), MultitaskRegressor(method="mcmc", n_draws=10, random_state=0)
    text = str(warning_of(model, sleep.data, sleep.target, task=sleep.task).message)
    assert "n_hidden" in text and "prior" not in text
