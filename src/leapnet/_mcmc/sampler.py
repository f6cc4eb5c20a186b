"""The contract of a sampler: a description that compiles itself into each chain's update."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc import loop
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.custom import PythonDensity
from leapnet._mcmc.target import Target
from leapnet._options import check_positive, is_auto, snapshot
from leapnet._typing import Floats


class Sampler(BaseEstimator):
    """One step of a sweep, as options."""

    def _check(self) -> None:
        """Refuse bad options."""

    def _compile(self, chain: Chain, compiler: "Compiler") -> Update:
        """Return the update that applies this step to one chain of ``compiler.target``."""
        raise NotImplementedError


class WeightSampler(Sampler):
    """A sampler of all the weights, around which an estimator can build its usual sweep."""

    step_size: float | str
    target_accept: float

    def _check(self) -> None:
        if not is_auto(self.step_size):
            check_positive('step_size, if not "auto",', self.step_size)
        check_share("target_accept", self.target_accept)

    def _step(self) -> float | None:
        return None if is_auto(self.step_size) else float(self.step_size)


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


Step = Sampler | Callable[[ChainView], object]


class Compiler:
    """Builds each chain's updates for one target.

    Attributes
    ----------
    shared : dict
        Where a sampler keeps what it builds once for all the chains.
    calls_python : bool
        Whether any update so far is written in Python.
    errors : list
        Receives the exceptions that those updates raise.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.shared: dict[object, Any] = {}
        self.calls_python = False
        self.errors: list[BaseException] = []

    def batches(self, count: int) -> list[Likelihood]:
        """Return the guide, or else the likelihood, split into so many sets of rows."""
        if (key := ("batches", count)) not in self.shared:
            self.shared[key] = (self.target.guide or self.target.likelihood).split(count)
        return self.shared[key]

    def sequence(
        self,
        chain: Chain,
        steps: Sequence[Step],
        start: float = 0,
        stop: float = math.inf,
        repeats: int = 1,
    ) -> Update:
        """Return one update that applies the steps in order."""
        updates = [self._update(chain, step) for step in steps]
        return loop.Sequence(chain, updates, start, stop, repeats)

    def _update(self, chain: Chain, step: Step) -> Update:
        if isinstance(step, Sampler):
            return step._compile(chain, self)
        self.calls_python = True
        return loop.Callback(chain, partial(step, ChainView(chain)), self.errors)


def whole_sweep(sampler: Any, around: Callable[[Sampler], list[Step]]) -> list[Step] | None:
    """Return the steps that an estimator's ``sampler`` option asks for, or None for "auto".

    ``around`` makes the model's usual sweep around a lone sampler of the weights.
    """
    if is_auto(sampler):
        return None
    if not isinstance(sampler, WeightSampler | list | tuple):
        raise TypeError(
            'sampler must be "auto", HMC(), NUTS() or RandomWalk() from leapnet.samplers, or a '
            f"list of updates, not {sampler!r}."
        )
    steps = around(sampler) if isinstance(sampler, WeightSampler) else list(sampler)
    check_steps(steps)
    return snapshot(steps)


def check_steps(steps: Any) -> None:
    """Refuse anything but a list of samplers and functions."""
    if not isinstance(steps, list | tuple):
        raise TypeError(f"Updates come in a list, such as [Gibbs(), NUTS()], not as {steps!r}.")
    for step in steps:
        if isinstance(step, Sampler):
            step._check()
        elif isinstance(step, type) or not callable(step):
            raise TypeError(
                "An update is an instance of a class in leapnet.samplers, such as NUTS(), or a "
                f"function of a chain, not {step!r}."
            )


def check_share(name: str, value: Any) -> None:
    """Refuse anything but a number between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
