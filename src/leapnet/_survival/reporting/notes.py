"""What a survival network's summary says in words: of the data, the terms and the prior."""

import numpy as np
from scipy.special import gammainccinv

from leapnet._additive.terms import Smooth
from leapnet._contracts import Fit
from leapnet._data.moments import weighted_gram
from leapnet._survival.problem import SurvivalProblem
from leapnet._survival.reporting.prior_influence import unshrunk_coefficients
from leapnet._survival.reporting.table import Described, by_cause
from leapnet._typing import Floats
from leapnet.priors import Normal

_OBJECTIVES = {
    "log_likelihood_": "Log-likelihood",
    "log_evidence_": "Log evidence",
    "elbo_": "ELBO",
}
_MOST_NAMED = 12


def data_notes(problem: SurvivalProblem) -> list[str]:
    """Say what was fitted."""
    if problem.digest is not None:
        return list(problem.digest.data_notes)
    model, outcome = problem.model, problem.model.outcome
    has_event = outcome.event | outcome.bracketed
    counts = [f"{len(outcome):,} rows"]
    if outcome.subject is not None:
        counts.append(f"{len(np.unique(outcome.subject)):,} subjects")
    kinds = [f"{np.sum(outcome.cause == k):,} {cause}" for k, cause in enumerate(problem.causes)]
    kinds += [f"{outcome.bracketed.sum():,} interval-censored"] * (outcome.upper is not None)
    counts.append(f"{has_event.sum():,} events" + f" ({', '.join(kinds)})" * bool(kinds))
    counts += [f"{model.n_strata:,} strata"] * (model.n_strata > 1)
    counts += [f"{model.n_cells:,} intervals"] * model.is_sum_over_rows
    notes = [", ".join(counts) + "."]
    if (outcome.weight != 1).any():
        notes[0] += (
            f" Weighted, they count as {outcome.weight.sum():,.10g} rows and "
            f"{outcome.weight @ has_event:,.10g} events."
        )
    if references := problem.design.references:
        notes.append(f"Reference levels: {_some([f'{c}={x}' for c, x in references.items()])}.")
    if problem.imputed:
        filled = [f"{n:,} in {column} as {x}" for column, (n, x) in problem.imputed.items()]
        notes.append(f"Imputed values, taken as known: {_some(filled)}.")
    if (origin := model.follow_up.first_entries.min()) > 0:
        own = ", or to that in their stratum" * (model.n_strata > 1)
        notes.append(f"Predictions are given survival to the first entry, at {origin:.6g}{own}.")
    return notes + [note for note in [problem.unmodelled_recurrence()] if note]


def term_notes(fit: Fit[SurvivalProblem], group_sds: Described, prob: float) -> list[str]:
    """Give the size of each smooth, network and time-varying term, and of each group term's sd."""
    problem, notes = fit.problem, []
    if problem.model.n_hidden > 1:
        notes.append("Hazard ratios are for small changes about the mean input, at time t.")
    if (span := problem.model.span) is not None:
        notes.append(
            f"The rows span {len(span.places):,} directions among {len(span.wide):,} inputs, and "
            "say nothing of the others."
            + " Each of these inputs shows the worst R-hat and ESS of any direction."
            * fit.has_chains
        )
    if problem.causes:
        notes.append("Ratios are of cause-specific hazards. For risks, see predict_incidence.")
    if sizes := term_sizes(fit):
        ends = {
            name: np.quantile(v, [0.5, (1 - prob) / 2, (1 + prob) / 2]) for name, v in sizes.items()
        }
        words = [
            f"{name} {size:.2f}" + f" ({low:.2f} to {high:.2f})" * fit.has_chains
            for name, (size, low, high) in sorted(ends.items(), key=lambda item: -item[1][0])
        ]
        notes.append(
            "The table shows only the average linear part of a curved or changing effect: see "
            "plots.effect. Size of each term, as the root mean square of what it adds to the log "
            f"hazard beyond that part: {', '.join(words)}."
        )
    labels, sds = group_sds
    if labels:
        spans = zip(labels, sds["lower"], sds["upper"], strict=True)
        words = [f"{label} from {low:.3g} to {high:.3g}" for label, low, high in spans]
        notes.append(
            "In a row sd(g), coef is the sd of the groups' effects, and the ratio is that of one "
            f"sd. Intervals on the sds themselves: {', '.join(words)}."
            + " With small groups, method='mcmc' gives wider and truer ones."
            * (not fit.has_chains)
        )
    return notes


def term_sizes(fit: Fit[SurvivalProblem]) -> dict[str, np.ndarray]:
    """Return draws of the root mean square of each term's nonlinear or time-varying part."""
    problem, model = fit.problem, fit.problem.model
    if not (terms := list(problem.design.flexible)):
        return {}
    grams, sizes = term_grams(problem) if problem.digest is None else problem.digest.grams, []
    weights = fit.draws().weights.reshape(-1, len(problem.parts), model.layout.groups.stop)
    root = np.linalg.qr(model.time_basis.T, mode="r") / np.sqrt(model.n_cells)
    for term, gram in zip(terms, grams, strict=True):
        own = model.parameters[term.name].take(weights)
        own = own @ root.T if term.slot == "varying" else own[..., None]
        sizes.append(np.einsum("...ij,...ij->...", np.tensordot(own, gram, (-2, 0)).mT, own))
    labels = by_cause(problem, [term.label for term in terms])
    draws = np.sqrt(np.maximum(sizes, 0)).transpose(2, 0, 1).reshape(len(labels), -1)
    return dict(zip(labels, draws, strict=True))


def term_grams(problem: SurvivalProblem) -> list[Floats]:
    """Return the mean products of each such term's columns, less their linear part."""
    design, model, grams = problem.design, problem.model, []
    for term, place in design.flexible.items():
        columns = (model.rows.varying if term.slot == "varying" else model.all_inputs)[:, place]
        if isinstance(term, Smooth):
            columns = columns - np.outer(model.all_inputs[:, design.trends[term]], term.slopes)
        grams.append(weighted_gram(columns, model.weight / model.weight.sum()))
    return grams


def prior_notes(fit: Fit[SurvivalProblem]) -> list[str]:
    """State the coefficients' prior, and name the estimates that it moved."""
    problem, prior = fit.problem, fit.problem.model.prior
    if prior is None or not problem.model.n_linear:
        return []
    linear = [block for block in problem.model.terms.blocks if block.kind in ("linear", "ard")]
    gammas = {"ridge(...)" * (b.name == "ridge"): (b.shape, b.rate) for b in linear}
    spread = {"ridge": "one learnt sd", "ard": "a learnt sd each", "covariance": "one learnt sd"}
    subject = "whitened input" if prior.coef == "covariance" else "input"
    words = []
    for name, (shape, rate) in gammas.items():
        low, high = np.sqrt(rate / gammainccinv(shape, [0.05, 0.95]))
        words.append(
            f"log hazard ratios per sd of each {subject}{name and f' in {name}'} are Gaussian "
            f"about 0, with {spread['ridge' if name else prior.coef]}, a priori between {low:.2g} "
            f"and {high:.2g} with probability 0.9 (its precision is Gamma({shape:g}, {rate:g}))"
        )
    for term, normal in (prior.terms or {}).items():
        if isinstance(normal, Normal):
            words.append(f"{term} is Gaussian with mean {normal.mean:g} and sd {normal.sd:g}")
    return [f"Prior: {'; '.join(words)}.", *moved_notes(fit)]


def objective_notes(fit: Fit[SurvivalProblem]) -> list[str]:
    """Give an optimiser's objective and verdict."""
    figures = fit.figures
    return [
        f"{words} {figures[name]:.2f}. {'Converged' if figures['converged_'] else 'Not converged'} "
        f"after {figures['n_iter_']} iterations."
        for name, words in _OBJECTIVES.items()
        if name in figures
    ]


def moved_notes(fit: Fit[SurvivalProblem]) -> list[str]:
    """Name the estimates that the prior moved by more than a standard error."""
    problem, moved = fit.problem, []
    if problem.digest is not None:
        return problem.digest.moved_notes
    if problem.model.n_hidden > 1 or problem.model.prior is None or not problem.model.n_linear:
        return []
    if problem.model.span is not None or (unshrunk := unshrunk_coefficients(fit)) is None:
        return ["There are too many coefficients to compare them with estimates without a prior."]
    labels = by_cause(problem, list(problem.design.names))
    for label, coef, shift, error in zip(labels, *unshrunk, strict=True):
        if abs(shift) > error:
            moved.append(
                f"{label} (about {np.exp(np.clip(coef + shift, -700, 700)):.3g} without it)"
            )
    if not moved:
        return []
    return [
        f"The prior has moved the hazard ratio by more than a standard error for {_some(moved)}. "
        "Compare with method='ml', or set a prior of your own with SurvivalPrior(terms=...)."
    ]


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
