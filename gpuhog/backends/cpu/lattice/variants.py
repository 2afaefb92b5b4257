"""Each descriptor's way from pixels to blocks. All else in this package is common to them."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import overload

from gpuhog.backends.cpu.dalal_triggs import blocks as dalal_triggs
from gpuhog.backends.cpu.felzenszwalb import blocks as felzenszwalb
from gpuhog.geometry import Lattice, implementation

VARIANTS = {"dalal_triggs": dalal_triggs, "felzenszwalb": felzenszwalb}
"""Each has a named tuple `Constants`, made by `Constants.of(lattice, bgr)`, and a function `compute_blocks`.

Its `load_linked` loads the large function that `compute_blocks` calls by name; see linking.py.
Among the constants are the lattice's `blocks`, `window_step` and `block_step`.
"""

Constants = Any


@lru_cache(maxsize=64)
def constants_of(lattice: Lattice, bgr: bool) -> Constants:
    variant = implementation(VARIANTS, lattice.descriptor)
    variant.load_linked()  # here, since every kernel needs the constants' type before it is compiled or loaded
    return variant.Constants.of(lattice, bgr)


def compute_blocks(
    image: np.ndarray, channels: int, taps: np.ndarray, scan: np.void, constants: Constants
) -> np.ndarray:
    """In a kernel: a scan's blocks, as [lattice row, vector, value, lane]. `image` is (height, width * channels)."""
    raise TypeError("only a compiled kernel can call this")


@overload(compute_blocks, strict=False, jit_options={"error_model": "numpy", "no_cfunc_wrapper": True})
def _compute_blocks(image: Any, channels: Any, taps: Any, scan: Any, constants: Any) -> Any:
    """The type of the constants picks the descriptor, so each kernel is compiled and cached once for each."""
    return next(each.compute_blocks for each in VARIANTS.values() if each.Constants is constants.instance_class)
