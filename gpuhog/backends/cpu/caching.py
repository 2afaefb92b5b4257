"""Compiling a kernel, or loading it from disk."""

import hashlib
import logging
import types
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

from gpuhog import stopping

log = logging.getLogger(__name__)


@cache
def compile_kernel(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    *,
    brief: bool = False,
    allocates: bool = True,
    for_c: bool = False,
) -> Any:
    """A `brief` one keeps the GIL, since getting it back would take longer than the work.

    One that never `allocates` need not count references. One `for_c` is called through its address, and not by Python.
    """
    options = {"nogil": not brief, "_nrt": allocates, "no_cfunc_wrapper": not for_c}
    kernel = stopping.aside(partial(_compiled, function, arguments, **options))
    return kernel if for_c else partial(_call, kernel)


def _call(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Numba runs Python to hand back an array, and reports a signal's exception there as a `SystemError`."""
    try:
        return kernel(*arguments)
    except SystemError as error:
        cause: BaseException = error
        while isinstance(cause, SystemError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def _compiled(function: Callable[..., Any], arguments: tuple[Any, ...], **options: bool) -> Any:
    # The name is that of the cache's files. Numba watches only the entry point's source, and fails on an index whose
    # types have since been renamed.
    named = types.FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{_sources_hash()}"
    jit = numba.njit(error_model="numpy", **options)
    try:
        kernel = jit(named)
        kernel._cache = _quick_cache()(named)  # noqa: SLF001
        kernel.compile(arguments)
    except Exception as error:  # the cache leans on Numba's private classes, and on a folder that can be written
        kernel = jit(named)
        kernel.compile(arguments)  # a fault of the kernel's own is raised here
        _announce_no_cache(f"{type(error).__name__}: {error}".partition(" '")[0])
    kernel.disable_compile()
    return kernel


@cache
def _quick_cache() -> type:
    """Loads a kernel without first importing all that Numba needs to compile one: a third of one photo's time."""
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    class QuickCache(FunctionCache):
        def load_overload(self, signature: Any, context: Any) -> Any:
            rtsys.initialize(context)
            loaded = None
            with self._guard_against_spurious_io_errors():
                loaded = self._load_overload(signature, context)
            if loaded is None:
                _announce_compiling()
            return loaded

    return QuickCache


@cache
def _sources_hash() -> str:
    """Of the back ends and the geometry, whose constants are compiled in too."""
    backends = Path(__file__).parents[1]
    folders = backends / "cpu", backends / "common", backends / "reference", backends.parent / "geometry"
    files = sorted([*backends.glob("*.py"), *(file for folder in folders for file in folder.rglob("*.py"))])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@cache
def _announce_compiling() -> None:
    log.warning("Compiling kernels for this kind of call, which takes some seconds. Later runs load them from disk.")


@cache
def _announce_no_cache(cause: str) -> None:
    log.warning(
        "gpuhog must compile its kernels in every run (%s): set NUMBA_CACHE_DIR to a folder that it can write or, if "
        "it has one, update gpuhog for this Numba.",
        cause,
    )
