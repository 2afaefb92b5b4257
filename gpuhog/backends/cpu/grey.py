"""RGB bytes to grey, as the reference's `to_grey`."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpuhog.backends.common.levels import LUMA_WEIGHTS
from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type

RED, GREEN, BLUE = LUMA_WEIGHTS


def to_grey(rgb: np.ndarray) -> np.ndarray:
    grey = np.empty((*rgb.shape[:-1], 1), np.uint8)
    kernel()(rgb.ravel(), grey.ravel())
    return grey


def _mix(rgb: np.ndarray, grey: np.ndarray) -> None:
    for n in range(len(grey)):
        grey[n] = np.uint32(rgb[3 * n] * RED + rgb[3 * n + 1] * GREEN + rgb[3 * n + 2] * BLUE + (1 << 14)) >> 15


@cache
def kernel() -> Callable[..., None]:
    return compile_kernel(_mix, (array_type(np.uint8, 1), array_type(np.uint8, 1, readonly=False)))
