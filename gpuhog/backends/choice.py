"""From `device=` and `threads=` to a back end."""

import importlib.util
import math
import multiprocessing
import os
import re
import shutil
import warnings
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import NumpyVersion

from gpuhog import stopping
from gpuhog.backends.arrays import gpu_of
from gpuhog.backends.cuda import runtime
from gpuhog.backends.garbage import uncollected
from gpuhog.backends.protocol import Backend
from gpuhog.backends.reference import ReferenceBackend
from gpuhog.backends.selftest import compare_with_reference
from gpuhog.errors import DeviceError, install_command, whole_number

if TYPE_CHECKING:
    from gpuhog.backends.cuda.backend import CudaBackend

DEVICES = ("numpy", "cpu", "cuda", "numba-cuda")
MAX_THREADS = 1024

SMALL_JOB = 1 << 21
"""Pixels that one core describes in about 5 ms. For fewer, "auto" does not start a GPU or travel to one."""

_GPU_LIST = r"cuda:(all|[0-9]+(, ?(cuda:)?[0-9]+)*)"


def check_device(device: str, threads: int | None) -> None:
    """Raise if either is no possible value. Nothing is started."""
    if not isinstance(device, str) or not (device == "auto" or device in DEVICES or re.fullmatch(_GPU_LIST, device)):
        raise ValueError(
            'device must be "auto", "numpy", "cpu", "cuda", "numba-cuda", or GPUs such as "cuda:1", "cuda:0,2" or '
            f'"cuda:all", not {device!r}'
        )
    if threads is not None and whole_number("threads", threads) > MAX_THREADS:
        raise ValueError(f"{threads} threads are past the limit of {MAX_THREADS}")


def choose(device: str, threads: int | None, array: Any = None, pixels: float = math.inf) -> Backend:
    """The back end for a call. `array` is its input, and `pixels` how many it describes, on all levels together."""
    check_device(device, threads)
    gpu = gpu_of(array)
    if device == "numpy":
        return ReferenceBackend()
    if device == "cpu":
        return _cpu(usable_threads(threads))
    if device == "numba-cuda":
        return _numba_cuda(gpu or 0, os.getpid())
    if device != "auto" or gpu is not None:
        numbers = _gpu_numbers(device) or [gpu or 0]
        return _cuda(gpu if gpu in numbers else numbers[0], os.getpid())
    if pixels >= SMALL_JOB and not _in_worker() and (backend := _trusted_gpu(0, os.getpid())):
        return backend
    try:
        return _cpu(usable_threads(threads))
    except DeviceError as error:
        warnings.warn(f"gpuhog is using its slow numpy back end: {error}", RuntimeWarning, stacklevel=1)
        return ReferenceBackend()


def choose_all(device: str, threads: int | None, array: Any = None, pixels: float = math.inf) -> list[Backend]:
    """A back end for each GPU that `device` names, for a stream of images. Those on a GPU stay there."""
    first = choose(device, threads, array, pixels)
    numbers = [] if gpu_of(array) is not None else _gpu_numbers(device)
    return [_cuda(number, os.getpid()) for number in numbers] or [first]


def shared(backend: Backend, callers: int) -> Backend:
    """The back end for each of so many threads that share this one's cores."""
    threads = backend.device.threads
    return _cpu(max(threads // callers, 1)) if threads > 1 and callers > 1 else backend


def worker_device(device: str, rank: int) -> str:
    """The one device of a cluster's worker, given its rank among those that see the same GPUs in the same order."""
    if device == "auto":  # a worker tries only its own GPU, since trying one opens it
        number = rank % _gpu_count()
        return f"cuda:{number}" if _trusted_gpu(number, os.getpid()) else "cpu"
    numbers = _gpu_numbers("cuda:all" if device == "cuda" else device)
    return f"cuda:{numbers[rank % len(numbers)]}" if numbers else device


def _gpu_count() -> int:
    """1 if CUDA cannot be used, so that trying the first GPU tells why."""
    try:
        return _cuda(0, os.getpid()).device.runtime.count
    except DeviceError:
        return 1


def _gpu_numbers(device: str) -> list[int]:
    if device == "cuda:all":
        return list(range(_cuda(0, os.getpid()).device.runtime.count))
    return list(dict.fromkeys(map(int, re.findall("[0-9]+", device))))


def usable_threads(threads: int | None) -> int:
    if threads is not None:
        return int(threads)
    if _in_worker():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_worker() -> bool:
    return multiprocessing.parent_process() is not None


@cache
def _cpu(threads: int) -> Backend:
    try:
        # An import of Numba that was interrupted cannot be made again.
        cpu = stopping.aside(uncollected()(lambda: importlib.import_module("gpuhog.backends.cpu")))
    except ImportError as error:
        raise DeviceError(f"Numba cannot be imported ({error}): run `pip install --upgrade numba`") from error
    return cpu.CpuBackend(threads)


@cache
def _cuda(number: int, process: int) -> "CudaBackend":
    """One for each process, since CUDA does not survive a fork."""
    gpu = runtime.open_runtime(number)
    from gpuhog.backends.cuda.backend import CudaBackend

    return CudaBackend(gpu)


@cache
def _numba_cuda(number: int, process: int) -> Backend:
    remedy = f'{install_command("numba-cuda")}, or use device="cuda", which is faster'
    if NumpyVersion(np.__version__) >= "2.5.0.dev0":
        raise DeviceError(f"numba-cuda cannot compile with NumPy {np.__version__}, and needs one before 2.5: {remedy}")
    if importlib.util.find_spec("numba_cuda") is None:
        raise DeviceError(f"numba-cuda is not installed: {remedy}")
    gpu = runtime.open_runtime(number)
    from gpuhog.backends.numba_cuda import NumbaCudaBackend

    return NumbaCudaBackend(gpu)


@cache
def _trusted_gpu(number: int, process: int) -> Backend | None:
    try:
        backend = _cuda(number, process)
        compare_with_reference(backend)
    except Exception as error:  # a driver, NVRTC or CuPy can fail in many ways, and the CPU still works
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if not isinstance(error, runtime.NoGpuError) or (shutil.which("nvidia-smi") and not hidden):
            warnings.warn(f"gpuhog is not using the GPU: {error}. See `gpuhog check`.", RuntimeWarning, stacklevel=1)
        return None
    return backend
