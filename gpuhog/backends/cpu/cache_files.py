"""Where a compiled kernel is kept, and under what name.

Each kernel is one file, whose name has a hash of all that its code depends on. No path, time or model of x86 processor
is among that, so a copy of the folder serves on another machine. It has no index, so processes can fill it together.
"""

import hashlib
import importlib.machinery
import os
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import codegen
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

_CPU = Path(__file__).parent

DESCRIPTORS = "dalal_triggs", "felzenszwalb", "skimage"
"""Packages whose code only those kernels use that lie in them, or that take one of their named tuples."""

_UNUSED_FEATURES = (
    *("aes", "kl", "pclmul", "sha", "sm3", "sm4", "vaes", "vpclmulqdq", "widekl"),
    *("amx", "cl", "enqcmd", "hle", "movdir", "mwaitx", "rtm", "serialize", "tsxldtrk", "waitpkg", "wbnoinvd"),
    *("fsgsbase", "hreset", "invpcid", "lwp", "pconfig", "pku", "ptwrite", "rd", "sgx", "shstk", "uintr", "xsave"),
)
"""How the names begin of x86's features for ciphers, memory and the system. LLVM uses them only when a program calls
them by name, and hosts of virtual machines differ in which they show."""


def name_of(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, bool]) -> str:
    modules = [function.__module__, *_modules_of(arguments)]
    descriptors = tuple(name for name in DESCRIPTORS if any(f".cpu.{name}." in module for module in modules))
    tools = numba.__version__, llvmlite.__version__, np.__version__, importlib.machinery.EXTENSION_SUFFIXES[0]
    settings = options, numba.config.BOUNDSCHECK, numba.config.OPT
    key = modules, list(map(str, arguments)), _sources_hash(descriptors), _instruction_set(), tools, settings
    return f"{function.__name__}_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"


def path_of(name: str) -> Path:
    """The kernel's file, if a folder has it that comes no later than the first that can be written. Else its place."""
    for folder in _folders():
        path = folder / f"{name}.kernel"
        if os.access(path, os.R_OK) or _is_writable(folder):
            return path
    raise PermissionError("no folder for them can be written")


def writable_folder() -> Path | None:
    return next(filter(_is_writable, _folders()), None)


def write(path: Path, content: bytes) -> None:
    """No reader sees a part of it."""
    unfinished = path.with_name(f"{uuid.uuid4().hex}.part")
    try:
        unfinished.write_bytes(content)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _folders() -> list[Path]:
    chosen = [Path(numba.config.CACHE_DIR, "gpuhog")] if numba.config.CACHE_DIR else []
    return [*chosen, _CPU / "__pycache__", Path(user_cache_dir("gpuhog", appauthor=False))]


def _is_writable(folder: Path) -> bool:
    """Found by trying, since Windows tells nothing in advance."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / f"{uuid.uuid4().hex}.part"
        probe.touch()
        probe.unlink()
    except OSError:
        return False
    return True


def _modules_of(kinds: Any) -> Iterator[str]:
    """Those that define the named tuples among some of Numba's types, at any depth."""
    for kind in kinds:
        if isinstance(kind, numba.types.BaseNamedTuple):
            yield kind.instance_class.__module__
        if isinstance(kind, numba.types.BaseTuple):
            yield from _modules_of(kind)


@cache
def _sources_hash(descriptors: tuple[str, ...]) -> str:
    """Of the back ends and the geometry, whose constants are compiled in too, less other descriptors' kernels."""
    backends, others = _CPU.parent, set(DESCRIPTORS) - set(descriptors)
    kernels = [file for file in _CPU.rglob("*.py") if file.parent.name not in others]
    constants = [*backends.glob("*.py"), *backends.glob("common/*.py"), *backends.parent.glob("geometry/*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(kernels + constants))).hexdigest()


def _instruction_set() -> tuple[Any, ...]:
    """An x86 processor's own list of features is complete, and its name only tunes the code.

    On ARM the name must count. LLVM lists only a few features there, and infers others from the name, such as dot
    products and half floats. Code with those would crash an older processor that has the same list.
    """
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    if not triple.startswith("x86_64") or not features or features != codegen.get_host_cpu_features():
        return triple, processor, features
    present = [each[1:] for each in features.split(",") if each.startswith("+")]
    return triple, sorted(each for each in present if not each.startswith(_UNUSED_FEATURES))
