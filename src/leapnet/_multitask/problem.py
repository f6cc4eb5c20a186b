"""The multitask model of a user's table: its named draws, its diagnostics and its stored form."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._contracts import Carried
from leapnet._data.contrasts import Contrasts
from leapnet._data.features import Encoding
from leapnet._data.messages import listing
from leapnet._io.tree import Record, pick
from leapnet._mcmc.target import Target
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Parameters
from leapnet._multitask.fitting.coordinates import DrawCoordinates, ReferencePosteriors, TaskBlocks
from leapnet._multitask.fitting.monitor import monitor
from leapnet._multitask.fitting.plan import TaskPlan, plan_tasks, provisional_target
from leapnet._multitask.form import Form, TaskScaling
from leapnet._multitask.likelihood.rows import TaskRows
from leapnet._multitask.model import MultitaskModel, Observations
from leapnet._multitask.predicting.draws import DrawReader
from leapnet._multitask.reader import Labels, Reader
from leapnet._multitask.reporting.readout import Lines, Scales
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior
from leapnet._typing import Floats

_LABELS = ("role", "values", "column")
_FORM = ("tanh", "intercept", "standardize", "whiten", "free_mean", "shared_inputs")
# The posterior of a task with fewer rows than this, or than columns, narrows down single ones.
_FEW_ROWS = 5


@dataclass(frozen=True, eq=False)
class TaskProblem:
    """A multitask model, and how its data was read.

    Attributes
    ----------
    coordinates : DrawCoordinates or None
        Those of the draws, if it is to be sampled.
    observations : Observations or None
        The single rows, from which validation chooses the number of units. No fit keeps them.
    search_figures, robust_covariance
        Those of the empirical Bayes fit that came before sampling.
    kept_posteriors : ReferencePosteriors or None
        What stands in for the rows of a sampled model that has lost them.
    was_personal : bool
        `is_personal`, as it was judged from the rows.
    """

    reader: Reader
    model: MultitaskModel
    coordinates: DrawCoordinates | None = None
    observations: Observations | None = None
    search_figures: dict[str, Any] = field(default_factory=dict)
    robust_covariance: Floats | None = None
    kept_posteriors: ReferencePosteriors | None = None
    was_personal: bool = False

    @property
    def parameters(self) -> Parameters:
        if self.coordinates is None:
            return Parameters((), Hyperprior.independent([], []))
        return self.coordinates.parameters

    @cached_property
    def readout(self) -> DrawReader:
        lines = Lines(self.model, self.reader.scales)
        assert self.coordinates is not None
        return DrawReader(self.reader, lines, self.coordinates, self._posteriors().blocks())

    def task_log_likelihoods(self, weights: Floats) -> Floats:
        """Return the log density of each task's targets, for (chain, draw, size) draws."""
        readout = replace(self.readout, tasks=self._sampled(pool=False)[1])
        return np.array([readout.task_log_likelihoods(chain) for chain in weights])

    def fitted_attributes(self) -> dict[str, Any]:
        own = {"tasks_": self.reader.tasks.values} | self.search_figures
        return own | self.reader.encoding.fitted_attributes()

    def plan(
        self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
    ) -> TaskPlan:
        return plan_tasks(*self._sampled(pool=True), sampler, seed)

    def plan_from(self, record: Record) -> TaskPlan:
        return TaskPlan(*self._sampled(pool=True), **record)

    def provisional_target(self) -> Target:
        return provisional_target(*self._sampled(pool=True))

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        return monitor(self.reader, posterior)

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        # The draws stay in their old coordinates. If they no longer fit, the plan's own starts are
        # near the new posterior, so no rows need be matched.
        n_old, n_new = (float(problem.model.rows.counts.sum()) for problem in (earlier, self))
        return Carried(draws, n_old, n_new, min(n_old, n_new))

    @property
    def has_rows(self) -> bool:
        return self.model.rows.has_rows

    @property
    def is_personal(self) -> bool:
        rows = self.model.rows
        if not self.has_rows:
            return self.was_personal
        is_small = np.diff(rows.starts).min() < rows.values.shape[1]
        # A task and an occasion often meet in one row.
        return bool(is_small or rows.counts.min() < _FEW_ROWS - 1e-9 or rows.occasion is not None)

    def without_rows(self) -> Self:
        rows = self.model.rows
        if self.model.form.centers_tasks and (lone := np.diff(rows.starts) == 1).any():
            raise ValueError(
                "standardize and whiten keep each task's means, and those of the tasks "
                f"{listing(self.reader.tasks.values[lone], 3)} are their only row. Save with "
                "data=True, or fit without those tasks or without those options."
            )
        return replace(
            self,
            model=replace(self.model, rows=TaskRows.of_counts(rows.counts)),
            kept_posteriors=self._posteriors() if self.coordinates else None,
            was_personal=self.is_personal,
        )

    def identity(self) -> Record:
        record = self.record()
        others = [record["encoding"][key] for key in ("scales", "tasks", "occasions")]
        return {"encoding": [self.reader.encoding.identity(), *others], "data": record["data"]}

    def record(self) -> Record:
        reader, model = self.reader, self.model
        return {
            "encoding": {
                "inputs": reader.encoding.record(),
                "scales": pick(
                    reader.scales, "input_center", "input_scale", "target_center", "target_scale"
                ),
                "tasks": pick(reader.tasks, *_LABELS),
                "occasions": reader.occasions and pick(reader.occasions, *_LABELS),
                "n_rows": reader.n_rows,
            },
            "data": pick(model.rows, "values", "starts", "compressed", "occasion")
            if self.has_rows
            else None,
            "model": {
                "form": pick(model.form, *_FORM),
                "contrasts": model.form.contrasts.record(),
                "counts": model.rows.counts,
                "posteriors": self.kept_posteriors and self.kept_posteriors._asdict(),
                **pick(self, "search_figures", "robust_covariance", "was_personal"),
                "scaling": pick(model.scaling, "center", "target_scale", "whitener"),
                **pick(model, "basis", "n_shared"),
                "coordinates": self.coordinates
                and pick(self.coordinates, "n_hidden", "intercept", "axes", "width", "centre"),
            },
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        encoding, stored = record["encoding"], record["model"]
        reader = Reader(
            Encoding(**encoding["inputs"]),
            Scales(**encoding["scales"]),
            Labels(**encoding["tasks"]),
            encoding["occasions"] and Labels(**encoding["occasions"]),
            encoding["n_rows"],
        )
        model = MultitaskModel(
            Form(**stored["form"], contrasts=Contrasts.from_record(stored["contrasts"])),
            TaskRows(**record["data"]) if record["data"] else TaskRows.of_counts(stored["counts"]),
            TaskScaling(**stored["scaling"]),
            stored["basis"],
            stored["n_shared"],
        )
        coordinates, posteriors = stored["coordinates"], stored["posteriors"]
        return cls(
            reader,
            model,
            coordinates and DrawCoordinates(**coordinates),
            search_figures=stored["search_figures"],
            robust_covariance=stored["robust_covariance"],
            kept_posteriors=posteriors and ReferencePosteriors(**posteriors),
            was_personal=stored["was_personal"],
        )

    def _posteriors(self) -> ReferencePosteriors:
        if self.kept_posteriors is not None:
            return self.kept_posteriors
        coordinates, tasks = self._sampled(pool=False)
        return ReferencePosteriors.of(
            tasks, coordinates.parameters["mean"].take(coordinates.centre)
        )

    def _sampled(self, *, pool: bool) -> tuple[DrawCoordinates, TaskBlocks]:
        assert self.coordinates is not None
        likelihood = self.model.likelihood(1, pool=pool)
        return self.coordinates, TaskBlocks.of(likelihood, self.coordinates.n_random)
