"""When the training rows were observed: all that predictions need to know of them."""

from typing import NamedTuple

import numpy as np

from leapnet._data.moments import weighted_quantiles
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._typing import Floats, Integers

_PARTS = 20


class FollowUp(NamedTuple):
    """Each stratum's first entry, the last time, and the times by which 5%, 10%, ... had events."""

    first_entries: Floats
    last_time: float
    event_times: Floats

    @classmethod
    def of(cls, outcome: SurvivalOutcome, stratum: Integers, n_strata: int) -> "FollowUp":
        """Sum up some rows."""
        first = np.full(n_strata, 0.0 if outcome.entry is None else np.inf)
        if outcome.entry is not None:
            np.minimum.at(first, stratum, outcome.entry)
        last, upper = outcome.exit.max(), outcome.upper
        last = last if upper is None else upper[np.isfinite(upper)].max(initial=last)
        exact = outcome.at_midpoints()
        shares = np.arange(1, _PARTS) / _PARTS
        times = weighted_quantiles(exact.exit[exact.event], exact.weight[exact.event], shares)
        return cls(first, float(last), times)

    def event_quantiles(self, shares: list[float]) -> Floats:
        """Return the distinct times by which these shares of the events had happened."""
        return np.unique(self.event_times[[round(share * _PARTS) - 1 for share in shares]])

    def grid(self) -> Floats:
        """Return times that resolve a curve: even steps, and more where events are dense."""
        shares = np.linspace(0, 1, 41)
        knots = np.concatenate([[self.first_entries.min()], self.event_times, [self.last_time]])
        dense = np.interp(shares, np.linspace(0, 1, len(knots)), knots)
        return np.union1d(np.linspace(knots[0], knots[-1], len(shares)), dense)
