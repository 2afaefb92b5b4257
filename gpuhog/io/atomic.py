"""Writing a file so that a failure never damages an earlier one."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from gpuhog import stopping
from gpuhog.io import claims


def write_bytes(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


@contextmanager
def writing(path: Path, renaming: AbstractContextManager[object] | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. It does so inside `renaming`."""
    target = path.resolve()  # a link is written through, not replaced
    unfinished = claims.unfinished(target)
    with claims.claimed(path, wait=True):
        try:
            with unfinished.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                unfinished.chmod(target.stat().st_mode)
            with renaming or nullcontext():
                _replace(unfinished, target)
        except OSError as error:
            if error.filename not in (None, str(unfinished)) or error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            unfinished.unlink(missing_ok=True)


def _replace(unfinished: Path, target: Path) -> None:
    """Windows does not replace or remove a file that is open, but renames one if its readers allow that.

    So there the earlier version moves to a hidden folder. It stays until a later writer finds it closed.
    """
    retired = unfinished.with_suffix(".old")
    try:
        unfinished.replace(target)
    except PermissionError:
        if not target.is_file():
            raise
        with stopping.held():
            _exchange(unfinished, target, retired / uuid.uuid4().hex)
    finally:
        if target.exists():  # or the folder might hold the only version
            shutil.rmtree(retired, ignore_errors=True)


def _exchange(unfinished: Path, target: Path, aside: Path) -> None:
    aside.parent.mkdir(exist_ok=True)
    try:
        target.rename(aside)
    except PermissionError as error:
        remedy = "close any program that has it open, or choose another name"
        raise PermissionError(f"{target} cannot be replaced ({error.strerror}): {remedy}") from error
    try:
        unfinished.rename(target)
    except OSError:
        aside.rename(target)
        raise
    aside.chmod(stat.S_IREAD | stat.S_IWRITE)  # Windows removes no file that is read-only
