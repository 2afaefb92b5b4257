"""Pixels that keep their values, as scikit-image's descriptor takes them: which are allowed, and their resizing."""

import math
from collections.abc import Callable

import numpy as np

from gpuhog.backends.common.levels import NOT_FINITE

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


def extremes(images: np.ndarray) -> tuple[float, float]:
    """The least and the greatest of some floats; NaN if they have one."""
    return float(images.min()), float(images.max())


def check_values(
    images: np.ndarray, root: bool, extremes: Callable[[np.ndarray], tuple[float, float]] = extremes
) -> None:
    """Raise for floats that cannot be taken as they are, or for their square `root`."""
    if images.dtype.kind == "f" and images.size and (error := value_fault(*extremes(images), root)):
        raise error


def working_type(dtype: np.dtype) -> type:
    return np.float32 if dtype == np.float32 else np.float64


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
