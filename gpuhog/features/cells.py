"""`gpuhog.fhog`: Felzenszwalb's values for every cell of one image."""

from functools import lru_cache
from typing import Any

from gpuhog.backends import Array, PixelRule, choose, like, outside_graphs
from gpuhog.errors import whole_pair
from gpuhog.features.hog import pixel_count
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.features.preprocessing import Preprocessor
from gpuhog.geometry import Felzenszwalb, Plan, Size, plan_pyramid


@outside_graphs
def fhog(
    image: Any,
    cell: int | Size = 8,
    device: str = "auto",
    threads: int | None = None,
    *,
    channel_axis: int | None = -1,
    value_range: ValueRange | None = None,
) -> Array:
    """Compute Felzenszwalb's 31 values for every cell of an image of any size, as correlation trackers need them.

    Args:
        image: An array, a tensor or a Pillow image, shaped (height, width[, channels]). It is mirrored at its edges.
        cell: The (height, width) of a cell in pixels, or one number for a square. A side may be from 1 to 64.
        device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
        threads: The number of CPU threads. By default all cores are used.
        channel_axis: 0 for an image shaped (channels, height, width).
        value_range: The pixel values of black and white, such as (0, 255) for floats. By default they are chosen for
            each image.

    Returns:
        Float32 shaped (height // cell, width // cell, 31), which is empty if the image is smaller than a cell. It is
        the same kind of array as the image, on the same device.

    Raises:
        ValueError: The image holds NaN or values that are out of range, or `cell` is out of its range.
        DeviceError: The chosen device cannot be used, or is not the one that holds the pixels.

    Example:
        >>> import gpuhog, skimage.data
        >>> gpuhog.fhog(skimage.data.camera()[:24, :20], cell=4).shape
        (6, 5, 31)
    """
    cell = whole_pair("cell", cell)
    preprocessor = _preprocessor(cell, checked_range(value_range))
    backend = choose(device, threads, image, pixel_count(image))
    with backend.device.serving(image):
        pixels = preprocessor.accept(image, backend.device, channel_axis)
        plan, shape = _plan(cell, pixels.shape[:2])
        return like(image, backend.describe(pixels[None], plan, preprocessor.rule).reshape(*shape))


@lru_cache(maxsize=64)
def _preprocessor(cell: Size, value_range: ValueRange | None) -> Preprocessor:
    return Preprocessor(Felzenszwalb(cell, cell), PixelRule(value_range=value_range), channels=None)


@lru_cache(maxsize=128)
def _plan(cell: Size, size: Size) -> tuple[Plan, tuple[int, int, int]]:
    """Each cell is a window, so they come row by row, and no limit on a window's size applies."""
    shape = size[0] // cell[0], size[1] // cell[1], Felzenszwalb.block_length
    return plan_pyramid(Felzenszwalb(cell, cell), size, cell), shape
