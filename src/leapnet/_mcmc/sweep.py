"""Chains that apply a list of updates, sweep after sweep."""

import math
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from leapnet._data.messages import warn
from leapnet._mcmc.chain import Chain
from leapnet._mcmc.custom import CompiledDensity, PythonDensity
from leapnet._mcmc.loop import Runner
from leapnet._mcmc.prior import Prior
from leapnet._mcmc.sampler import ChainView, Compiler, check_steps
from leapnet._mcmc.target import Start, Target
from leapnet._memory import check_draws_fit
from leapnet._options import check_count, entropy_from
from leapnet._results.draws import Draws
from leapnet._threads import map_on_threads, one_blas_thread, resolve_threads, threads_for_rows
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning

# The chains return to Python about this often, for progress, checkpoints and time limits.
ROUND_SECONDS = 0.2
_ROUND_GROWTH = 16
_ROUND_BYTES = 1 << 22
_START_ATTEMPTS = 20

State = dict[str, Any]


class Sweep:
    """Markov chains that each apply the same ordered list of updates.

    The draws depend only on the seed: not on the number of threads, nor on whether the chains are
    advanced by :meth:`step` or :meth:`run`. A sweep with no Python in it runs without the GIL.

    Parameters
    ----------
    target
        From :func:`~leapnet.sweep.model_target` or :func:`~leapnet.sweep.density_target`.
    updates : list
        Updates from :mod:`leapnet.samplers`, and functions that take a chain and change its state
        in place.
    n_chains : int
    n_warmup : int
        The first sweeps, in which updates adapt and no draw is kept. To ``run`` your own density
        without any gives a warning.
    random_state : None, int or Generator
    n_threads : int or None
        None uses all usable cores.

    Attributes
    ----------
    chains : list
        Each has ``weights``, ``precisions`` and ``noise`` to read or change in place, its
        generator ``rng``, its ``iteration`` and a method ``log_likelihood()``.

    Notes
    -----
    Chains and draws are on the prior's scale. If an update raises, the chains go back to a recent
    whole sweep. A sweep with Python in it runs its chains in turn, and cannot be saved or
    checkpointed as an estimator's ``sampler``.
    """

    def __init__(
        self,
        target: Target,
        updates: Sequence[Any],
        *,
        n_chains: int = 4,
        n_warmup: int = 0,
        random_state: Any = None,
        n_threads: int | None = None,
    ) -> None:
        if not isinstance(target, Target):
            raise TypeError("target must come from model_target or density_target.")
        check_steps(updates)
        check_count("n_chains", n_chains)
        check_count("n_warmup", n_warmup, least=0)
        self._target, self._n_warmup = target, n_warmup
        self._n_threads = resolve_threads(n_threads)
        self._row_threads = threads_for_rows(self._n_threads, n_chains, target.likelihood.n_blocks)
        self._stop = np.zeros(1, dtype=np.intc)
        self._round_length = 1
        # A round that is still going at this ``time.monotonic()`` is undone, with a TimeoutError.
        self._cutoff = math.inf

        prior, self._compiler = Prior(target.prior), Compiler(target)
        self._chains = [
            Chain(
                target.likelihood,
                prior,
                np.random.PCG64(seed),
                n_warmup,
                self._row_threads,
                self._stop,
            )
            for seed in _chain_seeds(random_state, n_chains)
        ]
        self._runners = [
            Runner(self._compiler.sequence(chain, updates), target.report) for chain in self._chains
        ]
        self.chains = [ChainView(chain) for chain in self._chains]
        with one_blas_thread():
            for chain in self.chains:
                self._place(chain)

    @property
    def iteration(self) -> int:
        """The number of sweeps done by each chain, warm-up included."""
        return self._chains[0].iteration

    @property
    def n_gradients(self) -> int:
        """The number of gradients evaluated by all chains."""
        return sum(chain.n_gradients for chain in self._chains)

    def step(self) -> None:
        """Apply every update once to every chain."""
        for _ in self._rounds(1, thin=1):
            pass

    def run(self, n_draws: int, thin: int = 1) -> Draws:
        """Finish the warm-up, then sweep until each chain has kept ``n_draws`` more draws.

        Ctrl-C leaves the chains at a whole sweep from the last fraction of a second.

        Returns
        -------
        Draws
            With ``weights``, ``precisions``, ``noise`` and a dict of ``statistics``, all of shape
            (chain, draw, ...).
        """
        check_count("n_draws", n_draws, least=0)
        check_count("thin", thin)
        check_draws_fit(len(self._chains), n_draws, self._target.record_width, can_stream=False)
        is_own = isinstance(self._target.likelihood, PythonDensity | CompiledDensity)
        if is_own and n_draws and not (self._n_warmup or self.iteration):
            warn(
                "The sweep has no warm-up, so no step size or mass is tuned, and the first draws "
                "depend on the start. Give Sweep a warm-up, such as n_warmup=500.",
                ConvergenceWarning,
            )
        table, filled = self._target.empty_draws(len(self._chains), n_draws), 0
        n_sweeps = max(self._n_warmup - self.iteration, 0) + n_draws * thin
        for draws in self._rounds(n_sweeps, thin):
            count = draws.values.shape[1]
            table.values[:, filled : filled + count] = draws.values
            filled += count
        return table

    def _rounds(self, n_sweeps: int, thin: int) -> Generator[Draws, None, None]:
        """Advance all chains together a little at a time, and yield each round's kept draws."""
        goal = self.iteration + n_sweeps
        most = max(1, thin * _ROUND_BYTES // (8 * len(self._chains) * self._target.record_width))
        while (done := self.iteration) < goal:
            length = min(self._round_length, goal - done, most)
            before, after = (max(i - self._n_warmup, 0) // thin for i in (done, done + length))
            draws = self._target.empty_draws(len(self._chains), after - before)
            state = self.get_state()
            started = time.perf_counter()
            try:
                with self._until_cutoff():
                    self._advance(length, thin, draws.values)
            except BaseException:
                self.set_state(state)
                raise
            seconds = time.perf_counter() - started
            growth = min(ROUND_SECONDS / max(seconds, 1e-9), _ROUND_GROWTH)
            self._round_length = max(1, int(length * growth))
            yield draws

    @contextmanager
    def _until_cutoff(self) -> Iterator[None]:
        self._stop[0] = 0
        if (left := self._cutoff - time.monotonic()) > threading.TIMEOUT_MAX:
            yield
            return
        alarm = threading.Timer(left, self._stop.fill, [1])
        alarm.start()
        try:
            yield
        finally:
            alarm.cancel()
            alarm.join()
        if self._stop[0]:
            raise TimeoutError

    def _advance(self, n_sweeps: int, thin: int, values: Floats) -> None:
        def advance(chain: int) -> None:
            self._runners[chain].advance(n_sweeps, thin, values[chain])

        chains = range(len(self._runners))
        if self._compiler.calls_python or isinstance(self._target.likelihood, PythonDensity):
            # Python code takes turns anyway, and it sees Ctrl-C by itself.
            for chain in chains:
                advance(chain)
            self._raise_pending()
        else:
            stop = partial(self._stop.fill, 1)
            map_on_threads(advance, chains, self._n_threads, interrupt=stop, team=self._row_threads)

    def _raise_pending(self) -> None:
        """Raise what the user's Python code raised inside the compiled loop."""
        errors, likelihood = self._compiler.errors, self._target.likelihood
        if isinstance(likelihood, PythonDensity) and likelihood.error is not None:
            errors.append(likelihood.error)
            likelihood.error = None
        if errors:
            error = errors[0]
            errors.clear()
            raise error

    def _place(self, chain: ChainView) -> None:
        for _ in range(_START_ATTEMPTS):
            _put(chain, self._target.start(chain.rng))
            chain.log_likelihood()
            self._raise_pending()
            if np.isfinite(chain._chain.arrays["evaluation"]).all():
                return
        raise ValueError(
            "The log density or its gradient is not finite at the start. Give a start inside its "
            "support or, for a model, look for extreme values in the data and keep "
            "dtype='float64'."
        )

    def get_state(self) -> list[State]:
        """Return each chain's whole state as plain data."""
        return [
            {name: values.copy() for name, values in _arrays(runner).items()}
            | {"generator": runner.sweep.chain.bit_generator.state}
            for runner in self._runners
        ]

    def set_state(self, states: Sequence[State]) -> None:
        """Put every chain in a state from :meth:`get_state`, of this sweep or one built like it."""
        wanted = [_shapes(_arrays(runner)) for runner in self._runners]
        if [_shapes(state) for state in states] != wanted:
            raise ValueError(
                "This state is not from a sweep with the same target, updates and number of chains."
            )
        for runner, state in zip(self._runners, states, strict=True):
            for name, values in _arrays(runner).items():
                values[:] = state[name]
            runner.sweep.chain.bit_generator.state = state["generator"]
        self._stop[0] = 0

    def _move_to(self, starts: Sequence[Start]) -> None:
        """Put each chain at a point of the caller's choosing."""
        for chain, start in zip(self.chains, starts, strict=True):
            _put(chain, start)

    def _snapshot(self) -> Draws:
        """Return the chains' present states as one draw each."""
        draws = self._target.empty_draws(len(self._chains), 1)
        for runner, values in zip(self._runners, draws.values, strict=True):
            runner.snapshot(values[0])
        return draws


def at_iteration(states: Sequence[State], iteration: int) -> list[State]:
    """Return the states with the sweeps before ``iteration`` counted as done.

    Every schedule of the warm-up reads this count, so skipping sweeps compresses them all alike.
    """
    return [state | {"counters": np.append(iteration, state["counters"][1:])} for state in states]


def _put(chain: ChainView, start: Start) -> None:
    chain.weights[:], chain.precisions[:] = start.weights, start.precisions
    if start.noise is not None:
        chain.noise[:] = start.noise


def _arrays(runner: Runner) -> dict[str, Floats]:
    return runner.sweep.chain.arrays | runner.sweep.arrays


def _shapes(state: State) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(values) for name, values in state.items() if name != "generator"}


def _chain_seeds(random_state: Any, n_chains: int) -> Sequence[np.random.SeedSequence]:
    """Return one seed per chain. Long runs pass a list, since they move chains between hosts."""
    if isinstance(random_state, list) and len(random_state) == n_chains:
        return random_state
    return np.random.SeedSequence(entropy_from(random_state)).spawn(n_chains)
