"""Estimating how long the rest of a training will take, from the time and the share of the work so far."""

import logging
import math
import time

from gpuhog.streaming import Progress

log = logging.getLogger(__name__)

_SPANS = {
    "hard negatives, round 2": (0, 4),
    "hard negatives, round 3": (6, 10),
    "second stage, search": (25, 66),
    "fitting the second stage": (70, 100),
}
"""Where the long steps usually begin and end, in hundredths of a run that fits a network. The clock starts with
the first of them, since the steps before it may compile kernels."""

_WITHOUT_A_NETWORK = 25
_SECONDS_BETWEEN_LINES = 20


class TimeLeft:
    """A `progress` function. It passes its calls on to another, and logs the estimate now and then."""

    def __init__(self, progress: Progress, runs: list[float], network: bool) -> None:
        """`runs` has the relative length of each run through the steps."""
        self._progress, self._runs, self._finished = progress, runs, 0
        self._run_end = 100 if network else _WITHOUT_A_NETWORK
        self._began = self._said = math.nan

    def finish_run(self) -> None:
        self._finished += 1

    def __call__(self, step: str, done: int, total: int) -> None:
        self._progress(step, done, total)
        now = time.monotonic()
        if step in _SPANS and math.isnan(self._began):
            self._began = self._said = now
        if step not in _SPANS or not done or now - self._said < _SECONDS_BETWEEN_LINES:
            return
        start, end = _SPANS[step]
        share_of_run = (start + (end - start) * done / total) / self._run_end
        work = sum(self._runs[: self._finished]) + share_of_run * self._runs[self._finished]
        seconds = (now - self._began) * (sum(self._runs) / work - 1)
        log.info(
            "Time left: about %s.", f"{seconds / 60:.0f} min" if seconds > 90 else f"{round(seconds + 5, -1):.0f} s"
        )
        self._said = now
