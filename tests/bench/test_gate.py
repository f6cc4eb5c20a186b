"""The gate's rules on simulated counts, its bases and builds, and what its cases really run."""

import argparse

import numpy as np
import pytest

import leapnet
from bench.cases import CASES, GRADIENTS, INSTRUCTIONS
from bench.gate import __main__ as gate
from bench.gate import bases, versions
from bench.gate.bases import Base
from bench.gate.counting import Finding
from bench.gate.decision import (
    BROKEN,
    CHEAPER,
    DEARER,
    FAILURES,
    GATE,
    MOVE,
    PASSED,
    STALE,
    UNSURE,
)
from bench.gate.planted import CHANGES


def judge(rule, head, base, carried=1.0):
    for n in range(1, len(head) + 1):
        if rule.is_settled(ratio := rule.ratio(head[:n], base[:n], carried)):
            break
    return Finding(rule.verdict(ratio), ratio), n


def exact(rule, factor, carried=1.0):
    return judge(rule, np.full(6, factor), np.ones(6), carried)[0]


def verdicts(measure, factor, spread, n_seeds):
    counts = np.random.default_rng(0).lognormal(0, spread, (100, 2, n_seeds))
    return [judge(GATE[measure], factor * head, base)[0].verdict for head, base in counts]


@pytest.mark.parametrize("rule", [*GATE.values(), *MOVE.values()])
def test_equal_counts_pass_at_the_first_seed(rule):
    counts = np.array([3.0, 50.0, 7.0])
    assert judge(rule, counts, counts) == ((PASSED, (1, 1, 1)), 1)


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [(1.15, DEARER), (1.04, DEARER), (1.02, PASSED), (0.98, PASSED), (0.9, CHEAPER), (0.7, STALE)],
)
def test_instructions_that_no_seed_changes(factor, verdict):
    assert exact(GATE[INSTRUCTIONS], factor).verdict == verdict


@pytest.mark.parametrize("spread", [0.05, 0.3])
def test_a_third_less_ess_fails_and_other_draws_do_not(spread):
    n_seeds = CASES["mixing_cox"].most_seeds
    assert verdicts(GRADIENTS, 1.5, spread, n_seeds).count(DEARER) >= 98
    assert not set(FAILURES) & set(verdicts(GRADIENTS, 1, spread, n_seeds))


def test_a_fit_whose_path_is_very_random_says_so_and_does_not_fail():
    found = verdicts(INSTRUCTIONS, 1, 0.3, 6)
    assert found.count(UNSURE) > 50
    assert not set(FAILURES) & set(found)


def test_a_dearer_case_moves_only_with_a_reason():
    old, dearer = Base("old", "Why.", 1.005), exact(MOVE[INSTRUCTIONS], 1.02)
    for finding in dearer, Finding(BROKEN):
        assert bases.moved(old, "new", finding) is None
    assert bases.moved(old, "new", dearer, "Checks.") == ("new", "1.02 times old. Checks.", 1)
    assert bases.moved(old, "new", exact(MOVE[INSTRUCTIONS], 0.5)) == ("new", "0.50 times old.", 1)
    assert bases.moved(old, "new", exact(MOVE[INSTRUCTIONS], 1)).reason == "Why."


def test_small_losses_add_up_across_moves():
    history = [Base("first", "Why.")]
    while (base := history[-1]) and len(history) < 10:
        history.append(bases.moved(base, "next", exact(MOVE[INSTRUCTIONS], 1.004, base.carried)))
    assert [base and base.carried for base in history] == [1, 1.004, 1.008, None]


def test_moving_some_bases_leaves_the_others(tmp_path, monkeypatch):
    before = dict.fromkeys(CASES, Base("old", 'A "reason" \\ of some µs.', 1.002))
    cheaper, dearer, new = names = list(CASES)[:3]
    findings = {cheaper: exact(MOVE[INSTRUCTIONS], 0.9), dearer: exact(MOVE[INSTRUCTIONS], 1.2)}
    monkeypatch.setattr(bases, "FILE", tmp_path / "bases.toml")
    monkeypatch.setattr(versions, "committed_head", lambda: "new")
    monkeypatch.setattr(gate, "_against", lambda own, *_: {name: findings[name] for name in own})
    bases.write({name: base for name, base in before.items() if name != new})
    assert not gate.move(argparse.Namespace(names=names, reason=None), tmp_path)
    changed = {cheaper: Base("new", "0.90 times old."), new: Base("new", "A new case.")}
    assert bases.read() == before | changed


def test_every_case_has_a_base_and_a_reason():
    assert bases.read().keys() == CASES.keys()
    assert all(base.reason for base in bases.read().values())


def test_an_extension_is_compiled_again_only_if_what_goes_into_it_changes(tmp_path):
    def changed_by(path):
        before = versions.fingerprints(tmp_path)
        (tmp_path / path).write_text((tmp_path / path).read_text() + "\n")
        return {
            name for name, now in versions.fingerprints(tmp_path).items() if now != before[name]
        }

    files = {
        "csrc/vector.h": "",
        "src/leapnet/fit.py": "",
        "src/leapnet/inner.pxd": "",
        "src/leapnet/a.pxd": "from leapnet.inner cimport f",
        "src/leapnet/a.pyx": "",
        "src/leapnet/b.pyx": "from leapnet cimport a",
        "src/leapnet/c.pyx": "from leapnet.a import g",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert changed_by("src/leapnet/fit.py") == set()
    assert changed_by("src/leapnet/a.pyx") == {"leapnet.a"}
    assert changed_by("src/leapnet/inner.pxd") == {"leapnet.a", "leapnet.b"}
    assert changed_by("csrc/vector.h") == {f"leapnet.{m}" for m in ("a", "b", "c", "_cyutility")}


def test_no_base_moves_to_uncommitted_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "ROOT", tmp_path)
    versions.git("init")
    (tmp_path / "meson.build").touch()
    versions.git("add", "meson.build")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    versions.git(*identity, "-c", "commit.gpgsign=false", "commit", "-m", "First")
    (tmp_path / "README.md").touch()
    assert versions.has_same_sources(versions.committed_head())
    for name in "meson.options", "meson.build":
        (tmp_path / name).write_text("changed")
        with pytest.raises(SystemExit, match="first commit"):
            versions.committed_head()
        (tmp_path / name).unlink()


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_each_planted_change_still_has_its_place(change):
    assert (versions.ROOT / "src" / "leapnet" / change.file).read_text().count(change.old) == 1


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_kernel])
def test_a_kernel_has_the_precision_of_its_name(name):
    evaluate = CASES[name].build()
    # Over so short a step, a gradient's second difference is all rounding.
    before, at, after = (evaluate(0, shift)[1] for shift in (-1e-7, 0, 1e-7))
    rounding = np.abs(before - 2 * at + after).max() / np.abs(at).max()
    assert (rounding > 1e-10) == name.endswith("float32")


def test_every_estimator_has_its_default_fit_counted():
    public = {getattr(leapnet, name) for name in leapnet.__all__}
    fits = [case.build() for name, case in CASES.items() if name.startswith("default_")]
    assert not any(fit.keywords for fit in fits)
    assert {type(fit.args[0].estimator()) for fit in fits} == {
        e for e in public if hasattr(e, "fit")
    }


@pytest.mark.parametrize(
    ("name", "block"),
    [("smooth", "s(karno)"), ("tv", "tv(karno)"), ("frailty", "(1 | id)"), ("ard", "coef")],
)
def test_a_terms_case_samples_that_term_under_the_smooth_baseline(name, block):
    posterior = CASES[f"survival_fit_{name}"].build()(0).posterior_
    draws = posterior[f"{block}_precision"]
    assert np.ptp(draws) > 0
    assert draws[0, 0].size == (8 if name == "ard" else 1)
    assert "smoothness" in posterior
