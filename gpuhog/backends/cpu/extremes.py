"""The least and the greatest of many floats, in one pass."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type


def candidates(values: np.ndarray) -> np.ndarray:
    """Three of the values, among which are the least, the greatest and any NaN. Their bits are compared as integers."""
    signed, unsigned = (values.view(f"{kind}{values.itemsize}") for kind in "iu")
    low, high, most_negative = kernel(values.itemsize)(signed, unsigned)
    return np.append(
        np.array([low, high], signed.dtype).view(values.dtype), unsigned.dtype.type(most_negative).view(values.dtype)
    )


def _bounds(signed: np.ndarray, unsigned: np.ndarray) -> tuple[int, int, int]:
    low, high, most_negative = signed[0], signed[0], unsigned[0]
    for i in range(len(signed)):
        low, high, most_negative = min(low, signed[i]), max(high, signed[i]), max(most_negative, unsigned[i])
    return low, high, most_negative


@cache
def kernel(size: int) -> Callable[..., tuple[int, int, int]]:
    return compile_kernel(_bounds, (array_type(f"i{size}", 1), array_type(f"u{size}", 1)))
