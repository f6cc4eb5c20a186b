"""Progress with an estimated finish: a bar for people, occasional plain lines for logs."""

import sys
import time
import warnings
from contextlib import suppress
from typing import Any, Self

from tqdm import tqdm

from leapnet._threads import in_joblib_worker

# With progress="auto", a run shorter than this shows nothing.
_BAR_DELAY, _LINE_DELAY = 1.0, 30.0
# The gap between lines doubles, so that a weekend's run does not flood its log.
_FIRST_GAP, _LONGEST_GAP = 10.0, 600.0
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} {unit}s{postfix}"
_ESTIMATE = "{remaining} left, ends about {eta:%d %b %H:%M:%S}"


class Progress:
    """A context that reports the steps done out of ``total`` on standard error.

    ``total`` may be revised on the way.
    """

    def __init__(
        self, setting: bool | str, total: int, done: int = 0, *, unit: str = "sweep"
    ) -> None:
        auto = isinstance(setting, str)
        self._enabled = sys.stderr is not None and (not in_joblib_worker() if auto else setting)
        self.total, self._first, self._done = total, done, done
        self._unit, self._stage = unit, ""
        self._start = time.monotonic()
        self._delay, self._line_due = (_BAR_DELAY, _LINE_DELAY) if auto else (0.0, 0.0)
        self._gap = max(_FIRST_GAP, self._line_due)
        self._bar: Any = None
        self._last_line: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError, ValueError):
            if self._bar is not None:
                self._bar.close()
            if self._last_line not in (None, self._done):
                self._write_line(f"took {tqdm.format_interval(time.monotonic() - self._start)}")

    def update(self, done: int, stage: str, left: float | None = None, hedge: str = "") -> None:
        """Report that ``done`` steps are done in all, and name the present stage.

        ``left`` is the seconds to come, if the caller knows better than the pace so far, and
        ``hedge`` a word or two to put before them.
        """
        self._done, self._stage, elapsed = done, stage, time.monotonic() - self._start
        if not self._enabled or elapsed < self._delay:
            return
        is_over = done >= self.total and not left
        layout = "took {elapsed}" if is_over else f"{hedge} {_ESTIMATE}".lstrip()
        # To tqdm, seconds that are known are one more step at that pace.
        total, rate = (self.total, None) if left is None else (done + 1, 1 / max(left, 1e-9))
        timing = tqdm.format_meter(
            done, total, elapsed, rate=rate, bar_format=layout, initial=self._first
        )
        with suppress(OSError, ValueError):  # A closed or full log is no reason to lose a run.
            if self._bar is None:
                self._bar = self._open_bar()
            if not self._bar.disable:
                self._bar.n, self._bar.total = done, self.total
                self._bar.set_description_str(stage, refresh=False)
                self._bar.set_postfix_str(timing)
            elif elapsed >= self._line_due:
                self._line_due, self._gap = elapsed + self._gap, min(2 * self._gap, _LONGEST_GAP)
                self._write_line(timing)

    def finish(self) -> None:
        """Report that the steps done so far are all that there will be."""
        self.total = max(self._done, 1)
        if self._bar is not None and not self._bar.disable:
            self.update(self._done, self._stage)

    def _write_line(self, timing: str) -> None:
        self._last_line = self._done
        count = f"{self._done:,} of {self.total:,} {self._unit}s ({self._done / self.total:.0%})"
        print(f"leapnet: {self._stage}, {count}, {timing}", file=sys.stderr, flush=True)

    def _open_bar(self) -> Any:
        """Return a bar, which tqdm disables unless it is in a terminal or a notebook's widget."""
        with warnings.catch_warnings(action="ignore"):  # It warns of a notebook without widgets.
            from tqdm import auto
        return auto.tqdm(
            desc=self._stage,
            total=self.total,
            initial=self._done,
            unit=self._unit,
            bar_format=_BAR,
            dynamic_ncols=True,
            disable=None,
        )
