"""The multitask model of a user's table: its named draws, its diagnostics and its stored form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._contracts import Carried
from leapnet._data.features import Encoding
from leapnet._io.tree import Record, pick
from leapnet._mcmc.target import Target
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Parameters
from leapnet._multitask.coordinates import Coordinates, TaskBlocks
from leapnet._multitask.draws import DrawReader
from leapnet._multitask.model import Form, MultitaskModel, Observations
from leapnet._multitask.monitor import monitor
from leapnet._multitask.plan import TaskPlan, plan_tasks, rough_target
from leapnet._multitask.reader import Labels, Reader
from leapnet._multitask.readout import Lines, Scales
from leapnet._multitask.rows import TaskRows
from leapnet._multitask.scaling import TaskScaling
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior

_LABELS = ("role", "values", "column")
_FORM = ("tanh", "intercept", "standardize", "whiten", "free_mean", "shared_inputs")


@dataclass(frozen=True, eq=False)
class TaskProblem:
    """A multitask model, and how its data was read.

    Attributes
    ----------
    coordinates : Coordinates or None
        Those of the draws, if it is to be sampled.
    observations : Observations or None
        The single rows, from which validation chooses the number of units. No fit keeps them.
    """

    reader: Reader
    model: MultitaskModel
    coordinates: Coordinates | None = None
    observations: Observations | None = None

    @property
    def parameters(self) -> Parameters:
        if self.coordinates is None:
            return Parameters((), Hyperprior.independent([], []))
        return self.coordinates.parameters

    @cached_property
    def readout(self) -> DrawReader:
        lines = Lines(self.model, self.reader.scales)
        return DrawReader(self.reader, lines, *self._sampled(pool=False))

    def fitted_attributes(self) -> dict[str, Any]:
        return {"tasks_": self.reader.tasks.values} | self.reader.encoding.fitted_attributes()

    def plan(
        self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
    ) -> TaskPlan:
        return plan_tasks(*self._sampled(pool=True), sampler, seed)

    def plan_from(self, record: Record) -> TaskPlan:
        return TaskPlan(*self._sampled(pool=True), **record)

    def rough_target(self) -> Target:
        return rough_target(*self._sampled(pool=True))

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        return monitor(self.reader, posterior)

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        # The draws stay in their old coordinates. If they no longer fit, the plan's own starts are
        # near the new posterior, so no rows need be matched.
        n_old, n_new = (float(problem.model.rows.counts.sum()) for problem in (earlier, self))
        return Carried(draws, n_old, n_new, min(n_old, n_new))

    @property
    def has_rows(self) -> bool:
        return True

    @property
    def is_personal(self) -> bool:
        return True

    def without_rows(self) -> Self:
        return self

    def identity(self) -> Record:
        return {"encoding": self.reader.encoding.identity(), "data": self.record()["data"]}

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
            "data": pick(model.rows, "values", "starts", "compressed", "occasion"),
            "model": {
                "form": pick(model.form, *_FORM),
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
            encoding.get("n_rows"),
        )
        model = MultitaskModel(
            Form(**stored["form"]),
            TaskRows(**record["data"]),
            TaskScaling(**stored["scaling"]),
            stored["basis"],
            stored.get("n_shared", 0),
        )
        coordinates = stored.get("coordinates")
        return cls(reader, model, coordinates and Coordinates(**coordinates))

    def _sampled(self, *, pool: bool) -> tuple[Coordinates, TaskBlocks]:
        assert self.coordinates is not None
        likelihood = self.model.likelihood(1, pool=pool)
        return self.coordinates, TaskBlocks.of(likelihood, self.coordinates.n_random)
