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
from sklearn.base import BaseEstimator

from leapnet._options import check_count, check_positive, is_auto
from leapnet._records import stored

__all__ = ["HMC", "NUTS", "Anneal", "During", "Gibbs", "Interweave", "RandomWalk", "Repeat"]


class _Update(BaseEstimator):
    def _check(self) -> None:
        raise NotImplementedError


class _WeightUpdate(_Update):
    step_size: float | str
    target_accept: float

    def _check(self) -> None:
        if not is_auto(self.step_size):
            check_positive('step_size, if not "auto",', self.step_size)
        _check_share("target_accept", self.target_accept)


@stored("hmc")
class HMC(_WeightUpdate):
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


@stored("nuts")
class NUTS(_WeightUpdate):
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


@stored("random_walk")
class RandomWalk(_WeightUpdate):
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


@stored("gibbs")
class Gibbs(_Update):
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


@stored("interweave")
class Interweave(_Update):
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


@stored("anneal")
class Anneal(_Update):
    """Raise the likelihood's power to 1 over the first half of warm-up. List it first.

    Parameters
    ----------
    first_power : float
        The power at the first sweep, between 0 and 1.
    """

    def __init__(self, first_power: float = 0.01) -> None:
        self.first_power = first_power

    def _check(self) -> None:
        _check_share("first_power", self.first_power)


@stored("during")
class During(_Update):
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
        _check_updates(self.updates)


@stored("repeat")
class Repeat(_Update):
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
        _check_updates(self.updates)


def _check_updates(updates: Any) -> None:
    if not isinstance(updates, list | tuple):
        raise TypeError(f"Updates come in a list, such as [Gibbs(), NUTS()], not as {updates!r}.")
    for update in updates:
        if isinstance(update, _Update):
            update._check()
        elif isinstance(update, type) or not callable(update):
            raise TypeError(
                "An update is an instance of a class in leapnet.samplers, such as NUTS(), or a "
                f"function of a chain, not {update!r}."
            )


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if not (isinstance(value, Real) and low <= float(value) < high):
        raise ValueError(f"{name} must be at least {low} and below {high}, not {value!r}.")


def _check_share(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
