"""What is checked before a result is written: it replaces no input, nothing unasked, and has no other writer."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuhog.io.claims import claimed
from gpuhog.io.inputs import Input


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
