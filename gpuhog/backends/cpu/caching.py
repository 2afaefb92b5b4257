"""Compiling a kernel, or loading it from disk."""

import logging
import pickle
import threading
import types
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from gpuhog import stopping
from gpuhog.backends.cpu import cache_files
from gpuhog.backends.cpu.compiler import compile_whole, jitted
from gpuhog.backends.garbage import uncollected

log = logging.getLogger(__name__)

_in_advance = threading.Event()


@contextmanager
def in_advance() -> Iterator[None]:
    """Inside, compiling is no news, and a kernel that cannot be saved is an error."""
    _in_advance.set()
    try:
        yield
    finally:
        _in_advance.clear()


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
    options = {"nogil": not brief, "_nrt": allocates, "no_cfunc_wrapper": not for_c, "no_cpython_wrapper": for_c}
    kernel = stopping.aside(partial(_compiled, function, arguments, **options))
    return kernel if for_c else partial(_call, kernel)


def unchecked(kernel: partial[Any]) -> Callable[..., Any]:
    """For arguments that are sure to have the compiled types, since Numba takes over a microsecond to find those out.

    The kernel must return no array.
    """
    [compiled] = kernel.args[0].overloads.values()
    return compiled.entry_point


def _call(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Where Numba runs Python of its own, it reports a signal's exception as a `SystemError`."""
    try:
        return kernel(*arguments)
    except SystemError as error:
        cause: BaseException = error
        while isinstance(cause, SystemError) and cause.__cause__:
            cause = cause.__cause__
        raise cause from None


@global_compiler_lock
@uncollected()
def _compiled(function: Callable[..., Any], arguments: tuple[Any, ...], **options: bool) -> Any:
    named = types.FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = name = cache_files.name_of(function, arguments, options)  # so its symbols are unique too
    kernel = jitted(named, **options)
    with suppress(Exception):  # the file is missing or damaged, or Numba's private methods have changed
        kernel.add_overload(_load(name, kernel.targetctx))
    if not kernel.overloads:
        if not _in_advance.is_set():
            _announce_compiling()
        try:
            compile_whole(kernel, arguments)
        except Exception:  # if Numba's private methods have changed, its own way only takes longer
            kernel.compile(arguments)  # a fault of the kernel's own is raised here
        try:
            _save(name, kernel.overloads[arguments])
        except Exception as error:
            if _in_advance.is_set():
                raise
            _announce_no_cache(f"{type(error).__name__}: {error}".partition(" '")[0])
    kernel.disable_compile()
    return kernel


def _load(name: str, context: Any) -> CompileResult:
    """Without importing all that Numba needs to compile, as its own cache would."""
    parts = pickle.loads(zlib.decompress(cache_files.path_of(name).read_bytes()))
    rtsys.initialize(context)
    return CompileResult._rebuild(context, *parts, referenced_envs=())  # noqa: SLF001


def _save(name: str, compiled: CompileResult) -> None:
    """The helpers' environments are left out. Only Python objects need them, and loading them would import much."""
    *parts, _ = compiled._reduce()  # noqa: SLF001
    cache_files.write(cache_files.path_of(name), zlib.compress(serialize.dumps(parts), 1))  # which adds a checksum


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
