"""Compiles a translated kernel, and runs its grid."""

import ctypes
from ctypes import c_uint32, c_uint64
from functools import cache
from pathlib import Path

from tests.softgpu import build
from tests.softgpu.ptx.translation import Translation

_HEADER, _OPERATIONS, _SCHEDULER = (
    Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("ptx.h", "operations.cpp", "scheduler.cpp")
)
_OPTIONS = (
    *("-w", "-march=x86-64-v3", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"),
    *("-fno-plt", "-fno-exceptions", "-fcf-protection=none", "-nodefaultlibs", "-lm", "-lc", "-lgcc"),
)


class Launch(ctypes.Structure):
    """As in scheduler.cpp."""

    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(c_uint64)),
        ("variables", c_uint64),
        ("reachable", c_uint64 * 4),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("waits", c_uint32),
    )


@cache
def _run_grid():
    """One copy serves all kernels, which keeps each quick to compile. They find it among the global symbols."""
    path = build.library(_HEADER + _OPERATIONS + _SCHEDULER, "-O2", "-Wl,-Bsymbolic", *_OPTIONS)
    run = ctypes.CDLL(path, ctypes.RTLD_GLOBAL).softgpu_run_grid
    run.restype = ctypes.c_char_p
    return run


class Kernel:
    def __init__(self, module, name):
        translation, function = Translation(module, name), module.functions[name]
        self.name, self.most_threads = name, function.most_threads
        self.parameter_sizes = [each.size for each in function.parameters]
        self.shared_bytes, self._dynamic_offset = translation.shared_bytes, translation.dynamic_offset
        self._waits, self._run_grid = translation.waits, _run_grid()
        self._entry = ctypes.CDLL(build.library(_HEADER + translation.source, "-Og", *_OPTIONS)).entry

    def run(self, grid, block, dynamic_bytes, arguments, variables, reachable):
        """What went wrong, if anything. The kernel may use two `reachable` ranges of addresses."""
        buffers = [ctypes.create_string_buffer(each, len(each) + 16) for each in arguments]  # so aligned to 16
        launch = Launch(
            ctypes.cast(self._entry, ctypes.c_void_p),
            (c_uint64 * len(buffers))(*map(ctypes.addressof, buffers)),
            variables,
            tuple(bound for each in reachable for bound in (each.start, each.stop)),
            grid,
            block,
            self._dynamic_offset + dynamic_bytes if dynamic_bytes else self.shared_bytes,
            self._waits,
        )
        return self._run_grid(ctypes.byref(launch)).decode()
