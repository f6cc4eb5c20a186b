"""The survival model of a user's table: its named draws, its diagnostics and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._data.features import Encoding
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._io.tree import Record, pick
from leapnet._model.parameters import Axes, Parameters
from leapnet._results.draws import Draws
from leapnet._results.posterior import Posterior
from leapnet._survival.arguments import OutcomeArguments
from leapnet._survival.model import SurvivalModel
from leapnet._survival.plan import SurvivalPlan, plan_survival
from leapnet._survival.predict import Predictor
from leapnet._typing import Floats

_MONITORED_ROWS = 12


@dataclass(frozen=True, eq=False)
class SurvivalReadout:
    """Undoes the scaling of the inputs. Their centring stays: log hazards are at the mean input."""

    parameters: Parameters
    input_scale: Floats

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        return [part.name for part in (*self.parameters.blocks, *self.parameters.precisions)]

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name in self.parameters.named_precisions:
            return self.parameters.named_precisions[name].take(draws.precisions)
        weights = self.parameters[name].take(draws.weights)
        return weights / self.input_scale if name == "coef" else weights

    def dims(self, name: str) -> Axes:
        """Return the name and the labels of each axis after chain and draw."""
        return self.parameters.axes(name)


@dataclass(frozen=True, eq=False)
class SurvivalProblem:
    """A survival model, and how its inputs and outcomes were read."""

    model: SurvivalModel
    encoding: Encoding
    arguments: OutcomeArguments

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @cached_property
    def readout(self) -> SurvivalReadout:
        return SurvivalReadout(self.parameters, self.encoding.scale)

    def coef_of(self, weights: Floats) -> Floats:
        """Return the first unit's coefficients, per unit of each input."""
        return self.parameters["coef"].take(weights)[0] / self.encoding.scale

    def fitted_attributes(self) -> dict[str, Any]:
        own = {"input_names_": self.encoding.names, "edges_": self.model.edges.copy()}
        return self.encoding.fitted_attributes() | own

    def plan(
        self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
    ) -> SurvivalPlan:
        return plan_survival(self.model, sampler, dtype, seed, n_threads)

    def plan_from(self, record: Record) -> SurvivalPlan:
        return SurvivalPlan.from_record(self.model, record)

    def monitored(self, posterior: Posterior, n_threads: int) -> Mapping[str, Floats]:
        model = self.model
        if model.n_hidden == 1:
            precisions = self.parameters.named_precisions
            return {name: np.log(v) if name in precisions else v for name, v in posterior.items()}
        # Several units can swap labels, so they are never judged by their weights.
        weights = posterior.draws.weights
        inputs = model.inputs[:: max(len(model.inputs) // _MONITORED_ROWS, 1)][:_MONITORED_ROWS]
        times = model.outcome.event_quantiles([0.15, 0.5, 0.85])
        survival = Predictor(model, weights).survival(
            inputs, times, np.zeros(len(inputs)), lambda draws: draws
        )
        return {
            "survival": np.moveaxis(survival, -1, 0).reshape(*weights.shape[:2], len(inputs), -1),
            "log_likelihood": posterior.statistics["log_likelihood"],
        }

    def record(self) -> Record:
        outcome = pick(self.model.outcome, "entry", "exit", "event", "weight", "subject")
        return {
            "encoding": {"inputs": self.encoding.record()},
            "arguments": pick(self.arguments, "columns", "event_values"),
            "data": {"inputs": self.model.inputs, **outcome},
            "model": pick(self.model, "edges", "exposure", "n_hidden", "prior", "excluded"),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        encoding, data = Encoding(**record["encoding"]["inputs"]), dict(record["data"])
        inputs = data.pop("inputs")
        model = SurvivalModel(
            inputs, SurvivalOutcome(**data), **record["model"], input_names=encoding.names
        )
        return cls(model, encoding, OutcomeArguments(**record["arguments"]))
