"""The record of a run of chains."""

import inspect
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leapnet._contracts import Plan, Problem, Settings, ShortenablePlan
from leapnet._io.archive import Content
from leapnet._io.tree import Record, pick
from leapnet._mcmc.sweep import State
from leapnet._options import entropy_from, is_option_object, snapshot
from leapnet._results.draws import STATISTICS, Draws
from leapnet._runs.warm_start import WarmStart, first_sweep
from leapnet._typing import Floats

# These may change between a run's start and its resumption.
_RESUMABLE_OPTIONS = {
    *("n_draws", "max_time", "target_ess", "n_threads", "n_jobs"),
    *("progress", "checkpoint", "random_state", "trust"),
}
# The fields that a file holds as they are, in its two parts.
_DURABLE = ("options", "defaults", "entropy", "seeded", "n_setup_gradients")
_RESUMED = ("n_earlier", "own_warmup", "n_skipped")


@dataclass(frozen=True)
class Position:
    """Where the chains stand, all after the same number of sweeps.

    Attributes
    ----------
    n_draws : int
        Draws kept by each chain.
    n_gradients : int
        Gradients spent by all chains.
    iteration : int
        Sweeps done by each chain under the present plan, warm-up included.
    states : list of dict, or None
        Each chain's whole state; None before the first of those sweeps.
    n_unrecorded : int
        The gradients of the sweeps since the last draw, which thinning leaves.
    snapshot : (chain, 1, column) float, or None
        The states as a draw, while there are no draws. It is not stored.
    """

    n_draws: int = 0
    n_gradients: int = 0
    iteration: int = 0
    states: list[State] | None = None
    n_unrecorded: int = 0
    snapshot: Floats | None = None

    def resume_record(self) -> Record:
        """Return the fields that only the present sampler revision can use."""
        return pick(self, "iteration", "states", "n_unrecorded")


@dataclass(frozen=True, kw_only=True)
class Run:
    """The options and seed that fix a run, its draws so far, and how it carries on.

    Attributes
    ----------
    options : dict
        The estimator's class, and those options that the user set and that may not change.
    defaults : list of str
        The parts of those options, such as ``prior.width``, that the user left at their defaults.
    entropy, seeded : int, bool
        The seed, and whether it came from the user's ``random_state``.
    n_setup_gradients : int
        Gradients spent on plans.
    plan : Plan or None
        None until there is work to do, and for a run stored under another sampler revision.
    n_earlier : int
        The draws that each chain had kept before this plan's warm-up.
    own_warmup : int or None
        The warm-up's length, if it is neither the user's nor the plan's usual one.
    n_skipped : int
        The sweeps of the warm-up that a time limit left out.
    warm_start : WarmStart or None
    """

    options: dict[str, Any]
    defaults: list[str]
    entropy: int
    seeded: bool
    draws: Draws
    position: Position
    n_setup_gradients: int = 0
    plan: Plan | None = None
    n_earlier: int = 0
    own_warmup: int | None = None
    n_skipped: int = 0
    warm_start: WarmStart | None = None

    @classmethod
    def begin(cls, problem: Problem, settings: Settings) -> Self:
        """Return a run that has done nothing yet."""
        options = settings.chosen | pick(settings, "dtype", "n_chains")
        options["class"] = settings.estimator.__name__
        options = {
            name: snapshot(options[name]) for name in sorted(options.keys() - _RESUMABLE_OPTIONS)
        }
        parameters = problem.parameters
        sizes = (parameters.n_weights, parameters.n_precisions, len(parameters.noise.shape))
        is_diagonal = sizes[2] > 1 and not parameters.noise.full
        width = sizes[0] + sizes[1] + sizes[2] ** (1 if is_diagonal else 2) + len(STATISTICS)
        return cls(
            options=options,
            defaults=_parts_at_default(options)
            + [f"{k}={v!r}" for k, v in settings.options.items() if k not in settings.chosen],
            entropy=entropy_from(settings.random_state),
            seeded=settings.random_state is not None,
            draws=Draws(np.empty((settings.n_chains, 0, width)), *sizes, is_diagonal),
            position=Position(),
        )

    @property
    def n_chains(self) -> int:
        """The number of chains."""
        return self.draws.values.shape[0]

    @property
    def width(self) -> int:
        """The numbers in one draw."""
        return self.draws.values.shape[2]

    @property
    def thin(self) -> int:
        """The sweeps for each draw."""
        return int(self.options.get("thin", 1))

    @property
    def n_warmup(self) -> int:
        """The sweeps before the present plan's first draw."""
        if self.own_warmup is not None:
            return self.own_warmup
        return int(self.options.get("n_warmup", self.plan.n_warmup if self.plan else 0))

    @property
    def iteration(self) -> int:
        """The chains' next sweep. A warm start enters the warm-up part of the way through."""
        if self.warm_start is not None and self.position.states is None:
            return first_sweep(self.n_warmup)
        return self.position.iteration

    def sweeps_for(self, n_draws: int) -> int:
        """Return the iteration at which each chain has kept ``n_draws``."""
        return self.n_warmup + self.thin * (n_draws - self.n_earlier)

    def planned(self, problem: Problem, settings: Settings) -> Self:
        """Return the run with a new plan, whose warm-up starts after the draws so far."""
        seed = np.random.SeedSequence(self.entropy, spawn_key=(0,))
        sampler = self.options.get("sampler", "auto")
        plan = problem.plan(sampler, self.options["dtype"], seed, settings.n_threads)
        spent = self.n_setup_gradients + plan.n_gradients
        usual = self.options.get("n_warmup", plan.n_warmup)
        n_warmup = usual
        if settings.auto_draws and isinstance(plan, ShortenablePlan):
            n_warmup = self.options.get("n_warmup", plan.n_short_warmup)
        warm_start = None if self.position.n_draws else self.warm_start
        if warm_start is not None:
            n_warmup = warm_start.shortened(n_warmup)
        return replace(
            self,
            plan=plan,
            n_setup_gradients=spent,
            n_earlier=self.position.n_draws,
            own_warmup=None if n_warmup == usual else n_warmup,
            warm_start=warm_start,
        )

    def thinned_to(self, draws: Draws) -> Self:
        """Return a run that has only some of its draws, and whose chains go on where they stand."""
        position = replace(self.position, n_draws=draws.values.shape[1], n_unrecorded=0)
        return replace(
            self,
            draws=draws,
            position=position,
            n_earlier=position.n_draws,
            own_warmup=position.iteration,
        )

    def chain_seeds(self) -> list[np.random.SeedSequence]:
        """Return each chain's seed, which depends on no other chain and is new to each warm-up."""
        stretch = (self.n_earlier,) if self.n_earlier else ()
        return [
            np.random.SeedSequence(self.entropy, spawn_key=(1, chain, *stretch))
            for chain in range(self.n_chains)
        ]

    def content(self) -> Content:
        """Return what :meth:`from_content` needs."""
        durable = pick(self, *_DURABLE)
        durable |= {"draws": self.draws._record(), "n_gradients": self.position.n_gradients}
        if self.plan is None:
            return Content(durable)
        warm_start = self.warm_start if self.position.states is None else None
        resume: Record = {"plan": self.plan.record(), "position": self.position.resume_record()}
        resume["warm_start"] = warm_start and warm_start.record()
        return Content(durable, resume | pick(self, *_RESUMED))

    @classmethod
    def from_content(cls, problem: Problem, content: Content) -> Self:
        """Return a stored run."""
        durable, resume = content
        draws = Draws._from_record(durable["draws"])
        position = Position(draws.values.shape[1], durable["n_gradients"])
        run = cls(**{name: durable[name] for name in _DURABLE}, draws=draws, position=position)
        if resume is None:
            return run
        return replace(
            run,
            position=replace(position, **resume["position"]),
            plan=problem.plan_from(resume["plan"]),
            warm_start=resume["warm_start"] and WarmStart.from_record(resume["warm_start"]),
            **{name: resume[name] for name in _RESUMED},
        )


def _parts_at_default(options: dict[str, Any]) -> list[str]:
    return [
        f"{name}.{part}"
        for name, option in options.items()
        if is_option_object(option)
        for part, parameter in inspect.signature(type(option)).parameters.items()
        if repr(getattr(option, part)) == repr(parameter.default)
    ]
