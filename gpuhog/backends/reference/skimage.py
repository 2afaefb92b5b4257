"""scikit-image's descriptor: the steps of docs/development/definitions.md, with each window taken as a crop."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends.common.reals import reduce, resample
from gpuhog.geometry import Plan, Skimage
from gpuhog.geometry.skimage import EPSILON, orientation_bins

__all__ = ["reduce", "windows"]


def windows(image: np.ndarray, plan: Plan, scan: np.void) -> Iterator[np.ndarray]:
    """A scan's descriptors, a row of windows at a time. `image` has the scan's reduction."""
    lattice, descriptor = plan.lattice, plan.lattice.descriptor
    row_taps = plan.taps[scan["row_taps"] :][: lattice.pixels(scan["rows"], 0)]
    column_taps = plan.taps[scan["column_taps"] :][: lattice.pixels(scan["columns"], 1)]
    pixels = resample(image, row_taps, column_taps)
    pixels = np.sqrt(pixels) if descriptor.transform_sqrt else pixels
    for crops in sliding_window_view(pixels, descriptor.window, (0, 1))[:: lattice.stride[0], :: lattice.stride[1]]:
        yield normalise(histograms(*gradients(crops), descriptor), descriptor)


def gradients(crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(crop, channel, row, column) to the gradients down and across of each pixel's strongest channel."""
    down, across = np.zeros_like(crops, order="C"), np.zeros_like(crops, order="C")
    down[:, :, 1:-1] = crops[:, :, 2:] - crops[:, :, :-2]
    across[..., 1:-1] = crops[..., 2:] - crops[..., :-2]
    channel = np.hypot(down, across).argmax(axis=1, keepdims=True)
    return np.take_along_axis(down, channel, 1)[:, 0], np.take_along_axis(across, channel, 1)[:, 0]


def histograms(down: np.ndarray, across: np.ndarray, descriptor: Skimage) -> np.ndarray:
    """(crop, cell row, cell column, bin): the mean over each cell of its pixels' votes."""
    (height, width), bins = descriptor.cell, descriptor.bins
    shape = (len(down), down.shape[1] // height, down.shape[2] // width, bins + 1)
    down, across = (part[:, : shape[1] * height, : shape[2] * width].astype(np.float64) for part in (down, across))
    crop, y, x = np.ix_(*map(np.arange, down.shape))
    places = np.ravel_multi_index((crop, y // height, x // width, orientation_bins(down, across, bins)), shape)
    sums = np.bincount(places.ravel(), np.hypot(down, across).ravel(), np.prod(shape))
    return sums.reshape(shape)[..., :bins] / (height * width)


def normalise(cells: np.ndarray, descriptor: Skimage) -> np.ndarray:
    """(crop, block row, block column, value)."""
    blocks = np.moveaxis(sliding_window_view(cells, descriptor.cells, (1, 2)), 3, -1)
    blocks, norm = blocks.reshape(*blocks.shape[:3], -1), descriptor.block_norm

    def l2(values: np.ndarray) -> np.ndarray:
        return values / np.sqrt(np.sum(values**2, axis=-1, keepdims=True) + EPSILON**2)

    if norm in ("L1", "L1-sqrt"):
        shares = blocks / (blocks.sum(axis=-1, keepdims=True) + EPSILON)
        return shares if norm == "L1" else np.sqrt(shares)
    if norm in ("L2", "L2-Hys"):
        return l2(blocks) if norm == "L2" else l2(np.minimum(l2(blocks), 0.2))
    return blocks
