"""One unit under Cox's partial likelihood: the baseline is free, and integrated out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import exprel

from leapnet._additive.likelihood import Baseline, Expansion, KernelMaker
from leapnet._additive.rows import Rows
from leapnet._core.likelihood import Likelihood
from leapnet._io.tree import Record
from leapnet._survival.cox.cox_kernel import CoxLikelihood
from leapnet._survival.cox.risk_sets import RiskSets, Spells
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Booleans, Floats, Integers

_MEETING_WEIGHTS = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class CoxModel(SurvivalModel):
    """Its ``edges`` only say where varying effects change, and over what hazards are averaged.

    In place of the baseline it has one standard normal weight that nothing depends on. So even the
    null model has a chain, and each draw has a number by which to find its stored baseline.

    Attributes
    ----------
    ties : {"counts", "rows", "breslow"}
        Efron's rule counts a row as often as its weight says, or once as R's ``coxph`` does.
    stored_baselines : dict or None
        The draws of the baselines, in a model without rows.
    """

    ties: str = "counts"
    stored_baselines: Record | None = None

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline("idle", "place", ["none"], 0.0, 1.0)

    @property
    def baseline_shape(self) -> tuple[int, int]:
        return 1, 1

    @property
    def is_sum_over_rows(self) -> bool:
        return False

    @property
    def is_poisson(self) -> bool:
        return False

    @property
    def needs_cells(self) -> bool:
        return False

    @property
    def few_weights(self) -> int:
        """In small strata the groups meet in most directions, which a sparse matrix would miss."""
        return _MEETING_WEIGHTS if self.has_small_strata else super().few_weights

    @property
    def counts(self) -> Floats:
        """How many observations each row is."""
        return np.ones(len(self.rows)) if self.ties == "rows" else self.weight

    def roughness(self) -> Floats:
        return np.zeros((1, 1))

    def kernel_maker(self) -> KernelMaker:
        return self.kernels_of(self.information, self.outcome.event)

    def kernels_of(self, events: Floats, leaves: Booleans) -> KernelMaker:
        """Return the kernels for events of these weights, among which some rows leave."""
        outcome, rows = self.outcome, self.rows
        n_tied = self.counts * leaves * (self.ties != "breslow")
        spells = Spells(outcome.entry, outcome.exit, events, n_tied, rows.stratum_codes)
        sets = RiskSets(spells, self.edges if rows.varying.size else None)
        terms = replace(self.kernel_terms(), stratum=None).filled(len(rows), self.edges)
        return partial(CoxLikelihood, self.inputs, sets, terms, self.weight)

    def expand(
        self, kernel: Likelihood, weights: Floats, variances: Floats | None, n_threads: int
    ) -> Expansion:
        assert isinstance(kernel, CoxLikelihood)
        value, gradient, risk = kernel.expand(weights, n_threads)
        return Expansion(value, gradient, RiskSetCurvature(kernel, risk))

    def row_terms(self, kernel: Likelihood, points: Floats) -> Floats:
        """Return (points, rows) terms whose slopes are the rows' score residuals.

        They are each row's log-likelihood, at the jumps that are best for that point.
        """
        assert isinstance(kernel, CoxLikelihood)
        points, terms = points.copy(), np.empty((len(points), len(self.rows)))
        points[:, : self.n_linear] -= self.terms.mean
        for own, point in zip(terms, points, strict=True):
            at = RiskSetCurvature(kernel, kernel.expand(point)[2])
            own[at.order] = at.over_events(-np.log(at.sums), np.log(np.maximum(at.risk, 1e-300)))
            own[at.order] -= at.by_row
        return terms

    def row_likelihood(
        self, weights: Floats, rng: np.random.Generator
    ) -> Callable[[Rows, Integers], Floats]:
        """Draw the jumps, and return the log-likelihood of other values of some rows, given them.

        It is unweighted, and relative to that of the rows as they are. Efron's rule shrinks effects
        under heavy ties, and gaps drawn by it would shrink them again. So this is the likelihood of
        times that were rounded, at weights that one Newton step has scaled up to suit it.
        """
        kernel, mean = self.kernel_maker()("float64"), np.zeros(len(weights))
        assert isinstance(kernel, CoxLikelihood)
        mean[: self.n_linear] = self.terms.mean
        at = RiskSetCurvature(kernel, kernel.expand(weights - mean)[2])
        place, (least, more) = np.argsort(at.order), at.rounded_exposure()
        weight = np.pad(self.weight[at.order], (0, kernel.sets.stride - len(place)), "edge")
        gain = kernel.sets.events * (1 / exprel(more / weight) - 1) + at.expected - least
        lines = np.vander(self.predictor(replace(self.rows, offset=None), weights)[at.order], 2)
        slopes = gain.sum(axis=0)[: len(place)] @ lines
        stretch, lift = np.linalg.lstsq(lines.T * at.by_row @ lines, slopes)[0]
        lift += stretch * np.average(lines[:, 0], weights=at.by_row + 1e-300)
        weights = weights * (1 + stretch)

        noise = rng.exponential(np.exp(lift), len(kernel.sets.weight))
        at = RiskSetCurvature(kernel, kernel.expand(weights - mean)[2], noise)
        parts, present = (
            (kernel.sets.events, *at.rounded_exposure()),
            self.predictor(self.rows, weights),
        )
        timed = weights[self.layout.varying].reshape(-1, len(self.time_basis) or 1)
        timed = timed @ self.time_basis if timed.size else np.zeros((0, 1))

        def likelihood(tried: Rows, own: Integers) -> Floats:
            change = (tried.varying - self.rows.varying[own]) @ timed
            change += (self.predictor(tried, weights) - present[own])[:, None]
            events, least, more = (part[:, place[own]].T for part in parts)
            ratio = np.exp(np.minimum(change, 300))
            logs = events * (change + np.log(exprel(-more * ratio / self.weight[own, None])))
            logs -= least * ratio
            return logs.sum(axis=1) / self.weight[own]

        return likelihood


class RiskSetCurvature:
    """The covariance of the predictor in each risk set, summed over the events.

    ``timing`` multiplies each term's weight.

    Attributes
    ----------
    sums, jumps : (terms,) float
        Of the risks, and of the baseline.
    expected : (cells, stride) float
        Each place's events.
    """

    def __init__(self, kernel: CoxLikelihood, risk: Floats, timing: Floats | float = 1.0) -> None:
        self.kernel, self.risk, self.sums = kernel, risk, kernel.sums(risk)
        self.jumps = kernel.sets.weight * timing / self.sums
        self.expected = risk * kernel.spread(self.jumps)

    @property
    def order(self) -> Integers:
        return self.kernel.sets.order

    @property
    def by_row(self) -> Floats:
        return np.maximum(self.expected.sum(axis=0)[: len(self.order)], 0)

    def rounded_exposure(self) -> tuple[Floats, Floats]:
        """Return each place's least expected events, and how many more it may have.

        A tied event lies anywhere among its time's jumps, and not at Efron's mean place.
        """
        sets, n = self.kernel.sets, len(self.order)
        firsts, n_terms = sets.first_term[:-1], np.diff(sets.first_term)
        whole, efrons = (np.add.reduceat(self.jumps * x, firsts) for x in (1, 1 - sets.share))
        own = self.risk * (sets.events > 0)
        change, more = (
            own * np.pad(x[sets.moment], (0, sets.stride - n))
            for x in (whole / n_terms - efrons, whole - whole / n_terms)
        )
        return self.expected + change, more

    def times(self, columns: Floats, along: Floats | None = None) -> Floats:
        along = np.ones(len(self.risk)) if along is None else along
        amounts = self.jumps / self.sums
        return self.kernel.covariances(self.risk, self.expected, amounts, columns, along)

    def score_residuals(self, columns: Floats, timing: Floats | float) -> Floats:
        """Return the sorted rows' shares of each column's score, without varying effects."""
        kernel, n, found = self.kernel, len(columns), np.empty(columns.shape)
        residuals = self.over_events(timing * np.ones(len(self.sums))) - self.expected[0, :n]
        for own, column in zip(found.T, columns.T, strict=True):
            means = kernel.sums(self.risk * np.pad(column, (0, self.risk.size - n))) / self.sums
            own[:] = column * residuals - self.over_events(timing * means)
            own += (self.risk * kernel.spread(self.jumps * means))[0, :n]
        return found

    def over_events(self, of_terms: Floats, of_places: Floats | float = 0.0) -> Floats:
        """Return each row's event weight, times its place's value plus the mean of its terms'."""
        sets, n = self.kernel.sets, len(self.order)
        means = np.add.reduceat(of_terms, sets.first_term[:-1]) / np.diff(sets.first_term)
        return np.sum(sets.events * of_places, 0)[:n] + sets.events.sum(0)[:n] * means[sets.moment]
