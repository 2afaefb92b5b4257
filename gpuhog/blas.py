"""Holding back the threads of NumPy's and SciPy's matrix products, which have one setting for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_owner = threading.RLock()


@contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """Only one thread at a time sets a limit. A second would take the first one's for the setting to restore."""
    if threads is None or not _owner.acquire(blocking=False):
        yield
        return
    try:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(threads, "blas"):
            yield
    finally:
        _owner.release()
