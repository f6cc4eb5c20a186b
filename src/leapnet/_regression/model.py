"""A regression: an additive model whose rows each have one predictor, under a family."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy.special import logit, logsumexp

from leapnet._additive.likelihood import Baseline, CellCurvature, Expansion, KernelMaker
from leapnet._additive.model import AdditiveModel
from leapnet._core.likelihood import Likelihood
from leapnet._families.family_tiles import TileFamily
from leapnet._families.logistic_tiles import BinomialTiles, OrdinalTiles
from leapnet._families.numeric import Counts, GaussianNoise, StudentNoise
from leapnet._model.coordinates import Basis
from leapnet._model.noise import LEAST_VARIANCE
from leapnet._regression.likelihood.row_kernel import RowLikelihood
from leapnet._typing import Floats

_STUDENT, _DISPERSED = StudentNoise(1, is_student=True), Counts(1, is_dispersed=True)
# The prior sds of the likelihood's own logarithms.
_PRIOR_SDS = {"sigma": 2.0, "df": 1.0, "dispersion": 2.5, "gap": 1.5}
# Curvatures are differences of slopes over this step.
_STEP = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionModel(AdditiveModel):
    """Its baseline holds any intercept, and then the logs of the family's own parameters.

    Attributes
    ----------
    family : str
    targets, row_weight : (rows,) float
        Standardised values, counts, successes or level numbers; how often each row counts.
    trials : (rows,) float or None
        None is one trial in each row.
    n_levels : int
        Of an ordinal target. Its thresholds always have a free level, so it has an intercept.
    level_sd : float
        The prior sd of the intercept.
    own_mean : float array, optional
        The baseline's prior mean, where the rows cannot give it.
    """

    family: str
    targets: Floats
    row_weight: Floats
    trials: Floats | None = None
    n_levels: int = 0
    has_intercept: bool = True
    level_sd: float = 2.5
    own_mean: Floats | None = None
    time_basis: Floats = field(default_factory=lambda: np.zeros((0, 1)))

    @property
    def weight(self) -> Floats:
        return self.row_weight

    @property
    def information(self) -> Floats:
        return self.row_weight

    @cached_property
    def baseline(self) -> Baseline:
        mean = self._typical() if self.own_mean is None else self.own_mean
        labels = [f"gap {k}" if kind == "gap" else kind for k, kind in enumerate(self._kinds)]
        return Baseline("own", "parameter", labels, mean, self.level_sd)

    @property
    def baseline_shape(self) -> tuple[int, int]:
        return 1, len(self._kinds)

    @cached_property
    def baseline_basis(self) -> Basis:
        sds = np.array([_PRIOR_SDS.get(kind, self.level_sd) for kind in self._kinds])
        return Basis(np.eye(len(sds)), 0, 0.0, sds**-2.0)

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def needs_pilot(self) -> bool:
        return True

    @property
    def noise(self) -> Literal["gaussian", "other"] | None:
        if "sigma" not in self._kinds:
            return None
        return "gaussian" if self.family == "gaussian" else "other"

    @property
    def scale_cells(self) -> list[int]:
        return [k for k, kind in enumerate(self._kinds) if kind not in ("intercept", "gap")]

    def kernel_maker(self) -> KernelMaker:
        rows, columns = self.rows, [self.targets]
        if self.family == "binomial":
            columns.append(np.ones(len(rows)) if self.trials is None else self.trials)
        elif self.family in ("poisson", "negative_binomial"):
            columns.append(np.zeros(len(rows)))  # The kernel adds the offset itself.
        sizes = [block.size for block in self.terms.of_kind("groups")]

        def make(
            dtype: str, transform: Any = None, *, by_cell: bool = False, n_threads: int = 1
        ) -> Likelihood:
            return RowLikelihood(
                self.inputs,
                np.column_stack(columns),
                self._tiles(),
                self.row_weight,
                self.fixed_offset(),
                rows.groups,
                rows.slopes,
                sizes,
                "intercept" in self._kinds,
                dtype,
                transform or np.asarray,
                n_threads,
            )

        return make

    def expand(
        self, kernel: Likelihood, weights: Floats, variances: Floats | None, n_threads: int
    ) -> Expansion:
        """Return the expansion, with a curvature that is nowhere negative.

        A scale or a shape is orthogonal to the predictors on average, and is taken to be so.
        """
        assert isinstance(kernel, RowLikelihood) and variances is None
        place, size = self.layout.baseline, len(self._kinds)
        value, gradient, slopes = kernel.by_row(weights)
        own = self.own(weights, np.zeros(0))
        step = 1.0 if self.family == "gaussian" else _STEP * float(own.get("sigma", 1.0))
        by_row = (slopes - kernel.by_row(weights, step)[2]) / step
        if (by_row < 0).any():  # as at Student's outliers
            total, by_row = by_row.sum(), np.maximum(by_row, 0)
            by_row *= max(total / (by_row.sum() or 1), 0.5)
        cells, among = np.zeros((len(slopes), size)), np.zeros((size, size))
        for k, kind in enumerate(self._kinds):
            if kind == "intercept":
                cells[:, k], among[k, k] = by_row, by_row.sum()
                continue
            moved = weights.copy()
            moved[place.start + k] += _STEP
            _, other, other_slopes = kernel.by_row(moved)
            among[k, : k + 1] = among[: k + 1, k] = (gradient - other)[place][: k + 1] / _STEP
            if kind == "gap":  # The likelihood is concave in the gaps, if not in their logs.
                cells[:, k] = (slopes - other_slopes) / _STEP
                among[k, k] += gradient[place][k]
        if self.family != "ordinal":
            first = int(self.has_intercept)
            among[:first, first:] = among[first:, :first] = 0
            values, axes = np.linalg.eigh(among[first:, first:])
            among[first:, first:] = axes * np.abs(values) @ axes.T
        curvature = CellCurvature(cells, self.members, of_rows=by_row, among=among)
        return Expansion(value, gradient, curvature)

    def intercept(self, weights: Floats) -> Floats:
        """Return the intercept, which for an ordinal target is zero: the thresholds hold it."""
        first = weights[..., self.layout.baseline.start : self.layout.baseline.stop][..., :1]
        return first.sum(axis=-1) * (self.has_intercept and self.family != "ordinal")

    def own(self, weights: Floats, precisions: Floats) -> dict[str, Floats]:
        """Return those of sigma, df, dispersion and thresholds that the family has.

        Under a dispersion, the variance is ``mean + mean**2 / dispersion``.
        """
        own, found = weights[..., self.layout.baseline], {}
        if "sigma" in self._kinds:
            variance = np.exp(2 * own[..., self._kinds.index("sigma")])
            found["sigma"] = np.sqrt(variance + LEAST_VARIANCE)
        if self.family == "student":
            found["df"] = _STUDENT.freedom(own)[..., 0]
        elif self.family == "negative_binomial":
            found["dispersion"] = _DISPERSED.size(own)[..., 0]
        elif self.family == "ordinal":
            cuts = np.concatenate([0 * own[..., :1], np.exp(own[..., 1:])], axis=-1).cumsum(axis=-1)
            found["thresholds"] = cuts - cuts[..., self._middle, None] - own[..., :1]
        return found

    def without_rows(self) -> Self:
        """Return a model that predicts the same, and has no rows."""
        none = np.zeros(0, np.intp)
        return replace(
            self,
            rows=self.rows.take(none),
            targets=self.targets[none],
            row_weight=self.row_weight[none],
            trials=None,
            span=self.span and self.span.without_rows(),
            own_mean=np.asarray(self.baseline.mean),
        )

    @cached_property
    def _kinds(self) -> list[str]:
        """What each of the baseline's weights is."""
        if self.family == "ordinal":
            return ["intercept"] + ["gap"] * (self.n_levels - 2)
        own = {"gaussian": ["sigma"], "student": ["sigma", "df"]}
        own["negative_binomial"] = ["dispersion"]
        return ["intercept"] * self.has_intercept + own.get(self.family, [])

    @property
    def _middle(self) -> int:
        return (self.n_levels - 2) // 2

    def _tiles(self) -> TileFamily:
        if self.family == "ordinal":
            return OrdinalTiles(self.n_levels)
        if self.family == "binomial":
            return BinomialTiles()
        families = {"gaussian": GaussianNoise(1), "student": _STUDENT, "poisson": Counts(1)}
        return (families | {"negative_binomial": _DISPERSED})[self.family].compiled()

    def _typical(self) -> Floats:
        """Return the baseline under which all rows are alike, with half a case added."""
        weight, targets, mean = self.row_weight, self.targets, np.zeros(len(self._kinds))
        offset = self.fixed_offset()
        shift = 0.0 if offset is None else float(np.average(offset, weights=weight))
        if self.family == "ordinal":
            counts = np.bincount(targets.astype(np.intp), weight, self.n_levels) + 0.5
            cuts = logit(counts.cumsum()[:-1] / counts.sum())
            return np.append(-cuts[self._middle] - shift, np.log(np.diff(cuts)))
        if self.family == "binomial":
            n_trials = weight.sum() if self.trials is None else weight @ self.trials
            level = logit((weight @ targets + 0.5) / (n_trials + 1)) - shift
        elif "sigma" in self._kinds:
            level = np.average(targets, weights=weight) - shift if offset is not None else 0.0
        else:
            exposure = math.log(weight.sum()) if offset is None else logsumexp(offset, b=weight)
            level = math.log(weight @ targets + 0.5) - exposure
        mean[: int(self.has_intercept)] = level
        return mean
