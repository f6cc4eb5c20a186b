"""The survival network's data and prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz

from leapnet._data.formula import Rows
from leapnet._data.moments import weighted_gram
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Named, Parameters
from leapnet._results.draws import Draws
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood, exposure_window
from leapnet._survival.likelihood.kernel_terms import KernelTerms
from leapnet._additive.span import ProjectedRows, Span
from leapnet._additive.priors import FIXED, Effect, Terms
from leapnet._typing import Floats, Integers
from leapnet.priors import SurvivalPrior

# A direction in which standardised inputs have less variance than this counts as aliased.
_ALIASED_VARIANCE = 1e-10
_LOOSEST_TIE = 0.1
# Fewer weights of groups or strata than this are not worth keeping out of a dense matrix.
FEW_WEIGHTS = 100
NO_BLOCKS = np.zeros((0, 1), dtype=np.intp)


class Layout(NamedTuple):
    """Where the kernel has each kind of weight within one unit's."""

    inputs: slice
    varying: slice
    hazard: slice
    groups: slice


@dataclass(frozen=True, eq=False)
class SurvivalModel:
    """A hazard that is constant on intervals: the sum over units of ``exp(v_j . x + q_j[k])``.

    One unit may also have the offsets, strata, varying effects and groups of a formula.

    Attributes
    ----------
    rows : Rows
    outcome : SurvivalOutcome
    edges : (intervals + 1,) float
    exposure : {"exact", "interval"}
    n_hidden : int
    prior : SurvivalPrior or None
        None is flat, for maximum likelihood.
    excluded : tuple of int
        Inputs that elimination has dropped. Like constant ones, their coefficients are zero.
    input_names : tuple of str
    terms : Terms or None
        A formula's.
    loosens_long_ties : bool
        Whether the hazard may change more into an unusually long interval. Competing risks need
        that: a rare cause would else keep its early share through the long, sparse tail.
    span : Span or None
        With more inputs than rows, how they became the narrow ones of ``rows``.
    """

    rows: Rows
    outcome: SurvivalOutcome
    edges: Floats
    exposure: str
    n_hidden: int
    prior: SurvivalPrior | None
    excluded: tuple[int, ...] = ()
    input_names: tuple[str, ...] = ()
    terms: Terms | None = None
    loosens_long_ties: bool = False
    span: Span | None = None

    @property
    def inputs(self) -> Floats:
        """The standardised linear inputs, and then the columns of smooth and network terms."""
        return self.rows.inputs

    @property
    def all_inputs(self) -> Floats:
        """Those columns before any reduction to their span."""
        return self.inputs if self.span is None else self.span.inputs

    @property
    def n_inputs(self) -> int:
        """The number of columns of `inputs`."""
        return self.inputs.shape[1]

    @property
    def n_linear(self) -> int:
        """The number of linear inputs."""
        return self.n_inputs if self.terms is None else len(self.terms.basis)

    @property
    def n_intervals(self) -> int:
        """The number of log hazards of each unit or stratum."""
        return len(self.edges) - 1

    @property
    def n_strata(self) -> int:
        """The number of baseline hazards of a unit."""
        return 1 if self.terms is None else self.terms.n_strata

    @property
    def waves(self) -> Floats:
        """The (J, intervals) functions of time that varying effects combine."""
        return np.zeros((0, self.n_intervals)) if self.terms is None else self.terms.waves

    def effects(self, kind: str) -> list[Effect]:
        """Return the formula's effects of one kind."""
        return [] if self.terms is None else self.terms.of_kind(kind)

    @cached_property
    def layout(self) -> Layout:
        """Each kind of weight's place within a unit's."""
        sizes = (
            self.n_inputs,
            self.rows.varying.shape[1] * len(self.waves),
            self.n_strata * self.n_intervals,
            sum(effect.size for effect in self.effects("group")),
        )
        return Layout(*(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the model has nothing but linear terms of prior mean zero, and exact times."""
        has_more = self.layout.groups.stop > self.n_linear + self.n_intervals
        has_fixed = self.terms is not None and bool((self.terms.owner == FIXED).any())
        return (
            not (has_more or has_fixed) and self.rows.offset is None and self.outcome.upper is None
        )

    def origins(self, rows: Rows) -> Floats:
        """Return the first time at which anyone in each row's stratum was at risk.

        The data say nothing of earlier times, so predictions are conditional on reaching it.
        """
        entry = self.outcome.entry
        if entry is None or rows.stratum is None or self.rows.stratum is None:
            return np.full(len(rows), 0.0 if entry is None else entry.min())
        first = np.full(self.n_strata, np.inf)
        np.minimum.at(first, self.rows.stratum, entry)
        return first[rows.stratum]

    @cached_property
    def last_time(self) -> float:
        """The end of the follow-up."""
        last, upper = self.outcome.exit.max(), self.outcome.upper
        return float(last if upper is None else upper[np.isfinite(upper)].max(initial=last))

    @cached_property
    def parameters(self) -> Parameters:
        """The blocks ``coef`` and ``log_hazard``, and one for each further term.

        The prior on ``coef`` may be singular, and is stated by :attr:`coef_basis`.
        """
        layout, n_intervals = self.layout, self.n_intervals
        index = np.arange(self.n_hidden * layout.groups.stop).reshape(self.n_hidden, -1)
        hazard_index = index[:, layout.hazard].reshape(-1, n_intervals)
        units = {"unit": range(self.n_hidden)}
        mean = 0.0 if self.terms is None or self.prior is None else self.terms.mean
        coef = Block(
            "coef",
            index[:, : self.n_linear],
            units | {"input": self.input_names},
            penalty=0.0,
            mean=mean,
        )
        if (prior := self.prior) is None:
            log_hazard = Block("log_hazard", hazard_index, penalty=0.0)
            return Parameters((coef, log_hazard), Hyperprior.independent([np.inf], [1.0]))

        precisions, gammas = self._precisions(prior)
        spans = [f"({start:.10g}, {stop:.10g}]" for start, stop in pairwise(self.edges)]
        level = prior.level_mean
        log_hazard = Block(
            "log_hazard",
            hazard_index,
            (units if self.n_strata == 1 else {"stratum": range(self.n_strata)})
            | {"interval": spans},
            precision=len(gammas) - 1,
            matrix=_roughness(self._tie_scales(), prior.width),
            n_flat=1,
            mean=self._log_event_rate() - math.log(self.n_hidden)
            if level is None
            else float(level),
        )
        anchors = None
        if self.n_strata == 1:  # Each unit's average log hazard is Gaussian about that mean.
            anchors = np.zeros((self.n_hidden, index.size))
            np.put_along_axis(anchors, hazard_index, 1 / (n_intervals * prior.level_sd), axis=1)
        shapes, rates = np.array(gammas, dtype=float).T
        blocks = (coef, log_hazard, *self._effect_blocks())
        return Parameters(
            blocks, Hyperprior.independent(shapes, shapes / rates), precisions, anchors
        )

    @cached_property
    def coef_basis(self) -> Basis:
        """The coordinates in which the prior on the linear coefficients is independent.

        They leave out constant inputs and, under the covariance prior or none, aliased directions.
        """
        if self.terms is not None and self.prior is not None:
            kept = ~self.terms.basis[list(self.excluded)].any(axis=0)
            owner = self.terms.owner[kept]
            fixed = 1.0 * (owner == FIXED)
            return Basis(self.terms.basis[:, kept], np.maximum(owner, 0), 1 - fixed, fixed)
        varying, weight = self.varying_inputs(), self.outcome.weight
        if self.drops_aliased:
            covariance = weighted_gram(self.inputs, weight / weight.sum())
            variances, vectors = np.linalg.eigh(covariance[np.ix_(varying, varying)])
        else:
            # To standardise a span's coordinates would change their prior.
            variances = self._variances[varying] if self.span is None else np.ones(len(varying))
            vectors = np.eye(len(varying))
        kept = variances > _ALIASED_VARIANCE
        basis = np.zeros((self.n_inputs, kept.sum()))
        basis[varying] = vectors[:, kept] / np.sqrt(variances[kept])
        is_ard = self.prior is not None and self.prior.coef == "ard"
        return Basis(basis, varying if is_ard else 0, float(self.prior is not None))

    @cached_property
    def whitened(self) -> Coordinates:
        """The parameters in :attr:`coef_basis`."""
        return Coordinates(self.parameters, coef=self.coef_basis)

    @property
    def drops_aliased(self) -> bool:
        """Whether the prior leaves the coefficients of aliased inputs undetermined."""
        return self.prior is None or self.prior.coef == "covariance"

    def likelihood(
        self, dtype: str = "float64", transform: Callable[[Floats], Floats] | None = None
    ) -> SurvivalLikelihood:
        """Return the compiled log-likelihood, with the coefficients counted from their prior mean.

        ``transform`` maps some rows of the inputs to those that the coefficients multiply.
        """
        outcome, rows = self.outcome, self.rows
        terms = None
        if not self.is_plain:
            terms = KernelTerms(
                offset=self.fixed_offset(),
                stratum=rows.stratum,
                n_strata=self.n_strata,
                varying=rows.varying,
                waves=self.waves,
                groups=rows.groups + self.first_effects(),
                slopes=rows.slopes,
                n_effects=self.layout.groups.stop - self.layout.groups.start,
                upper=outcome.upper,
            )
        data = (self.inputs, outcome.entry, outcome.exit, outcome.event, outcome.weight, self.edges)
        return SurvivalLikelihood(*data, self.n_hidden, self.exposure, dtype, transform, terms)

    def fixed_offset(self) -> Floats:
        """Return each row's offset, plus its log risk at the coefficients' prior mean."""
        mean = self.parameters["coef"].take(self.parameters.mean)[0]
        return self.inputs[:, : self.n_linear] @ mean + (
            0 if self.rows.offset is None else self.rows.offset
        )

    def log_risk(self, rows: Rows, weights: Floats) -> Floats:
        """Return the part of one unit's log hazard that is constant in time. New groups add 0."""
        effects = weights[self.layout.groups][rows.groups + self.first_effects()]
        total = rows.inputs @ weights[self.layout.inputs]
        total += np.sum(effects * rows.slopes * (rows.groups >= 0), axis=1)
        return total if rows.offset is None else total + rows.offset

    def projected(self, rows: Rows) -> Rows:
        """Return new rows, which have all the inputs, as the model sees them."""
        return rows if self.span is None else self.span.project(rows)

    @property
    def span_precision(self) -> int:
        """The position of the wide inputs' precision."""
        if self.terms is None or self.span is None:
            return 0
        return int(self.terms.owner[self.terms.basis[self.span.places[0]].argmax()])

    def outside_sds(self, draws: Draws) -> Floats:
        """Return the (chain, draw, units or causes) sd of the coefficients outside the span."""
        shape = (*draws.values.shape[:2], draws.n_weights // self.layout.groups.stop)
        if self.drops_aliased:
            return np.zeros(shape)
        precisions = draws.precisions[..., self.span_precision :: self.parameters.n_precisions]
        return np.broadcast_to(precisions**-0.5, shape)

    def outside_risk(self, rows: Rows, draws: Draws) -> Floats | float:
        """Return the (units or causes, rows, draws) log risk from inputs outside the span.

        Training rows have none, and nor has a point estimate.
        """
        if not isinstance(rows, ProjectedRows) or draws.values.shape[:2] == (1, 1):
            return 0.0
        return rows.remainders.log_risks(self.outside_sds(draws))[:, rows.positions]

    def local_blocks(self, parameters: Parameters) -> Integers:
        """Return the largest set of weights that fall into blocks which no row shares."""
        options = [parameters["log_hazard"].index if self.n_strata > 1 else NO_BLOCKS]
        effects, groups = self.effects("group"), self.rows.groups
        for codes in groups.T:
            alike = [e for e, own in zip(effects, groups.T, strict=True) if (own == codes).all()]
            options.append(np.column_stack([parameters[effect.name].index for effect in alike]))
        largest = max(options, key=np.size)
        return largest if largest.size >= FEW_WEIGHTS else NO_BLOCKS

    def first_effects(self) -> Integers:
        """Return where each group term's effects start among all of them."""
        sizes = np.array([effect.size for effect in self.effects("group")], dtype=np.intp)
        return sizes.cumsum() - sizes

    def window(self) -> tuple[Floats, Floats]:
        """Return when each row starts and stops being at risk, under the exposure convention."""
        return exposure_window(self.outcome.entry, self.outcome.exit, self.edges, self.exposure)

    def split(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and log hazards in weights (..., weights), with a unit axis."""
        return self.parameters["coef"].take(weights), self.parameters["log_hazard"].take(weights)

    def varying_inputs(self) -> Integers:
        """Return the indices of the inputs that are neither constant nor excluded."""
        varying = self._variances > _ALIASED_VARIANCE
        varying[list(self.excluded)] = False
        return np.flatnonzero(varying)

    def _precisions(
        self, prior: SurvivalPrior
    ) -> tuple[tuple[Named, ...], list[tuple[float, float]]]:
        """Name the precisions and give each one's shape and rate. The smoothness comes last."""
        if self.terms is not None:
            named = [
                Named(precision_name(e), np.array(k)) for k, e in enumerate(self.terms.effects)
            ]
            gammas = [(effect.shape, effect.rate) for effect in self.terms.effects]
        else:
            is_ard = prior.coef == "ard"
            index = np.arange(self.n_inputs) if is_ard else np.array(0)
            named = [Named("coef_precision", index, {"input": self.input_names} if is_ard else {})]
            gammas = [(prior.coef_precision.shape, prior.coef_precision.rate)] * index.size
        named.append(Named("smoothness", np.array(len(gammas))))
        return tuple(named), [*gammas, (prior.smoothness.shape, prior.smoothness.rate)]

    def _effect_blocks(self) -> list[Block]:
        layout, blocks = self.layout, []
        places = {
            "columns": self.n_linear,
            "varying": layout.varying.start,
            "group": layout.groups.start,
        }
        for node, effect in enumerate(() if self.terms is None else self.terms.effects):
            if effect.kind in places:
                shape = (
                    (effect.size, len(self.waves)) if effect.kind == "varying" else (effect.size,)
                )
                index = places[effect.kind] + np.arange(math.prod(shape)).reshape(shape)
                places[effect.kind] += index.size
                names = (f"{effect.name}_column", "wave")
                axes = {name: range(size) for name, size in zip(names, shape, strict=False)}
                blocks.append(Block(effect.name, index, axes, precision=node))
        return blocks

    def _tie_scales(self) -> Floats:
        """Return factors on the ties. Under a steady trend, a step grows with its length."""
        widths = np.diff(self.edges)
        if not self.loosens_long_ties:
            return np.ones_like(widths)
        widths[0] -= min(self.origins(self.rows).min(), widths[0] * (1 - 1e-9))
        return np.clip(np.median(widths) / widths, _LOOSEST_TIE, 1)

    def _log_event_rate(self) -> float:
        """Return the log of the number of events per unit of time at risk, offsets allowed for."""
        outcome = self.outcome.at_midpoints()
        start, stop = exposure_window(outcome.entry, outcome.exit, self.edges, self.exposure)
        offset = np.zeros(1) if self.rows.offset is None else self.rows.offset
        at_risk = outcome.weight * (stop - start) * np.exp(offset - offset.max())
        return math.log(outcome.weight[outcome.event].sum() / at_risk.sum()) - offset.max()

    @cached_property
    def _variances(self) -> Floats:
        weight = self.outcome.weight
        return np.einsum("r,rk,rk->k", weight, self.inputs, self.inputs) / weight.sum()


def precision_name(effect: Effect) -> str:
    """Return the name of an effect's precision among the draws."""
    return (
        effect.name
        if "precision" in effect.name and effect.kind == "linear"
        else f"{effect.name}_precision"
    )


def _roughness(scales: Floats, width: float) -> Floats:
    """Return the graph Laplacian of the ties between intervals, which is flat along their mean."""
    ties = np.exp(-(np.arange(len(scales)) ** 2) / width)
    # Far ties are lost in rounding anyway, and as subnormal numbers they would slow BLAS.
    ties[ties < 1e-30] = ties[0] = 0.0
    matrix = -toeplitz(ties) * scales * scales[:, None]
    np.fill_diagonal(matrix, -matrix.sum(axis=1))
    return matrix
