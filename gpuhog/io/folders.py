"""The files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

_HIDDEN_BY_WINDOWS = ("$recycle.bin", "system volume information")
"""At the top of each drive. They go by name, so that a disk gives the same files on every system."""


def walk(folder: str, _above: tuple[Path, ...] = ()) -> Iterator[tuple[str, bool]]:
    """Each path at any depth, by name, without hidden ones, and whether it is a folder that cannot be listed."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder, True
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _HIDDEN_BY_WINDOWS:
            continue
        # Only a link costs a system call, and `isdir` raises for no link, however broken.
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            trail, target = (*_above, Path(folder).resolve()), Path(entry).resolve()
            if not any(each.is_relative_to(target) for each in trail):  # a link back would never end
                yield from walk(entry.path, trail)
        else:
            yield entry.path, False
