"""The result of backward elimination."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from leapnet._additive.priors import FIXED
from leapnet._data.messages import listing
from leapnet._results.summary import Summary
from leapnet._survival.fitting.elimination import Step, aic
from leapnet._survival.problem import SurvivalProblem
from leapnet._typing import Integers


class EliminationPath(Sequence[Any]):
    """The models met on dropping inputs one at a time, until none is left to drop.

    ``path[k]`` is the fitted estimator after ``k`` drops. Each takes the same ``X`` as the full
    model, and has coefficients of zero for the inputs that it lacks.

    Attributes
    ----------
    dropped : tuple of str
        The inputs in the order in which they were dropped.
    support : ndarray
        For each drop, the log Bayes factor or half the fall in AIC; positive favours the drop.
    n_dropped : int
        The number of drops before the first that the data do not favour.
    inputs : tuple of str
        The inputs of the selected model, those that had to be kept and then the most useful.
    selected : SurvivalNetwork
        The selected model, ``path[n_dropped]``.
    redundant : tuple of str
        Constant or aliased inputs, left out before the first step.
    """

    def __init__(
        self,
        steps: list[Step],
        build: Callable[[Step], Any],
        redundant: tuple[str, ...],
        kept: tuple[str, ...] = (),
    ) -> None:
        self._steps, self._build, self.redundant = steps, build, redundant
        self.dropped = tuple(str(step.drop) for step in steps[:-1])
        self.support = np.array([step.support for step in steps[:-1]])
        self.n_dropped = next(k for k, step in enumerate(steps) if not step.support >= 0)
        self._kept = kept
        self.inputs = kept + self.dropped[self.n_dropped :][::-1]
        self.selected = self[self.n_dropped]

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        return self._build(self._steps[index])

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self) -> Summary:
        """Return the path as a table, with a row for each model."""
        fits = [step.estimate.figures for step in self._steps]
        columns: dict[str, Any] = {"n_inputs": len(self._kept) + np.arange(len(fits))[::-1]}
        if self._steps[0].model.prior is None:
            log_likelihoods = [fit["log_likelihood_"] for fit in fits]
            columns["log_likelihood"] = log_likelihoods
            columns["lr_statistic"] = -2 * np.diff(log_likelihoods, prepend=np.nan)
            columns["aic"] = [aic(step.model, step.estimate) for step in self._steps]
        else:
            columns["log_bayes_factor"] = np.append(np.nan, self.support)
            columns["log_evidence"] = [fit.get("elbo_", fit.get("log_evidence_")) for fit in fits]
        columns["selected"] = ["*" * (k == self.n_dropped) for k in range(len(fits))]
        notes = [f"The selected model keeps {len(self.inputs)} of {columns['n_inputs'][0]} inputs."]
        if self._kept:
            notes.append(f"Never dropped: {listing(self._kept, 12)}.")
        if self.redundant:
            notes.append(f"Left out as constant or aliased: {listing(self.redundant, 12)}.")
        return Summary("Backward elimination", ["(none)", *self.dropped], columns, notes, "dropped")


class Candidates(NamedTuple):
    """What elimination may drop, the terms that each one contains, and those that must stay."""

    groups: dict[str, Integers]
    needs: dict[str, set[str]]
    kept: tuple[str, ...]


def candidates(problem: SurvivalProblem, usable: Integers, keep: Any) -> Candidates:
    """Sort the linear terms. One stays with a term that contains it, or with a prior of its own."""
    source, design = np.array(problem.design.linear.source, dtype=object), problem.design
    given = [] if keep is None else [keep] if np.isscalar(keep) else keep
    names = [f"x{k}" if isinstance(k, Integral) and str(k) not in source else str(k) for k in given]
    if unknown := [name for name in names if name not in source]:
        known = listing(dict.fromkeys(source), 12)
        raise ValueError(f"keep names {listing(unknown)}, but the inputs are {known}.")
    usable, kept, terms = usable[usable < len(source)], set(names), problem.model.terms
    columns = {term.label: set(term.variables) for term in design.linear.terms}
    needs = {
        a: {b for b in columns if columns[b] < own} for a, own in columns.items() if len(own) > 1
    }
    curved = {column for term in design.flexible for column in term.variables}
    kept |= {label for label, own in columns.items() if len(own) == 1 and own <= curved}
    kept |= set(source[terms.nodes == FIXED])
    kept |= {other for name in kept for other in needs.get(name, ())}
    labels = dict.fromkeys(source[usable])
    groups = {name: usable[source[usable] == name] for name in labels if name not in kept}
    return Candidates(groups, needs, tuple(name for name in labels if name in kept))
