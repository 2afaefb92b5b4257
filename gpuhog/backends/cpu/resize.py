"""From source pixels to one row of a level, by its taps, for the descriptors that take bytes."""

import numpy as np

from gpuhog.backends.cpu.jit import inlined
from gpuhog.backends.cpu.simd import LANES, Vector, gather, gather_three, load, prefetch, sqrt, store, to_float

SOURCE, WEIGHT = range(2)
"""The first rows of a tile's column table: where the left source lies in `blended`, and the right one's weight."""


@inlined
def source_range(taps: np.ndarray) -> tuple[int, int]:
    """The first source pixel that some taps read, and one past the last."""
    low, high = taps[0] >> 8, taps[0] >> 8
    for tap in taps:
        low, high = min(low, tap >> 8), max(high, (tap + 255) >> 8)
    return low, high + 1


@inlined
def blend_rows(image: np.ndarray, tap: int, start: int, stop: int, blended: np.ndarray) -> None:
    """Resize downward. The 128 becomes the half that rounds the sum once it is resized across too."""
    weight = np.uint8(tap & 255)
    upper, lower = image[tap >> 8, start:stop], image[(tap + 255) >> 8, start:stop]
    for i in range(len(upper)):
        blended[i] = (upper[i] << 8) + np.uint16(lower[i] - upper[i]) * weight + 128


@inlined
def prefetch_rows(image: np.ndarray, tap: int, start: int, stop: int) -> None:
    """A tile walks down a narrow strip of the source, which the processor does not foresee."""
    for i in range(start, stop + 63, 64):
        prefetch(image, (tap >> 8, i))
        prefetch(image, ((tap + 255) >> 8, i))


@inlined
def _brightness(left: Vector, right: Vector, weight: Vector, gamma: bool) -> Vector:
    level = to_float(((left << 8) + (right - left) * weight) >> 16)
    return sqrt(level) if gamma else level  # measured faster than a table


@inlined
def resize_across(
    blended: np.ndarray, columns: np.ndarray, count: int, gamma: bool, bgr: bool, row: np.ndarray
) -> None:
    """Resize `count` columns and apply gamma, into `row[channel]` with blue first."""
    sources, first = columns[SOURCE], 0 if bgr else 2
    for n in range(0, count, LANES):
        weight = load(columns, (WEIGHT, n))
        if len(row) == 1:
            a = gather(blended, sources, n)  # each word holds two 16-bit values
            store(row, (0, n), _brightness(a & 0xFFFF, a >> 16, weight, gamma))
        else:
            a, b, c = gather_three(blended, sources, n)
            store(row, (first, n), _brightness(a & 0xFFFF, b >> 16, weight, gamma))
            store(row, (1, n), _brightness(a >> 16, c & 0xFFFF, weight, gamma))
            store(row, (2 - first, n), _brightness(b & 0xFFFF, c >> 16, weight, gamma))
