"""The result of backward elimination."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from leapnet._data.messages import listing
from leapnet._results.summary import Summary
from leapnet._survival.elimination import Step, aic


class EliminationPath(Sequence[Any]):
    """The models met on dropping inputs one at a time, from all inputs down to none.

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
        The inputs of the selected model, the most useful first.
    selected : SurvivalNetwork
        The selected model, ``path[n_dropped]``.
    redundant : tuple of str
        Constant or aliased inputs, left out before the first step.
    """

    def __init__(
        self, steps: list[Step], build: Callable[[Step], Any], redundant: tuple[str, ...]
    ) -> None:
        self._steps, self._build, self.redundant = steps, build, redundant
        self.dropped = tuple(str(step.drop) for step in steps[:-1])
        self.support = np.array([step.support for step in steps[:-1]])
        self.n_dropped = next(k for k, step in enumerate(steps) if not step.support >= 0)
        self.inputs = self.dropped[self.n_dropped :][::-1]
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
        columns: dict[str, Any] = {"n_inputs": np.arange(len(fits))[::-1]}
        if self._steps[0].model.prior is None:
            log_likelihoods = [fit["log_likelihood_"] for fit in fits]
            columns["log_likelihood"] = log_likelihoods
            columns["lr_statistic"] = -2 * np.diff(log_likelihoods, prepend=np.nan)
            columns["aic"] = [aic(step.model, step.estimate) for step in self._steps]
        else:
            columns["log_bayes_factor"] = np.append(np.nan, self.support)
            columns["log_evidence"] = [fit.get("elbo_", fit.get("log_evidence_")) for fit in fits]
        columns["selected"] = ["*" * (k == self.n_dropped) for k in range(len(fits))]
        notes = [f"The selected model keeps {len(self.inputs)} of {len(self.dropped)} inputs."]
        if self.redundant:
            notes.append(f"Left out as constant or aliased: {listing(self.redundant, 12)}.")
        return Summary("Backward elimination", ["(none)", *self.dropped], columns, notes, "dropped")
