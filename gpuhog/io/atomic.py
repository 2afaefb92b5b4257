"""Writing a file so that a failure never damages an earlier one."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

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
                unfinished.replace(target)
        except OSError as error:
            if error.filename not in (None, str(unfinished)) or error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            unfinished.unlink(missing_ok=True)
