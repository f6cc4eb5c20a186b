"""A survival model's draws under the user's names and in the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.terms import Groups
from leapnet._data.labels import label_text
from leapnet._memory import check_fits
from leapnet._model.parameters import Axes, Parameters
from leapnet._results.draws import Draws
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.limits import MAX_STRATIFIED_HAZARDS
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.baselines import Baselines
from leapnet._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class SurvivalReadout:
    """Undoes the scaling of the inputs. Their centring stays: log hazards are at the mean input.

    ``parameters`` are the model's, or those of one copy of it for each cause.
    """

    parameters: Parameters
    model: SurvivalModel
    design: Design

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        parts = (*self.parameters.blocks, *self.parameters.precisions)
        names = [part.name for part in parts] + list(self.group_sds)
        if isinstance(model := self.model, CoxModel):
            is_known = len(model.rows) or model.stored_baselines is not None
            is_few = model.n_strata * model.n_cells <= MAX_STRATIFIED_HAZARDS
            names[1:2] = ["log_hazard"] * bool(is_known and is_few)
        return names

    @property
    def group_sds(self) -> dict[str, tuple[Integers, float]]:
        """For each group term's sd, where its precision is and its slope's scale."""
        named = self.parameters.named_precisions
        return {
            f"sd({term.label})": (named[f"{term.name}_precision"].index, term.scale)
            for term in self._groups.values()
        }

    @property
    def input_index(self) -> Integers:
        """The (units or causes, inputs) places of the inputs' weights, smooths' included."""
        index = np.arange(self.parameters.n_weights).reshape(-1, self.model.layout.groups.stop)
        return index[:, self.model.layout.inputs]

    @cached_property
    def trend(self) -> Floats | None:
        """With smooths, the map from those weights to the standardised linear coefficients."""
        if not self.design.trends:
            return None
        model = self.model
        trend = np.eye(model.n_linear, model.n_inputs)
        for smooth, column in self.design.trends.items():
            trend[model.narrow(column), model.parameters[smooth.name].index] = smooth.slopes
        return trend

    def model_coef(self, weights: Floats) -> Floats:
        """Return the (..., units or causes, linear) coefficients of the model's own inputs."""
        if (trend := self.trend) is None:
            return weights[..., self.input_index[:, : self.model.n_linear]]
        return weights[..., self.input_index] @ trend.T

    def coef(self, weights: Floats) -> Floats:
        """Return the (..., units or causes, linear) coefficients, per unit of each input."""
        coef, span, scale = self.model_coef(weights), self.model.span, self.design.linear.scale
        return (coef if span is None else span.widen(coef, len(scale))) / scale

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name == "coef":
            return self.coef(draws.weights) if self.model.span is None else self._wide_coef(draws)
        if name == "log_hazard" and isinstance(self.model, CoxModel):
            baselines = Baselines(self.model, draws)
            logs = np.stack([*map(baselines.log_hazards, range(self.model.n_strata))], axis=1)
            shape = (*draws.values.shape[:2], *map(len, self.dims(name).values()))
            return np.moveaxis(logs, -1, 0).reshape(shape)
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
        model = self.model
        if name == "log_hazard" and isinstance(model, CoxModel):
            axes = {k: v for k, v in self.parameters.axes("coef").items() if k == "cause"}
            axes["stratum" if model.n_strata > 1 else "unit"] = range(1)
            axes["interval"] = model.interval_labels()
        elif name in self.group_sds:
            axes = {k: v for k, v in self.parameters.axes("coef").items() if k == "cause"}
        else:
            axes = dict(self.parameters.axes(name))
        if "cause" in axes:
            axes.pop("unit", None)
        if name == "coef":
            axes["input"] = self.design.names
        if "stratum" in axes:
            axes["stratum"] = self.design.strata
        if name in self._groups:
            axes[f"{name}_level"] = [label_text(level) for level in self._groups[name].levels]
            del axes[f"{name}_column"]
        return axes

    def _wide_coef(self, draws: Draws) -> Floats:
        """Return the coefficients in the span, plus draws from their prior outside it."""
        span, sds, scale = self.model.span, self.model.outside_sds(draws), self.design.linear.scale
        assert span is not None
        what = f"{sds.size:,} draws of {len(scale):,} coefficients"
        check_fits(8 * sds.size * len(scale), what, "Use coef_, coef_se_ or summary().")
        coef = np.empty((*sds.shape, len(scale)))
        for some, from_prior in span.prior_draws(sds):
            coef[some] = self.coef(draws.weights[some])
            outside = span.contrasts.coefficients(span.outside(from_prior))
            coef[some][..., span.wide] += outside / scale[span.wide]
        return coef

    @property
    def _groups(self) -> dict[str, Groups]:
        return {term.name: term for term in self.design.groups}
