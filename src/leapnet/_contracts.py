"""The seams between models, methods and estimators."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from leapnet._io.archive import Content
from leapnet._io.tree import Record
from leapnet._mcmc.sampler import Step
from leapnet._mcmc.target import Target
from leapnet._model.parameters import Parameters
from leapnet._results.convergence import Convergence
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior, Readout
from leapnet._typing import Floats, Integers


class Plan(Protocol):
    """How a model is sampled: its coordinates, its starts and its sweep.

    It is made once and stored with the run, since a basis found again on another CPU could differ.
    """

    @property
    def steps(self) -> Sequence[Step]:
        """The sweep."""

    @property
    def n_warmup(self) -> int:
        """The warm-up that the sweep needs."""

    @property
    def n_gradients(self) -> int:
        """The passes over the data that making the plan took."""

    def target(self) -> Target:
        """Return the posterior in the chains' coordinates."""

    def locate(self, weights: Floats) -> Floats:
        """Return the chains' coordinates of the model's weights."""

    def record(self) -> Record:
        """Return what :meth:`Problem.plan_from` needs."""


@runtime_checkable
class ShortenablePlan(Protocol):
    """A plan whose usual warm-up is longer than predictions need."""

    @property
    def n_short_warmup(self) -> int:
        """The warm-up under ``n_draws="auto"``."""


class Carried(NamedTuple):
    """An earlier fit's draws on a new problem's scales, and the rows in each and in both."""

    draws: Draws
    n_old: float
    n_new: float
    n_common: float


class Problem(Protocol):
    """A model of the user's data, with the user's names and units."""

    @property
    def parameters(self) -> Parameters:
        """The unknowns, as draws hold them."""

    @property
    def readout(self) -> Readout:
        """The translation of draws into named quantities."""

    def fitted_attributes(self) -> dict[str, Any]:
        """Return the estimator's public attributes that need no fit."""

    def plan(self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int) -> Plan:
        """Choose how to sample."""

    def plan_from(self, record: Record) -> Plan:
        """Return a stored plan."""

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        """Return what chains are judged by."""

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        """Return where chains may start, given draws of a problem with the same parameters."""

    @property
    def has_rows(self) -> bool:
        """Whether the training rows are at hand. A file has them only if saved with them."""

    @property
    def is_personal(self) -> bool:
        """Whether even without the rows a fit tells of single ones, as a group of one row does."""

    def without_rows(self) -> Self:
        """Return the problem with only those totals of its rows that results and plots need."""

    def identity(self) -> Record:
        """Return ``encoding`` and ``data``, in a form that no change of the model alters."""

    def record(self) -> Record:
        """Return ``encoding``, ``model`` and ``data``."""

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return a stored problem."""


@runtime_checkable
class SlowToPlan(Protocol):
    """A problem whose plan can take so long that a time limit must cut it."""

    def provisional_target(self) -> Target:
        """Return a stand-in for the posterior that needs no set-up, for provisional draws."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """An estimator's options at one call, checked, and with the shared ones in plain form.

    Attributes
    ----------
    options : dict
        All of them, as given.
    chosen : dict
        Those that are not at their defaults.
    n_draws, auto_draws : int, bool
        With "auto", chains choose their own length, and ``n_draws`` is what other methods take.
    most_auto_draws : int
        Where "auto" ends in any case.
    started : float
        When the call began, by ``time.monotonic``.
    earlier : Fit or None
        The fit from which a warm start is wanted.
    n_threads : int
        For work in this process. Workers resolve the option for themselves.
    """

    estimator: type
    options: dict[str, Any]
    chosen: dict[str, Any]
    method: str
    n_chains: int
    n_draws: int
    auto_draws: bool
    thin: int
    dtype: str
    max_time: float | None
    target_ess: float | None
    n_threads: int
    n_jobs: int | None
    progress: bool | str
    checkpoint: str | PathLike[str] | None
    random_state: Any
    started: float = field(default_factory=time.monotonic)
    earlier: "Fit[Any] | None" = None
    most_auto_draws: int = 4000


P = TypeVar("P", bound=Problem)


class Fit(ABC, Generic[P]):
    """What a method made of a problem. It extends, reports and stores itself, and never changes.

    Attributes
    ----------
    kind : str
        The class's name in files.
    has_chains : bool
        Whether the draws are Markov chains, and so have an R-hat.
    """

    kind: ClassVar[str]
    has_chains: ClassVar[bool] = False

    problem: P
    method: str

    @property
    @abstractmethod
    def posterior(self) -> Posterior | None:
        """The draws, or None for a point estimate."""

    @property
    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """What the method reports, by the name of the estimator's attribute."""

    @abstractmethod
    def extended(self, n_draws: int, settings: Settings) -> "Fit[P]":
        """Return the fit with more draws in each chain."""

    @abstractmethod
    def warn_of_trouble(self, settings: Settings) -> None:
        """Tell the user what went wrong in making this fit."""

    @abstractmethod
    def content(self) -> Content:
        """Return what :meth:`from_content` needs."""

    @classmethod
    @abstractmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        """Return a stored fit."""

    def without_rows(self, settings: Settings) -> "Fit[P]":
        """Return a fit that predicts and reports the same, but has no training rows."""
        return replace(self, problem=self.problem.without_rows())  # type: ignore[type-var]

    def thinned(self, n_draws: int, settings: Settings) -> "Fit[P]":
        """Return the fit with at most ``n_draws`` in each chain."""
        return self

    def draws(self) -> Draws:
        """Return what predictions average over."""
        assert self.posterior is not None
        return self.posterior.draws

    def mean_weights(self) -> Floats:
        """Return the weights' estimate."""
        return self.draws().weights.mean(axis=(0, 1))

    def weight_sds(self) -> Floats:
        """Return the weights' posterior standard deviations, or their standard errors."""
        return self.draws().weights.std(axis=(0, 1))

    def sds_of(self, index: Integers, combinations: Floats) -> Floats:
        """Return the same for each row of ``combinations`` times the weights at ``index``."""
        return (self.draws().weights[..., index] @ combinations.T).std(axis=(0, 1))

    def convergence(self, settings: Settings) -> Convergence:
        """Return the verdict on the Markov chains."""
        raise AttributeError("convergence_ exists after a fit with method='mcmc'.")

    def notes(self, settings: Settings) -> list[str]:
        """Return a summary's notes on the draws and on any trouble."""
        n_chains, n_draws = self.draws().values.shape[:2]
        return [f"{n_chains * n_draws:,} draws."]

    def outlives_errors(self, earlier: "Fit[P] | None") -> bool:
        """Say whether to keep this fit after an interrupt, or a warning raised as an error."""
        return False


def require_rows(problem: Problem, purpose: str) -> None:
    """Refuse what needs the training rows, if the model was loaded without them."""
    if not problem.has_rows:
        raise ValueError(
            f"{purpose} needs the training rows, and this model was saved without them. Save it "
            "with save(path, data=True), or fit it again."
        )


def estimator_record(estimator: type, options: dict[str, Any]) -> Record:
    """Return the start of a file's durable part."""
    if not estimator.__module__.startswith("leapnet."):
        raise TypeError(
            f"Cannot store the estimator: the file format has no form for a {estimator.__name__}. "
            "Use one of leapnet's own classes, or use pickle."
        )
    return {"estimator": estimator.__name__, "options": options, "attributes": {}}


def layout_record(problem: Problem) -> Record:
    """Return which of a draw's weights and precisions is which, for readers of a file."""
    weights = {block.name: block.index for block in problem.parameters.blocks}
    precisions = {named.name: named.index for named in problem.parameters.precisions}
    return {"layout": {"weights": weights, "precisions": precisions}}
