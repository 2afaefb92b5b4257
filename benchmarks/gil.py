"""For how long some work holds the GIL, on all its threads together. It needs POSIX and a C++ compiler.

A profiling timer interrupts whichever thread is running, and asks whether it holds the GIL. That counts processor time,
so a busy machine does not distort it, but it ticks only some hundred times a second.
"""

import ctypes
import signal
import subprocess
import time
from collections.abc import Callable
from functools import cache
from tempfile import TemporaryDirectory

from tests.emulator.compiler import COMPILER

_SAMPLER = """
#include <signal.h>
extern "C" {
long samples[2];  // without the GIL, and with it
static int (*holds_gil)();
static void sample(int) { __atomic_fetch_add(samples + (holds_gil() != 0), 1, __ATOMIC_RELAXED); }
void install(int (*check)()) { holds_gil = check, signal(SIGPROF, sample); }
}"""


@cache
def _sampler() -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        command = [COMPILER, "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{folder}/sampler.so"]
        subprocess.run(command, input=_SAMPLER, text=True, check=True)
        sampler = ctypes.CDLL(command[-1])
    sampler.install(ctypes.pythonapi.PyGILState_Check)
    return sampler


def held_seconds(work: Callable[[], object], seconds: float) -> float:
    """For one call of `work`, which is repeated for so many `seconds` of processor time."""
    samples = (ctypes.c_long * 2).in_dll(_sampler(), "samples")
    samples[:], calls, start = (0, 0), 0, time.process_time()
    signal.setitimer(signal.ITIMER_PROF, 1e-3, 1e-3)
    try:
        while (spent := time.process_time() - start) < seconds:
            work()
            calls += 1
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return samples[1] / sum(samples) * spent / calls
