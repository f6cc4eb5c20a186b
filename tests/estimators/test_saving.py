"""What a saved file holds, who can read it, and what a model can do without its rows."""

import os
import stat
import struct

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from leapnet import SurvivalNetwork, load, plots
from tests.fixtures.make import CASES, read_table
from tests.survival.trials import CAUSES, EXACT, VISITS, trial

pytestmark = pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning")

TABLE = trial(240).set_axis([f"MRN-{k}" for k in range(240)])
PLAIN = "arm + age + dose"
MODELS = {
    "linear": ({"formula": PLAIN}, EXACT | {"entry": "entry", "sample_weight": "count"}),
    "ml": ({"formula": f"{PLAIN} + strata(site)", "method": "ml"}, EXACT),
    "terms": (
        {"formula": "s(age) + tv(arm) + log(dose) * arm + offset(known) + (1 | centre)"},
        EXACT,
    ),
    "network": ({"formula": "net(age, dose, arm) + s(dose)", "method": "laplace"}, EXACT),
    "units": ({"formula": PLAIN, "n_hidden": 2, "method": "variational"}, EXACT),
    "causes": ({"formula": "s(age) + dose + arm"}, CAUSES),
    "visits": ({"formula": PLAIN}, VISITS),
}
ACL = "system.posix_acl_access"


def fitted(name, **options):
    own, outcome = MODELS[name]
    return SurvivalNetwork(**{"n_draws": 30, "random_state": 0} | own | options).fit(
        TABLE, **outcome
    )


def stored_numbers(path):
    with np.load(path) as members:
        return [members[name] for name in members.files if name.startswith("arrays/")]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def drawn(plot, *arguments, **options):
    """Return a plot's lines, but for the marks of the training values."""
    ax = plot(*arguments, **options)
    plt.close(ax.figure)
    return [line.get_xydata() for line in ax.lines if line.get_marker() != "|"]


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("name", MODELS)
def test_a_file_holds_no_patient_and_gives_the_same_answers(name, tmp_path):
    model = fitted(name)
    model.save(path := tmp_path / "model")
    assert b"MRN-" not in path.read_bytes()
    arrays = stored_numbers(path)
    assert not any(len(TABLE) in array.shape for array in arrays)
    numbers = np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])
    for column in ("age", "dose", "known"):  # Only the median and quartiles may be someone's.
        assert np.isclose(TABLE[column].to_numpy()[:, None], numbers, 1e-12, 0).any(1).sum() <= 3
    assert np.isin(TABLE.time, numbers).mean() < 0.15  # the edges of the intervals

    load(path).save(path)
    loaded = load(path)
    assert str(loaded.summary()) == str(model.summary())
    assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))
    assert_array_equal(*(m.predict_restricted_mean(TABLE[:5]) for m in (loaded, model)))
    if name != "ml":
        tables = (m.contrast(TABLE, "arm", "low", "high", what="survival") for m in (loaded, model))
        assert len({str(table) for table in tables}) == 1
        assert list(loaded.to_datatree(log_likelihood=False)["posterior"]) == list(model.posterior_)
    cause = {"cause": "death"} if name == "causes" else {}
    for plot, arguments, options in [
        *((plots.effect, (column,), cause) for column in ("age", "dose", "arm")),
        (plots.baseline_hazard, (), {}),
        (plots.hazard_ratios, (), {}),
        (plots.survival_curves, (TABLE[:40],), {"at_risk": False}),
    ]:
        ours, theirs = (drawn(plot, m, *arguments, **options) for m in (loaded, model))
        for line, expected in zip(ours, theirs, strict=True):
            assert_allclose(line, expected, rtol=1e-9)


@pytest.mark.parametrize(("name", "tolerance"), [("terms", 1e-9), ("network", 0.01)])
def test_effects_at_other_values_follow_the_stored_means(name, tolerance, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "model")
    options = {"values": [0.05, 1.234, 2.5, 30], "reference": 3.3}
    lines = (
        drawn(plots.effect, m, "dose", **options)[0] for m in (load(tmp_path / "model"), model)
    )
    assert_allclose(*lines, rtol=tolerance)


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
def test_a_wide_model_keeps_only_the_directions_of_its_span(tmp_path, usual_umask):
    X = np.random.default_rng(0).normal(size=(60, 90))
    model = SurvivalNetwork(n_draws=20, random_state=0)
    model.fit(X[:40], time=TABLE.time[:40].to_numpy(), event=TABLE.event[:40].to_numpy())
    model.save(path := tmp_path / "model")
    assert not any(array.size and 40 in array.shape for array in stored_numbers(path))
    assert_allclose(load(path).predict_survival(X, 5), model.predict_survival(X, 5), rtol=1e-10)
    assert str(load(path).summary()) == str(model.summary()) and mode(path) == 0o600


def test_what_needs_the_rows_says_how_to_keep_them(tmp_path):
    fitted("linear").save(tmp_path / "chains")
    fitted("linear", method="laplace").save(tmp_path / "laplace")
    chains, laplace = load(tmp_path / "chains"), load(tmp_path / "laplace")
    for call in (
        lambda: chains.extend(5),
        chains.to_datatree,
        chains.check_proportional_hazards,
        laplace.eliminate,
        lambda: chains.save(tmp_path / "again", data=True),
    ):
        with pytest.raises(ValueError, match=r"save\(path, data=True\)"):
            call()


@pytest.mark.parametrize("name", CASES)
def test_no_estimator_stores_rows_unless_asked(name, tmp_path, usual_umask):
    table = read_table()
    model = CASES[name].fit(table)
    model.save(tmp_path / "plain")
    model.save(tmp_path / "whole", data=True)
    assert mode(tmp_path / "whole") == 0o600
    for array in stored_numbers(tmp_path / "plain"):
        if array.dtype.kind == "f" and len(table) in array.shape[:1] and array.size:
            columns = array.reshape(len(table), -1).T
            varying = columns[np.isfinite(columns).all(axis=1) & (np.ptp(columns, axis=1) > 0)]
            assert all(abs(np.corrcoef(column, table.dose)[0, 1]) < 0.9 for column in varying)


@pytest.mark.parametrize("method", ["mcmc", "laplace"])
@pytest.mark.parametrize("data", [False, True])
def test_thinning_keeps_evenly_spaced_draws_and_the_verdict(method, data, tmp_path):
    model = fitted("linear", method=method, n_draws=100)
    model.save(tmp_path / "model", data=data, n_draws=25)
    loaded, kept = load(tmp_path / "model"), slice(3, None, 4) if method == "mcmc" else slice(25)
    assert_array_equal(loaded.posterior_["coef"], model.posterior_["coef"][:, kept])
    if method == "mcmc":
        assert loaded.convergence_ == model.convergence_ and "from 100" in str(loaded.summary())
        assert (*(m.posterior_.statistics["n_gradients"].sum() for m in (loaded, model)),) == (
            model.posterior_.statistics["n_gradients"].sum(),
        ) * 2
    if data and method == "mcmc":
        assert_array_equal(*(m.extend(5).posterior_["coef"][:, -5:] for m in (loaded, model)))
        assert loaded.posterior_.n_draws == 30


@pytest.mark.parametrize("options", [{"n_draws": 0}, {"n_draws": 2.5}, {"data": "yes"}])
def test_bad_arguments_of_save_are_refused(options, tmp_path):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fitted("ml").save(tmp_path / "model", **options)
    assert not list(tmp_path.iterdir())


def test_files_that_tell_of_single_patients_are_private(tmp_path, usual_umask):
    fitted("ml").save(path := tmp_path / "model")
    assert mode(path) == 0o644
    fitted("ml").save(path, data=True)
    assert mode(path) == 0o600
    fitted("ml", intervals="observed").save(tmp_path / "observed")
    pairs = TABLE.assign(id=np.arange(240) // 2)
    SurvivalNetwork(formula="(1 | id)", method="map").fit(pairs, **EXACT).save(tmp_path / "pairs")
    fitted("linear", checkpoint=tmp_path / "run")
    private = [tmp_path / "observed", tmp_path / "pairs", *(tmp_path / "run").rglob("*")]
    assert len(private) > 5 and not any(mode(each) & 0o077 for each in private)


@pytest.mark.parametrize("how", ["weights", "spells"])
def test_a_subject_is_one_person_however_often_counted(how, tmp_path):
    rows, outcome = TABLE[:100].assign(w=5, id=range(100)), EXACT | {"sample_weight": "w"}
    if how == "spells":
        spells = [
            rows.assign(start=rows.time * k / 6, time=rows.time * (k + 1) / 6) for k in range(6)
        ]
        rows = pd.concat(
            [spell.assign(event=spell.event * (spell is spells[-1])) for spell in spells]
        )
        outcome = EXACT | {"entry": "start", "subject": "id"}
    model = SurvivalNetwork(formula="s(age) + net(age, dose)", method="map").fit(rows, **outcome)
    model.save(tmp_path / "model")
    arrays = [array.ravel() for array in stored_numbers(tmp_path / "model")]
    numbers = np.concatenate([array for array in arrays if array.dtype.kind == "f"])
    is_stored = np.isclose(np.sort(TABLE.age[:100])[:, None], numbers, 1e-12, 0).any(axis=1)
    assert is_stored.sum() <= 3 and not is_stored[[0, 1, -2, -1]].any()


@pytest.mark.filterwarnings("ignore::leapnet.exceptions.DataWarning")
@pytest.mark.parametrize("lone", ["a", "z"])
def test_a_level_of_one_patient_makes_a_file_private(lone, tmp_path, usual_umask):
    for n_rows, expected in ((1, 0o600), (30, 0o644)):
        rows = TABLE.assign(origin=np.where(np.arange(240) < n_rows, lone, "m"))
        model = SurvivalNetwork(formula="origin * age", method="map").fit(rows, **EXACT)
        model.save(path := tmp_path / str(n_rows))
        assert mode(path) == expected


def access_list(group):
    anyone = 2**32 - 1
    entries = [(1, 6, anyone), (2, 4, 12345), (4, group, anyone), (16, 4, anyone), (32, 0, anyone)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def test_saving_over_a_file_opens_it_to_nobody_new(tmp_path):
    model = fitted("ml")
    model.save(path := tmp_path / "model")
    os.setxattr(path, ACL, access_list(group=0))
    model.save(path)
    assert os.getxattr(path, ACL) == access_list(group=0)

    os.removexattr(path, ACL)
    os.setxattr(tmp_path, "system.posix_acl_default", access_list(group=4))
    model.save(path)
    assert ACL not in os.listxattr(path)
