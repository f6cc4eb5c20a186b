"""A regression's summary, and its table of group effects."""

from typing import Any

import numpy as np

from leapnet._additive.reporting import notes
from leapnet._additive.uncertainty.clusters import robust_note
from leapnet._additive.uncertainty.imputation import imputation_note
from leapnet._contracts import Fit, Settings
from leapnet._data.labels import label_text, respelled
from leapnet._data.messages import listing
from leapnet._memory import row_blocks
from leapnet._regression.problem import RegressionProblem
from leapnet._regression.reporting.misfit import overdispersion
from leapnet._results.summary import Summary, describe
from leapnet._typing import Floats

# Each family's name, the scale of its predictor, and what the exponential of a coefficient is.
WORDS = {
    "gaussian": ("Gaussian", "mean", "ratio of geometric means"),
    "student": ("Student t", "mean", "ratio of geometric means"),
    "binomial": ("Binomial", "log odds", "odds ratio"),
    "poisson": ("Poisson", "log rate", "rate ratio"),
    "negative_binomial": ("Negative binomial", "log rate", "rate ratio"),
    "ordinal": ("Ordinal", "log odds of a higher level", "odds ratio"),
}
_BLOCK_VALUES = 1 << 21


def summary(
    fit: Fit[RegressionProblem], settings: Settings, method: str, prob: float, exponentiate: bool
) -> Summary:
    """Return the table of coefficients, sds, correlations and the family's own parameters."""
    problem, posterior, readout = fit.problem, fit.posterior, fit.problem.readout
    assert posterior is not None
    family, scale, ratio = WORDS[problem.targets.family]
    if exponentiate and not problem.targets.is_logarithmic:
        raise ValueError(
            f"The coefficients of family={problem.targets.family!r} are differences, not logs of "
            f"ratios. For ratios, fit log({problem.targets.name})."
        )
    labels, parts, taken = list[str](), [], {"(Intercept)", *readout.spreads, *readout.own_names}
    for name in ["intercept", "coef", *readout.spreads, *readout.own_names]:
        if name in posterior:
            own = next(iter(readout.dims(name).values()), [name])
            own = [f"`{x}`" if name == "coef" and x in taken else x for x in own]
            labels += ["(Intercept)"] if name == "intercept" else own
            parts.append(posterior[name].reshape(posterior.n_chains, posterior.n_draws, -1))
    columns = _as_coef(describe(np.concatenate(parts, axis=2), prob, chains=fit.has_chains))
    legend = f"coef is the posterior mean, and lower and upper bound a {100 * prob:.10g}% interval."
    if exponentiate:
        n_effects = ("intercept" in posterior) + len(problem.design.names)
        with np.errstate(over="ignore"):
            for name in ("coef", "lower", "upper"):
                columns[name][:n_effects] = np.exp(columns[name][:n_effects])
        legend += (
            f" For the coefficients all three are exponentiated, to give the {ratio}. The column "
            f"sd, and the other rows, stay on the scale of the {scale}."
        )
    words = [*data_notes(fit), legend, *notes.reference_notes(problem.design)]
    if terms := [term.label for term in problem.design.flexible]:
        sizes = notes.term_sizes(problem.design, problem.model, problem.grams, fit.draws())
        words.append(
            "The table shows only the average linear part of a curved effect: see plots.effect. "
            "Size of each term, as the root mean square of what it adds beyond that part: "
            f"{notes.worded_sizes(terms, readout.unit * sizes, prob if fit.has_chains else None)}."
        )
    words += [problem.prior_note, *notes.objective_notes(fit), *fit.notes(settings)]
    title = f"{family} regression of {problem.targets.name}, by {method}"
    return Summary(title, labels, columns, words, "term")


def data_notes(fit: Fit[RegressionProblem]) -> list[str]:
    """Say what was fitted, and whether it belies the family."""
    problem, model, targets = fit.problem, fit.problem.model, fit.problem.targets
    if problem.digest is not None:
        return problem.digest.data_notes
    sizes = {term.column: term.size for term in problem.design.groups}
    counts = [f"{len(model.rows):,} rows", *(f"{n:,} groups of {g}" for g, n in sizes.items())]
    text = f"{', '.join(counts)}."
    if problem.cluster is None and (model.weight != 1).any():
        text += f" Weighted, they count as {model.weight.sum():,.10g} rows."
    if targets.family == "binomial":
        assert targets.levels is not None
        successes, trials = (model.weight @ part for part in problem.observed)
        which = "" if targets.has_trials else f" ({targets.name}={label_text(targets.levels[1])})"
        text += f" {successes:,.10g} successes{which} in {trials:,.10g} trials."
    words = [text, *imputation_note(problem.design, len(model.rows))]
    if problem.cluster is not None:
        return [*words, robust_note(problem.cluster, model.weight, has_prior=True)]
    return [*words, *filter(None, [overdispersion(fit)])]


def group_effects(fit: Fit[RegressionProblem], group: Any, prob: float) -> Summary:
    """Return a row for each group's intercept and each of its slopes."""
    readout, terms = fit.problem.readout, fit.problem.design.groups
    if not (groups := list(dict.fromkeys(term.column for term in terms))):
        raise ValueError("The formula has no group term, such as (1 | g).")
    (name,) = groups[:1] if group is None and len(groups) == 1 else respelled([str(group)], groups)
    if not (own := [term for term in terms if name in (term.column, term.name)]):
        raise ValueError(f"group must be one of {listing(groups, 12)}, not {group!r}.")
    labels, parts, draws = list[str](), [], fit.draws()
    for term in own:
        (levels,) = readout.dims(term.name).values()
        is_marked = term.slope is not None and len(own) > 1
        labels += [f"{term.slope} | {level}" for level in levels] if is_marked else levels
        for some in row_blocks(term.size, draws.values[..., 0].size, size=_BLOCK_VALUES):
            parts.append(describe(readout.read_some(term.name, draws, some), prob, chains=False))
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    legend = (
        f"Each is a group's departure from the coefficient that all share, in the "
        f"{WORDS[fit.problem.targets.family][1]}. coef is the posterior mean, and lower and upper "
        f"bound a {100 * prob:.10g}% interval."
    )
    return Summary(f"Effects of {name}", labels, _as_coef(columns), [legend], own[0].column)


def _as_coef(columns: dict[str, Floats]) -> dict[str, Floats]:
    return {"coef" if name == "mean" else name: values for name, values in columns.items()}
