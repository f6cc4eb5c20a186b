"""From the descriptions of updates to the compiled ones of a chain."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc import loop
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.collapse import Collapsing
from leapnet._mcmc.conjugate import Conjugate, Interweaving
from leapnet._mcmc.custom import PythonDensity
from leapnet._mcmc.dynamics import Metropolis
from leapnet._mcmc.hmc import Trajectory
from leapnet._mcmc.nuts import NoUTurn
from leapnet._mcmc.split import Split
from leapnet._mcmc.target import Target
from leapnet._options import is_auto
from leapnet._records import stored
from leapnet._typing import Floats
from leapnet.samplers import (
    HMC,
    NUTS,
    Anneal,
    During,
    Gibbs,
    Interweave,
    RandomWalk,
    Repeat,
    _check_updates,
    _Update,
    _WeightUpdate,
)


@stored("split_hmc")
class SplitHMC(_Update):
    """The moves of ``_mcmc.split``, for a target with a ``pull``. Only plans choose it."""

    def __init__(
        self, n_steps: int = 3, angle: float = 1.8, fused: bool = False, coupled: bool = False
    ) -> None:
        self.n_steps = n_steps
        self.angle = angle
        self.fused = fused
        self.coupled = coupled

    def _check(self) -> None:
        """Accept it: users never set these."""


@stored("collapsed")
class Collapsed(_Update):
    """Updates under a target's ``marginal``, then an exact draw of the weights it leaves out.

    The marginal depends on the precisions and the noise, so :class:`Gibbs` has no place inside.
    Only plans choose it.
    """

    def __init__(self, updates: Sequence[Any]) -> None:
        self.updates = updates

    def _check(self) -> None:
        _check_updates(self.updates)


class ChainView:
    """One chain, as a Python update sees it.

    Attributes
    ----------
    weights, precisions, noise : ndarray
        The state: the weights, the prior precisions, and the noise precision matrix of the real
        targets. Change them in place.
    rng : numpy.random.Generator
        The chain's own generator. An update that draws only from it is reproducible.
    """

    __slots__ = ("_chain", "_rng")

    def __init__(self, chain: Chain) -> None:
        self._chain, self._rng = chain, np.random.Generator(chain.bit_generator)

    @property
    def weights(self) -> Floats:
        return self._chain.arrays["weights"]

    @property
    def precisions(self) -> Floats:
        return self._chain.arrays["precisions"]

    @property
    def noise(self) -> Floats:
        return self._chain.arrays["noise"].reshape(self._chain.n_targets, self._chain.n_targets)

    @property
    def rng(self) -> np.random.Generator:
        return self._rng

    @property
    def iteration(self) -> int:
        """The number of sweeps done, warm-up included."""
        return self._chain.iteration

    def log_likelihood(self) -> float:
        """Return the log-likelihood of the present state; for your own density, its log."""
        value, likelihood = self._chain.log_likelihood(), self._chain.likelihood
        if isinstance(likelihood, PythonDensity) and (error := likelihood.error) is not None:
            likelihood.error = None
            self._chain.arrays["evaluation"][0] = np.nan  # The failure must not stay cached.
            raise error
        return value


class Compiler:
    """Builds each chain's updates for one target.

    Attributes
    ----------
    calls_python : bool
        Whether any update so far is written in Python.
    errors : list
        Receives the exceptions that those updates raise.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._batches: dict[int, list[Likelihood]] = {1: []}
        self.calls_python = False
        self.errors: list[BaseException] = []

    def sequence(
        self,
        chain: Chain,
        updates: Sequence[Any],
        start: float = 0,
        stop: float = math.inf,
        repeats: int = 1,
    ) -> Update:
        """Return one update that applies the given ones in order."""
        compiled = [self._update(chain, update) for update in updates]
        return loop.Sequence(chain, compiled, start, stop, repeats)

    def _update(self, chain: Chain, update: Any) -> Update:
        target = self._target
        every_precision = np.arange(target.n_precisions)
        match update:
            case HMC():
                return self._trajectory(chain, update)
            case NUTS():
                return NoUTurn(chain, target, _step(update), update.target_accept, update.max_depth)
            case RandomWalk():
                return Metropolis(
                    chain, target, _step(update), update.target_accept, update.n_steps
                )
            case SplitHMC():
                settings = (update.n_steps, update.angle, update.fused)
                coupling = target.coupling if update.coupled else None
                guide = target.guide or target.likelihood
                return Split(chain, target.curvature, target.pull, *settings, coupling, guide)
            case Gibbs(precisions=chosen):
                nodes = every_precision if chosen is True else [] if chosen is False else chosen
                noise = target.noise if update.noise else None
                return Conjugate(chain, np.ravel(nodes), noise, update.overrelaxation)
            case Interweave():
                return Interweaving(chain, every_precision, update.n_moves)
            case Anneal():
                return loop.Annealing(chain, update.first_power)
            case Collapsed():
                return self._collapsed(chain, update.updates)
            case Repeat():
                return self.sequence(chain, update.updates, repeats=update.times)
            case During():
                stop = math.inf if update.stop is None else _sweep_number(update.stop, chain)
                return self.sequence(
                    chain, update.updates, _sweep_number(update.start, chain), stop
                )
        self.calls_python = True
        return loop.Callback(chain, partial(update, ChainView(chain)), self.errors)

    def _collapsed(self, chain: Chain, updates: Sequence[Any]) -> Update:
        marginal = self._target.marginal
        if marginal is None:
            raise ValueError("This target has no weights to integrate out.")
        curvature = np.full(marginal.n_weights, 0.1)
        curvature[-marginal.n_integrated :] = 0.0
        target = replace(
            self._target,
            likelihood=marginal,
            guide=self._target.marginal_guide,
            sizes=None,
            curvature=curvature,
        )
        return Collapsing(chain, Compiler(target).sequence(chain.companion(marginal), updates))

    def _trajectory(self, chain: Chain, options: HMC) -> Trajectory:
        target, n_batches = self._target, options.n_batches
        if n_batches not in self._batches:
            self._batches[n_batches] = (target.guide or target.likelihood).split(n_batches)
        if is_auto(options.n_steps):
            n_steps, duration = options.max_steps, target.duration
        else:
            n_steps, duration = int(options.n_steps), 0.0
        batches = self._batches[n_batches]
        return Trajectory(chain, target, _step(options), options, n_steps, duration, batches)


def whole_sweep(sampler: Any, around: Callable[[Any], list[Any]]) -> list[Any] | None:
    """Return the updates that an estimator's ``sampler`` option asks for, or None for "auto".

    ``around`` makes the model's usual sweep around a lone update of the weights.
    """
    if is_auto(sampler):
        return None
    if not isinstance(sampler, _WeightUpdate | list | tuple):
        raise TypeError(
            'sampler must be "auto", HMC(), NUTS() or RandomWalk() from leapnet.samplers, or a '
            f"list of updates, not {sampler!r}."
        )
    updates = around(sampler) if isinstance(sampler, _WeightUpdate) else list(sampler)
    _check_updates(updates)
    return [_copy(update) for update in updates]


def _copy(update: Any) -> Any:
    """Copy a description, so that a later set_params cannot change a run under way."""
    if isinstance(update, _Update):
        update = copy.copy(update)
    if isinstance(update, During | Repeat):
        update.updates = list(map(_copy, update.updates))
    return update


def _step(update: _WeightUpdate) -> float | None:
    return None if is_auto(update.step_size) else float(update.step_size)


def _sweep_number(value: float, chain: Chain) -> int:
    return round(value * chain.n_warmup) if isinstance(value, float) else value
