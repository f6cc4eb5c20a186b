"""Files and checkpoints of other versions: of older formats, and of another sampler or default."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from leapnet import SurvivalNetwork, _version, load
from leapnet._estimator.sampling import _defaults
from leapnet._results.diagnostics import diagnose
from leapnet.exceptions import ResumeWarning
from leapnet.priors import Gamma, SurvivalPrior
from leapnet.samplers import HMC
from tests.fixtures.make import (
    CASES,
    CHECKPOINTS,
    FOLDER,
    LONG_RUNS,
    predictive_draws,
    read_table,
    report,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore::leapnet.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::leapnet.exceptions.ResumeWarning"),
]

FORMAT_1 = FOLDER.with_name("format1")
TABLE = read_table()
EVERY_CASE = CASES | CHECKPOINTS
STORED = sorted(path.relative_to(FOLDER.parent) for path in FOLDER.parent.glob("format*/*.report"))
RELEASED = {
    "format1": "418fe7f8529d04916f8cb9e5d7a4fe0e82a5a78103c56fdab300713ad8ef2d32",
    "format2": "f422ed7aac8ec5ac61d599207c2a4c63a0e412f1e766032439fddef99298cfb7",
}
OLD = [path.with_suffix("") for path in STORED if path.parent.name in RELEASED]
OLD_CHECKPOINTS = [path for path in OLD if path.name in CHECKPOINTS]
WITH_DRAWS = [
    path
    for path in OLD
    if EVERY_CASE[path.name].options.get("method", "mcmc") in ("mcmc", "laplace", "variational")
    and "by-hand" not in path.name
]


def warms_up_again():
    return pytest.warns(ResumeWarning, match="draws per chain are kept.*warm up again")


def assert_close(found, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_close(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, str):
        assert found == expected
    else:
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-9, nan_ok=True)


def assert_and_drop_r_hat_of_predictions(found, expected, key):
    """Rounding varies with the CPU, and breaks the tie between the two draws beside the median."""
    if key in expected:
        assert found[key] == pytest.approx(expected.pop(key), rel=0.05, nan_ok=True)


def corrected(stored, expected):
    """Blank the intervals that format 1 gave for a mean confined to fewer units than inputs."""
    if stored.as_posix() == "format1/multitask-whitened.report":
        expected["summary"] |= {name: [np.nan] * 3 for name in ("sd", "lower", "upper")}
    return expected


def opened(path):
    return load(path if path.is_dir() else path.with_suffix(".leapnet"))


@pytest.mark.parametrize("name", RELEASED)
def test_released_fixtures_are_byte_for_byte_unchanged(name):
    digest, folder = hashlib.sha256(), FOLDER.with_name(name)
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    assert digest.hexdigest() == RELEASED[name]


@pytest.mark.parametrize("stored", STORED, ids=str)
def test_stored_models_predict_and_report_as_they_did(stored, tmp_path):
    path = FOLDER.parent / stored
    model = opened(path.with_suffix(""))
    model.save(tmp_path / "again")
    for copy in (model, load(tmp_path / "again")):
        results = EVERY_CASE[path.stem].results(copy, TABLE)
        assert_close(results, json.loads(path.with_suffix(".json").read_text()))
        found, expected = report(copy), corrected(stored, json.loads(path.read_text()))
        if copy is not model:  # Saved without the rows, it has other times.
            expected.pop("unique_times_", None)
        has_several_units = isinstance(copy, SurvivalNetwork) and copy.n_hidden > 1
        if has_several_units or hasattr(copy, "relevance_"):
            assert_and_drop_r_hat_of_predictions(found, expected, "convergence_")
        if has_several_units:
            assert_and_drop_r_hat_of_predictions(found["summary"], expected["summary"], "r_hat")
        assert_close(found, expected)


@pytest.mark.parametrize("path", WITH_DRAWS, ids=str)
def test_old_fits_extend_and_keep_their_draws(path):
    model = opened(FOLDER.parent / path)
    before = model.set_params(checkpoint=None).posterior_.draws.values
    if model.method == "mcmc":
        with warms_up_again():
            model.extend(4)
    else:
        model.extend(4)
    after = model.extend(1).posterior_.draws
    assert after.values.shape[1] == 13 and len(np.unique(after.weights[0, :, -1])) > 4
    assert_array_equal(after.values[:, :8], before)


def long_enough(name):
    # These log hazards have a kurtosis of 20 or more, so a short run misjudges its own error.
    return 20_000 if name.startswith("survival") else 1500


def assert_posterior_is_the_released_one(model, name):
    moments = json.loads((FORMAT_1 / f"{name}.moments").read_text())
    scores = (predictive_draws(model, TABLE) - moments["mean"]) / moments["sd"]
    for values, expected in ((scores, 0), (scores**2, 1)):
        error = values.std(axis=(0, 1)) / np.sqrt(diagnose(values).ess_bulk)
        assert (np.abs(values.mean(axis=(0, 1)) - expected) < 4.5 * error).all()
        assert np.median(error) < 0.1, "the run must be long enough to tell"


@pytest.mark.parametrize("name", LONG_RUNS)
def test_format_1_chains_extend_to_the_right_posterior(name):
    with warms_up_again():
        model = load(FORMAT_1 / f"{name}.leapnet").extend(long_enough(name))
    assert_posterior_is_the_released_one(model, name)


@pytest.mark.parametrize("path", OLD_CHECKPOINTS, ids=str)
@pytest.mark.parametrize("seed", [0, None])
def test_old_checkpoints_resume(path, seed, tmp_path):
    case, folder = CHECKPOINTS[path.name], shutil.copytree(FOLDER.parent / path, tmp_path / "run")
    stored = load(folder).posterior_.draws.values
    assert_array_equal(case.fit(TABLE, checkpoint=folder).posterior_.draws.values, stored)
    with warms_up_again():
        case.fit(TABLE, checkpoint=folder, n_draws=20, random_state=seed)
    resumed = case.fit(TABLE, checkpoint=folder, n_draws=30, random_state=seed).posterior_
    assert resumed.n_draws == 30 and len(list(folder.iterdir())) == 1
    assert_array_equal(resumed.draws.values[:, :8], stored)
    assert_array_equal(load(folder).posterior_.draws.values, resumed.draws.values)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("checkpoint-survival", "survival-mcmc"),
        ("checkpoint-ard", "survival-ard"),
        ("warming", "survival-mcmc"),
    ],
)
def test_format_1_checkpoints_keep_their_own_posterior(name, case, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    with warms_up_again():
        model = CASES[case].fit(TABLE, checkpoint=folder, n_draws=long_enough(case))
    assert_posterior_is_the_released_one(model, case)


def test_a_format_1_model_saved_in_warm_up_carries_on():
    with warms_up_again():
        assert load(FORMAT_1 / "warming.leapnet").extend(5).posterior_.n_draws == 5


@pytest.mark.slow
def test_a_fresh_process_opens_every_fixture():
    paths = [*FORMAT_1.glob("*.leapnet"), *(FOLDER.parent / path for path in OLD_CHECKPOINTS)]
    script = "import sys, leapnet; print(len([leapnet.load(path) for path in sys.argv[1:]]))"
    assert int(subprocess.check_output([sys.executable, "-c", script, *paths])) == len(paths)


@pytest.mark.parametrize("name", ["survival-mcmc", "survival-two-units", "regressor-mcmc"])
@pytest.mark.parametrize("by_checkpoint", [False, True])
def test_a_changed_sampler_revision_loses_nothing(name, by_checkpoint, monkeypatch, tmp_path):
    case = CASES[name]
    model = case.fit(
        TABLE, checkpoint=tmp_path / "run" if by_checkpoint else None, n_warmup=20, thin=2
    )
    model.save(tmp_path / "model", data=True)
    monkeypatch.setattr(_version, "SAMPLER_REVISION", _version.SAMPLER_REVISION + 1)
    loaded = load(tmp_path / ("run" if by_checkpoint else "model"))
    assert report(loaded) == report(model)
    with warms_up_again():
        loaded.extend(3)
    loaded.save(tmp_path / "model", data=True)
    # From here on it is an ordinary run, which carries on exactly.
    stored = load(tmp_path / ("run" if by_checkpoint else "model")).set_params(checkpoint=None)
    assert_array_equal(
        stored.extend(4).posterior_.draws.values, loaded.extend(4).posterior_.draws.values
    )
    assert_array_equal(loaded.posterior_.draws.values[:, :8], model.posterior_.draws.values)
    assert loaded.posterior_.n_draws == 15
    assert loaded.posterior_.n_gradients > model.posterior_.n_gradients


@pytest.mark.parametrize("name", ["survival-two-units", "regressor-mcmc"])
def test_the_new_warm_up_starts_from_the_last_draws(name, monkeypatch, tmp_path):
    model = CASES[name].fit(TABLE, sampler=[HMC(1, 1e-9)], n_warmup=0)
    model.save(tmp_path / "model", data=True)
    monkeypatch.setattr(_version, "SAMPLER_REVISION", -1)
    with warms_up_again():
        weights = load(tmp_path / "model").extend(1).posterior_.draws.weights
    assert_allclose(weights[:, -1], weights[:, -2], atol=1e-6)


@pytest.mark.parametrize("given", [False, True])
def test_a_run_keeps_its_model_when_a_default_changes(given, monkeypatch, tmp_path):
    def fit(n_draws, **options):
        prior = SurvivalPrior("covariance") if given else None
        return CASES["survival-mcmc"].fit(TABLE, n_draws=n_draws, prior=prior, **options)

    whole = fit(20)
    fit(8, checkpoint=tmp_path)
    defaults = SurvivalPrior.__init__.__defaults__
    monkeypatch.setattr(
        SurvivalPrior.__init__, "__defaults__", (defaults[0], Gamma(9, 1), *defaults[2:])
    )
    assert not np.array_equal(fit(20).coef_, whole.coef_)
    assert_array_equal(fit(20, checkpoint=tmp_path).coef_, whole.coef_)


def test_a_run_is_found_by_an_option_that_was_then_the_default(monkeypatch, tmp_path):
    case = CASES["survival-mcmc"]
    whole = case.fit(TABLE, n_draws=20)
    case.fit(TABLE, checkpoint=tmp_path, exposure="exact")
    monkeypatch.setitem(_defaults(SurvivalNetwork), "exposure", "interval")
    resumed = case.fit(TABLE, checkpoint=tmp_path, exposure="exact", n_draws=20)
    assert len(list(tmp_path.iterdir())) == 1
    assert_array_equal(resumed.coef_, whole.coef_)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"dose": TABLE["dose"] + 3}, "means or spreads"), ({"time": TABLE["time"] * 2}, "the rows")],
)
def test_a_new_run_beside_one_with_the_same_options_says_why(change, words, tmp_path):
    case = CASES["survival-mcmc"]
    case.fit(TABLE, checkpoint=tmp_path)
    case.fit(TABLE, checkpoint=tmp_path, thin=2)
    with pytest.warns(ResumeWarning, match=f"same options and seed, but .*{words}"):
        second = case.fit(TABLE.assign(**change), checkpoint=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    assert_array_equal(second.coef_, case.fit(TABLE.assign(**change)).coef_)


@pytest.mark.parametrize(
    ("formula", "change"),
    [
        ("arm + (0 + dose | site)", {"dose": TABLE["dose"][::-1].to_numpy()}),
        ("arm + (0 + dose | site)", {"dose": TABLE["dose"] * 2}),
        ("arm + (1 | site)", {"site": "new " + TABLE["site"].astype(str)}),
        ("dose + strata(site)", {"site": "new " + TABLE["site"].astype(str)}),
    ],
)
def test_other_slopes_or_labels_of_groups_are_another_run(formula, change, tmp_path):
    case, other = CASES["survival-slopes"], TABLE.assign(**change)
    case.fit(TABLE, formula=formula, checkpoint=tmp_path)
    with pytest.warns(ResumeWarning, match="same options and seed"):
        second = case.fit(other, formula=formula, checkpoint=tmp_path)
    assert_array_equal(second.predict(other), case.fit(other, formula=formula).predict(other))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("regressor-mcmc", {"response": TABLE["response"] * 2}),
        ("classifier-mcmc", {"grade": "new " + TABLE["grade"]}),
        ("multitask-mcmc", {"response": TABLE["response"] * 2}),
        ("multitask-mcmc", {"site": "new " + TABLE["site"].astype(str)}),
    ],
)
def test_other_units_or_labels_of_targets_and_tasks_are_another_run(name, change, tmp_path):
    case, other = CASES[name], TABLE.assign(**change)
    case.fit(TABLE, checkpoint=tmp_path)
    with pytest.warns(ResumeWarning, match="same options and seed"):
        second = case.fit(other, checkpoint=tmp_path)
    assert case.results(second, other) == case.results(case.fit(other), other)


def test_numpy_and_json_alone_can_read_named_draws(tmp_path):
    model = SurvivalNetwork(baseline="smooth", n_draws=5).fit(
        TABLE[["dose"]], time=TABLE["time"], event=TABLE["event"]
    )
    model.save(tmp_path / "model")
    with np.load(tmp_path / "model", allow_pickle=False) as members:
        manifest = json.loads(members["manifest.json"])
        durable = manifest["durable"]
        draws = members[f"arrays/{durable['fit']['run']['draws']['values']['$array']}"]
        index = members[f"arrays/{durable['layout']['weights']['log_hazard']['$array']}"]
    assert manifest["library"] == _version.__version__
    assert_array_equal(draws[..., index], model.posterior_["log_hazard"])
