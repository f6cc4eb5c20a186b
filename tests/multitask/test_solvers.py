from itertools import islice

import numpy as np
import pytest

from leapnet._multitask.fitting import em
from leapnet._multitask.fitting.solve import Solver
from leapnet._multitask.fitting.starts import random_start, spectral_start
from tests.multitask.dense import build_model, simulate

CASES = {
    "reduced rank": ({}, {}, 2),
    "free mean": ({}, {"free_mean": True}, 2),
    "shared input": ({"rank": 1}, {"free_mean": True, "shared_inputs": (1,)}, 1),
    "free tanh": ({"tanh": True, "rank": 1}, {"tanh": True, "free_mean": True}, 1),
    "full rank": ({}, {}, 3),
    "intercept only": ({}, {}, 0),
    "no intercept": ({}, {"intercept": False}, 2),
    "equal tasks": ({"spread": 0.0}, {}, 1),
    "tiny tasks": ({"n_tasks": 200, "size": 2}, {}, 2),
    "little noise": ({"noise": 1e-3}, {}, 2),
    "whitened": ({"size": 10, "equal": True}, {"whiten": True}, 2),
    "occasions": ({"rho": 0.4}, {"occasions": True}, 2),
    "idle occasions": ({}, {"occasions": True}, 2),
    "tanh": ({"tanh": True, "rank": 1}, {"tanh": True}, 1),
    "tanh and occasions": (
        {"tanh": True, "rank": 1, "rho": 0.4},
        {"tanh": True, "occasions": True},
        1,
    ),
}


def problem(name):
    data, form, n_hidden = CASES[name]
    return build_model(simulate(**data), **form).likelihood(1, pool=True), n_hidden


@pytest.mark.parametrize("name", CASES)
def test_em_never_lowers_the_likelihood(name):
    likelihood, n_hidden = problem(name)
    start = random_start(likelihood, n_hidden, np.random.default_rng(0))
    costs = [likelihood.evaluate(start).cost]
    costs += [likelihood.evaluate(s).cost for s, _ in islice(em.em_steps(likelihood, start), 25)]
    assert (np.diff(costs) <= 0).all()
    assert (np.diff(costs[:4]) < 0).all()


@pytest.mark.parametrize(
    "name", ["reduced rank", "no intercept", "whitened", "occasions", "shared input"]
)
def test_exact_m_steps_need_no_safeguard(name):
    """`em_steps` refuses a step that raises the cost, which would hide a wrong formula."""
    likelihood, n_hidden = problem(name)
    shared = random_start(likelihood, n_hidden, np.random.default_rng(1))
    parts = [em._update_prior, em._update_units] + [em._update_occasions] * (name == "occasions")
    parts += [em._update_mean] * (name == "shared input")
    for part in parts * 15:
        before = likelihood.evaluate(shared)
        shared = next(part(likelihood, shared, before))
        assert likelihood.evaluate(shared).cost <= before.cost + 1e-9


@pytest.mark.parametrize("name", CASES)
def test_solvers_agree(name):
    likelihood, n_hidden = problem(name)
    start = spectral_start(likelihood, n_hidden)
    solutions = [Solver(m, 2000, 1e-6).solve(likelihood, start) for m in ("auto", "direct", "em")]
    assert all(solution.converged for solution in solutions)
    assert np.ptp([solution.cost for solution in solutions]) < 1e-3
    for solution in solutions:
        assert likelihood.evaluate(solution.shared).cost == pytest.approx(solution.cost, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if "tanh" not in name])
def test_random_starts_agree(name):
    likelihood, n_hidden = problem(name)
    rng, solver = np.random.default_rng(2), Solver("auto", 2000, 1e-6)
    costs = [
        solver.solve(likelihood, random_start(likelihood, n_hidden, rng)).cost for _ in range(5)
    ]
    assert np.ptp(costs) < 0.01


def test_auto_escapes_optima_that_trap_the_direct_solver():
    gains, rng = [], np.random.default_rng(3)
    for seed in range(12):
        likelihood = build_model(simulate(20, 4, 8, 8, spread=1.5, seed=seed)).likelihood(1)
        start = random_start(likelihood, 2, rng)
        direct, auto = (Solver(m, 2000, 1e-6).solve(likelihood, start) for m in ("direct", "auto"))
        gains.append(direct.cost - auto.cost)
    assert min(gains) >= 0
    assert max(gains) > 0.1


@pytest.mark.parametrize("size", [3, 30, 1000])
def test_the_number_of_steps_stays_small_for_any_task_size(size):
    likelihood = build_model(simulate(60, size, 5, 3)).likelihood(1)
    solution = Solver("direct", 2000, 1e-6).solve(likelihood, spectral_start(likelihood, 3))
    assert solution.converged
    assert solution.n_steps < 50


def test_starts_agree_when_the_noise_is_a_hundred_thousandth_of_the_signal():
    likelihood = build_model(simulate(60, 6, 5, 2, noise=1e-5)).likelihood(1)
    rng, solver = np.random.default_rng(4), Solver("direct", 2000, 1e-6)
    costs = [solver.solve(likelihood, random_start(likelihood, 5, rng)).cost for _ in range(5)]
    assert np.ptp(costs) < 0.05
