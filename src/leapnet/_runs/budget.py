"""A call's time: the pace of its sweeps, the warm-up's share, and when to stop."""

import math
import time

from leapnet._contracts import Settings

# Of the time that the set-up leaves.
_WARMUP_SHARE = 0.5
# A warm-up may fall behind by this share before it is hurried, since clocks are noisy.
_SLACK = 0.1
# A warm-up with fewer sweeps tunes nothing, and it is better left unfinished.
_FEWEST_WARMUP_SWEEPS = 20
# A sweep may overrun the limit by these seconds, or by this share of it, before it is abandoned.
_GRACE_SECONDS, _GRACE_SHARE = 1.0, 0.05
# After the first share of the time the diagnostics are timed; they get at most the second.
_RESERVE_AFTER, _LARGEST_RESERVE = 0.6, 0.3
# The pace is measured afresh in each of this many parts of the warm-up.
_PACE_PARTS = 10


class Budget:
    """The clock of one call of ``fit`` or ``extend``.

    Attributes
    ----------
    deadline, cutoff : float
        When the chains should stop, and when a sweep is abandoned; both by ``time.monotonic``.
    sweep_seconds : float
        What a sweep of all the chains has lately cost; 0 before the first.
    """

    def __init__(self, settings: Settings) -> None:
        self._started, self._seconds = settings.started, settings.max_time or math.inf
        self.deadline = self.after(1)
        self.cutoff = self.deadline + max(_GRACE_SECONDS, _GRACE_SHARE * self._seconds)
        self.sweep_seconds, self._has_reserve = 0.0, False
        self._part: int | None = None
        self._spent, self._n_sweeps = 0.0, 0

    def after(self, share: float) -> float:
        """Return the time at which a share of the budget has passed."""
        return self._started + share * self._seconds

    def left(self) -> float:
        """Return the seconds until the deadline."""
        return max(self.deadline - time.monotonic(), 0.0)

    def affordable(self) -> float:
        """Return the sweeps that would end nearest to the deadline, but for rounding down."""
        return self.left() / max(self.sweep_seconds, 1e-9) + 0.5

    def count(self, first: int, last: int, n_warmup: int, seconds: float) -> None:
        """Take in a round from one iteration to another."""
        part = _PACE_PARTS if first >= n_warmup else _PACE_PARTS * first // n_warmup
        if part != self._part:
            self._spent, self._n_sweeps = 0.0, 0
        # The first round includes starting the workers, so the second one replaces it.
        self._part = part if self.sweep_seconds else None
        self._spent, self._n_sweeps = self._spent + seconds, self._n_sweeps + last - first
        self.sweep_seconds = self._spent / max(self._n_sweeps, 1)

    def wants_reserve(self) -> bool:
        """Say whether it is time to call :meth:`reserve`."""
        return (
            not self._has_reserve and self.after(_RESERVE_AFTER) < time.monotonic() < self.deadline
        )

    def reserve(self, seconds: float) -> None:
        """Keep back time for what follows the chains."""
        self.deadline -= min(seconds, _LARGEST_RESERVE * self._seconds)
        self._has_reserve = True


class WarmupPacer:
    """Keeps a warm-up within its share of the time, by skipping sweeps all along it.

    Nothing is skipped at a pace at which the whole run would fit. Otherwise each part of the
    schedule that is left gets at most its share of the time, whatever its sweeps cost.

    Attributes
    ----------
    end : float
        The time by which the warm-up will be over; infinite until it has had to hurry.
    """

    def __init__(self, first: int, n_warmup: int, n_sweeps: int, seconds: float) -> None:
        """Chains go from ``first`` through ``n_warmup`` to ``n_sweeps``, within ``seconds``."""
        self._n_warmup, self._length = n_warmup, max(n_warmup - first, 1)
        self._since, self._first, self._seconds = time.monotonic(), first, seconds
        self._allowed = seconds * max(_WARMUP_SHARE, self._length / (n_sweeps - first))
        self.end = math.inf

    def next_sweep(self, iteration: int, n_just_done: int) -> int:
        """Return the sweep with which to go on, after a round that ended at ``iteration``."""
        now, n_left = time.monotonic(), self._n_warmup - iteration
        if n_left <= 1:  # The last sweep settles the step sizes.
            return iteration
        if self.end == math.inf:
            if now - self._since > self._allowed * (1 - n_left / self._length + _SLACK):
                own = now + _WARMUP_SHARE * self._seconds * n_left / self._length
                self.end = min(own, self._since + self._allowed)
                self._since, self._first = now, iteration
            return iteration
        share = (now - self._since) / (self.end - self._since) if now < self.end else 1.0
        due = self._first + int(share * (self._n_warmup - self._first))
        most = n_just_done * (self._length // _FEWEST_WARMUP_SWEEPS - 1)
        return max(iteration, min(due, iteration + most, self._n_warmup - 1))
