"""What all kernels are built from."""

from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from gpuhog.backends.cpu.compiler import jitted
from gpuhog.backends.cpu.simd import LANES

outer: Any = partial(jitted, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For a function that only kernels call."""

inner: Any = partial(outer, _nrt=False)
"""For one that allocates nothing, so that it need not count references."""

inlined: Any = partial(inner, forceinline=True)
"""For one that is called for every row. Numba passes an array as a dozen words, which can take longer than the work."""


def array_type(dtype: Any, dimensions: int, readonly: bool = True) -> Any:
    """The type of a contiguous array, for a kernel's signature. A read-only one accepts a writable one too."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


@inner
def groups(count: int, size: int) -> int:
    """How many groups of `size` hold `count` things."""
    return (count + size - 1) // size


@intrinsic
def viewed(_: Any, array: Any, dtype: Any) -> Any:
    """`array.view(dtype)`, for one contiguous axis. Numba's own takes a sixth of a second to compile for each type."""
    if not (array.ndim == 1 and array.is_c_contig):
        return None
    result = array.copy(dtype=dtype.dtype)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source, view = (
            context.make_array(array)(context, builder, values[0]),
            context.make_array(result)(context, builder),
        )
        item_size = context.get_constant(types.intp, result.dtype.bitwidth // 8)
        length = builder.udiv(builder.mul(source.nitems, source.itemsize), item_size)
        data = builder.bitcast(source.data, view.data.type)
        context.populate_array(
            view, data=data, shape=[length], strides=[item_size], itemsize=item_size, meminfo=source.meminfo
        )
        return impl_ret_borrowed(context, builder, result, view._getvalue())  # noqa: SLF001

    return result(array, dtype), lower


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
