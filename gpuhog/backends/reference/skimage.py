"""scikit-image's descriptor: the steps of docs/skimage.md, one function each. Every window is computed as a crop."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends.reference.levels import NOT_FINITE
from gpuhog.geometry import Plan, Skimage

EPSILON = 1e-5

LARGEST_VALUE = 1e15
"""Sums of squares of gradients must fit a float32."""


def value_fault(darkest: float, brightest: float, root: bool) -> ValueError | None:
    """Why floats with these extremes have no descriptor, if they have none."""
    if not math.isfinite(darkest + brightest):
        return ValueError(NOT_FINITE)
    if root and darkest < 0:
        return ValueError(f"transform_sqrt cannot take negative pixels, here down to {darkest:g}: clip them at 0")
    if max(-darkest, brightest) > LARGEST_VALUE:
        return ValueError(f"pixels from {darkest:g} to {brightest:g} are past the limit of 1e15: scale them down")
    return None


def working_type(dtype: np.dtype) -> type:
    return np.float32 if dtype == np.float32 else np.float64


def windows(image: np.ndarray, plan: Plan, scan: np.void) -> Iterator[np.ndarray]:
    """A scan's descriptors, a row of windows at a time. `image` has the scan's reduction."""
    lattice, descriptor = plan.lattice, plan.lattice.descriptor
    row_taps = plan.taps[scan["row_taps"] :][: lattice.pixels(scan["rows"], 0)]
    column_taps = plan.taps[scan["column_taps"] :][: lattice.pixels(scan["columns"], 1)]
    pixels = resample(image, row_taps, column_taps)
    pixels = np.sqrt(pixels) if descriptor.transform_sqrt else pixels
    for crops in sliding_window_view(pixels, descriptor.window, (0, 1))[:: lattice.stride[0], :: lattice.stride[1]]:
        yield normalise(histograms(*gradients(crops), descriptor), descriptor)


def reduce(image: np.ndarray, side: int) -> np.ndarray:
    """The means of squares, summed down and then across, in that order."""
    if side == 1:
        return image
    padded = np.pad(image, [(0, -image.shape[0] % side), (0, -image.shape[1] % side), (0, 0)], mode="edge")
    down = sum((padded[i::side] for i in range(1, side)), padded[::side].astype(working_type(image.dtype)))
    return sum((down[:, j::side] for j in range(1, side)), down[:, ::side]) / side**2


def resample(image: np.ndarray, row_taps: np.ndarray, column_taps: np.ndarray) -> np.ndarray:
    """Bilinear resizing, down and then across, in the working type and not rounded to whole numbers."""
    for axis, taps in enumerate([row_taps[:, None, None], column_taps[None, :, None]]):
        index, weight = taps.ravel() >> 8, ((taps & 255) / 256).astype(working_type(image.dtype))
        image = image.take(index, axis) * (1 - weight) + image.take(index + 1, axis, mode="clip") * weight
    return image


def gradients(crops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(crop, channel, row, column) to the gradients down and across of each pixel's strongest channel."""
    down, across = np.zeros_like(crops, order="C"), np.zeros_like(crops, order="C")
    down[:, :, 1:-1] = crops[:, :, 2:] - crops[:, :, :-2]
    across[..., 1:-1] = crops[..., 2:] - crops[..., :-2]
    channel = np.hypot(down, across).argmax(axis=1, keepdims=True)
    return np.take_along_axis(down, channel, 1)[:, 0], np.take_along_axis(across, channel, 1)[:, 0]


def orientation_bins(down: np.ndarray, across: np.ndarray, bins: int) -> np.ndarray:
    """The bin of each gradient. A tiny negative angle becomes 180 degrees, and gets `bins`, which is none."""
    degrees = np.rad2deg(np.arctan2(down, across, dtype=np.float64)) % 180
    return np.searchsorted(180 / bins * np.arange(bins + 1), degrees, side="right") - 1


@cache
def exact_bins(bins: int) -> tuple[int, ...]:
    """The bins of 45, 90 and 135 degrees, which gradients often have exactly."""
    return tuple(orientation_bins(np.ones(3), np.array([1.0, 0.0, -1.0]), bins).tolist())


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
