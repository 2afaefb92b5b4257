"""What all kernels are built from."""

from typing import Any

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.simd import LANES

inner: Any = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
"""For a function that only kernels call and that allocates nothing, so that it need not count references."""

inlined: Any = numba.njit(
    _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", forceinline=True
)
"""For one that is called for every row. Numba passes an array as a dozen words, which can take longer than the work."""

outer: Any = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
"""For one that allocates."""


def array_type(dtype: Any, dimensions: int, readonly: bool = True) -> Any:
    """The type of a contiguous array, for a kernel's signature. A read-only one accepts a writable one too."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


@inner
def groups(count: int, size: int) -> int:
    """How many groups of `size` hold `count` things."""
    return (count + size - 1) // size


@outer
def aligned(count: int) -> np.ndarray:
    """Room for `count` float32 values, starting where a vector spans no two cache lines."""
    room = np.empty(count + LANES, np.float32)
    skip = -np.intp(room.ctypes.data) // 4 % LANES
    return room[skip : skip + count]


@outer
def cleared(count: int) -> np.ndarray:
    """`aligned` zeros. Spare lanes are computed too, and leftovers that look like denormals would be slow."""
    values = aligned(count)
    for i in range(count):
        values[i] = 0
    return values
