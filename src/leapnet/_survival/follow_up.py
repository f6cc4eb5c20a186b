"""When the training rows were observed: all that predictions need to know of them."""

from typing import Any, NamedTuple

import numpy as np

from leapnet._additive.rows import Rows
from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._typing import Floats

_PARTS = 20


class FollowUp(NamedTuple):
    """What the rows say of time.

    Attributes
    ----------
    first_entries, ends : (strata,) float
        Each stratum's first and last time.
    event_times : (19,) float
        The times by which 5%, 10%, ... of the events had happened.
    inputs_change : bool
        Whether some subjects' inputs differ between their rows.
    """

    first_entries: Floats
    ends: Floats
    event_times: Floats
    inputs_change: bool

    @classmethod
    def of(cls, outcome: SurvivalOutcome, rows: Rows, n_strata: int) -> "FollowUp":
        """Sum up some rows."""
        first, ends = (
            np.full(n_strata, 0.0 if outcome.entry is None else np.inf),
            np.zeros(n_strata),
        )
        if outcome.entry is not None:
            np.minimum.at(first, rows.stratum_codes, outcome.entry)
        last = outcome.exit
        if outcome.upper is not None:
            last = np.where(outcome.bracketed, outcome.upper, last)
        np.maximum.at(ends, rows.stratum_codes, last)
        exact = outcome.at_midpoints()
        shares = np.arange(1, _PARTS) / _PARTS
        times = weighted_quantiles(exact.exit[exact.event], exact.weight[exact.event], shares)
        has_spells = outcome.subject is not None and outcome.entry is not None
        return cls(first, ends, times, has_spells and differ_within(rows, outcome.subject))

    @property
    def last_time(self) -> float:
        """The end of all follow-up."""
        return float(self.ends.max())

    def event_quantiles(self, shares: list[float]) -> Floats:
        """Return the distinct times by which these shares of the events had happened."""
        return np.unique(self.event_times[[round(share * _PARTS) - 1 for share in shares]])

    def grid(self) -> Floats:
        """Return times that resolve a curve: even steps, and more where events are dense."""
        shares = np.linspace(0, 1, 41)
        knots = np.concatenate([[self.first_entries.min()], self.event_times, [self.last_time]])
        dense = np.interp(shares, np.linspace(0, 1, len(knots)), knots)
        return np.union1d(np.linspace(knots[0], knots[-1], len(shares)), dense)


def differ_within(rows: Rows, subject: Any) -> bool:
    """Tell whether any subject's rows have different inputs."""
    _, firsts, which = np.unique(subject, return_index=True, return_inverse=True)
    # BLAS may round equal rows' products differently, as in a network term.
    return bool((np.abs(rows.inputs - rows.inputs[firsts[which]]) > 1e-9).any())
