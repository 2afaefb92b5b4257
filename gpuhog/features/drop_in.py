"""`gpuhog.hog`: `skimage.feature.hog`, argument for argument."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpuhog.backends import Array, choose, like, outside_graphs
from gpuhog.backends.common.reals import working_type
from gpuhog.backends.protocol import DEFAULT_RULE
from gpuhog.errors import whole_number, whole_pair
from gpuhog.features.hog import checked_norm, pixel_count
from gpuhog.features.pixels import to_reals
from gpuhog.geometry import Plan, Size, Skimage, plan_pyramid


@outside_graphs
def hog(
    image: Any,
    orientations: int = 9,
    pixels_per_cell: Size = (8, 8),
    cells_per_block: Size = (3, 3),
    block_norm: str = "L2-Hys",
    visualize: bool = False,
    transform_sqrt: bool = False,
    feature_vector: bool = True,
    *,
    channel_axis: int | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Any:
    """Compute the features of one whole image. This is a stand-in for `skimage.feature.hog`.

    Args:
        image: An array or a tensor shaped (height, width), or with a third axis for the channels.
        orientations: The number of bins over 180 degrees.
        pixels_per_cell: The (height, width) of the area of one histogram.
        cells_per_block: The (rows, columns) of cells that are normalised together.
        block_norm: "L1", "L1-sqrt", "L2" or "L2-Hys".
        visualize: Also return scikit-image's picture of the features.
        transform_sqrt: Take the square root of each pixel first.
        feature_vector: If False, the features are shaped (block row, block column, cell row, cell column, bin).
        channel_axis: The axis of the channels in a colour image, usually -1. Leave it out for a grey image.
        device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
        threads: The number of CPU threads. By default all cores are used.

    Returns:
        The features as a flat array of the same kind as the image, on the same device. As in scikit-image, they are
        float32 for float32 and float16 images, and otherwise float64. With `visualize`, the result is a pair of the
        features and a NumPy array shaped (height, width).

    Raises:
        ValueError: The image is smaller than a block or holds NaN, its shape does not fit `channel_axis`, or it has
            negative pixels with `transform_sqrt`.
        DeviceError: The chosen device cannot be used, or is not the one that holds the pixels.

    Example:
        >>> import gpuhog, skimage.data
        >>> gpuhog.hog(skimage.data.astronaut(), cells_per_block=(2, 2), feature_vector=False, channel_axis=-1).shape
        (63, 63, 2, 2, 9)
    """
    backend = choose(device, threads, image, pixel_count(image))
    with backend.device.serving(image):
        array = _channels_last(backend.device.adopt(image), channel_axis)
        size, bins = whole_pair("window", array.shape[:2]), whole_number("orientations", orientations)
        cell, block = whole_pair("pixels_per_cell", pixels_per_cell), whole_pair("cells_per_block", cells_per_block)
        plan = _plan(size, bins, cell, block, checked_norm(block_norm), bool(transform_sqrt))
        pixels = to_reals(array[None], DEFAULT_RULE, backend.device)
        real = working_type(pixels.dtype)
        features = backend.describe(pixels, plan)[0, 0].astype(real, copy=False)
        features = like(image, features if feature_vector else plan.lattice.descriptor.as_grid(features))
        if not visualize:
            return features
        cells = backend.describe(pixels, _plan(size, bins, cell, (1, 1), None, bool(transform_sqrt)))
        cells = backend.device.to_host(cells).reshape(size[0] // cell[0], size[1] // cell[1], bins)
    return features, _picture(cells, cell, size).astype(real, copy=False)


@lru_cache(maxsize=128)
def _plan(size: Size, bins: int, cell: Size, block: Size, norm: str | None, root: bool) -> Plan:
    """The arguments must be checked first, since to a cache 1, 1.0 and True are the same."""
    return plan_pyramid(Skimage(size, bins, cell, block, norm, root), size, cell)


def _channels_last(array: Array, channel_axis: int | None) -> Array:
    if array.ndim != (2 if channel_axis is None else 3):
        raise ValueError(
            f"only images with two spatial dimensions are supported, and this is shaped {array.shape} with "
            f"channel_axis={channel_axis}: give channel_axis for colour, and use HOG.skimage(...).describe for batches"
        )
    if channel_axis is None:
        return array[..., None]
    return array if type(channel_axis) is int and channel_axis == -1 else np.moveaxis(array, channel_axis, -1)


def _picture(cells: np.ndarray, cell: Size, size: Size) -> np.ndarray:
    """Each bin of each cell adds its value along a line, whose ends are rounded as scikit-image rounds them."""
    (rows, columns, bins), picture = cells.shape, np.zeros(size)
    radius, angles = min(cell) // 2 - 1, np.pi * (np.arange(bins) + 0.5) / bins
    y, x = np.arange(rows)[:, None] * cell[0] + cell[0] // 2, np.arange(columns) * cell[1] + cell[1] // 2
    for k, (down, across) in enumerate(zip(radius * np.cos(angles), radius * np.sin(angles), strict=True)):
        top, left = (y - down).astype(int), (x + across).astype(int)
        height, width = (y + down).astype(int) - top, (x - across).astype(int) - left
        steps = np.maximum(abs(height), abs(width))
        j = np.arange(steps.max() + 1)[:, None, None]  # [point of the line, row, column]
        dy, dx = (np.sign(span) * ((2 * j * abs(span) + steps) // np.maximum(2 * steps, 1)) for span in (height, width))
        drawn = (j <= steps) & (top + dy < size[0]) & (left + dx < size[1])  # 1x1 cells reach past the edge
        values = np.broadcast_to(cells[..., k].astype(np.float64), drawn.shape)
        np.add.at(picture, ((top + dy)[drawn], (left + dx)[drawn]), values[drawn])
    return picture
