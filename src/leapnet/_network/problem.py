"""A network on a user's table: its named draws, its diagnostics and its stored form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._contracts import Carried
from leapnet._data.features import Encoding
from leapnet._io.tree import Record, pick
from leapnet._model.parameters import Parameters
from leapnet._network.carrying import carry_over
from leapnet._network.hierarchy import parameters_from_record, parameters_record
from leapnet._network.model import NetworkModel
from leapnet._network.monitor import monitor
from leapnet._network.plan import NetworkPlan, plan_network
from leapnet._network.readout import NetworkReadout
from leapnet._network.targets import TargetEncoding
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class NetworkProblem:
    """A network, how its inputs and targets were read, and the inputs' spread as it sees them."""

    model: NetworkModel
    encoding: Encoding
    targets: TargetEncoding
    input_sd: Floats

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @cached_property
    def readout(self) -> NetworkReadout:
        return NetworkReadout(self.model, self.encoding, self.targets, self.input_sd)

    @property
    def log_scale(self) -> float:
        """What to subtract from the log density of all the rows to have it in the user's units."""
        return self.targets.log_scale * float(self.model.weight.sum())

    def fitted_attributes(self) -> dict[str, Any]:
        names = np.array(self.encoding.names, dtype=object)
        return self.encoding.fitted_attributes() | {"input_names_": names}

    def plan(
        self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int
    ) -> NetworkPlan:
        return plan_network(self.model, sampler, dtype)

    def plan_from(self, record: Record) -> NetworkPlan:
        return NetworkPlan(self.model, **record)

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        return monitor(self.model, self.targets, posterior.draws, n_threads)

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        return carry_over(earlier, self, draws)

    @property
    def has_rows(self) -> bool:
        return True

    @property
    def is_personal(self) -> bool:
        return True

    def without_rows(self) -> Self:
        return self

    def identity(self) -> Record:
        return {"encoding": self.encoding.identity(), "data": self.record()["data"]}

    def record(self) -> Record:
        shape: Record = {"hidden": self.model.hidden, "input_sd": self.input_sd}
        if self.model.has_direct_path:
            shape["has_direct_path"] = True
        return {
            "encoding": {"inputs": self.encoding.record(), "targets": self.targets.record()},
            "data": pick(self.model, "inputs", "targets", "weight"),
            "model": shape | parameters_record(self.parameters),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        encoding = Encoding(**record["encoding"]["inputs"])
        targets = TargetEncoding.from_record(record["encoding"]["targets"])
        hidden, outputs = record["model"]["hidden"], targets.output_layer()
        direct = record["model"].get("has_direct_path", False)
        layout = outputs.layout(len(encoding.names), hidden, direct)
        parameters = parameters_from_record(
            record["model"], layout, encoding.names, targets.output_names()
        )
        model = NetworkModel(
            **record["data"],
            hidden=hidden,
            outputs=outputs,
            parameters=parameters,
            has_direct_path=direct,
        )
        return cls(model, encoding, targets, record["model"]["input_sd"])
