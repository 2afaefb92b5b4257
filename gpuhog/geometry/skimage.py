"""The parameters of scikit-image's descriptor, and which cells and blocks its windows share."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size, whole_number, whole_pair
from gpuhog.geometry.dalal_triggs import MAX_BINS

NORMS = ("L1", "L1-sqrt", "L2", "L2-Hys", None)
"""None leaves the histograms as they are, for pictures."""

L1, L1_SQRT, L2, L2_HYS, UNNORMALISED = range(len(NORMS))

EPSILON = 1e-5
"""Keeps the norm of a flat block from being 0."""

MAX_BLOCK_LENGTH = 1 << 24
MAX_LENGTH = 1 << 31


@dataclass(frozen=True)
class Skimage:
    """A valid set of parameters, with scikit-image's names. Sizes are (rows, columns)."""

    name: ClassVar[str] = "skimage"
    takes_bytes: ClassVar[bool] = False
    windows_are_crops: ClassVar[bool] = True
    blocks_need_neighbours: ClassVar[bool] = False
    signed: ClassVar[bool] = False
    bin_middle: ClassVar[float] = 0.5
    halo: ClassVar[Size] = (0, 0)

    window: Size
    orientations: int
    pixels_per_cell: Size
    cells_per_block: Size
    block_norm: str | None
    transform_sqrt: bool

    def __post_init__(self) -> None:
        for name in ("window", "pixels_per_cell", "cells_per_block"):
            object.__setattr__(self, name, whole_pair(name, getattr(self, name)))
        object.__setattr__(self, "orientations", whole_number("orientations", self.orientations))
        object.__setattr__(self, "transform_sqrt", bool(self.transform_sqrt))
        if min(self.blocks) < 1:
            raise ValueError(
                f"the image or window, {self.window}, is too small for one block: it needs at least {self.block[0]} "
                f"rows and {self.block[1]} columns, or a smaller pixels_per_cell or cells_per_block"
            )
        if self.bins > MAX_BINS or self.block_length > MAX_BLOCK_LENGTH or self.length >= MAX_LENGTH:
            raise ValueError(
                f"{self.bins} orientations, {self.block_length:,} values a block or {self.length:,} in all are past "
                f"the limits of {MAX_BINS}, {MAX_BLOCK_LENGTH:,} and {MAX_LENGTH:,}: use larger cells or smaller blocks"
            )

    # The terms that every descriptor has.

    @property
    def bins(self) -> int:
        return self.orientations

    @property
    def cell(self) -> Size:
        return self.pixels_per_cell

    @property
    def block_stride(self) -> Size:
        return self.pixels_per_cell

    @property
    def cells(self) -> Size:
        """Cells in a block."""
        return self.cells_per_block

    @property
    def block(self) -> Size:
        return self.cells[0] * self.cell[0], self.cells[1] * self.cell[1]

    @property
    def blocks(self) -> Size:
        """Blocks in a window. Pixels that fill no cell are left over at the bottom and the right."""
        rows, columns = (self.window[a] // self.cell[a] - self.cells[a] + 1 for a in (0, 1))
        return rows, columns

    @property
    def block_length(self) -> int:
        """Values in a block, ordered (cell row, cell column, bin)."""
        return math.prod(self.cells) * self.bins

    @cached_property
    def length(self) -> int:
        """Values in a window, ordered (block row, block column, value of the block)."""
        return math.prod(self.blocks) * self.block_length

    def as_grid(self, features: Any) -> Any:
        """(..., value) as a view shaped (..., block row, block column, cell row, cell column, bin)."""
        return features.reshape(*features.shape[:-1], *self.blocks, *self.cells, self.bins)

    histograms = as_grid


def orientation_bins(down: np.ndarray, across: np.ndarray, bins: int) -> np.ndarray:
    """The bin of each gradient. A tiny negative angle becomes 180 degrees, and gets `bins`, which is none."""
    degrees = np.rad2deg(np.arctan2(down, across, dtype=np.float64)) % 180
    return np.searchsorted(180 / bins * np.arange(bins + 1), degrees, side="right") - 1


@cache
def exact_bins(bins: int) -> tuple[int, ...]:
    """The bins of 45, 90 and 135 degrees, which gradients often have exactly."""
    return tuple(orientation_bins(np.ones(3), np.array([1.0, 0.0, -1.0]), bins).tolist())


FIRST_IS_EDGE, LAST_IS_EDGE = 1, 2


class Spans(NamedTuple):
    """The distinct cells and blocks of a run of windows, along one axis.

    In a crop, the gradient across the outermost line of pixels is zero. So a cell on a window's edge differs from the
    same pixels inside another window, and both are listed. Everything is numbered as the windows first use it, so the
    tables for fewer windows are the beginnings of these.
    """

    cells: NDArray[np.int32]  # `first pixel << 2`, with FIRST_IS_EDGE and LAST_IS_EDGE
    blocks: NDArray[np.int32]  # [block, k]: its cells
    windows: NDArray[np.int32]  # [window, k]: its blocks

    def counts(self, windows: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """How many of the cells, and of the blocks, so many windows use."""
        last_block = np.maximum.accumulate(self.windows.max(axis=1))[windows - 1]
        last_cell = np.maximum.accumulate(self.blocks.max(axis=1))[last_block]
        return last_cell.astype(np.int64) + 1, last_block.astype(np.int64) + 1


@lru_cache(maxsize=512)
def spans(descriptor: Skimage, axis: int, stride: int, windows: int) -> Spans:
    side, per_block = descriptor.cell[axis], descriptor.cells[axis]
    per_window, left_over = divmod(descriptor.window[axis], side)
    cells = (np.arange(windows)[:, None] * stride + np.arange(per_window) * side) << 2
    cells[:, 0] |= FIRST_IS_EDGE
    cells[:, -1] |= 0 if left_over else LAST_IS_EDGE
    first_cells, cell_numbers = _distinct(cells)
    blocks = np.lib.stride_tricks.sliding_window_view(cell_numbers, per_block, axis=1)
    first_blocks, block_numbers = _distinct(cells[:, : blocks.shape[1]] | cells[:, per_block - 1 :] & LAST_IS_EDGE)
    return Spans(cells[first_cells].astype(np.int32), np.ascontiguousarray(blocks[first_blocks]), block_numbers)


def _distinct(keys: np.ndarray) -> tuple[tuple[np.ndarray, ...], NDArray[np.int32]]:
    """Where each distinct key first stands, and for every key the rank of that place."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    rank = np.argsort(np.argsort(first)).astype(np.int32)
    return np.unravel_index(np.sort(first), keys.shape), rank[inverse].reshape(keys.shape)
