"""The updates from which a sweep of a Markov chain is composed.

An estimator's ``sampler`` option takes ``"auto"``, one update of the weights (:class:`HMC`,
:class:`NUTS` or :class:`RandomWalk`), to which it adds its usual updates of the precisions, or a
list, which is then the whole sweep. :mod:`leapnet.sweep` runs such a list step by step.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.conjugate import Conjugate, Interweaving
from leapnet._mcmc.dynamics import Metropolis
from leapnet._mcmc.hmc import Trajectory
from leapnet._mcmc.loop import Annealing
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.nuts import NoUTurn
from leapnet._mcmc.sampler import Compiler, Sampler, WeightSampler, check_share, check_steps
from leapnet._options import check_count, is_auto, option_class

__all__ = ["HMC", "NUTS", "Anneal", "During", "Gibbs", "Interweave", "RandomWalk", "Repeat"]

# The length of an automatic trajectory, where a direction held by the prior alone has period 2 pi.
_DURATION = 2.0


@option_class("hmc")
class HMC(WeightSampler):
    """Hamiltonian Monte Carlo with leapfrog trajectories of a set length.

    The options combine freely. The mass matrix is diagonal: the present prior precision plus the
    likelihood's curvature, which is learnt in warm-up.

    Parameters
    ----------
    n_steps : int or "auto"
        Leapfrog steps per trajectory. "auto" takes as many as carry a direction that the data
        leave free across its prior, up to ``max_steps``.
    step_size : float or "auto"
        "auto" adapts it in warm-up. A number is in units of each weight's conditional standard
        deviation as first estimated (1 for your own density), and turns all adaptation off.
    target_accept : float
        The acceptance rate that "auto" aims for.
    max_steps : int
        The most steps that ``n_steps="auto"`` takes.
    jitter : float
        Each trajectory's step is multiplied by ``exp(uniform(-jitter, jitter))``, which keeps it
        from being periodic.
    window : int
        Accept between this many states at each end of the trajectory, which averages out the
        fluctuations of the energy (Neal 1994).
    persistence : float
        The share in [0, 1) of the last momentum that is kept (Horowitz 1991); for short
        trajectories.
    n_batches : int
        Each step uses the gradient of one of this many batches of rows. The test is still exact.
    order : {2, 4}
        4 uses Yoshida's integrator, at three gradients a step.
    tempering : float
        At least 1. The momentum grows by this factor at each step in the first half of the
        trajectory and shrinks in the second, to cross between modes.
    retries : int
        How often a trajectory that diverges is followed again, each time in steps a third as
        long. This lets one step size serve regions of very different curvature. Not with
        ``n_batches``, whose order of batches would differ between the attempts.
    """

    # A retry divides the step by the first, and multiplies the number of steps by the second.
    _retry_factors = (3, 3)

    def __init__(
        self,
        n_steps: int | str = "auto",
        step_size: float | str = "auto",
        *,
        target_accept: float = 0.8,
        max_steps: int = 1024,
        jitter: float = 0.3,
        window: int = 1,
        persistence: float = 0.0,
        n_batches: int = 1,
        order: int = 2,
        tempering: float = 1.0,
        retries: int = 0,
    ) -> None:
        self.n_steps = n_steps
        self.step_size = step_size
        self.target_accept = target_accept
        self.max_steps = max_steps
        self.jitter = jitter
        self.window = window
        self.persistence = persistence
        self.n_batches = n_batches
        self.order = order
        self.tempering = tempering
        self.retries = retries

    def _check(self) -> None:
        super()._check()
        for name in ("max_steps", "window", "n_batches"):
            check_count(name, getattr(self, name))
        if not is_auto(self.n_steps):
            check_count('n_steps, if not "auto",', self.n_steps)
            if 2 * self.window > int(self.n_steps) + 1:
                raise ValueError(
                    f"Two windows of {self.window} states do not fit in {self.n_steps} steps. "
                    "Lower window or raise n_steps."
                )
        _check_range("jitter", self.jitter, 0, 10)
        _check_range("persistence", self.persistence, 0, 1)
        _check_range("tempering", self.tempering, 1, math.inf)
        check_count("retries", self.retries, least=0)
        _check_range("retries", self.retries, 0, 10)
        if self.retries and self.n_batches > 1:
            raise ValueError("retries and n_batches do not combine: set one of them only.")
        if self.order not in (2, 4):
            raise ValueError(f"order must be 2 or 4, not {self.order!r}.")

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        is_timed = is_auto(self.n_steps)
        return Trajectory(
            chain,
            compiler.target.guide,
            _mass(compiler),
            self._step(),
            options=self,
            n_steps=self.max_steps if is_timed else int(self.n_steps),
            duration=_DURATION if is_timed else 0.0,
            batches=compiler.batches(self.n_batches) if self.n_batches > 1 else [],
        )


@option_class("nuts")
class NUTS(WeightSampler):
    """The multinomial No-U-Turn sampler, with the mass matrix of :class:`HMC`.

    Parameters
    ----------
    step_size : float or "auto"
        As for :class:`HMC`.
    target_accept : float
        The mean acceptance that "auto" aims for. Raise it against divergences.
    max_depth : int
        A trajectory has fewer than ``2 ** max_depth`` steps.
    """

    def __init__(
        self, step_size: float | str = "auto", *, target_accept: float = 0.8, max_depth: int = 10
    ) -> None:
        self.step_size = step_size
        self.target_accept = target_accept
        self.max_depth = max_depth

    def _check(self) -> None:
        super()._check()
        check_count("max_depth", self.max_depth)
        _check_range("max_depth", self.max_depth, 1, 31)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        guide, mass = compiler.target.guide, _mass(compiler)
        return NoUTurn(chain, guide, mass, self._step(), self.target_accept, self.max_depth)


@option_class("random_walk")
class RandomWalk(WeightSampler):
    """Random-walk Metropolis on all weights at once: the baseline that HMC improves on.

    Parameters
    ----------
    n_steps : int
        Proposals per sweep.
    step_size : float or "auto"
        As for :class:`HMC`.
    target_accept : float
        The acceptance rate that "auto" aims for.
    """

    def __init__(
        self, n_steps: int = 50, step_size: float | str = "auto", *, target_accept: float = 0.25
    ) -> None:
        self.n_steps = n_steps
        self.step_size = step_size
        self.target_accept = target_accept

    def _check(self) -> None:
        super()._check()
        check_count("n_steps", self.n_steps)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        guide, mass = compiler.target.guide, _mass(compiler)
        return Metropolis(chain, guide, mass, self._step(), self.target_accept, self.n_steps)


@option_class("gibbs")
class Gibbs(Sampler):
    """Exact draws of the prior precisions and the noise, given the weights.

    Parameters
    ----------
    precisions : bool or sequence of int
        Whether to draw the prior precisions, or which, by position in a chain's ``precisions``.
    noise : bool
        Whether to draw the noise of real targets.
    overrelaxation : int
        If positive, rank the present value among this many draws and take the one of the opposite
        rank (Neal 1998). A full noise matrix is always drawn afresh.
    """

    def __init__(
        self,
        *,
        precisions: bool | Sequence[int] = True,
        noise: bool = True,
        overrelaxation: int = 0,
    ) -> None:
        self.precisions = precisions
        self.noise = noise
        self.overrelaxation = overrelaxation

    def _check(self) -> None:
        check_count("overrelaxation", self.overrelaxation, least=0)
        _check_range("overrelaxation", self.overrelaxation, 0, 10_000)
        if not isinstance(self.precisions, bool):
            for position in np.ravel(self.precisions):
                check_count("Each of precisions", position, least=0)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        prior, chosen = compiler.target.prior, self.precisions
        if isinstance(chosen, bool):
            chosen = range(prior.n_precisions if chosen else 0)
        noise = prior.noise if self.noise else None
        return Conjugate(chain, np.ravel(chosen), noise, self.overrelaxation)


@option_class("interweave")
class Interweave(Sampler):
    """Metropolis moves of a precision together with all that it governs.

    Gibbs draws alone are slow where the data say little about a group of weights; these moves are
    quick exactly there.

    Parameters
    ----------
    n_moves : int
        The most precisions to move in a sweep, taken in turn. Each costs one gradient.
    """

    def __init__(self, n_moves: int = 16) -> None:
        self.n_moves = n_moves

    def _check(self) -> None:
        check_count("n_moves", self.n_moves)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        return Interweaving(chain, np.arange(compiler.target.n_precisions), self.n_moves)


@option_class("anneal")
class Anneal(Sampler):
    """Raise the likelihood's power to 1 over the first half of warm-up. List it first.

    Parameters
    ----------
    first_power : float
        The power at the first sweep, between 0 and 1.
    """

    def __init__(self, first_power: float = 0.01) -> None:
        self.first_power = first_power

    def _check(self) -> None:
        check_share("first_power", self.first_power)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        return Annealing(chain, self.first_power)


@option_class("during")
class During(Sampler):
    """Updates that apply on some sweeps only.

    Parameters
    ----------
    updates : list
    start, stop : int, or a float between 0 and 1
        The updates apply from sweep ``start``, counted from 0, up to but not including ``stop``
        (None: for ever). A float is a share of the warm-up.
    """

    def __init__(
        self, updates: Sequence[Any], *, start: float = 0, stop: float | None = None
    ) -> None:
        self.updates = updates
        self.start = start
        self.stop = stop

    def _check(self) -> None:
        for name, value in (("start", self.start), ("stop", self.stop or 0)):
            if not (isinstance(value, float) and 0 <= value <= 1):
                check_count(f"{name}, if not a share of the warm-up,", value, least=0)
        check_steps(self.updates)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        stop = math.inf if self.stop is None else _sweep_number(self.stop, chain)
        return compiler.sequence(chain, self.updates, _sweep_number(self.start, chain), stop)


@option_class("repeat")
class Repeat(Sampler):
    """Updates applied several times over within one sweep.

    Parameters
    ----------
    updates : list
    times : int
    """

    def __init__(self, updates: Sequence[Any], times: int) -> None:
        self.updates = updates
        self.times = times

    def _check(self) -> None:
        check_count("times", self.times)
        check_steps(self.updates)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        return compiler.sequence(chain, self.updates, repeats=self.times)


def _mass(compiler: Compiler) -> MassHint:
    return compiler.target.hint(MassHint) or MassHint()


def _sweep_number(value: float, chain: Chain) -> int:
    return round(value * chain.n_warmup) if isinstance(value, float) else value


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if not (isinstance(value, Real) and low <= float(value) < high):
        raise ValueError(f"{name} must be at least {low} and below {high}, not {value!r}.")
