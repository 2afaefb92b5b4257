"""What all kernels are built from."""

from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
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


@inner
def clear(values: np.ndarray) -> None:
    """Spare lanes are computed too, and leftovers that look like denormals would be slow."""
    for i in range(len(values)):
        values[i] = 0


@outer
def aligned_together(counts: tuple[int, ...]) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """`aligned` room for each count, as the first and the others. Those last only for as long as the first is in use.

    For a small image, allocating each and counting its references would take a quarter of the time.
    """
    total = 0
    for count in counts:
        total += (groups(count, LANES) + 1) * LANES
    memory = aligned(total)
    return memory[: counts[0]], _uncounted_views(memory, counts)[1:]


@intrinsic
def _uncounted_views(_: Any, memory: Any, counts: Any) -> Any:
    """Of so many values each, with whole vectors and one to spare from the start of one to that of the next."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, views = context.make_array(memory)(context, builder, values[0]).data, []
        for count in cgutils.unpack_tuple(builder, values[1]):
            view, four = context.make_array(memory)(context, builder), count.type(4)
            context.populate_array(view, data=start, shape=[count], strides=[four], itemsize=four, meminfo=None)
            views.append(view._getvalue())  # noqa: SLF001
            padded = builder.and_(builder.add(count, count.type(2 * LANES - 1)), count.type(-LANES))
            start = builder.gep(start, [padded])
        return context.make_tuple(builder, signature.return_type, views)

    return types.UniTuple(memory, len(counts))(memory, types.UniTuple(types.intp, len(counts))), lower
