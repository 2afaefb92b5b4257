"""Puts the software GPUs under this process. It must come before any import of CuPy."""

import ctypes
import importlib
import importlib.util
import os

import numpy as np

from tests.softgpu import build, machine
from tests.softgpu.api import cublas, decoder, devices, exports, kernels, memory, streams  # noqa: F401 (they export)


def install():
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB is machine code
    os.environ["CUPY_CACHE_DIR"] = str(build.FOLDER / "cupy")
    exports.load_driver()
    for name in ("cuda.bindings.cydriver", "cuda.bindings.cyruntime", "nvmath.bindings.cycublas"):
        exports.redirect(importlib.import_module(name))
    _adapt_cupy()
    if importlib.util.find_spec("numba_cuda") and np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0":
        _adapt_numba()


def _adapt_cupy():
    """NumPy sorts, since Thrust is machine code and CuPy's kernel for `partition` needs a warp's lanes in lockstep."""
    import cupy
    import cupy_backends.cuda.libs
    from cupy.cuda import thrust

    def sort(dtype, address, keys, shape, *unused):
        size = int(np.prod(shape)) * dtype.itemsize
        values = np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))
        machine.stream_of(cupy.cuda.get_current_stream().ptr).add(values.sort)

    def partition(array, kth, axis=-1, real=cupy.partition):
        real(array, kth, axis)  # for its checks of the arguments
        return cupy.sort(array, axis)

    thrust.sort, cupy.partition = sort, partition
    # Otherwise CuPy would first look for the real library, which is 500 MB.
    cupy_backends.cuda.libs.cublas = importlib.import_module("cupy_backends.cuda.libs.cublas")


def _adapt_numba():
    from numba.cuda.codegen import CUDACodeLibrary

    def get_cubin(library, cc=None, real=CUDACodeLibrary.get_cubin):
        cubin = real(library, cc)
        kernels.linked_ptx[bytes(cubin.code)] = library.get_asm_str(cc)
        return cubin

    CUDACodeLibrary.get_cubin = get_cubin
