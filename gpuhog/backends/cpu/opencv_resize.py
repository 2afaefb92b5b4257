"""`backends.common.opencv_resize` as a kernel."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpuhog.backends.common.opencv_resize import taps
from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type, inner
from gpuhog.errors import Size


def resize(grey: np.ndarray, size: Size) -> np.ndarray:
    return kernel()(np.ascontiguousarray(grey), *(taps(grey.shape[a], size[a], a) for a in (0, 1)))


@inner
def _across(row: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = (row[np.uint32(columns[0, x])] * columns[2, x] + row[np.uint32(columns[1, x])] * columns[3, x]) >> 4


def _resize(grey: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    resized = np.empty((rows.shape[1], columns.shape[1]), np.uint8)
    sums, held = np.empty((2, columns.shape[1]), np.int32), np.full(2, -1)  # source row n is held in slot n % 2
    for y in range(len(resized)):
        for n in (rows[0, y], rows[1, y]):
            if held[n % 2] != n:
                held[n % 2] = n
                _across(grey[n], columns, sums[n % 2])
        upper, lower, up, down = rows[0, y] % 2, rows[1, y] % 2, rows[2, y], rows[3, y]
        for x in range(resized.shape[1]):
            resized[y, x] = ((np.int32(sums[upper, x] * up) >> 16) + (np.int32(sums[lower, x] * down) >> 16) + 2) >> 2
    return resized


@cache
def kernel() -> Callable[..., np.ndarray]:
    return compile_kernel(
        _resize, (array_type(np.uint8, 2), array_type(np.int32, 2), array_type(np.int32, 2)), brief=True
    )
