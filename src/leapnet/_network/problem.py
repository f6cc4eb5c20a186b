"""A network on a user's table: its named draws, its diagnostics and its stored form."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._contracts import Carried
from leapnet._data.contrasts import Contrasts
from leapnet._data.features import Encoding
from leapnet._data.moments import weighted_quantiles
from leapnet._io.tree import Record, pick
from leapnet._model.parameters import Parameters
from leapnet._network.mcmc.monitor import monitor
from leapnet._network.mcmc.plan import NetworkPlan, plan_network
from leapnet._network.mcmc.warm_start import carry_over
from leapnet._network.model import NetworkModel
from leapnet._network.predicting.predictor import NetworkRows
from leapnet._network.prior.hierarchy import parameters_from_record, parameters_record
from leapnet._network.reading.inputs import InputMap, Tail
from leapnet._network.reading.targets import TargetEncoding
from leapnet._network.reporting.readout import NetworkReadout
from leapnet._network.reporting.totals import Margins, Totals
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class NetworkProblem:
    """A network, how its inputs and targets were read, and the inputs' spread as it sees them.

    Without its training rows, the model has none and ``kept`` stands in for them. So does
    ``noise_gains``, which is described in :class:`NetworkReadout`.
    """

    model: NetworkModel
    input_map: InputMap
    targets: TargetEncoding
    input_sd: Floats
    kept: tuple[Totals, Margins] | None = None
    noise_gains: Floats | None = None

    @property
    def encoding(self) -> Encoding:
        return self.input_map.encoding

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @cached_property
    def readout(self) -> NetworkReadout:
        return NetworkReadout(
            self.model, self.input_map, self.targets, self.input_sd, self.noise_gains
        )

    @property
    def log_scale(self) -> float:
        """What to subtract from the log density of all the rows to have it in the user's units."""
        mean = np.log(self.targets.scale).sum() + self.totals.mean_log_target
        return float(mean * (self.totals.weight or self.totals.n_rows))

    @cached_property
    def totals(self) -> Totals:
        """What summaries and plots take from the training rows."""
        if self.kept:
            return self.kept[0]
        model, offset = self.model, None
        if self.targets.offset:
            median = weighted_quantiles(model.targets[:, -1], model.weight, 0.5)
            offset = float(median - self.targets.center[0])
        weight = float(model.weight.sum()) if (model.weight != 1).any() else None
        logs = self.targets.log_scales(model.targets) - np.log(self.targets.scale).sum()
        mean_log = float(np.average(logs, weights=model.weight))
        return Totals(len(model.inputs), weight, offset, mean_log)

    def rows(self, X: Any, offset: Any = None) -> NetworkRows:
        """Read new rows."""
        return NetworkRows(self.input_map.read(X), self.targets.offsets(X, offset))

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
        return self.kept is None

    @property
    def is_personal(self) -> bool:
        if self.kept is None:
            return True
        totals, margins = self.kept
        return margins.has_lone_value or totals.n_rows <= self.model.sizes[0] + 1

    def without_rows(self) -> Self:
        kept = self.kept or (self.totals, Margins.of(self.model, self.input_map))
        return replace(self, model=self.model.select(np.arange(0)), kept=kept)

    def identity(self) -> Record:
        data = {"inputs": self.input_map.encoded(self.model.inputs)}
        data |= pick(self.model, "targets", "weight")
        if self.targets.row_share < 1:
            data["weight"] = (data["weight"] / self.targets.row_share).round(12)
        return {"encoding": [self.encoding.identity(), self.targets.identity()], "data": data}

    def record(self) -> Record:
        shape = pick(self.model, "hidden", "has_direct_path") | {"input_sd": self.input_sd}
        shape["contrasts"] = self.input_map.contrasts.record()
        shape["tails"] = [tuple(tail) for tail in self.input_map.tails]
        if self.kept:
            shape |= {"totals": asdict(self.kept[0]), "margins": asdict(self.kept[1])}
            shape |= {"n_columns": self.model.targets.shape[1], "noise_gains": self.noise_gains}
        return {
            "encoding": {"inputs": self.encoding.record(), "targets": self.targets.record()},
            "data": None if self.kept else pick(self.model, "inputs", "targets", "weight"),
            "model": shape | parameters_record(self.parameters),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        encoding, shape = Encoding(**record["encoding"]["inputs"]), record["model"]
        tails = tuple(Tail(*tail) for tail in shape["tails"])
        input_map = InputMap(encoding, Contrasts.from_record(shape["contrasts"]), tails)
        targets = TargetEncoding.from_record(record["encoding"]["targets"])
        hidden, outputs = shape["hidden"], targets.output_layer()
        direct = shape["has_direct_path"]
        layout = outputs.layout(len(encoding.names), hidden, direct)
        parameters = parameters_from_record(shape, layout, encoding.names, targets.output_names())
        data, kept, gains = record["data"], None, None
        if data is None:
            kept = Totals(**shape["totals"]), Margins(**shape["margins"])
            gains = shape["noise_gains"]
            data = {
                "inputs": np.empty((0, len(encoding.names))),
                "targets": np.empty((0, shape["n_columns"])),
                "weight": np.empty(0),
            }
        model = NetworkModel(
            **data, hidden=hidden, outputs=outputs, parameters=parameters, has_direct_path=direct
        )
        return cls(model, input_map, targets, shape["input_sd"], kept, gains)
