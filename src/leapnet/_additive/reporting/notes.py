"""What a summary says in words of an additive model's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.model import AdditiveModel
from leapnet._additive.terms import Smooth
from leapnet._contracts import Fit
from leapnet._data.moments import weighted_gram
from leapnet._results.draws import Draws
from leapnet._typing import Floats

_MOST_NAMED = 12
_OBJECTIVES = {
    "log_likelihood_": "Log-likelihood",
    "log_evidence_": "Log evidence",
    "elbo_": "ELBO",
}


def some(items: Sequence[str]) -> str:
    """Join the first items, and count the rest."""
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def reference_notes(design: Design) -> list[str]:
    """Name the reference levels, if there are any."""
    named = {design.variables[k].label for t in design.linear.terms for k in t.factors}
    named -= {term.label for term in design.linear.terms if all(term.is_full)}
    levels = [f"{column}={x}" for column, x in design.references.items() if column in named]
    return [f"Reference levels: {some(levels)}."] * bool(levels)


def term_grams(design: Design, model: AdditiveModel) -> list[Floats]:
    """Return the mean products of each flexible term's columns, less their linear part."""
    grams = []
    for term, place in design.flexible.items():
        columns = (model.rows.varying if term.slot == "varying" else model.all_inputs)[:, place]
        if isinstance(term, Smooth) and term in design.trends:
            columns = columns - np.outer(model.all_inputs[:, design.trends[term]], term.slopes)
        grams.append(weighted_gram(columns, model.weight / model.weight.sum()))
    return grams


def term_sizes(design: Design, model: AdditiveModel, grams: list[Floats], draws: Draws) -> Floats:
    """Return (copies * flexible terms, draws) root mean squares of those parts."""
    copies, sizes = draws.weights.reshape(*draws.values.shape[:2], -1, model.layout.groups.stop), []
    for term, gram in zip(design.flexible, grams, strict=True):
        own = model.parameters[term.name].take(copies)
        if term.slot == "varying":
            root = np.asarray(np.linalg.qr(model.time_basis.T, mode="r"))
            own = own @ root.T / np.sqrt(model.n_cells)
        else:
            own = own[..., None]
        sizes.append(np.einsum("...ij,...ij->...", np.tensordot(own, gram, (-2, 0)).mT, own))
    return np.sqrt(np.maximum(sizes, 0)).transpose(3, 0, 1, 2).reshape(-1, copies[..., 0, 0].size)


def worded_sizes(labels: Sequence[str], sizes: Floats, prob: float | None) -> str:
    """List the terms from the largest down, with intervals if given their probability."""
    ends = np.quantile(sizes, [0.5, (1 - (prob or 0)) / 2, (1 + (prob or 0)) / 2], axis=1).T
    words = [
        f"{label} {size:.2f}" + f" ({low:.2f} to {high:.2f})" * (prob is not None)
        for label, (size, low, high) in zip(labels, ends, strict=True)
    ]
    return ", ".join(words[k] for k in np.argsort(-ends[:, 0], kind="stable"))


def objective_notes(fit: Fit[Any]) -> list[str]:
    """Give an optimiser's objective and verdict."""
    figures = fit.figures
    return [
        f"{words} {figures[name]:.2f}. {'Converged' if figures['converged_'] else 'Not converged'} "
        f"after {figures['n_iter_']} iterations."
        for name, words in _OBJECTIVES.items()
        if name in figures
    ]
