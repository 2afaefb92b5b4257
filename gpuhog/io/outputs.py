"""What is checked before a result is written: it replaces no input, nothing unasked, and has no other writer."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuhog.io.inputs import Input

_log = logging.getLogger(__name__)


def refuse_inputs(outputs: Sequence[Path], inputs: Iterable[Input]) -> None:
    """Files are compared, not names, so that no link hides an input."""
    existing = {_identity(path): path for path in outputs if path.exists()}
    for each in inputs if existing else []:
        if path := existing.get(_identity(each.source)):
            raise FileExistsError(f"{path} is an input: write somewhere else")


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (for each of millions of inputs, pathlib would take five times as long)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def refuse_existing(path: Path, remedy: str = "choose another name, or add overwrite=True") -> None:
    if path.exists():
        raise FileExistsError(f"{path} exists: {remedy}")


def make_parent(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def reserved(paths: Sequence[Path], overwrite: bool) -> Iterator[None]:
    """Before any long work, make sure that results can be written, now and when the work is done."""
    with ExitStack() as claims:
        for path in paths:
            make_parent(path)
            claims.enter_context(claimed(path))
            if not overwrite:
                refuse_existing(path)
        yield


@contextmanager
def claimed(path: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other threads and processes from claiming a file: they are refused, or `wait` for their turn.

    A thread may claim a file again. The system ends the claim of a process that dies.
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
    digest = hashlib.sha256(os.fsencode(os.path.normcase(target.name))).hexdigest()  # the name itself may be too long
    marker = target.with_name(f".gpuhog-{digest[:16]}.lock")
    lock = filelock.FileLock(marker, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise OSError(f"another job is writing to {path}: let it finish, or choose another name") from None
        _log.warning("Waiting for another job that is writing to %s.", path)
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # filelock notices if the file that it has locked is gone. On Windows it removes the file itself.
            with suppress(OSError):
                marker.unlink()
        lock.release()
