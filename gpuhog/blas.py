"""Holding back the threads of NumPy's and SciPy's matrix products, which have one setting for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.Lock()
_wanted: list[int] = []
_originals: dict[str, tuple[Any, int]] = {}  # by each library's path: its controller, and its own setting


@contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """While calls on several threads overlap, the lowest limit holds. The last to end restores the setting."""
    if threads is None:
        yield
        return
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    try:
        with _lock:
            _wanted.append(threads)
            for library in libraries:
                _originals.setdefault(library.filepath, (library, library.num_threads))
            _apply()
        yield
    finally:
        with _lock:
            _wanted.remove(threads)
            _apply()


def _apply() -> None:
    for library, original in _originals.values():
        library.set_num_threads(min(_wanted, default=original))
    if not _wanted:
        _originals.clear()
