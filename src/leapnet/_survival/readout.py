"""The survival network's draws by name, in the user's units."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from leapnet._records import stored
from leapnet._results.draws import Draws
from leapnet._typing import Floats


@stored("survival_readout")
@dataclass(frozen=True)
class SurvivalReadout:
    """Undoes the scaling of the inputs. Their centring stays: log hazards are at the mean input."""

    n_hidden: int
    input_names: tuple[str, ...]
    input_scale: Floats
    edges: Floats
    ard: bool

    @property
    def names(self) -> tuple[str, ...]:
        """The quantities on offer."""
        return ("coef", "log_hazard", "coef_precision", "smoothness")

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name == "smoothness":
            return draws.precisions[..., -1]
        if name == "coef_precision":
            return draws.precisions[..., :-1] if self.ard else draws.precisions[..., 0]
        units = draws.weights.reshape(*draws.weights.shape[:2], self.n_hidden, -1)
        n_inputs = len(self.input_names)
        return units[..., :n_inputs] / self.input_scale if name == "coef" else units[..., n_inputs:]

    def dims(self, name: str) -> dict[str, Any]:
        """Return the name and the labels of each axis after chain and draw."""
        units, inputs = {"unit": list(range(self.n_hidden))}, {"input": list(self.input_names)}
        if name == "coef":
            return units | inputs
        if name == "log_hazard":
            spans = [f"({start:.10g}, {stop:.10g}]" for start, stop in pairwise(self.edges)]
            return units | {"interval": spans}
        return inputs if name == "coef_precision" and self.ard else {}
