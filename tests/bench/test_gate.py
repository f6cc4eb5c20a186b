"""The gate's decision rule, on simulated times, and its choice of base."""

import subprocess

import numpy as np
import pytest

from bench.cases import CASES
from bench.gate import base
from bench.gate.counts import TERM_CEILINGS
from bench.gate.decision import (
    FAILED,
    INCONCLUSIVE,
    LEAST_ROUNDS,
    PASSED,
    SUSPECT,
    compare,
    conclude,
    is_clearly_fine,
    paired_ratio,
)
from bench.workloads import small_terms


def outcome(rng, slowdown, noise, n_rounds=18):
    """Run attempts on a machine whose speed drifts threefold and which sometimes stalls."""
    verdicts = []
    while not conclude(verdicts):
        times = rng.uniform(1, 3, n_rounds) * rng.lognormal(0, noise, (3, n_rounds))
        times *= np.where(rng.random(times.shape) < 0.03, 4, 1)
        times[2] *= slowdown
        looks = range(LEAST_ROUNDS, n_rounds, LEAST_ROUNDS)
        n_used = next((n for n in looks if is_clearly_fine(*times[::2, :n])), n_rounds)
        verdicts.append(compare(*times[:, :n_used]).verdict)
    return conclude(verdicts)


def outcomes(slowdown, noise):
    rng = np.random.default_rng(0)
    return [outcome(rng, slowdown, noise) for _ in range(200)]


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.4])
@pytest.mark.parametrize("slowdown", [0.5, 1.0])
def test_code_that_is_no_slower_never_fails(slowdown, noise):
    assert FAILED not in outcomes(slowdown, noise)


def test_a_slowdown_by_half_fails():
    assert outcomes(1.5, 0.04).count(FAILED) >= 195


def test_a_noisy_machine_is_inconclusive():
    assert outcomes(1.5, 0.5).count(INCONCLUSIVE) >= 195


def test_timing_stops_early_only_if_every_ratio_is_inside_the_margin():
    ones, stalled = np.ones(6), np.array([1, 1, 1, 1, 1, 1.2])
    assert is_clearly_fine(ones, 1.05 * ones)
    assert not is_clearly_fine(ones, stalled)
    assert compare(ones, 2 * stalled, 1.05 * ones).verdict == PASSED


@pytest.mark.parametrize(
    ("name", "block"),
    [("smooth", "s(karno)"), ("tv", "tv(karno)"), ("frailty", "(1 | id)"), ("ard", "coef")],
)
def test_a_terms_case_samples_that_term(name, block):
    draws = CASES[f"survival_fit_{name}"]()().posterior_[f"{block}_precision"]
    assert np.ptp(draws) > 0
    assert draws[0, 0].size == (8 if name == "ard" else 1)


def test_every_term_has_a_ceiling():
    assert TERM_CEILINGS.keys() == small_terms().keys()


def test_the_control_widens_the_margin():
    ones = np.ones(18)
    assert compare(ones, ones, 1.2 * ones).verdict == SUSPECT
    for control in (1.12, 1 / 1.12):
        assert compare(ones, control * ones, 1.2 * ones).verdict == PASSED
    assert compare(ones, 1.3 * ones, 3 * ones).verdict == INCONCLUSIVE


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([], None),
        ([PASSED], PASSED),
        ([SUSPECT], None),
        ([SUSPECT, PASSED], PASSED),
        ([SUSPECT, SUSPECT], FAILED),
        ([SUSPECT, INCONCLUSIVE], None),
        ([SUSPECT, INCONCLUSIVE, SUSPECT], FAILED),
        ([INCONCLUSIVE, INCONCLUSIVE, SUSPECT], INCONCLUSIVE),
    ],
)
def test_failure_needs_two_suspect_attempts(verdicts, expected):
    assert conclude(verdicts) == expected


def test_the_interval_is_the_sign_tests():
    # Tables of the sign test give the 6th and the 15th of 20 values, and the extremes of 6.
    assert paired_ratio(np.arange(20, 0, -1), np.ones(20)) == (6, 10.5, 15)
    assert paired_ratio(np.arange(1, 7), np.ones(6)) == (1, 3.5, 6)
    with pytest.raises(ValueError, match="at least 6 rounds"):
        paired_ratio(np.ones(5), np.ones(5))


def test_the_base_is_the_pin_on_main_and_the_fork_on_a_branch(tmp_path, monkeypatch):
    def commit(path):
        (tmp_path / path).write_text(str(base.git("rev-parse", "HEAD")))
        base.git("add", path)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        base.git(*identity, "-c", "commit.gpgsign=false", "commit", "-m", path)
        return base.git("rev-parse", "HEAD")

    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", tmp_path], check=True)
    monkeypatch.setattr(base, "ROOT", tmp_path)
    monkeypatch.setattr(base, "PIN", tmp_path / "pin")
    pinned, tip = commit("meson.build"), commit("README.md")
    base.PIN.write_text(f"{pinned}\n")
    assert base.choose() == pinned != tip
    assert base.has_same_sources(pinned)

    base.git("switch", "--create", "topic")
    commit("meson.build")
    assert base.choose() == tip
    assert not base.has_same_sources(tip)
    with pytest.raises(SystemExit, match="not in this clone"):
        base.choose("0" * 40)
