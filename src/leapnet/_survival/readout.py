"""A survival model's draws under the user's names and in the user's units."""

from dataclasses import dataclass

import numpy as np

from leapnet._data.features import Encoding
from leapnet._data.formula import Design
from leapnet._data.formula.design import GroupTerm
from leapnet._data.text import label_text
from leapnet._model.parameters import Axes, Parameters
from leapnet._results.draws import Draws
from leapnet._survival.model import SurvivalModel
from leapnet._survival.terms import group_name
from leapnet._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class SurvivalReadout:
    """Undoes the scaling of the inputs. Their centring stays: log hazards are at the mean input.

    ``parameters`` are the model's, or those of one copy of it for each cause.
    """

    parameters: Parameters
    model: SurvivalModel
    encoding: Encoding | Design

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        parts = (*self.parameters.blocks, *self.parameters.precisions)
        return [part.name for part in parts] + list(self.group_sds)

    @property
    def group_sds(self) -> dict[str, tuple[Integers, float]]:
        """For each group term's sd, where its precision is and its slope's scale."""
        named = self.parameters.named_precisions
        return {
            f"sd({term.label})": (named[f"{group_name(term.label)}_precision"].index, term.scale)
            for term in self._groups.values()
        }

    @property
    def input_index(self) -> Integers:
        """The (units or causes, inputs) places of the inputs' weights, smooths' included."""
        index = np.arange(self.parameters.n_weights).reshape(-1, self.model.layout.groups.stop)
        return index[:, self.model.layout.inputs]

    @property
    def trend(self) -> Floats | None:
        """With smooths, the map from those weights to the standardised linear coefficients."""
        has_smooths = isinstance(self.encoding, Design) and self.encoding.trends
        return self.encoding.trend if has_smooths else None  # type: ignore[union-attr]

    def coef(self, weights: Floats) -> Floats:
        """Return the (..., units or causes, linear) coefficients, per unit of each input."""
        if (trend := self.trend) is None:
            return weights[..., self.input_index[:, : self.model.n_linear]] / self.encoding.scale
        return weights[..., self.input_index] @ trend.T / self.encoding.scale

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name == "coef":
            return self.coef(draws.weights)
        if name in self.parameters.named_precisions:
            return self.parameters.named_precisions[name].take(draws.precisions)
        if name in self.group_sds:
            index, scale = self.group_sds[name]
            return draws.precisions[..., index] ** -0.5 / scale
        values = self.parameters[name].take(draws.weights)
        values = values.reshape(*values.shape[:2], *map(len, self.dims(name).values()))
        return values / self._groups[name].scale if name in self._groups else values

    def dims(self, name: str) -> Axes:
        """Return the name and the labels of each axis after chain and draw."""
        axes = dict(self.parameters.axes("smoothness" if name in self.group_sds else name))
        if "cause" in axes:
            axes.pop("unit", None)
        if "stratum" in axes and isinstance(self.encoding, Design):
            axes["stratum"] = self.encoding.strata
        if name in self._groups:
            axes[f"{name}_level"] = [label_text(level) for level in self._groups[name].levels]
            del axes[f"{name}_column"]
        return axes

    @property
    def _groups(self) -> dict[str, GroupTerm]:
        terms = self.encoding.groups if isinstance(self.encoding, Design) else ()
        return {group_name(term.label): term for term in terms}
