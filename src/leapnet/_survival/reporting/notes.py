"""What a survival network's summary says in words: of the data, the terms and the prior."""

import numpy as np
from scipy.special import gammainccinv

from leapnet._additive.reporting.notes import reference_notes, some, term_sizes, worded_sizes
from leapnet._additive.uncertainty.clusters import robust_note
from leapnet._additive.uncertainty.imputation import imputation_note
from leapnet._contracts import Fit
from leapnet._survival.problem import SurvivalProblem
from leapnet._survival.reporting.prior_influence import unshrunk_coefficients
from leapnet._survival.reporting.table import Described, by_cause
from leapnet.priors import Normal

_SHRUNK = {"ridge": "ridge(...)", "dot": "'.'"}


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
    if outcome.cluster is not None:
        notes.append(robust_note(outcome.cluster, outcome.weight, model.prior is not None))
    elif (outcome.weight != 1).any():
        notes[0] += (
            f" Weighted, they count as {outcome.weight.sum():,.10g} rows and "
            f"{outcome.weight @ has_event:,.10g} events."
        )
    notes += reference_notes(problem.design)
    notes += imputation_note(problem.design, len(outcome))
    if (origin := model.follow_up.first_entries.min()) > 0:
        own = ", or to that in their stratum" * (model.n_strata > 1)
        notes.append(f"Predictions are given survival to the first entry, at {origin:.6g}{own}.")
    return notes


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
    if problem.model.states is not None:
        notes.append("Ratios are of each transition's hazard. For risks, see predict_states.")
    elif problem.causes:
        notes.append("Ratios are of cause-specific hazards. For risks, see predict_incidence.")
    if terms := by_cause(problem, [term.label for term in problem.design.flexible]):
        sizes = term_sizes(problem.design, problem.model, problem.grams, fit.draws())
        notes.append(
            "The table shows only the average linear part of a curved or changing effect: see "
            "plots.effect. Size of each term, as the root mean square of what it adds to the log "
            f"hazard beyond that part: "
            f"{worded_sizes(terms, sizes, prob if fit.has_chains else None)}."
        )
    labels, sds = group_sds
    if labels:
        spans = zip(labels, sds["lower"], sds["upper"], strict=True)
        words = [f"{label} from {low:.3g} to {high:.3g}" for label, low, high in spans]
        notes.append(
            "In a row sd(g), coef is the sd of the groups' effects, and the ratio is that of one "
            f"sd. Intervals on their own scale: {', '.join(words)}."
            + " With small groups, method='mcmc' gives truer ones."
            * (not fit.has_chains)
        )
    return notes


def prior_notes(fit: Fit[SurvivalProblem]) -> list[str]:
    """State the coefficients' prior, and name the estimates that it moved."""
    problem, prior = fit.problem, fit.problem.model.prior
    if prior is None:
        return []
    linear = [block for block in problem.model.terms.blocks if block.kind in ("linear", "ard")]
    gammas = {_SHRUNK.get(b.name, ""): (b.shape, b.rate) for b in linear}
    spread = {"ridge": "one learnt sd", "ard": "a learnt sd each", "covariance": "one learnt sd"}
    subject = "whitened input" if prior.coef == "covariance" else "input"
    words = []
    for name, (shape, rate) in gammas.items():
        low, high = np.sqrt(rate / gammainccinv(shape, [0.05, 0.95]))
        words.append(
            f"log hazard ratios per sd of each {subject}{name and f' in {name}'} are Gaussian "
            f"about 0, with {spread['ridge' if name else prior.coef]} that is probably between "
            f"{low:.2g} and {high:.2g} (the 90% range of a Gamma({shape:g}, {rate:g}) precision)"
        )
    for term, normal in (prior.terms or {}).items():
        if isinstance(normal, Normal):
            words.append(f"{term} is Gaussian with mean {normal.mean:g} and sd {normal.sd:g}")
    words *= bool(problem.model.n_linear)
    for block in problem.model.terms.of_kind("groups"):
        own = f"Gamma({block.shape:g}, {block.rate:g}) on its precision"
        if np.isfinite(block.tail):
            scale = np.sqrt(block.rate / block.tail / (2 * block.shape))
            own = f"HalfT({2 * block.shape:g}, {scale:.3g}) on its sd"
        words.append(f"{block.name} has {own}" + ", and LKJ(1) on correlations" * bool(block.tie))
    return [f"Prior: {'; '.join(words)}."] * bool(words) + moved_notes(fit)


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
        f"The prior has moved the hazard ratio by more than a standard error for {some(moved)}. "
        "Compare with method='ml', or set a prior of your own with SurvivalPrior(terms=...)."
    ]
