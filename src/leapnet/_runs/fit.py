"""Markov chains as a fit."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from leapnet._contracts import Fit, P, Settings, estimator_record
from leapnet._data.messages import warn
from leapnet._io.archive import Content, refusing_damage
from leapnet._io.tree import pick
from leapnet._results.convergence import Convergence, judge
from leapnet._results.draws import Draws
from leapnet._results.paging import blocks
from leapnet._results.posterior import Posterior
from leapnet._runs.checkpoint import Checkpoint
from leapnet._runs.driver import Driver, Ending, diagnosed, setup_content
from leapnet._runs.run import Run
from leapnet.exceptions import ConvergenceWarning


@dataclass(frozen=True, eq=False)
class DrawsFit(Fit[P]):
    """Draws of Markov chains, from a run that cannot be carried on here."""

    kind = "draws"
    has_chains = True
    method = "mcmc"

    problem: P
    table: Draws
    thin: int
    n_gradients: int
    partial: bool = False
    # The verdict waits until it is asked for, so that Ctrl-C need not wait for it.
    _verdict: list[Convergence] = field(default_factory=list, init=False)

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.table, self.problem.readout, self.n_gradients, self.partial)

    @property
    def figures(self) -> dict[str, Any]:
        return {"n_iter_": self.posterior.n_draws * self.thin}

    def convergence(self, settings: Settings) -> Convergence:
        if not self._verdict:
            draws = self.draws()
            thinned = diagnosed(self.problem, draws, settings)
            monitored = self.problem.monitored(thinned, settings.n_threads)
            self._verdict.append(judge(draws, monitored, thin=self.thin, label=thinned._label))
        return self._verdict[0]

    def notes(self, settings: Settings) -> list[str]:
        partial = " (partial: the run stopped early)" if self.partial else ""
        size = f"{self.posterior.n_chains} chains of {self.posterior.n_draws:,} draws{partial}."
        return [size, str(self.convergence(settings))]

    def extended(self, n_draws: int, settings: Settings) -> Fit[P]:
        raise ValueError("These draws came from a Sweep of your own: run that for more.")

    def warn_of_trouble(self, settings: Settings) -> None:
        for problem in self.convergence(settings).problems:
            warn(problem, ConvergenceWarning)

    def content(self) -> Content:
        return Content({"draws": self.table._record()} | pick(self, "thin", "n_gradients"))

    @classmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        record = content.durable
        table = Draws._from_record(record["draws"])
        return cls(problem, table, record["thin"], record["n_gradients"])


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainFit(DrawsFit[P]):
    """The first draws of a run, which in a checkpoint may have gone further than was asked.

    Attributes
    ----------
    ending : str
        Why the call that made this fit ended.
    target_ess : float or None
        What that call aimed for.
    """

    kind = "chains"

    run: Run
    ending: Ending = "done"
    target_ess: float | None = None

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

    def extended(self, n_draws: int, settings: Settings) -> Fit[P]:
        problem, run = self.problem, self.run
        settings = replace(settings, n_draws=self.posterior.n_draws + n_draws, target_ess=None)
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
        if self.run.plan is None and self.ending == "time":
            warn(
                f"max_time={settings.max_time} ran out during the sampler's set-up, which cannot "
                "be resumed, so there are no draws. Raise max_time, or use a smaller model.",
                ConvergenceWarning,
            )
            return
        if not self.posterior.n_draws:
            warn(
                f"max_time={settings.max_time} ran out during warm-up, so there are no draws yet. "
                "Call extend(n_draws) to carry on, or raise max_time.",
                ConvergenceWarning,
            )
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
        # A run that is still in warm-up does not displace a fit that can predict.
        if self.posterior.n_draws or earlier is None:
            return self.run.plan is not None or bool(self.posterior.n_draws)
        return earlier.posterior is not None and not earlier.posterior.n_draws

    def content(self) -> Content:
        run, resume = self.run.content()
        record = {"run": run, "n_draws": self.posterior.n_draws}
        return Content(record | pick(self, "n_gradients", "partial"), resume)

    @classmethod
    def from_content(cls, problem: P, content: Content) -> Self:
        record = content.durable
        run = Run.from_content(problem, Content(record["run"], content.resume))
        table = run.draws.select(slice(record["n_draws"]))
        return cls(problem, table, run.thin, record["n_gradients"], record["partial"], run=run)


def sample(problem: P, settings: Settings) -> ChainFit[P]:
    """Begin a run, or carry on with the one that the checkpoint holds."""
    run = Run.begin(problem, settings)
    if settings.checkpoint is None:
        return _drive(problem, run, settings, None)
    estimator_record(settings.estimator, settings.options)  # refuses what could not be stored
    with Checkpoint(settings.checkpoint, problem, run) as checkpoint:
        if (setup := checkpoint.stored_setup()) is not None:
            # The run keeps the model that it began with, whatever the defaults are now.
            with refusing_damage(checkpoint.folder):
                kept = {key: setup.durable[key] for key in ("encoding", "data", "model")}
                problem = problem.from_record(problem.record() | kept)
            run = checkpoint.resume(problem, setup)
        return _drive(problem, run, settings, checkpoint)


def _drive(problem: P, run: Run, settings: Settings, checkpoint: Checkpoint | None) -> ChainFit[P]:
    run, n_draws, ending = Driver(problem, run, settings, checkpoint).drive()
    fit = ChainFit.of(problem, run, n_draws, partial=ending != "done")
    return replace(fit, ending=ending, target_ess=settings.target_ess)
