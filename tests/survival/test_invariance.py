"""What must change no survival fit: names and order of levels, order of rows, and splitting."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from leapnet import SurvivalNetwork
from leapnet.priors import SurvivalPrior
from tests.survival.trials import EXACT, VISITS, problem_of, trial

TABLE = trial(200)[["arm", "sex", "age", "dose", "site", "centre", "time", "event"]]
TABLE = TABLE.assign(side=np.where(TABLE.dose > 3, "right", "left"))


def curves(table, new=None, fit=None, **options):
    model = SurvivalNetwork(**{"method": "map", "random_state": 0} | options)
    model.fit(table, **EXACT, **fit or {})
    return model.predict_survival(table if new is None else new, [4, 12])


def test_no_formula_is_the_dot():
    assert_allclose(curves(TABLE), curves(TABLE, formula="."), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": SurvivalPrior("ard")},
        {"prior": SurvivalPrior("covariance")},
        {"formula": "arm * site + age"},
        {"formula": "auto"},
        {"formula": "side + (0 + side | centre)"},
    ],
    ids=str,
)
def test_renaming_levels_changes_no_prediction(options):
    renamed = TABLE.replace({"arm": {"low": "a"}, "site": {"north": "z"}, "side": {"left": "z"}})
    assert_allclose(curves(TABLE, **options), curves(renamed, **options), atol=2e-4)


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
def test_renaming_levels_changes_nothing_in_the_span_of_the_rows():
    rng = np.random.default_rng(0)
    genes = pd.DataFrame(rng.choice(["aa", "ab", "bb"], (60, 40), p=[0.2, 0.3, 0.5])).add_prefix(
        "g"
    )
    table = genes.assign(time=TABLE.time, event=TABLE.event)
    tables = table, table.replace("bb", "a")
    models = [SurvivalNetwork(method="laplace", n_draws=2000).fit(t[:40], **EXACT) for t in tables]
    assert models[0]._fit.problem.model.span is not None
    assert_allclose(*(m.predict(t) for m, t in zip(models, tables, strict=True)), atol=1e-4)
    draws = models[0].posterior_["coef"][:, :, 0]
    assert_allclose(draws.std(axis=(0, 1)), models[0].coef_se_, rtol=0.1)


def test_every_level_has_the_same_prior():
    site = np.repeat(list("abcd"), [4, 16, 60, 120])
    problem = problem_of(TABLE.assign(site=site), EXACT, formula="site")
    effects = problem.rows({"site": list("abcd")}).inputs @ problem.model.terms.basis
    differences = [np.sum((effects[a] - effects[b]) ** 2) for a in range(4) for b in range(a)]
    assert_allclose(differences, differences[0])


def test_the_order_of_the_rows_changes_no_network_term():
    table = TABLE.assign(sex=np.arange(200) % 2, site=np.tile(list("nsew"), 50))
    both = [curves(t, table, formula="net(age, dose, sex, site)") for t in (table, table[::-1])]
    assert_allclose(*both, atol=1e-7)


@pytest.mark.parametrize("formula", ["s(age) + arm * sex", "auto", None])
def test_cutting_subjects_rows_changes_no_fit(formula):
    count = np.ceil(TABLE.time.to_numpy() / 3).astype(int)
    spells = TABLE.assign(id=range(len(TABLE))).loc[TABLE.index.repeat(count)]
    start = 3.0 * spells.groupby("id").cumcount().to_numpy()
    is_last = start + 3 >= spells.time
    spells = spells.assign(
        start=start, time=np.minimum(spells.time, start + 3), event=spells.event & is_last
    )
    named = {"entry": "start", "subject": "id"}
    split = curves(spells.reset_index(drop=True), TABLE, named, formula=formula)
    assert_allclose(split, curves(TABLE, formula=formula), atol=1e-5)


@pytest.mark.parametrize("outcome", [EXACT, VISITS], ids=["exact", "visits"])
@pytest.mark.parametrize("method", ["mcmc", "laplace"])
def test_strata_alone_follow_their_own_rows(method, outcome):
    table = trial(800)
    model = SurvivalNetwork(formula="strata(centre)", method=method, n_draws=100, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(table, **outcome)
    observed = (table.time > 6).groupby(table.centre).mean()  # Nobody is censored that early.
    assert_allclose(model.predict_survival({"centre": range(8)}, 6)[:, 0], observed, atol=0.1)


def test_columns_past_the_memory_are_refused_before_they_are_made(monkeypatch):
    monkeypatch.setattr("leapnet._memory.memory_limit", lambda: 200e6)
    monkeypatch.setattr("leapnet._additive.terms.linear._columns", None)
    rng = np.random.default_rng(0)
    table = {name: pd.Categorical(rng.integers(30, size=20_000)) for name in "fh"}
    with pytest.raises(ValueError, match="20,000 rows of 899 inputs"):
        SurvivalNetwork(formula="f * h").fit(table, time=rng.random(20_000), event=np.ones(20_000))


@pytest.mark.parametrize("formula", [None, "f"])
def test_too_many_levels_are_refused_before_they_are_encoded(formula, monkeypatch):
    monkeypatch.setattr("leapnet._data.features.Encoding.fit", None)
    table, times = {"f": pd.Categorical(np.arange(20_000) % 7000)}, np.arange(1.0, 20_001)
    with pytest.raises(ValueError, match="at most 6,000 columns"):
        SurvivalNetwork(formula=formula).fit(table, time=times, event=np.ones(20_000))
