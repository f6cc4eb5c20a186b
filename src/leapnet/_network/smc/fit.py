"""Particles as a fit, which can take in further rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._approx.particles import Particles, draw_from_prior
from leapnet._contracts import Fit, Settings, require_rows
from leapnet._data.messages import listing, warn
from leapnet._io.archive import Content
from leapnet._io.tree import pick
from leapnet._network.problem import NetworkProblem
from leapnet._network.smc.moves import Mover, weight_update
from leapnet._network.smc.tempering import absorb, degeneracy
from leapnet._options import entropy_from
from leapnet._results.draws import Draws
from leapnet._results.posterior import Posterior
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning

_FEWEST_ROWS_FOR_SCALING = 10
# A gradient's operations that a second affords to one particle, which takes about 2,000 gradients.
_PARTICLE_PACE, _LEAST_SIZE = 2e7, 4
_STORED = ("log_weights", "entropy", "step_size", "n_moves", "n_gradients")


@dataclass(frozen=True, eq=False)
class ParticleFit(Fit[NetworkProblem]):
    """Particles that have seen all of a problem's rows, and what was wrong with their last move."""

    kind = "particles"
    method = "smc"

    problem: NetworkProblem
    particles: Particles
    problems: tuple[str, ...] = ()

    @classmethod
    def of(cls, problem: NetworkProblem, settings: Settings) -> Self:
        """Start from the prior, and take in all the rows."""
        size = settings.n_draws
        if settings.auto_draws and settings.max_time is not None:
            each = problem.model.operations * settings.n_chains * settings.thin
            size = int(np.clip(settings.max_time * _PARTICLE_PACE / each, _LEAST_SIZE, size))
        shape, entropy = (settings.n_chains, size), entropy_from(settings.random_state)
        particles = draw_from_prior(problem.parameters, shape, entropy)
        return cls(problem, particles)._absorbed(0, settings)

    @cached_property
    def posterior(self) -> Posterior:
        # The weights stay with the particles, so this resampling adds no error to later batches.
        draws = self.particles.resample(self.particles.size)
        return Posterior(draws, self.problem.readout, self.particles.n_gradients)

    @property
    def figures(self) -> dict[str, Any]:
        log_evidence, error = self.particles.log_evidence()
        return {
            "log_evidence_": log_evidence - self.problem.log_scale,
            "log_evidence_se_": error,
            "n_iter_": self.particles.n_moves,
        }

    def with_rows(
        self, inputs: Floats, targets: Floats, weight: Floats, settings: Settings
    ) -> Self:
        """Return the fit after a further batch."""
        if not len(inputs):
            raise ValueError("The batch has no rows. Skip the call for an empty one.")
        old, counted = self.problem.model, weight > 0
        model = replace(
            old,
            inputs=np.concatenate([old.inputs, inputs[counted]]),
            targets=np.concatenate([old.targets, targets[counted]]),
            weight=np.concatenate([old.weight, weight[counted]]),
        )
        problem = replace(self.problem, model=model, input_sd=model.input_sd())
        return replace(self, problem=problem)._absorbed(len(old.inputs), settings)

    def extended(self, n_draws: int, settings: Settings) -> Self:
        require_rows(self.problem, "extend")
        with one_blas_thread():
            size = self.particles.size + n_draws
            particles, chains = _mover(settings).move(self.particles, self.problem.model, size)
        return replace(self, particles=particles, problems=tuple(degeneracy(particles, chains)))

    def thinned(self, n_draws: int, settings: Settings) -> Self:
        if self.particles.size <= n_draws:
            return self
        # Each population keeps its mean weight, which is its estimate of the evidence.
        log_weights = np.repeat(self.particles.log_evidences()[:, None], n_draws, axis=1)
        draws = self.posterior.draws.thinned(n_draws)
        return replace(
            self, particles=replace(self.particles, draws=draws, log_weights=log_weights)
        )

    def warn_of_trouble(self, settings: Settings) -> None:
        for problem in self.problems:
            warn(problem, ConvergenceWarning)

    def content(self) -> Content:
        return Content({"draws": self.particles.draws._record()} | pick(self.particles, *_STORED))

    @classmethod
    def from_content(cls, problem: NetworkProblem, content: Content) -> Self:
        draws = Draws._from_record(content.durable["draws"])
        return cls(problem, Particles(draws, **{name: content.durable[name] for name in _STORED}))

    def _absorbed(self, n_old: int, settings: Settings) -> Self:
        model, mover = self.problem.model, _mover(settings)
        particles, problems = absorb(
            self.particles,
            model,
            n_old,
            mover,
            settings.progress,
            settings.max_time,
            settings.started,
        )
        return replace(self, particles=particles, problems=tuple(problems))


def open_ended(problem: NetworkProblem) -> NetworkProblem:
    """Let an input that has been constant so far count once it varies.

    Standardising has made it zero in every row, so its weights still follow their prior.
    """
    constant = np.zeros_like(problem.encoding.constant)
    encoding = replace(problem.encoding, constant=constant)
    return replace(problem, input_map=replace(problem.input_map, encoding=encoding))


def warn_of_poor_scaling(problem: NetworkProblem) -> None:
    """Warn if a first batch is a poor guide to the scale of later ones."""
    encoding, n_rows = problem.encoding, len(problem.model.inputs)
    numeric = np.compress([levels is None for levels in encoding.levels], encoding.columns)
    unscaled = set(numeric) & set(np.compress(encoding.constant, encoding.source))
    if not encoding.standardize or (n_rows >= _FEWEST_ROWS_FOR_SCALING and not unscaled):
        return
    finding = f"these inputs do not vary in it: {listing(sorted(unscaled), 12)}"
    if n_rows < _FEWEST_ROWS_FOR_SCALING:
        finding = f"it has only {n_rows} row{'s' * (n_rows > 1)}"
    warn(
        f"The first batch fixes the scaling for all later ones, but {finding}. Start with a "
        "larger batch, or scale the data yourself and set standardize=False."
    )


def _mover(settings: Settings) -> Mover:
    update = weight_update(settings.options["sampler"])
    return Mover(update, settings.thin, settings.dtype, settings.n_threads)
