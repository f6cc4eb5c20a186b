"""A survival model's draws under the user's names and in the user's units."""

import numpy as np

from leapnet._additive.reporting.readout import AdditiveReadout
from leapnet._model.parameters import Axes
from leapnet._results.draws import Draws
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.limits import MAX_STRATIFIED_HAZARDS
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.baselines import Baselines
from leapnet._typing import Floats


class SurvivalReadout(AdditiveReadout[SurvivalModel]):
    """A free baseline's log hazards are drawn on demand, as means over the intervals."""

    @property
    def names(self) -> list[str]:
        names, model = super().names, self.model
        if isinstance(model, CoxModel):
            is_known = len(model.rows) or model.stored_baselines is not None
            is_few = model.n_strata * model.n_cells <= MAX_STRATIFIED_HAZARDS
            names[1:2] = ["log_hazard"] * bool(is_known and is_few)
        return names

    @property
    def judged(self) -> list[str]:
        # Given the other weights, a free baseline is drawn exactly.
        return [name for name in super().judged if not self._is_drawn(name)]

    def read(self, name: str, draws: Draws) -> Floats:
        if not self._is_drawn(name):
            return super().read(name, draws)
        baselines = Baselines(self.model, draws)
        logs = np.stack([*map(baselines.log_hazards, range(self.model.n_strata))], axis=1)
        shape = (*draws.values.shape[:2], *map(len, self.dims(name).values()))
        return np.moveaxis(logs, -1, 0).reshape(shape)

    def dims(self, name: str) -> Axes:
        if not self._is_drawn(name):
            return super().dims(name)
        axes = {axis: labels for axis, labels in super().dims("coef").items() if axis != "input"}
        if self.model.n_strata > 1:
            axes.pop("unit", None)
            axes["stratum"] = self.design.strata
        return axes | {"interval": self.model.interval_labels()}

    def _is_drawn(self, name: str) -> bool:
        return name == "log_hazard" and isinstance(self.model, CoxModel)
