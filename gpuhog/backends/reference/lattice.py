"""What is common to the descriptors that take bytes and whose windows share a lattice of blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends.common.levels import reduce
from gpuhog.geometry import Lattice, Plan


class LatticeVariant(NamedTuple):
    """`blocks(pixels, lattice, tie_column)` is all that is the descriptor's own.

    It takes a scan's pixels with their halo, blue first, and gives (lattice row, lattice column, value). One that
    can scan a chain also has `marked_blocks(pixels, lattice, row_marks, column_marks)`.
    """

    blocks: Callable[[np.ndarray, Lattice, int], np.ndarray]
    marked_blocks: Callable[[np.ndarray, Lattice, np.ndarray, np.ndarray], np.ndarray] | None = None

    def reduce(self, image: np.ndarray, side: int) -> np.ndarray:
        return reduce(image, side)

    def windows(self, image: np.ndarray, plan: Plan, scan: np.void) -> np.ndarray:
        """A scan's descriptors, as a view shaped (row, column, ...). `image` has the scan's reduction or level."""
        lattice = plan.lattice
        row_taps = plan.taps[scan["row_taps"] :][: lattice.taps(scan["rows"], 0)]
        column_taps = plan.taps[scan["column_taps"] :][: lattice.taps(scan["columns"], 1)]
        bgr = image if plan.bgr else image[..., ::-1]
        if lattice.chained and self.marked_blocks:
            pixels = bgr[row_taps >> 8][:, column_taps >> 8]
            return as_windows(self.marked_blocks(pixels, lattice, row_taps & 255, column_taps & 255), lattice)
        return as_windows(self.blocks(resample(bgr, row_taps, column_taps), lattice, scan["tie_column"]), lattice)


def resample(image: np.ndarray, row_taps: np.ndarray, column_taps: np.ndarray) -> np.ndarray:
    """Bilinear resizing in integers, rounded once."""
    for axis, taps in enumerate([row_taps[:, None, None], column_taps[None, :, None]]):
        index, weight = taps.ravel() >> 8, taps & 255
        image = image.take(index, axis) * (256 - weight) + image.take(index + 1, axis, mode="clip") * weight
    return (image + 32768) >> 16


def as_windows(blocks: np.ndarray, lattice: Lattice) -> np.ndarray:
    """A view shaped (window row, window column, block column, block row, value)."""
    spans = sliding_window_view(blocks, (lattice.points(1, 0), lattice.points(1, 1)), axis=(0, 1))
    (window_y, window_x), (block_y, block_x) = lattice.window_step, lattice.block_step
    return spans[::window_y, ::window_x, :, ::block_y, ::block_x].transpose(0, 1, 4, 3, 2)
