"""Compiling a kernel, or loading it from disk."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)


class _KernelCache(FunctionCache):
    """Loads a kernel without first importing all that Numba needs to compile one: a third of one photo's time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        loaded = None
        with self._guard_against_spurious_io_errors():
            loaded = self._load_overload(signature, context)
        if loaded is None:
            _announce_compiling()
        return loaded


def compile_kernel(function: Callable[..., Any], arguments: tuple[Any, ...], brief: bool = False) -> Any:
    """A `brief` one keeps the GIL, since getting it back would take longer than the work."""
    # This names the cache's files. Numba watches only the entry point's source, and fails on an index whose types
    # have since been renamed.
    function.__qualname__ = f"{function.__name__}_{_sources_hash()}"
    kernel = numba.njit(nogil=not brief, no_cfunc_wrapper=True, error_model="numpy")(function)
    try:
        kernel._cache = _KernelCache(function)
    except RuntimeError:
        log.warning("gpuhog must compile its kernels in every run: set NUMBA_CACHE_DIR to a folder that it can write.")
    kernel.compile(arguments)
    kernel.disable_compile()
    return kernel


@cache
def _sources_hash() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@cache
def _announce_compiling() -> None:
    log.warning("Compiling gpuhog's kernels for this processor. That takes about 10 seconds, only this once.")
