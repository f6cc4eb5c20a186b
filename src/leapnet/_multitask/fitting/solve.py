"""The three solvers that maximise the marginal likelihood from a given start."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from leapnet._multitask.fitting.direct import Solution, descend
from leapnet._multitask.fitting.em import em_steps
from leapnet._multitask.fitting.starts import random_start, with_extra_unit, without_unit
from leapnet._multitask.likelihood.marginal import Shared, TaskLikelihood

SOLVERS = ("auto", "em", "direct")

# EM makes the first gains quickly, and L-BFGS the rest.
_EM_STEPS = 3
_ROUND_STEPS = 30
# Tanh units can creep for ever towards a line or a step, for gains that no prediction shows.
_TANH_TOLERANCE_FACTOR = 1e4
# Other sets of linear units are explored, and judged to be better, to this log-likelihood.
_EXPLORATION_TOLERANCE = 3e-3
# A few tasks can each pull a unit their own way. Restarts are cheap then, and always the same.
_FEW_TASKS = 500
_RESTARTS = 4


@dataclass(frozen=True)
class Solver:
    """A method and its limits. ``report`` hears 0 as a search goes on, and 1 when it ends."""

    method: str
    max_iter: int
    tol: float
    report: Callable[[int], object] = field(default=lambda n_ended: None)

    def solve(self, likelihood: TaskLikelihood, start: Shared) -> Solution:
        """Search from one start."""
        solution = self._search(likelihood, start)
        self.report(1)
        return solution

    def _search(self, likelihood: TaskLikelihood, start: Shared) -> Solution:
        if self.method == "em":
            return self._em(likelihood, start)
        solution = self._direct(likelihood, start)
        if self.method == "direct" or likelihood.tanh or not likelihood.can_turn(start.units):
            return solution
        # With fewer linear units than inputs, optima differ in which directions made the cut.
        if solution.converged and likelihood.n_tasks <= _FEW_TASKS:
            rng, n_hidden = np.random.default_rng(0), start.units.shape[1]
            for _ in range(_RESTARTS):
                restart = random_start(likelihood, n_hidden, rng)
                solution = self._improved(likelihood, solution, restart) or solution
        while solution.converged and (better := self._exchange(likelihood, solution)):
            solution = better
        return solution

    def _em(self, likelihood: TaskLikelihood, start: Shared) -> Solution:
        costs: list[float] = []
        for shared, cost in islice(em_steps(likelihood, start), self.max_iter):
            costs.append(cost)
            self.report(0)
            if len(costs) > 2:
                # Gains shrink geometrically, so it is the sum of those to come that must be small.
                earlier, gain = costs[-3] - costs[-2], costs[-2] - costs[-1]
                if gain < self.tol and gain**2 <= self.tol * max(earlier - gain, 0.0):
                    return Solution(shared, cost, len(costs), converged=True)
        return Solution(shared, cost, len(costs), converged=False)

    def _direct(self, likelihood: TaskLikelihood, start: Shared) -> Solution:
        # EM's step for linear units takes longer than the L-BFGS steps that it saves.
        first = em_steps(likelihood, start, turn=likelihood.tanh)
        warm = list(islice(first, min(self.max_iter, _EM_STEPS)))
        solution = Solution(*warm[-1], len(warm), converged=False)
        least_gain = self.tol * (_TANH_TOLERANCE_FACTOR if likelihood.tanh else 1.0)
        while not solution.converged and (left := self.max_iter - solution.n_steps) > 0:
            before = solution
            solution = descend(likelihood, before, min(_ROUND_STEPS, left), self.tol)
            self.report(0)
            if before.cost - solution.cost < least_gain and solution.n_steps < self.max_iter:
                return solution._replace(converged=True)
        return solution

    def _explore(self, likelihood: TaskLikelihood, start: Shared) -> Solution:
        return replace(self, tol=max(self.tol, _EXPLORATION_TOLERANCE))._direct(likelihood, start)

    def _improved(
        self, likelihood: TaskLikelihood, solution: Solution, start: Shared
    ) -> Solution | None:
        """Return the optimum that this start leads to, if it is clearly the better one."""
        trial = self._explore(likelihood, start)
        if not trial.cost < solution.cost - max(self.tol, _EXPLORATION_TOLERANCE):
            return None
        if (left := self.max_iter - trial.n_steps) == 0:
            return trial._replace(converged=False)
        polished = replace(self, max_iter=left)._direct(likelihood, trial.shared)
        return polished._replace(n_steps=trial.n_steps + polished.n_steps)

    def _exchange(self, likelihood: TaskLikelihood, solution: Solution) -> Solution | None:
        """Look for a better optimum by fitting one more unit and dropping either of the weakest."""
        wider = self._explore(likelihood, with_extra_unit(likelihood, solution.shared)).shared
        starts = (without_unit(likelihood, wider, weakest) for weakest in range(2))
        return next(filter(None, (self._improved(likelihood, solution, s) for s in starts)), None)
