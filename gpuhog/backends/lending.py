"""Things that are slow to make and serve one thread at a time, kept for the life of the process."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Thing = TypeVar("Thing")

_idle: dict[Hashable, list[Any]] = {}


@contextmanager
def borrowed(kind: Hashable, make: Callable[[], Thing]) -> Iterator[Thing]:
    """An idle thing of that kind, or else a new one. So there are never more than were once in use together."""
    idle = _idle.setdefault((kind, os.getpid()), [])  # a forked child has neither its parent's threads nor its CUDA
    try:
        thing = idle.pop()
    except IndexError:
        thing = make()
    try:
        yield thing
    finally:
        idle.append(thing)
