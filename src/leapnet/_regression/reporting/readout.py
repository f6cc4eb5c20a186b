"""A regression's draws under the user's names and in the user's units."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from leapnet._additive.reporting.readout import AdditiveReadout
from leapnet._data.labels import label_text
from leapnet._model.parameters import Axes
from leapnet._regression.model import RegressionModel
from leapnet._regression.targets import Targets
from leapnet._results.draws import Draws
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionReadout(AdditiveReadout[RegressionModel]):
    """The intercept and the thresholds are those at inputs of zero, as in R."""

    targets: Targets

    @cached_property
    def names(self) -> list[str]:
        # The sds and correlations stand for the groups' precisions.
        hidden = {self.model.baseline.name, *(f"{name}_precision" for name in self.effects)}
        hidden |= {f"{own.tie}_odds" for own in self.design.group_sets}
        intercept = ["intercept"] * (self.design.has_intercept and self.model.family != "ordinal")
        return intercept + [name for name in super().names if name not in hidden] + self.own_names

    @property
    def judged(self) -> list[str]:
        return self.names

    @cached_property
    def own_names(self) -> list[str]:
        """The family's own parameters."""
        parameters = self.parameters
        return list(
            self.model.own(np.zeros(parameters.n_weights), np.ones(parameters.n_precisions))
        )

    def level(self, draws: Draws) -> Floats:
        """Return the (chain, draw) predictor where the terms add nothing."""
        return self.targets.center + self.unit * self.model.intercept(draws.weights)

    def own(self, draws: Draws) -> dict[str, Floats]:
        """Return the family's own parameters, with any thresholds where the terms add nothing."""
        own = self.model.own(draws.weights, draws.precisions)
        return {
            name: values * self.unit if name == "sigma" else values for name, values in own.items()
        }

    def read(self, name: str, draws: Draws) -> Floats:
        if name == "intercept":
            return self.level(draws) - self._centring(draws)
        if name == "thresholds":
            return self.own(draws)[name] + self._centring(draws)[..., None]
        return self.own(draws)[name] if name in self.own_names else super().read(name, draws)

    def dims(self, name: str) -> Axes:
        if name == "thresholds":
            assert self.targets.levels is not None
            pairs = pairwise(map(label_text, self.targets.levels.tolist()))
            return {"threshold": [f"{low}|{high}" for low, high in pairs]}
        if name == "intercept" or name in self.own_names:
            return {}
        return {axis: labels for axis, labels in super().dims(name).items() if axis != "unit"}

    def _centring(self, draws: Draws) -> Floats:
        """Return what the linear terms add at the mean input."""
        return self.read("coef", draws) @ self.design.linear.center
