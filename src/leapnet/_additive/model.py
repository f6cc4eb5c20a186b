"""A model whose linear predictor is a sum of terms. A subclass gives it an outcome."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from leapnet._additive.likelihood import Baseline, Expansion, KernelMaker
from leapnet._additive.priors import FIXED, TermPriors
from leapnet._additive.rows import Rows
from leapnet._additive.span import ProjectedRows, Span
from leapnet._core.likelihood import Likelihood
from leapnet._data.moments import weighted_gram
from leapnet._model.coordinates import Basis, Coordinates
from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Named, Parameters
from leapnet._model.ties import Tie, lkj_shapes
from leapnet._results.draws import Draws
from leapnet._typing import Floats, Integers

# A direction in which standardised inputs have less variance than this counts as aliased.
_ALIASED_VARIANCE = 1e-10
# Fewer weights of groups or strata than this are not worth keeping out of a dense matrix.
FEW_WEIGHTS = 100
# Of the LKJ prior on the correlations of a group's effects: all matrices are equally likely.
_CONCENTRATION = 1.0
NO_BLOCKS = np.zeros((0, 1), dtype=np.intp)


class WeightPlaces(NamedTuple):
    """Where each kind of weight lies within one unit's."""

    inputs: slice
    varying: slice
    baseline: slice
    groups: slice


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveModel(ABC):
    """Some rows, the priors of their terms, and a likelihood of their linear predictors.

    Attributes
    ----------
    rows : Rows
    terms : TermPriors
    input_names : tuple of str
        Of the linear inputs.
    time_basis : (functions, cells) float
        The functions along the baseline that varying effects combine.
    n_strata : int
    n_hidden : int
        Copies of all the weights, which share the precisions. The engine lays them out and
        samples them, but approximates only one.
    excluded : tuple of int
        Inputs that elimination has dropped. Like constant ones, their coefficients are zero.
    span : Span or None
        With more inputs than rows, how they became the narrow ones of ``rows``.
    """

    rows: Rows
    terms: TermPriors
    input_names: tuple[str, ...]
    time_basis: Floats
    n_strata: int = 1
    n_hidden: int = 1
    excluded: tuple[int, ...] = ()
    span: Span | None = None

    # What an outcome provides.

    @property
    @abstractmethod
    def weight(self) -> Floats:
        """How often each row counts."""

    @property
    @abstractmethod
    def information(self) -> Floats:
        """Roughly what each row adds to the curvature, such as its events."""

    @property
    @abstractmethod
    def baseline(self) -> Baseline:
        """The likelihood's own weights."""

    @abstractmethod
    def kernel_maker(self) -> KernelMaker:
        """Return what makes the compiled log-likelihood. It may hold much memory."""

    @abstractmethod
    def expand(
        self, kernel: Likelihood, weights: Floats, variances: Floats | None, n_threads: int
    ) -> Expansion:
        """Return a kernel's expansion; averaged, if the predictors have (rows, cells) variances.

        It may overwrite those.
        """

    def roughness(self) -> Floats:
        """Return the penalty matrix of a stratum's baseline, which is flat along its average."""
        return np.zeros((self.baseline_shape[1],) * 2)

    def baseline_start(self, gradient: Floats) -> Floats:
        """Return a first step for the baseline from its prior mean, given its gradient there."""
        return np.zeros_like(gradient)

    @property
    def coef_prior(self) -> Literal["terms", "covariance", "flat"]:
        """The terms' own priors; one on the variance of the predictor; or no prior at all."""
        return "terms"

    @property
    def is_log_concave(self) -> bool:
        """Whether the likelihood is. If so, :meth:`expand` must be able to average."""
        return True

    @property
    def needs_pilot(self) -> bool:
        """Whether the mode says too little of the posterior to plan a sampler by."""
        return bool(self.rows.groups.shape[1])

    @property
    def noise(self) -> Literal["gaussian", "other"] | None:
        """The kind of any noise. Its log sigma is the first of `scale_cells`, of prior mean 0."""
        return None

    @property
    def scale_cells(self) -> list[int]:
        """The baseline's weights that are scales or shapes, with no curvature against others."""
        return []

    @property
    def is_sum_over_rows(self) -> bool:
        """Whether the likelihood is. If not, its curvature is a :class:`CoupledCurvature`.

        :meth:`expand` then averages over rows of weights, and takes no variances.
        """
        return True

    @property
    def baseline_shape(self) -> tuple[int, int]:
        """The number of one unit's baselines, and of the weights in each."""
        return self.n_strata, self.n_cells

    # Sizes and places.

    @property
    def inputs(self) -> Floats:
        """The standardised linear inputs, and then the columns of other terms."""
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
        return len(self.terms.basis)

    @property
    def n_cells(self) -> int:
        """The number of places along the baseline."""
        return self.time_basis.shape[1]

    @cached_property
    def layout(self) -> WeightPlaces:
        """Each kind of weight's place within a unit's."""
        sizes = (
            self.n_inputs,
            self.rows.varying.shape[1] * len(self.time_basis),
            math.prod(self.baseline_shape),
            sum(block.size for block in self.terms.of_kind("groups")),
        )
        return WeightPlaces(*(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))))

    @property
    def is_linear(self) -> bool:
        """Whether it has one baseline, and no weights but linear ones under learnt precisions."""
        has_more = self.layout.groups.stop > self.n_linear + self.baseline_shape[1]
        return not (has_more or (self.terms.owner == FIXED).any())

    @property
    def needs_cells(self) -> bool:
        """Whether its Hessian needs the curvature of each row in each cell."""
        return bool(self.rows.varying.size or self.rows.groups.size) or not self.is_log_concave

    def narrow(self, column: int) -> int:
        """Return where the model has one of all the inputs, which is not in the span."""
        return column if self.span is None else int(np.searchsorted(self.span.kept, column))

    def first_effects(self) -> Integers:
        """Return where each group term's effects start among all of them."""
        sizes = np.array([block.size for block in self.terms.of_kind("groups")], dtype=np.intp)
        return sizes.cumsum() - sizes

    @cached_property
    def members(self) -> list[slice] | list[Integers]:
        """The rows of each stratum."""
        if (stratum := self.rows.stratum) is None:
            return [slice(None)]
        ends = np.bincount(stratum, minlength=self.n_strata).cumsum()
        return np.split(np.argsort(stratum, kind="stable"), ends[:-1])

    def factors(self, parameters: Parameters) -> list[Integers]:
        """Return the (blocks, b) weights of strata and of each grouping. No row has two blocks."""
        baselines = [parameters[self.baseline.name].index] * (self.baseline_shape[0] > 1)
        alike: dict[int, list[Integers]] = {}
        for k, block in enumerate(self.terms.of_kind("groups")):
            codes = self.rows.groups.T
            same = (j for j in alike if len(alike[j][0]) == block.size)
            first = next((j for j in same if (codes[j] == codes[k]).all()), k)
            alike.setdefault(first, []).append(parameters[block.name].index)
        return baselines + [np.column_stack(terms) for terms in alike.values()]

    @property
    def few_weights(self) -> int:
        """Sets of groups with fewer weights are part of the dense matrix."""
        return FEW_WEIGHTS

    def local_blocks(self, parameters: Parameters) -> Integers:
        """Return the largest of those, if it is worth keeping out of a dense matrix."""
        largest = max(self.factors(parameters), key=np.size, default=NO_BLOCKS)
        return largest if largest.size >= self.few_weights else NO_BLOCKS

    # The prior.

    @cached_property
    def parameters(self) -> Parameters:
        """The blocks ``coef`` and the baseline, and one for each further term.

        The priors of the first two are stated by :attr:`coordinates`.
        """
        layout, baseline, units = self.layout, self.baseline, {"unit": range(self.n_hidden)}
        index = np.arange(self.n_hidden * layout.groups.stop).reshape(self.n_hidden, -1)
        axes: dict[str, Any] = units | {"input": self.input_names}
        coef = Block("coef", index[:, : self.n_linear], axes, penalty=0.0, mean=self.terms.mean)
        axes = units if self.baseline_shape[0] == 1 else {"stratum": range(self.n_strata)}
        n_baselines, size = self.baseline_shape
        own = index[:, layout.baseline].reshape(self.n_hidden * n_baselines, size)
        axes = axes | {baseline.axis: baseline.labels}
        blocks = [coef, Block(baseline.name, own, axes, penalty=0.0, mean=baseline.mean)]
        gammas, named = [], {}
        starts = {"inputs": self.n_linear, "varying": layout.varying.start}
        starts["groups"] = layout.groups.start
        for node, block in enumerate(() if self.coef_prior == "flat" else self.terms.blocks):
            gammas.append((block.shape, block.rate, block.tail))
            name = block.name + "_precision" * ("precision" not in block.name or block.size > 0)
            named[name] = np.array(node)
            if block.kind in starts:
                shape = (block.size, len(self.time_basis))[: 1 + (block.kind == "varying")]
                own = starts[block.kind] + np.arange(math.prod(shape)).reshape(shape)
                starts[block.kind] += own.size
                axes = dict(zip((f"{block.name}_column", "wave"), map(range, shape), strict=False))
                blocks.append(Block(block.name, own, axes, precision=node))
        precisions = [self._named(name, node) for name, node in named.items()]
        for name, tie in self._ties.items():
            shapes = lkj_shapes(len(tie.nodes), _CONCENTRATION)
            gammas += [(shape, 2 * shape, 2 * shape) for shape in shapes]
            precisions.append(Named(f"{name}_odds", tie.odds, {f"{name}_pair": range(len(shapes))}))
        if baseline.smoothness is not None:
            precisions.append(Named("smoothness", np.array(len(gammas))))
            gammas.append((baseline.smoothness.shape, baseline.smoothness.rate, math.inf))
        if not gammas:
            return Parameters(tuple(blocks), Hyperprior.independent([np.inf], [1.0]))
        shapes, rates, tails = np.array(gammas, dtype=float).T
        hyperprior = Hyperprior.independent(shapes, shapes / rates, tails)
        ties = tuple(self._ties.values())
        return Parameters(tuple(blocks), hyperprior, tuple(precisions), ties=ties)

    def group_root(self, tie: str, precisions: Floats) -> Floats:
        """Return the (..., k, k) lower Cholesky factors of some tied terms' covariance."""
        return self._ties[tie].root(precisions)

    @property
    def group_nodes(self) -> Integers:
        """The precisions of the group terms, and then those that hold their correlations."""
        own = np.flatnonzero([block.kind == "groups" for block in self.terms.blocks])
        return np.concatenate([own, *(tie.odds for tie in self._ties.values())])

    @cached_property
    def _ties(self) -> dict[str, Tie]:
        """The correlations' nodes come straight after the terms' precisions."""
        labels = np.array([block.tie for block in self.terms.blocks], dtype=object)
        ties, first = {}, len(labels)
        for label in dict.fromkeys(filter(None, labels)):
            nodes = np.flatnonzero(labels == label)
            ties[label] = Tie(nodes, first + np.arange(math.comb(len(nodes), 2)))
            first += len(ties[label].odds)
        return ties

    @cached_property
    def coef_basis(self) -> Basis:
        """The coordinates in which the prior on the linear coefficients is independent.

        They leave out constant inputs and, under the covariance prior or none, aliased directions.
        """
        if self.coef_prior == "terms":
            basis, owner = self.terms.basis, self.terms.owner
            if self.excluded:
                kept = ~basis[list(self.excluded)].any(axis=0)
                basis, owner = basis[:, kept], owner[kept]
            fixed = 1.0 * (owner == FIXED)
            return Basis(basis, np.maximum(owner, 0), 1 - fixed, fixed)
        varying = self.varying_inputs()
        covariance = weighted_gram(self.inputs, share := self.weight / self.weight.sum())
        if self.coef_prior == "flat":  # Among some of the rows, the baseline may alias an input.
            covariance -= np.outer(mean := share @ self.inputs, mean)
        variances, vectors = np.linalg.eigh(covariance[np.ix_(varying, varying)])
        kept = variances > _ALIASED_VARIANCE
        basis = np.zeros((self.n_inputs, kept.sum()))
        basis[varying] = vectors[:, kept] / np.sqrt(variances[kept])
        return Basis(basis, 0, float(self.coef_prior != "flat"))

    @cached_property
    def baseline_basis(self) -> Basis:
        """The orthonormal eigenvectors of the roughness. The first is the level."""
        roughness, vectors = np.linalg.eigh(self.roughness())
        roughness = np.maximum(roughness, np.finfo(float).tiny)
        level = np.zeros(size := len(vectors))
        level[0] = 1 / (size * self.baseline.level_sd**2)
        roughness[0], vectors[:, 0] = 0.0, size**-0.5
        return Basis(vectors, self.parameters.n_precisions - 1, roughness, level)

    @cached_property
    def coordinates(self) -> Coordinates:
        """The parameters in those bases, in which the whole prior is diagonal."""
        own = {} if self.coef_prior == "flat" else {self.baseline.name: self.baseline_basis}
        return Coordinates(self.parameters, coef=self.coef_basis, **own)

    def varying_inputs(self) -> Integers:
        """Return the indices of the linear inputs that are neither constant nor excluded."""
        varying = np.asarray(self.inputs[:, : self.n_linear].any(axis=0))
        varying[list(self.excluded)] = False
        return np.flatnonzero(varying)

    def fixed_offset(self) -> Floats | None:
        """Return each row's offset, plus its predictor at the coefficients' prior mean."""
        offset, mean = self.rows.offset, self.terms.mean
        if not mean.any():
            return offset
        return self.inputs[:, : self.n_linear] @ mean + (0 if offset is None else offset)

    # New rows.

    def projected(self, rows: Rows) -> Rows:
        """Return new rows, which have all the inputs, as the model sees them."""
        return rows if self.span is None else self.span.project(rows)

    def predictor(self, rows: Rows, weights: Floats) -> Floats:
        """Return the part of one unit's predictor that all cells share. New groups add 0."""
        effects = weights[self.layout.groups][rows.groups + self.first_effects()]
        total = rows.inputs @ weights[self.layout.inputs]
        total += np.sum(effects * rows.slopes * (rows.groups >= 0), axis=1)
        return total if rows.offset is None else total + rows.offset

    def outside_sds(self, draws: Draws) -> Floats:
        """Return the (chain, draw, copy) sd of the coefficients outside the span.

        The draws may hold several copies of the model's weights, such as units or causes.
        """
        shape = (*draws.values.shape[:2], draws.n_weights // self.layout.groups.stop)
        if self.span is None or self.coef_prior != "terms":
            return np.zeros(shape)
        node = self.terms.nodes[self.span.places[0]]
        return np.broadcast_to(
            draws.precisions[..., node :: self.parameters.n_precisions] ** -0.5, shape
        )

    def outside_predictor(self, rows: Rows, draws: Draws) -> Floats | float:
        """Return the (copies, rows, draws) effect of inputs outside the span.

        Training rows have none, and nor has a point estimate.
        """
        if not isinstance(rows, ProjectedRows) or draws.values.shape[:2] == (1, 1):
            return 0.0
        return rows.remainders.effects(self.outside_sds(draws))[:, rows.positions]

    def _named(self, name: str, node: Integers) -> Named:
        """Name a precision; under ARD, each input's in turn."""
        if self.terms.blocks[node].kind != "ard":
            return Named(name, node)
        is_ard = np.array([block.kind == "ard" for block in self.terms.blocks] + [False])
        own = np.flatnonzero(is_ard[self.terms.nodes])
        return Named(name, self.terms.nodes[own], {"input": [self.input_names[k] for k in own]})
