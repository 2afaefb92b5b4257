"""How the kernels are compiled, and the constants that they take."""

from typing import Any, NamedTuple

import numba
import numpy as np

from gpuhog.backends.cpu.simd import LANES
from gpuhog.geometry import Lattice, Size

inner: Any = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
"""For a function that only kernels call and that allocates nothing, so that it need not count references."""

outer: Any = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
"""For one that allocates."""


class Constants(NamedTuple):
    """A lattice and its descriptor as plain values. They are arguments, so a new geometry needs no compiling."""

    block: Size
    blocks: Size
    pitch: Size
    window_step: Size
    block_step: Size
    bins: int
    signed: bool
    gamma: bool
    clip: float
    bgr: bool
    row_weights: np.ndarray  # [cell, pixel of the block]
    column_weights: np.ndarray

    @classmethod
    def of(cls, lattice: Lattice, bgr: bool) -> "Constants":
        descriptor = lattice.descriptor
        return cls(
            descriptor.block,
            descriptor.blocks,
            lattice.pitch,
            lattice.window_step,
            lattice.block_step,
            descriptor.bins,
            descriptor.signed,
            descriptor.gamma,
            descriptor.clip,
            bgr,
            descriptor.cell_weights(0),
            descriptor.cell_weights(1),
        )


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
