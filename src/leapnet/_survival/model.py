"""The survival network: an additive model of the log hazard, or a sum of several such hazards."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from scipy.linalg import toeplitz

from leapnet._additive.likelihood import Baseline, CellCurvature, Expansion, KernelMaker
from leapnet._additive.model import AdditiveModel
from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.adjustment import Adjustment
from leapnet._additive.uncertainty.clusters import FEWEST_CLUSTERS
from leapnet._core.likelihood import Likelihood
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._data.states import States
from leapnet._survival.follow_up import FollowUp
from leapnet._survival.likelihood.curvature import ProportionalCurvature, with_bracket_curvature
from leapnet._survival.likelihood.exposure import exposure_window, interval_of
from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood
from leapnet._survival.likelihood.kernel_terms import KernelTerms
from leapnet._survival.likelihood.sorted_rows import SortedRows
from leapnet._typing import Booleans, Floats, Integers
from leapnet.priors import SurvivalPrior

_LOOSEST_TIE = 0.1
# A stratum of fewer subjects or clusters is a matched set, more than a population.
SMALL_STRATUM = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class SurvivalModel(AdditiveModel):
    """A hazard that is constant on intervals: the sum over units of ``exp(v_j . x + q_j[k])``.

    One unit may also have the offsets, strata, varying effects and groups of a formula.

    Attributes
    ----------
    outcome : SurvivalOutcome
    edges : (intervals + 1,) float
    exposure : {"exact", "interval"}
    prior : SurvivalPrior or None
        None is flat, for maximum likelihood.
    loosens_long_ties : bool
        Whether the hazard may change more into an unusually long interval. A plateau needs that,
        and a rare cause would else keep its early share through the long, sparse tail.
    level, stored_follow_up : float and FollowUp, optional
        The log hazards' prior mean, and the follow-up, where the rows cannot give them.
    adjustments : tuple of Adjustment
        None, or one for each cause: for sampling weights, clusters or gaps.
    states : States, optional
        If the causes are transitions.
    """

    outcome: SurvivalOutcome
    edges: Floats
    exposure: str
    prior: SurvivalPrior | None
    loosens_long_ties: bool = False
    level: float | None = None
    stored_follow_up: FollowUp | None = None
    adjustments: tuple[Adjustment, ...] = ()
    states: States | None = None

    def by_cause(self, n_causes: int) -> list[Self]:
        """Return a copy for each cause, or else the model.

        It has the rows that are at risk of that cause, and counts the others as censored.
        """
        parts = []
        for k in range(n_causes):
            own = slice(None) if self.states is None else self.at_risk(k)
            rows = self.rows if self.states is None else self.rows.take(own)
            outcome, adjustments = self.outcome.take(own).for_cause(k), self.adjustments[k : k + 1]
            parts.append(
                replace(self, rows=rows, outcome=outcome, adjustments=adjustments, states=None)
            )
        return parts or [self]

    def at_risk(self, cause: int) -> Booleans:
        """Mark the rows in the state that a transition leaves. All are at risk of other causes."""
        if self.states is None:
            return np.ones(len(self.outcome), dtype=bool)
        return np.asarray(self.outcome.state == self.states.sources[cause])

    @property
    def has_few_clusters(self) -> bool:
        """Whether too few clusters have events for a sandwich variance alone to be trusted."""
        cluster = self.outcome.cluster
        return cluster is not None and len(np.unique(cluster[self.outcome.event])) < FEWEST_CLUSTERS

    @cached_property
    def has_small_strata(self) -> bool:
        """Whether there are many strata, of few subjects each on average."""
        if self.n_strata < SMALL_STRATUM:
            return False
        subject = (
            np.arange(len(self.rows)) if self.outcome.subject is None else self.outcome.subject
        )
        firsts = np.unique(subject * self.n_strata + self.rows.stratum_codes, return_index=True)[1]
        size = len(firsts) if self.outcome.cluster is not None else self.weight[firsts].sum()
        return bool(0 < size < SMALL_STRATUM * self.n_strata)

    @property
    def weight(self) -> Floats:
        return self.outcome.weight

    @property
    def information(self) -> Floats:
        return self.outcome.weight * self.outcome.event

    @cached_property
    def baseline(self) -> Baseline:
        prior, level = self.prior or SurvivalPrior(), self.level
        if level is None and (level := prior.level_mean) is None:
            level = self._log_event_rate() - math.log(self.n_hidden)
        if self.prior is None:  # It has no draws to label, and may have a million intervals.
            return Baseline("log_hazard", "interval", [], level, math.inf)
        labels = self.interval_labels()
        return Baseline("log_hazard", "interval", labels, level, prior.level_sd, prior.smoothness)

    def interval_labels(self) -> list[str]:
        """Return each interval as text."""
        return [f"({start:.10g}, {stop:.10g}]" for start, stop in pairwise(self.edges.tolist())]

    def kernel_terms(self) -> KernelTerms:
        """Return what one unit's kernel takes besides the inputs."""
        rows = self.rows
        return KernelTerms(
            offset=self.fixed_offset(),
            stratum=rows.stratum,
            n_strata=self.n_strata,
            varying=rows.varying,
            time_basis=self.time_basis,
            groups=rows.groups + self.first_effects(),
            slopes=rows.slopes,
            n_effects=self.layout.groups.stop - self.layout.groups.start,
            upper=self.outcome.upper,
        )

    def kernel_maker(self) -> KernelMaker:
        outcome, rows = self.outcome, self.rows
        terms = self.kernel_terms() if self.n_hidden == 1 else None
        data = (outcome.entry, outcome.exit, outcome.event, outcome.weight, self.edges)
        order = SortedRows(len(rows), *data, self.exposure, terms)
        arguments = (self.inputs, *data, self.n_hidden, self.exposure)
        return partial(SurvivalLikelihood, *arguments, terms=terms, layout=order)

    def expand(
        self, kernel: Likelihood, weights: Floats, variances: Floats | None, n_threads: int
    ) -> Expansion:
        assert isinstance(kernel, SurvivalLikelihood)
        value, gradient, per_row, cells = kernel.expand(weights, variances, n_threads)
        if cells is None:
            log_hazard = weights[self.layout.baseline].reshape(self.n_strata, -1)
            return Expansion(value, gradient, ProportionalCurvature(kernel, log_hazard, *per_row.T))
        curvature = CellCurvature(cells[0], self.members)
        if len(cells) > 1:
            curvature = with_bracket_curvature(curvature, cells[1], per_row[:, 0], self.outcome)
        return Expansion(value, gradient, curvature)

    def roughness(self) -> Floats:
        """Return the graph Laplacian of the ties between intervals."""
        assert self.prior is not None
        scales = np.ones(self.n_cells)
        if self.loosens_long_ties:  # Under a steady trend, a step grows with its length.
            widths = np.diff(self.edges)
            entry = self.outcome.entry
            entries = self.stored_follow_up.first_entries if self.stored_follow_up else entry
            widths[0] -= min(0 if entries is None else entries.min(), widths[0] * (1 - 1e-9))
            scales = np.clip(np.median(widths) / widths, _LOOSEST_TIE, 1)
        ties = np.exp(-(np.arange(self.n_cells) ** 2) / self.prior.width)
        # Far ties are lost in rounding anyway, and as subnormal numbers they would slow BLAS.
        ties[ties < 1e-30] = ties[0] = 0.0
        matrix = -toeplitz(ties) * scales * scales[:, None]
        np.fill_diagonal(matrix, -matrix.sum(axis=1))
        return matrix

    def baseline_start(self, gradient: Floats) -> Floats:
        """Return the log of observed over expected events, with one more of each."""
        if not self.is_poisson:
            return np.zeros_like(gradient)
        events = np.bincount(self.exit_cells, self.information, len(gradient))
        return np.log((events + 1) / (np.maximum(events - gradient, 0) + 1))

    @property
    def coef_prior(self) -> Literal["terms", "covariance", "flat"]:
        if self.prior is None:
            return "flat"
        return "covariance" if self.prior.coef == "covariance" else "terms"

    @property
    def is_log_concave(self) -> bool:
        return self.outcome.upper is None

    @property
    def is_poisson(self) -> bool:
        return self.outcome.upper is None

    @property
    def exit_cells(self) -> Integers:
        """Each row's last interval, counted through the strata."""
        return self.n_cells * self.rows.stratum_codes + interval_of(self.outcome.exit, self.edges)

    @cached_property
    def follow_up(self) -> FollowUp:
        """When the training rows were observed."""
        return self.stored_follow_up or FollowUp.of(self.outcome, self.rows, self.n_strata)

    def origins(self, rows: Rows) -> Floats:
        """Return the first time at which anyone in each row's stratum was at risk.

        The data say nothing of earlier times, so predictions are conditional on reaching it.
        """
        return self.follow_up.first_entries[rows.stratum_codes]

    def split(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and baselines in weights (..., weights), with a unit axis."""
        parameters = self.parameters
        return parameters["coef"].take(weights), parameters[self.baseline.name].take(weights)

    def without_rows(self) -> Self:
        """Return a model that predicts the same, and has no rows."""
        none = np.zeros(0, np.intp)
        return replace(
            self,
            rows=self.rows.take(none),
            outcome=self.outcome.take(none),
            span=self.span and self.span.without_rows(),
            level=float(np.mean(self.baseline.mean)),
            stored_follow_up=self.follow_up,
        )

    def _log_event_rate(self) -> float:
        """Return the log of the number of events per unit of time at risk, offsets allowed for."""
        outcome = self.outcome.at_midpoints()
        start, stop = exposure_window(outcome.entry, outcome.exit, self.edges, self.exposure)
        offset = np.zeros(1) if self.rows.offset is None else self.rows.offset
        at_risk = outcome.weight * (stop - start) * np.exp(offset - offset.max())
        return float(math.log(outcome.weight[outcome.event].sum() / at_risk.sum()) - offset.max())
