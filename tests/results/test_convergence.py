import numpy as np
import pytest
from scipy.signal import lfilter

from leapnet._results import paging
from leapnet._results.convergence import Remedies, judge
from leapnet._results.draws import STATISTICS, Draws
from leapnet._results.monitoring import Monitored, Predictions

SHAPE = (4, 1000)


def verdict(values, *, moved=1.0, diverging=0.0, thin=1, sd=1.0):
    table = np.zeros((*values.shape[:2], len(STATISTICS)))
    table[..., STATISTICS.index("moved")] = moved
    table[..., STATISTICS.index("diverging")] = diverging
    monitored = Monitored(
        {"first": values[..., :1], "rest": values[..., 1:]},
        lambda name, index: f"{name}{list(index)}",
        lambda: Predictions(values, np.full(values.shape[2], sd), lambda at: f"row {at[0]}"),
        "a tighter prior",
    )
    remedies = Remedies(n_warmup=100, sweep_seconds=0.01)
    return judge(Draws(table, 0, 0), monitored, thin=thin, remedies=remedies)


@pytest.fixture
def healthy():
    return np.random.default_rng(0).normal(size=(*SHAPE, 5))


def test_many_healthy_quantities_do_not_warn_by_chance():
    rng = np.random.default_rng(0)
    verdicts = [
        verdict(
            lfilter([1.0], [1.0, -0.7], rng.normal(size=(4, 1050, 200)), axis=1)[:, 50:],
            moved=rng.random(SHAPE) < 0.65,
        )
        for _ in range(10)
    ]
    # A plain threshold of 1.01 would have warned about nearly all of these.
    assert sum(v.r_hat > 1.01 for v in verdicts) >= 8
    assert sum(not v.converged for v in verdicts) <= 1


def test_a_chain_that_disagrees_is_named_with_a_remedy(healthy):
    healthy[2, :, 3] += 0.6
    result = verdict(healthy)
    (problem,) = result.problems
    assert "disagree on 1 of 5" in problem and "rest[2]" in problem and "extend(" in problem
    assert str(result).startswith("Not converged")


def test_slow_mixing_is_reported_and_the_limit_can_be_changed(healthy):
    slow = lfilter([1.0], [1.0, -0.97], healthy, axis=1)
    assert "fewer than 200 effective" in verdict(slow).problems[0]


def test_divergences_are_judged_by_their_share_of_sweeps(healthy):
    diverging = np.zeros(SHAPE)
    diverging[1, :20] = 1
    assert "20 trajectories diverged" in verdict(healthy, diverging=diverging).problems[0]
    thinned = verdict(healthy, diverging=diverging, moved=10, thin=10)
    assert thinned.converged and thinned.n_divergences == 20


@pytest.mark.parametrize("first", [0, 500, 950])
@pytest.mark.parametrize("block_bytes", [1 << 22, 3000])
def test_a_stall_is_found_wherever_it_lies(healthy, monkeypatch, first, block_bytes):
    monkeypatch.setattr(paging, "_BLOCK_BYTES", block_bytes)
    moved = np.ones(SHAPE)
    moved[3, first : first + 50] = 0
    result = verdict(healthy, moved=moved)
    assert result.stuck_chains == (3,)
    assert "chain 3 did not move for 50 sweeps" in result.problems[0]


def test_thinning_does_not_hide_a_stall(healthy):
    moved = np.full(SHAPE, 20.0)
    moved[0, 10:13] = 0
    assert verdict(healthy, moved=moved, thin=20).stuck_chains == (0,)


def test_a_chain_far_below_its_peers_is_stuck(healthy):
    moved = np.ones(SHAPE)
    moved[1] = np.arange(1000) % 4 == 0
    assert "chain 1 moved in only 25%" in verdict(healthy, moved=moved).problems[0]


@pytest.mark.parametrize("shape", [(1, 2), (1, 20), (4, 1000)])
def test_frozen_chains_are_stuck_even_without_a_peer_or_an_r_hat(shape):
    result = verdict(np.zeros((*shape, 2)), moved=0)
    assert result.stuck_chains == tuple(range(shape[0]))


def test_constants_are_passed_over_but_nan_is_not(healthy):
    healthy[..., 0] = 3.0
    assert verdict(healthy).converged
    healthy[0, 0, 2] = np.nan
    assert "not finite" in verdict(healthy).problems[0]


def test_too_few_draws_give_no_clean_verdict(healthy):
    assert "cannot be judged" in verdict(healthy[:, :3]).problems[0]


def test_thinning_in_blocks_equals_a_plain_slice(monkeypatch):
    monkeypatch.setattr(paging, "_BLOCK_BYTES", 500)
    values = np.arange(2 * 1003 * 3.0).reshape(2, 1003, 3)
    np.testing.assert_array_equal(paging.thinned(Draws(values, 3, 0), 100).values, values[:, ::11])


def test_three_cases_are_told_apart(healthy):
    assert verdict(healthy).status == "converged"
    healthy[2, :, 3] += 2.0
    # One chain of four that is off by 2 gives the mean a standard error of 0.5.
    stable, unusable = verdict(healthy, sd=10.0), verdict(healthy, sd=0.5)
    assert (stable.status, unusable.status) == ("stable", "unusable")
    assert not stable.converged and "not the exact posterior" in str(stable)
    assert stable.prediction_error == pytest.approx(0.05 / np.sqrt(5), rel=0.1)
    assert "for row 3" in stable.headline and "for row 3" in unusable.headline


def test_agreement_does_not_excuse_stuck_or_diverging_chains(healthy):
    assert verdict(healthy, moved=0.01, sd=100.0).status == "unusable"
    assert verdict(healthy, diverging=0.2, sd=100.0).status == "unusable"
    assert verdict(healthy, diverging=0.01, sd=100.0).status == "stable"


def test_advice_comes_with_its_seconds(healthy):
    assert "about 12 s for a new run" in str(verdict(healthy, diverging=0.01))
    healthy[2, :, 3] += 2.0
    text = str(verdict(healthy, thin=2, moved=2))
    assert "extend(10000)" in text and "about 200 s for 10,000 more draws" in text
