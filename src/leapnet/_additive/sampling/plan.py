"""How an additive model is sampled: its coordinates, its Gaussian, its starts and its sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from leapnet._additive.likelihood import KernelMaker
from leapnet._additive.model import AdditiveModel
from leapnet._additive.sampling.basis import ChainBasis
from leapnet._core.likelihood import Likelihood
from leapnet._core.linear import MappedLikelihood
from leapnet._io.tree import Record, pick
from leapnet._mcmc.mass_hint import MassHint
from leapnet._mcmc.sampler import Sampler, Step
from leapnet._mcmc.split_hmc import (
    ArrowHint,
    Drift,
    Ellipse,
    Float64Recheck,
    QuadraticHint,
    SplitHMC,
)
from leapnet._mcmc.target import Start, Target
from leapnet._typing import Floats
from leapnet.samplers import HMC, Gibbs, Interweave, Repeat

ADAPTIVE_WARMUP = 400


def sweep_around(sampler: Sampler) -> list[Step]:
    """Return the usual sweep around a sampler of the weights."""
    return [Gibbs(), Interweave(), sampler]


def adaptive_sweep(n_steps: int) -> list[Step]:
    """Return the sweep for a posterior that is far from any Gaussian."""
    trajectory = HMC(n_steps, target_accept=0.85, window=2, persistence=0.5, retries=3)
    return [Repeat([Gibbs(), Interweave(4), trajectory], 3)]


class Kernels:
    """The compiled likelihoods in a basis, each made when it is first needed."""

    def __init__(self, basis: ChainBasis, make: KernelMaker, n_threads: int = 1) -> None:
        self._basis, self._make, self._n_threads = basis, make, n_threads
        self._made: dict[str, Likelihood] = {}

    def __getitem__(self, dtype: str) -> Likelihood:
        if dtype not in self._made:
            kernel = self._make(dtype, self._basis.inputs, n_threads=self._n_threads)
            self._made[dtype] = MappedLikelihood(kernel, self._basis.to_kernel())
        return self._made[dtype]

    def value(self, dtype: str, weights: Floats) -> float:
        """Return the log-likelihood."""
        return self[dtype].evaluate(weights, n_threads=self._n_threads)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditivePlan:
    """The one plan of every additive model.

    Attributes
    ----------
    basis : ChainBasis
    gaussian : QuadraticHint or ArrowHint
        The likelihood's quadratic approximation in that basis.
    starts : (starts, weights + precisions) float
    scatter : (weights,) float
        A chain begins at one of the starts, with noise of these sds on its weights.
    margin : float
        If positive, chains run in float32, and tests as close as this are repeated in float64.
    spare : list of Kernels
        Those that planning has made. The first target takes them, so that a fit keeps none.
    """

    basis: ChainBasis
    gaussian: QuadraticHint | ArrowHint
    starts: Floats
    scatter: Floats
    dtype: str
    steps: list[Step]
    n_warmup: int = ADAPTIVE_WARMUP
    n_gradients: int = 0
    margin: float = 0.0
    spare: list[Kernels] = field(default_factory=list, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        self.spare.clear()  # Workers make their own.
        return vars(self)

    def target(self) -> Target:
        """Return the posterior over the basis's coordinates."""
        if self.spare:
            return self.target_from(self.spare.pop())
        return self.target_from(Kernels(self.basis, self.basis.model.kernel_maker()))

    def target_from(self, kernels: Kernels) -> Target:
        """Return the posterior that these kernels compute."""

        def start(rng: np.random.Generator) -> Start:
            weights, precisions = np.split(rng.choice(self.starts), [len(self.scatter)])
            return Start(weights + self.scatter * rng.standard_normal(len(weights)), precisions)

        hints: list[object] = [MassHint(self.gaussian.diagonal), self.gaussian]
        if self.margin:
            hints.append(Float64Recheck(kernels["float64"], self.margin))
        has_inner_kicks = _has_inner_kicks(self.steps)
        return Target(
            kernels["float32" if self.margin else self.dtype],
            self.basis.prior,
            start,
            report=self.basis.to_model(),
            guide=kernels["float32"] if has_inner_kicks else None,
            hints=tuple(hints),
        )

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights."""
        return self.basis.locate(weights)

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        record = pick(self, "starts", "scatter", "dtype", "steps", "n_warmup")
        record |= pick(self, "n_gradients", "margin")
        return record | {"basis": self.basis.record(), "gaussian": vars(self.gaussian)}

    @classmethod
    def from_record(cls, model: AdditiveModel, record: Record) -> Self:
        """Return a stored plan."""
        stored = record["gaussian"]
        parts = {
            "ellipses": [Ellipse(*each) for each in stored.get("ellipses", [])],
            "drift": Drift(*stored.get("drift", ())),
        }
        fields: Record = record | {
            "basis": ChainBasis.from_record(model, record["basis"]),
            "gaussian": ArrowHint(**stored | parts)
            if "parts" in stored
            else QuadraticHint(**stored),
        }
        return cls(**fields)


def _has_inner_kicks(steps: Sequence[Step]) -> bool:
    return any(
        _has_inner_kicks(s.updates) if isinstance(s, Repeat) else s.n_steps > 1
        for s in steps
        if isinstance(s, Repeat | SplitHMC)
    )


def starts_about(
    centre: Floats, precisions: Floats, curvature: Floats, basis: ChainBasis
) -> dict[str, Any]:
    """Return a plan's ``starts`` and ``scatter`` for a diagonal Gaussian."""
    scatter = (curvature + basis.prior.weight_precisions(precisions)) ** -0.5
    return {"starts": np.append(centre, precisions)[None], "scatter": scatter}
