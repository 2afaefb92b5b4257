"""Images that are read in parts, since they may be too large for memory."""

import math
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np

from gpuhog.errors import Size

Block = tuple[np.ndarray, np.ndarray]
"""The numbers of some rows, and of some columns."""

LARGE = 1 << 26
"""An image of more pixels is read in parts, if it can be. A whole one of this size takes about 700 MB to search."""

BLOCK_UNIT = 64
"""A block's sides are multiples of this, so that no square of a reduction lies in two blocks."""

_BLOCK_PIXELS, _LONGEST_BLOCK = 1 << 22, 1 << 17

_CONVERTED_PIXELS = 1 << 18
"""So many at a time stay in the cache, even as floats."""


@dataclass(frozen=True)
class Raster:
    """Any thread can read it. Pixels are shaped (height, width, channels)."""

    size: Size
    stored: Callable[[slice, slice], np.ndarray]  # some rows and columns, perhaps as a view
    segment: Size  # reading any pixel costs as much as reading all of its segment
    is_mapped: bool = False  # whether reading again costs no more than a copy
    release: Callable[[], object] = lambda: None  # gives back the memory that reading has taken
    conversions: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()  # each works pixel by pixel

    def converted(self, conversion: Callable[[np.ndarray], np.ndarray]) -> "Raster":
        return replace(self, conversions=(*self.conversions, conversion))

    @cached_property
    def first_pixel(self) -> np.ndarray:
        """It tells the type and the channels."""
        return self._convert(self.stored(slice(0, 1), slice(0, 1)))

    @cached_property
    def block(self) -> Size:
        return block_size(self.size, self.segment)

    def blocks(self) -> list[Block]:
        return blocks(self.size, self.block)

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A copy of the pixels where some rows and columns cross. Both are in rising order."""
        pixels = np.empty((len(rows), len(columns), self.first_pixel.shape[2]), self.first_pixel.dtype)
        for down, across in product(_by_block(rows, self.block[0]), _by_block(columns, self.block[1])):
            part = self.stored(_span(rows[down]), _span(columns[across]))
            if len(part) > len(rows[down]):
                part = part[rows[down] - rows[down][0]]
            if part.shape[1] > len(columns[across]):
                part = part.take(columns[across] - columns[across][0], axis=1)
            target, step = pixels[down, across], _CONVERTED_PIXELS // part.shape[1] + 1
            for top in range(0, len(part), step):
                target[top : top + step] = self._convert(part[top : top + step])
            self.release()
        return pixels

    def whole(self) -> np.ndarray:
        return self.take(*map(np.arange, self.size))

    def _convert(self, pixels: np.ndarray) -> np.ndarray:
        for conversion in self.conversions:
            pixels = conversion(pixels)
        return pixels


def block_size(image: Size, segment: Size) -> Size:
    """A good part to read at once: a few megapixels, in whole segments, and wide."""
    height, width = (min(math.lcm(side, BLOCK_UNIT), _whole_units(max(side, 1024)), _LONGEST_BLOCK) for side in segment)
    width *= max(min(_BLOCK_PIXELS // (height * width), math.ceil(image[1] / width)), 1)
    return height * max(_BLOCK_PIXELS // (height * width), 1), width


def blocks(image: Size, block: Size) -> list[Block]:
    down, across = (np.split(np.arange(side), range(step, side, step)) for side, step in zip(image, block, strict=True))
    return list(product(down, across))


def of_array(array: Any, channels_first: bool = False) -> Raster:
    """From a NumPy array, or anything with a `shape` whose slices NumPy can take, such as Zarr's and HDF5's."""
    first = int(channels_first and len(array.shape) == 3)
    height, width = map(int, array.shape[first : first + 2])

    def stored(rows: slice, columns: slice) -> np.ndarray:
        if first:
            return np.asarray(array[:, rows, columns]).transpose(1, 2, 0)
        return np.atleast_3d(np.asarray(array[rows, columns]))

    if isinstance(array, np.ndarray):
        down, across = np.abs(array.strides[first : first + 2])
        segment = (1, width) if down >= across else (height, 1)
        return Raster((height, width), stored, segment, is_mapped=True, release=_releaser(array))
    chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)  # Dask's name, and the others'
    has_chunks = isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks)
    return Raster((height, width), stored, chunks[first : first + 2] if has_chunks else (1, width))  # type: ignore[index]


def mapping_of(array: np.ndarray) -> np.memmap | None:
    """The mapped file that an array is a view of."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None


def _releaser(array: np.ndarray) -> Callable[[], object]:
    """Pages of a mapped file count as the process's memory until it gives them up. Windows takes them by itself."""
    mapping: Any = mapping_of(array)
    if mapping is None or mapping.mode == "c" or not hasattr(mmap, "MADV_DONTNEED"):  # mode "c" would lose its changes
        return lambda: None
    return lambda: mapping.base.madvise(mmap.MADV_DONTNEED)


def _whole_units(side: int) -> int:
    return math.ceil(side / BLOCK_UNIT) * BLOCK_UNIT


def _by_block(lines: np.ndarray, side: int) -> Iterator[slice]:
    starts = np.flatnonzero(np.diff(lines // side, prepend=-1)).tolist()
    return (slice(*ends) for ends in pairwise([*starts, len(lines)]))


def _span(lines: np.ndarray) -> slice:
    return slice(int(lines[0]), int(lines[-1]) + 1)
