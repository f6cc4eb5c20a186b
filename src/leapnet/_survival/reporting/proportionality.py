"""Grambsch and Therneau's score test of proportional hazards, as in R's ``cox.zph``."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import pinvh
from scipy.special import chdtrc

from leapnet._additive.fitting.products import Products
from leapnet._additive.formula.syntax import spelled
from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.clusters import cluster_sums
from leapnet._contracts import Fit, require_rows
from leapnet._data.messages import listing
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._io.tree import pick
from leapnet._results.summary import Summary
from leapnet._survival.cox.cox_kernel import CoxLikelihood
from leapnet._survival.cox.model import CoxModel, RiskSetCurvature
from leapnet._survival.fitting.maximum_likelihood import estimate_by_likelihood
from leapnet._survival.model import SurvivalModel
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Floats, Integers

_LEVEL = 0.05
_NEGLIGIBLE = 1e-9


def check_proportionality(fit: Fit[SurvivalProblem]) -> Summary:
    """Test each linear term for an effect that drifts with the Kaplan-Meier estimate."""
    problem, design = fit.problem, fit.problem.design
    require_rows(problem, "check_proportional_hazards")
    _check_testable(problem.model)
    source = np.array(problem.design.linear.source, dtype=object)
    usable = problem.model.varying_inputs()
    terms: dict[str, Integers] = {
        label: np.flatnonzero(source == label) for label in source[usable]
    }
    timed = {column for term in design.terms if term.slot == "varying" for column in term.variables}
    varying = [term.label for term in design.linear.terms if {*term.variables} <= timed]

    labels, tests, suspects = [], [], []
    notes = ["Schoenfeld score tests against a trend in Kaplan-Meier time, in Cox's model."]
    own_weights = np.split(fit.mean_weights(), len(problem.parts))
    for k, (model, weights) in enumerate(zip(problem.parts, own_weights, strict=True)):
        prefix = f"{problem.causes[k]}: " if problem.causes else ""
        test = _ScoreTest(model, weights)
        for label, inputs in terms.items():
            others = [terms[other] for other in varying if other != label and other in terms]
            tests.append(test.of([inputs], allowing=others))
            labels.append(prefix + label)
            if tests[-1][2] < _LEVEL and label not in varying:
                suspects.append(label)
        statistic, df, p = test.of(list(terms.values()), allowing=[])
        notes.append(
            f"{prefix}All terms together: chi-squared {statistic:.3g} on {df} df, p = {p:.2g}."
        )
    if problem.model.outcome.cluster is not None:
        notes.append("The scores' variance is robust to the sampling weights and clusters.")
    if varying:
        notes.append(f"The model already lets the effects of {listing(varying, 12)} change.")
    if any(df for _, df, _ in tests):
        notes.append(_advice(list(dict.fromkeys(suspects)), problem))
    else:
        notes.append("Nothing can be tested without a linear term, and events at several times.")
    columns = dict(zip(("chi_squared", "df", "p"), np.reshape(tests, (-1, 3)).T, strict=True))
    columns["df"] = columns["df"].astype(int)
    return Summary("Check of proportional hazards", labels, columns, notes, "term")


class _ScoreTest:
    """The score and information of each input times a function of time, given the inputs."""

    def __init__(self, model: SurvivalModel, weights: Floats) -> None:
        cox = _as_cox(model, weights)
        estimate, kernel, basis = (
            estimate_by_likelihood(cox),
            cox.kernel_maker()("float64"),
            cox.coef_basis.vectors,
        )
        assert isinstance(kernel, CoxLikelihood)
        # Where Cox's estimate does not exist, the score is adjusted for using the fit's.
        coef = (weights if estimate.problems else estimate.gaussian.mean)[: cox.n_inputs]
        _, gradient, risk = kernel.expand(np.append(coef, 0.0))
        self._directions, sets, n = np.linalg.pinv(basis), kernel.sets, len(cox.rows)

        # The test is the same for any shift of this function of time, which keeps it positive.
        failed = _failed_before(cox.outcome)
        timing = 1 + np.repeat(failed(sets.times), np.diff(sets.first_term))
        curvatures = [RiskSetCurvature(kernel, risk, timing**power) for power in range(3)]
        products = Products(cox, None, sets.order)
        plain, cross, square = (basis.T @ products.hessian(c)[0] @ basis for c in curvatures)
        observed = (cox.information * (1 + failed(cox.outcome.exit)))[sets.order]
        score = (observed - curvatures[1].expected[0, :n]) @ cox.inputs[sets.order] @ basis
        adjustment = cross @ pinvh(plain)
        self._score = score - adjustment @ (gradient[:-1] @ basis)
        self._information = square - adjustment @ cross
        if (cluster := cox.outcome.cluster) is not None:
            columns = cox.inputs[sets.order] @ basis
            steady = curvatures[0].score_residuals(columns, 1.0)
            residuals = curvatures[1].score_residuals(columns, timing) - steady @ adjustment.T
            scores = cluster_sums(cluster[sets.order], "flat") @ residuals
            scores -= scores.mean(axis=0)
            self._information = scores.T @ scores
        self._floor = _NEGLIGIBLE * cox.information.sum()

    def of(self, terms: list[Integers], allowing: list[Integers]) -> tuple[float, int, float]:
        """Return chi-squared, its degrees of freedom and p, when other terms may drift too."""
        statistic, df = np.subtract(self._joint([*terms, *allowing]), self._joint(allowing))
        return statistic, int(df), chdtrc(df, statistic) if df else np.nan

    def _joint(self, terms: list[Integers]) -> tuple[float, int]:
        if not terms:
            return 0.0, 0
        directions = self._directions[:, np.concatenate(terms)]
        variances, axes = np.linalg.eigh(directions.T @ self._information @ directions)
        kept = variances > self._floor
        return np.sum((self._score @ directions @ axes[:, kept]) ** 2 / variances[kept]), kept.sum()


def _failed_before(outcome: SurvivalOutcome) -> Callable[[Floats], Floats]:
    """Return one less the Kaplan-Meier estimate, as a function of the times just before some."""
    times = outcome.times()
    last = np.searchsorted(times, outcome.exit)
    first = 0 * last if outcome.entry is None else np.searchsorted(times, outcome.entry)
    joining, leaving = (np.bincount(at, outcome.weight, len(times)) for at in (first, last))
    events = np.bincount(last, outcome.weight * outcome.event, len(times))[1:]
    at_risk = np.maximum(np.cumsum(joining - leaving)[:-1], np.finfo(float).tiny)
    alive = np.cumprod(np.append([1.0, 1.0], np.maximum(1 - events / at_risk, 0)))
    return lambda at: 1 - alive[np.searchsorted(times, at)]


def _as_cox(model: SurvivalModel, weights: Floats) -> CoxModel:
    """Return Cox's model of the linear terms, with the fitted smooths and groups as an offset."""
    rows, linear = model.rows, slice(model.n_linear)
    rest = weights.copy()
    rest[linear] = 0
    rows = replace(
        Rows.plain(rows.inputs[:, linear]), offset=model.predictor(rows, rest), stratum=rows.stratum
    )
    return CoxModel(
        rows=rows,
        terms=replace(model.terms, mean=0 * model.terms.mean, blocks=()),
        time_basis=model.time_basis[:0],
        exposure="exact",
        prior=None,
        ties=model.ties if isinstance(model, CoxModel) else "breslow",
        **pick(model, "input_names", "n_strata", "excluded", "outcome", "edges"),
    )


def _check_testable(model: SurvivalModel) -> None:
    if model.n_hidden > 1:
        raise ValueError("Several units do not assume proportional hazards. Check n_hidden=1.")
    if model.span is not None:
        raise ValueError(
            "The test is made in Cox's model, which needs more rows than inputs. Check a model of "
            "the few inputs that matter, or of this one's risk score on new rows."
        )
    if model.outcome.upper is not None:
        raise ValueError(
            "The test needs exact event times. With interval censoring, add tv(x) to the formula "
            "and look at plots.effect."
        )


def _advice(suspects: list[str], problem: SurvivalProblem) -> str:
    if not suspects:
        return f"No term with a constant effect has p below {_LEVEL}."
    variables = {term.label: term.variables for term in problem.design.linear.terms}
    column = spelled(variables.get(suspects[0], suspects)[0])
    return (
        f"The hazards do not look proportional for {listing(suspects, 12)}. In formula=, use "
        f"tv({column}) to let an effect change with time, or strata({column}) for a category "
        "whose own effect you do not need."
    )
