"""Progress and summaries, on standard error."""

import sys
import threading
import time
from typing import Any

import click
from tqdm import tqdm

from gpuhog.cli.messages import with_flags

SOME_FAILED = 3
"""The exit status of a job that finished, but not with every input."""

_LINE_SECONDS = 30

# On macOS, and from Python 3.14, tqdm's own lock starts a process, which warns of a leak if a signal ends this one.
tqdm.set_lock(threading.RLock())


class Bars:
    """A `progress=` callback. It draws a bar for each step on a terminal, and writes a line now and then to a log."""

    def __init__(self, announce: bool = False) -> None:
        self._announce, self._step, self._said = announce, "", time.monotonic()
        self._bar: Any = None
        self.images = 0

    def __call__(self, step: str, done: int, total: int) -> None:
        if step != self._step:
            self.close()
            self._step, self._bar = (
                step,
                tqdm(desc=step, total=total, initial=done, leave=False, disable=None, miniters=0),
            )
            if self._announce and self._bar.disable:
                click.echo(f"{step}...", err=True)
        if not self._bar.disable:
            if done < self._bar.n:  # the step has begun again
                self._bar.reset(total)
            if self.images and (elapsed := self._bar.format_dict["elapsed"]):
                self._bar.set_postfix_str(f"{self.images / elapsed:,.1f} images/s", refresh=False)
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._said > _LINE_SECONDS:
            self._said = time.monotonic()
            click.echo(f"{step}: {done:,} of {total:,}", err=True)

    def record(self, record: dict[str, Any]) -> None:
        """Count an image, or report why it failed."""
        self.images += "error" not in record
        if "error" in record:
            tqdm.write(f"{click.format_filename(record['source'])!r}: {with_flags(record['error'])}", sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> "Bars":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
