"""Builds CUDA source as a library for this machine."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
COMPILER = shutil.which(os.environ.get("CXX", "g++")) if sys.platform == "linux" else None
"""The scheduler's fibers need Linux's C library."""

BUILDS = {
    "plain": ["-O1", "-ffp-contract=off"],
    "fused": ["-O2", "-march=native", "-ffp-contract=fast"],  # multiplies and adds in one rounding, as NVRTC does
    "address": ["-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"],
    "thread": ["-O1", "-g", "-fsanitize=thread"],
}

_TSAN_THREADS = (ctypes.c_void_p * 1024)()


def translate(source):
    """C++ with the same line numbers, in which a `__shared__` variable is static and poisoned for each block."""
    names = re.findall(r'extern "C" __global__ void (?:__launch_bounds__\([^)]*\)\s+)?(\w+)', source)
    source = re.sub(
        r"__shared__\s+([^;\[]*?(\w+)\s*(?:\[[^;]*\])?);",
        r"static \1; { static unsigned long long block; emulator::poison(&\2, sizeof \2, block); }",
        source,
    )
    # Without the unnamed namespace, ASan puts no red zones round the static arrays of an inline function.
    exports = "".join(f"EXPORT({name})\n" for name in names)
    return f'#include "cuda.h"\nnamespace {{\n#line 1 "kernel.cu"\n{source}\n}}\n{exports}'


@cache
def library(source, build):
    text = translate(source)
    command = [COMPILER, "-std=c++17", "-shared", "-fPIC", "-fno-strict-aliasing", f"-I{HERE}", *BUILDS[build]]
    headers = "".join(header.read_text(encoding="utf-8") for header in sorted(HERE.glob("*.h")))
    path = HERE / "build" / f"{hashlib.sha256(f'{text}{command}{headers}'.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}  # slows the compiler
        subprocess.run(
            [*command, "-x", "c++", "-", "-o", unfinished], input=text, text=True, check=True, env=environment
        )
        unfinished.replace(path)
    loaded = ctypes.PyDLL(str(path))  # keeps the GIL, since the scheduler's state is global
    ctypes.c_void_p.in_dll(loaded, "tsan_threads").value = ctypes.addressof(_TSAN_THREADS)
    return loaded


def sanitizer_environment(build):
    """The variables with which a child process can load libraries of a sanitizer build."""
    libraries = {"address": ["libasan.so", "libstdc++.so"], "thread": ["libtsan.so"]}[build]
    paths = [subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip() for name in libraries]
    return {
        "LD_PRELOAD": " ".join(paths),
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
