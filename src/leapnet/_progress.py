"""Progress with an estimated finish: a bar for people, occasional plain lines for logs."""

import sys
import time
import warnings
from collections import deque
from datetime import datetime, timedelta
from typing import Any, Self

from leapnet._threads import in_joblib_worker

# With progress="auto", a run shorter than this shows nothing.
_BAR_DELAY = 1.0
_LINE_DELAY = 30.0
# The gap between lines doubles, so that a weekend's run does not flood its log.
_FIRST_GAP = 10.0
_LONGEST_GAP = 600.0
# The estimate follows the pace of this many reports.
_RECENT_REPORTS = 100


class Progress:
    """A context that reports the steps done out of ``total`` on standard error.

    ``total`` may be revised on the way.
    """

    def __init__(
        self,
        setting: bool | str,
        total: int,
        done: int = 0,
        *,
        unit: str = "sweep",
    ) -> None:
        auto = isinstance(setting, str)
        self._enabled = sys.stderr is not None and (not in_joblib_worker() if auto else setting)
        self._as_bar = self._enabled and (_in_notebook() or _in_terminal())
        self.total, self._first, self._done = total, done, done
        self._recent: deque[tuple[float, int]] = deque(maxlen=_RECENT_REPORTS)
        self._unit, self._stage = unit, ""
        self._left: float | None = None
        self._hedge = ""
        self._start = time.monotonic()
        self._due = (_BAR_DELAY if self._as_bar else _LINE_DELAY) if auto else 0.0
        self._gap = max(_FIRST_GAP, self._due)
        self._bar: Any = None
        self._last_line: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._last_line not in (None, self._done):
            self._write_line(f"took {timedelta(seconds=round(self._elapsed()))}")

    def update(self, done: int, stage: str, left: float | None = None, hedge: str = "") -> None:
        """Report that ``done`` steps are done in all, and name the present stage.

        ``left`` is the seconds to come, if the caller knows better than the recent pace, and
        ``hedge`` a word or two to put before them.
        """
        self._done, self._stage, self._left, self._hedge = done, stage, left, hedge
        self._recent.append((self._elapsed(), done))
        if not self._enabled or self._elapsed() < self._due:
            return
        if not self._as_bar:
            self._write_line(self._estimate())
            self._due = self._elapsed() + self._gap
            self._gap = min(2 * self._gap, _LONGEST_GAP)
            return
        if self._bar is None:
            self._bar = self._open_bar()
        self._bar.set_description_str(stage, refresh=False)
        self._bar.set_postfix_str(self._estimate(), refresh=False)
        self._bar.n, self._bar.total = done, self.total
        self._bar.refresh()

    def finish(self) -> None:
        """Report that the steps done so far are all that there will be."""
        self.total = max(self._done, 1)
        if self._bar is not None:
            self.update(self._done, self._stage)

    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _estimate(self) -> str:
        elapsed = self._elapsed()
        if self._done >= self.total and not self._left:
            return f"took {timedelta(seconds=round(elapsed))}"
        # The time before the first report includes starting workers, so it is a last resort.
        since, first = self._recent[0] if len(self._recent) > 1 else (0.0, self._first)
        left = (elapsed - since) * (self.total - self._done) / max(self._done - first, 1)
        left = left if self._left is None else self._left
        if left > 365 * 86_400:
            return "over a year left"
        remaining = timedelta(seconds=round(left))
        clock = "%H:%M:%S" if left < 43_200 else "%a %d %b %H:%M"
        left_over = f"{self._hedge} {remaining} left".lstrip()
        return f"{left_over}, ends about {datetime.now() + remaining:{clock}}"

    def _write_line(self, timing: str) -> None:
        self._last_line = self._done
        count = f"{self._done:,} of {self.total:,} {self._unit}s"
        line = f"leapnet: {self._stage}, {count} ({self._done / self.total:.0%}), {timing}"
        try:
            print(line, file=sys.stderr, flush=True)
        except (OSError, ValueError):
            self._enabled = False  # A closed or full log is no reason to lose a run.

    def _open_bar(self) -> Any:
        with warnings.catch_warnings():
            # Without ipywidgets tqdm warns, and then draws a text bar that works well.
            warnings.simplefilter("ignore")
            from tqdm.auto import tqdm
        layout = "{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} {unit}s{postfix}"
        return tqdm(
            total=self.total,
            initial=self._done,
            desc=self._stage,
            unit=self._unit,
            bar_format=layout,
            dynamic_ncols=True,
        )


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))


def _in_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False
