"""One writer at a time for each file, and the hidden files beside it that this takes."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuhog import stopping

_log = logging.getLogger(__name__)


def unfinished(target: Path) -> Path:
    """Where the holder of the claim on a file writes its next version."""
    digest = hashlib.sha256(os.fsencode(os.path.normcase(target.name))).hexdigest()  # the name itself may be too long
    return target.with_name(f".gpuhog-{digest[:16]}.part")


@contextmanager
def claimed(path: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other threads and processes from claiming a file: they are refused, or `wait` for their turn.

    A thread may claim a file again. The system ends the claim of a process that dies, and the next claim removes what
    that left behind.
    """
    import filelock

    target = path.resolve()
    if target.exists() and not target.is_file():  # a device or a pipe, which holds nothing to lose
        yield
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: its folder does not exist")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"{path} cannot be written: choose another folder")
    marker = unfinished(target).with_suffix(".lock")
    lock = filelock.FileLock(marker, is_singleton=True)
    earlier_claims = lock.lock_counter  # of this thread

    def acquire() -> None:
        try:
            with stopping.held():  # or Ctrl-C could leave the marker behind
                lock.acquire(blocking=False)
        except filelock.Timeout:
            if not wait:
                raise OSError(f"another job is writing to {path}: let it finish, or choose another name") from None
            _log.warning("Waiting for another job that is writing to %s.", path)
            lock.acquire()

    def release() -> None:
        if not earlier_claims:
            # filelock notices if the file that it has locked is gone. On Windows it removes the file itself.
            with suppress(OSError):
                marker.unlink()
        lock.release()

    with stopping.on_signals():
        try:
            acquire()
            if not earlier_claims:
                unfinished(target).unlink(missing_ok=True)
            yield
        finally:
            with stopping.held():
                if lock.lock_counter > earlier_claims:
                    release()
