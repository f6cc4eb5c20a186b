"""An additive model's draws under the user's names and in the user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.model import AdditiveModel
from leapnet._additive.reporting.predictor_draws import group_roots
from leapnet._additive.terms.groups import GroupSet
from leapnet._data.labels import label_text
from leapnet._memory import check_fits
from leapnet._model.parameters import Axes, Parameters
from leapnet._results.draws import Draws
from leapnet._typing import Floats, Integers

Model = TypeVar("Model", bound=AdditiveModel)


@dataclass(frozen=True, eq=False)
class AdditiveReadout(Generic[Model]):
    """Undoes the scaling of the inputs, and puts group effects in lme4's coding.

    The centring stays: the baseline is at the mean input.

    Attributes
    ----------
    parameters : Parameters
        The model's, or those of several copies of it side by side.
    unit : float
        What the model's predictor is multiplied by, to be in the user's units.
    """

    parameters: Parameters
    model: Model
    design: Design
    unit: float = 1.0

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        parts = (*self.parameters.blocks, *self.parameters.precisions)
        return [part.name for part in parts] + list(self.spreads)

    @property
    def judged(self) -> list[str]:
        """Those that must mix. An independent term's sd says no more than its precision."""
        return [n for n in self.names if n not in self.spreads or self.spreads[n][0].tie]

    @cached_property
    def spreads(self) -> dict[str, tuple[GroupSet, int, int]]:
        """The groups' sds and correlations, each with its set and its place in their matrix."""
        found: dict[str, tuple[GroupSet, int, int]] = {}
        for own in self.design.group_sets:
            pairs = zip(own.cor_labels, *np.triu_indices(len(own.labels), 1), strict=True)
            found |= {label: (own, k, k) for k, label in enumerate(own.sd_labels)}
            found |= {label: (own, int(j), int(k)) for label, j, k in pairs}
        return found

    @cached_property
    def effects(self) -> dict[str, tuple[GroupSet, int]]:
        """The groups' effects, each with its set and its place there."""
        terms, sets = self.design.groups, self.design.group_sets
        return {terms[at].name: (own, k) for own in sets for k, at in enumerate(own.positions)}

    @property
    def input_index(self) -> Integers:
        """The (copies, inputs) places of the inputs' weights, smooths' included."""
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
        """Return the (..., copies, linear) coefficients of the model's own inputs."""
        if (trend := self.trend) is None:
            return weights[..., self.input_index[:, : self.model.n_linear]]
        return weights[..., self.input_index] @ trend.T

    def coef(self, weights: Floats) -> Floats:
        """Return the (..., copies, linear) coefficients, per unit of each input."""
        coef, span, scale = self.model_coef(weights), self.model.span, self.design.linear.scale
        return (coef if span is None else span.widen(coef, len(scale))) / (scale / self.unit)

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name == "coef":
            values = self.coef(draws.weights) if self.model.span is None else self._wide_coef(draws)
        elif name in self.parameters.named_precisions:
            return self.parameters.named_precisions[name].take(draws.precisions) / self.unit**2
        elif name in self.spreads:
            values = self._spread(*self.spreads[name], draws)
        else:
            values = self.read_some(name, draws, slice(None))
        return values.reshape(*values.shape[:2], *map(len, self.dims(name).values()))

    def read_some(self, name: str, draws: Draws, some: slice | Integers) -> Floats:
        """Return some of a block's flattened weights, and read no others."""

        def take(name: str) -> Floats:
            return draws.weights[..., self.parameters[name].index.ravel()[some]]

        if name not in self.effects:
            return self.unit * take(name)
        (own, k), terms = self.effects[name], self.design.groups
        pairs = zip(self.unit * own.matrix[k], own.positions, strict=True)
        return np.sum([share * take(terms[at].name) for share, at in pairs if share], axis=0)

    def dims(self, name: str) -> Axes:
        """Return the name and the labels of each axis after chain and draw."""
        if name in self.spreads:
            term = self.design.groups[self.spreads[name][0].positions[0]]
            return self.parameters.axes(f"{term.name}_precision")
        axes = dict(self.parameters.axes(name))
        if self.parameters is not self.model.parameters:
            axes.pop("unit", None)  # Copies side by side have an axis of their own.
        if name == "coef":
            axes["input"] = self.design.names
        if "stratum" in axes:
            axes["stratum"] = self.design.strata
        if name in self.effects:
            own, k = self.effects[name]
            axes[f"{name}_level"] = self._levels[own.positions[k]]
            del axes[f"{name}_column"]
        return axes

    @cached_property
    def _levels(self) -> list[list[str]]:
        return [[*map(label_text, term.levels.tolist())] for term in self.design.groups]

    def _spread(self, own: GroupSet, j: int, k: int, draws: Draws) -> Floats:
        root = own.matrix[[j, k]] @ group_roots(self.model, own.positions, draws)
        sds = np.linalg.norm(root, axis=-1)
        return self.unit * sds[..., 0] if j == k else root.prod(axis=-2).sum(-1) / sds.prod(-1)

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
            coef[some][..., span.wide] += outside / (scale[span.wide] / self.unit)
        return coef
