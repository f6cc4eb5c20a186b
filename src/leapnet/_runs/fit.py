"""Markov chains as a fit."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from leapnet._contracts import Fit, P, Problem, Settings, estimator_record, require_rows
from leapnet._data.messages import warn
from leapnet._io.archive import Content, refusing_damage
from leapnet._io.tree import Record, pick
from leapnet._results.convergence import (
    SWEEP_REMEDIES,
    Convergence,
    Remedies,
    about,
    judge,
    unjudged,
)
from leapnet._results.draws import Draws
from leapnet._results.paging import blocks
from leapnet._results.posterior import Posterior
from leapnet._runs.checkpoint import Checkpoint
from leapnet._runs.driver import Driver, Ending, monitored, setup_content
from leapnet._runs.refits import warmed
from leapnet._runs.run import Run
from leapnet.exceptions import ConvergenceWarning, MixingWarning

_STATUS = ("n_gradients", "partial", "provisional", "n_thinned_from")


@dataclass(frozen=True, eq=False)
class DrawsFit(Fit[P]):
    """Draws of Markov chains, from a run that cannot be carried on here.

    ``verdict`` is that on the whole run, if the rows or some draws are no longer at hand.
    """

    kind = "draws"
    has_chains = True
    method = "mcmc"

    problem: P
    table: Draws
    thin: int
    n_gradients: int
    partial: bool = False
    provisional: bool = False
    verdict: Convergence | None = None
    n_thinned_from: int | None = None
    # The verdict waits until it is asked for, so that Ctrl-C need not wait for it.
    _judged: list[tuple[Convergence, bool]] = field(default_factory=list, init=False)

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(
            self.table, self.problem.readout, self.n_gradients, self.partial, self.provisional
        )

    @property
    def figures(self) -> dict[str, Any]:
        n_draws = self.n_thinned_from or self.posterior.n_draws
        return {"n_iter_": 0 if self.provisional else n_draws * self.thin}

    def convergence(self, settings: Settings) -> Convergence:
        return self.verdict or self._judge(settings)[0]

    def notes(self, settings: Settings) -> list[str]:
        partial = " (partial: the run stopped early)" if self.partial else ""
        kind = "provisional states" if self.provisional else "draws"
        size = f"{self.posterior.n_chains} chains of {self.posterior.n_draws:,} {kind}{partial}."
        if self.n_thinned_from is not None:
            size += f" They were thinned from {self.n_thinned_from:,}, on which the verdict rests."
        # A summary leaves out the seconds, so that one seed gives one text.
        return [size, str(replace(self.convergence(settings), cost=""))]

    def extended(self, n_draws: int, settings: Settings) -> Fit[P]:
        require_rows(self.problem, "extend")
        raise ValueError("These draws came from a Sweep of your own: run that for more.")

    def without_rows(self, settings: Settings) -> Fit[P]:
        return DrawsFit(
            self.problem.without_rows(),
            self.table,
            **pick(self, "thin", *_STATUS),
            verdict=self.convergence(settings),
        )

    def thinned(self, n_draws: int, settings: Settings) -> Self:
        if (table := self.table.thinned(n_draws)) is self.table:
            return self
        before = self.n_thinned_from or self.posterior.n_draws
        return replace(self, table=table, verdict=self.convergence(settings), n_thinned_from=before)

    def warn_of_trouble(self, settings: Settings) -> None:
        verdict, is_for_prediction = self._judge(settings)
        if verdict.converged:
            return
        if not is_for_prediction:
            warn(str(verdict), ConvergenceWarning)
        elif verdict.status != "stable":
            brief = f"{verdict.headline} {verdict.problems[0]} {verdict.cost}"
            warn(brief.strip(), ConvergenceWarning)
        elif not settings.auto_draws:  # With "auto", stable predictions are what was asked for.
            warn(f"{verdict.headline} Print convergence_ for the rest.", MixingWarning)

    def content(self) -> Content:
        return Content({"run": {"draws": self.table._record()}, "thin": self.thin} | self._status())

    @classmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        record = content.durable
        table = Draws._from_record(record["run"]["draws"])
        return cls(problem, table, record["thin"], **_status(record))

    def _status(self) -> Record:
        verdict = self.verdict and asdict(self.verdict)
        return pick(self, *_STATUS) | {"verdict": verdict}

    def _remedies(self, settings: Settings) -> Remedies:
        return SWEEP_REMEDIES

    def _judge(self, settings: Settings) -> tuple[Convergence, bool]:
        """Return the verdict, and whether stable predictions are all that the model is for."""
        if not self._judged:
            draws = self.draws()
            judged = monitored(self.problem, draws, settings)
            verdict = judge(
                draws,
                judged,
                thin=self.thin,
                remedies=self._remedies(settings),
                n_threads=settings.n_threads,
            )
            self._judged.append((verdict, judged.is_for_prediction))
        return self._judged[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainFit(DrawsFit[P]):
    """The first draws of a run, which in a checkpoint may have gone further than was asked.

    Attributes
    ----------
    ending : str
        Why the call that made this fit ended.
    target_ess : float or None
        What that call aimed for.
    sweep_seconds : float
        What its last sweeps cost, or 0 if that is not known.
    """

    kind = "chains"

    run: Run
    ending: Ending = "done"
    target_ess: float | None = None
    sweep_seconds: float = 0.0

    @classmethod
    def of(cls, problem: P, run: Run, n_draws: int, *, partial: bool) -> Self:
        """Return the fit that shows so many of a run's draws."""
        n_gradients = run.n_setup_gradients + run.position.n_gradients
        if not partial:
            n_gradients -= run.position.n_unrecorded
        unused = blocks(run.draws.select(slice(n_draws, None)))
        n_gradients -= sum(int(block.statistics["n_gradients"].sum()) for block in unused)
        table = run.draws.select(slice(n_draws))
        return cls(problem, table, run.thin, n_gradients, partial, run=run)

    @property
    def n_kept(self) -> int:
        """The draws of each chain, provisional ones aside."""
        return 0 if self.provisional else self.posterior.n_draws

    def convergence(self, settings: Settings) -> Convergence:
        if not self.provisional:
            return super().convergence(settings)
        run, remedy = self.run, f"Call extend({settings.n_draws}) to carry on, or raise max_time."
        stage, source = "warm-up", "the warm-up"
        if run.plan is None:
            stage, source = "the sampler's set-up", "a rougher model"
            remedy = (
                f"Set-up cannot be resumed: raise max_time and call extend({settings.n_draws})."
            )
        seconds = self.sweep_seconds * (run.sweeps_for(settings.n_draws) - run.position.iteration)
        return unjudged(
            f"{_limit(settings)} ran out during {stage}, so there are no draws yet. The model "
            f"predicts from provisional states of {source}, which are no sample of the "
            f"posterior: do not rely on its intervals or summaries. {remedy}",
            f"Allow {about(seconds)} for that." if seconds and run.plan else "",
        )

    def notes(self, settings: Settings) -> list[str]:
        if not (n_skipped := self.run.n_skipped):
            return super().notes(settings)
        return [*super().notes(settings), f"max_time cut {n_skipped:,} sweeps from the warm-up."]

    def thinned(self, n_draws: int, settings: Settings) -> Self:
        if self.provisional or (fit := super().thinned(n_draws, settings)) is self:
            return self
        return replace(fit, run=self.run.thinned_to(fit.table))

    def extended(self, n_draws: int, settings: Settings) -> Fit[P]:
        problem, run = self.problem, self.run
        settings = replace(
            settings, n_draws=self.n_kept + n_draws, auto_draws=False, target_ess=None
        )
        if settings.checkpoint is None:
            return _drive(problem, run, settings, None)
        estimator_record(settings.estimator, settings.options)
        with Checkpoint(settings.checkpoint, problem, run) as checkpoint:
            setup = checkpoint.stored_setup()
            stored = None if setup is None else checkpoint.resume(problem, setup)
            if stored is not None and checkpoint.is_ahead_of(stored, run):
                return _drive(problem, stored, settings, checkpoint)
            checkpoint.write_setup(setup_content(problem, run, settings))
            checkpoint.catch_up(run)
            return _drive(problem, run, settings, checkpoint)

    def warn_of_trouble(self, settings: Settings) -> None:
        if self.ending == "interrupt":
            raise KeyboardInterrupt
        if self.ending == "memory":
            warn(
                f"The run stopped at {self.posterior.n_draws:,} draws per chain, because more "
                "would not fit in memory. Raise thin, or pass checkpoint='a folder' to keep them "
                "on disk.",
                ConvergenceWarning,
            )
        if self.run.plan is None and self.ending == "time" and not self.provisional:
            warn(
                f"max_time={settings.max_time} ran out during the sampler's set-up, which cannot "
                "be resumed, so there are no new draws. Raise max_time, or use a smaller model.",
                ConvergenceWarning,
            )
            return
        if self.provisional:
            warn(str(self.convergence(settings)), ConvergenceWarning)
            return
        super().warn_of_trouble(settings)
        verdict = self.convergence(settings)
        if (reached := min(verdict.ess_bulk, verdict.ess_tail)) < (self.target_ess or 0):
            limit = "max_time" if self.ending == "time" else "n_draws"
            warn(
                f"The run reached {limit} with an ESS of {reached:,.0f}, short of "
                f"target_ess={self.target_ess:g}. Raise {limit}, or call extend.",
                ConvergenceWarning,
            )

    def outlives_errors(self, earlier: Fit[P] | None) -> bool:
        # A run that is still in warm-up does not displace a fit that has real draws.
        if self.n_kept or earlier is None:
            return self.run.plan is not None or bool(self.posterior.n_draws)
        return isinstance(earlier, ChainFit) and not earlier.n_kept

    def content(self) -> Content:
        run, resume = self.run.content()
        record = {"run": run, "n_draws": self.n_kept}
        if self.provisional:
            record["states"] = self.table._record()
        return Content(record | self._status() | pick(self, "sweep_seconds"), resume)

    @classmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        record = content.durable
        run = Run.from_content(problem, Content(record["run"], content.resume))
        table = run.draws.select(slice(record["n_draws"]))
        if record["provisional"]:
            table = Draws._from_record(record["states"])
        own = {"run": run, "sweep_seconds": record["sweep_seconds"]}
        return cls(problem, table, run.thin, **_status(record), **own)

    def _remedies(self, settings: Settings) -> Remedies:
        run = self.run
        n_warmup = run.options.get("n_warmup", run.plan.n_warmup if run.plan else 0)
        longer = f"n_warmup={2 * n_warmup}" if n_warmup else Remedies.longer_warmup
        longer += " and the max_time for it" * bool(run.n_skipped)
        longer += " and warm_start=False" * bool(run.options.get("warm_start"))
        more = Remedies.more + f" or raise {_limit(settings)}" * (self.ending == "time")
        return Remedies(more, Remedies.smaller_steps, longer, n_warmup, self.sweep_seconds)


def sample(problem: P, settings: Settings) -> ChainFit[P]:
    """Begin a run, or carry on with the one that the checkpoint holds."""
    run = Run.begin(problem, settings)
    if settings.checkpoint is None:
        return _drive(problem, _started(problem, run, settings), settings, None, is_slice=False)
    estimator_record(settings.estimator, settings.options)  # refuses what could not be stored
    with Checkpoint(settings.checkpoint, problem, run) as checkpoint:
        if (setup := checkpoint.stored_setup()) is not None:
            # The run keeps the model that it began with, whatever the defaults are now.
            with refusing_damage(checkpoint.folder):
                kept = {key: setup.durable[key] for key in ("encoding", "data", "model")}
                problem = problem.from_record(problem.record() | kept)
            run = checkpoint.resume(problem, setup)
        else:
            run = _started(problem, run, settings)
        return _drive(problem, run, settings, checkpoint)


def _status(record: Record) -> Record:
    verdict = record["verdict"] and Convergence(**record["verdict"])
    return {name: record[name] for name in _STATUS} | {"verdict": verdict}


def _limit(settings: Settings) -> str:
    return "max_time" if settings.max_time is None else f"max_time={settings.max_time}"


def _started(problem: Problem, run: Run, settings: Settings) -> Run:
    """Return a new run, with a warm start if one is wanted and possible."""
    if (earlier := settings.earlier) is None:
        return run
    return warmed(
        problem, run, earlier.problem, earlier.run if isinstance(earlier, ChainFit) else None
    )


def _drive(
    problem: P,
    run: Run,
    settings: Settings,
    checkpoint: Checkpoint | None,
    *,
    is_slice: bool = True,
) -> ChainFit[P]:
    driver = Driver(problem, run, settings, checkpoint, is_slice=is_slice)
    run, n_draws, ending, provisional, sweep_seconds = driver.drive()
    fit = ChainFit.of(problem, run, n_draws, partial=ending != "done")
    if provisional is not None:
        fit = replace(fit, table=provisional, provisional=True)
    return replace(fit, ending=ending, target_ess=settings.target_ess, sweep_seconds=sweep_seconds)
