"""Resizing images in main memory, and cutting random patches from them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gpuhog.errors import real_number, whole_number, whole_pair
from gpuhog.features.pixels import luminance, one_image, unit_floats
from gpuhog.geometry import Size, level_size


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """(height, width[, channels]) stretched by Pillow's bilinear filter, which averages as it shrinks."""
    if pixels.shape[:2] == size:
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):
        return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR))
    if pixels.ndim == 3:
        return np.stack([resize(pixels[..., c], size) for c in range(pixels.shape[2])], axis=2)
    resized = np.asarray(Image.fromarray(pixels.astype(np.float32)).resize(size[::-1], Image.Resampling.BILINEAR))
    return (resized if pixels.dtype.kind == "f" else np.rint(resized)).astype(pixels.dtype)


def sample_patches(
    images: Iterable[Any],
    size: int | Size,
    count: int,
    scales: Sequence[float] = (1.0,),
    *,
    grey: bool = False,
    seed: int | None = 0,
) -> np.ndarray:
    """Cut random patches from images, for instance as negatives for a classifier.

    The patches are shared evenly among the images and the scales. An image that is too small for a scale gives none at
    that scale.

    Args:
        images: Arrays shaped (height, width[, channels]), of any sizes.
        size: The patches' (height, width), or one number for a square.
        count: The number of patches.
        scales: How much to shrink the images first. At scale 2, a patch covers twice its size in the image.
        grey: Turn every image grey, as floats in 0..1.
        seed: The seed of the random choice. None gives other patches every time.

    Returns:
        An array shaped (count, height, width[, channels]). It has the images' type, unless they were turned grey.

    Raises:
        ValueError: No image is large enough, or the images differ in their type or channels and `grey` is not set.

    Example:
        >>> import gpuhog, skimage.data
        >>> gpuhog.sample_patches([skimage.data.coffee()], (62, 47), count=100, scales=(1, 2)).shape
        (100, 62, 47, 3)
    """
    size, count = whole_pair("size", size), whole_number("count", count, minimum=0)
    arrays = [one_image(image) for image in images]
    arrays = [unit_floats(luminance(np.atleast_3d(array))[..., 0]) for array in arrays] if grey else arrays
    if len({(array.shape[2:], array.dtype) for array in arrays}) > 1:
        raise ValueError("the images differ in their channels or type: convert them, or give grey=True")
    scales = [real_number("a scale", scale, above=0.01) for scale in scales]
    levels = [(array, level_size(array.shape[:2], scale)) for array in arrays for scale in scales]
    levels = [(array, level) for array, level in levels if level[0] >= size[0] and level[1] >= size[1]]
    if not levels:
        raise ValueError(f"no image holds a patch of {size} at any of the scales: use smaller scales or larger images")
    random, patches = np.random.default_rng(seed), np.empty((count, *size, *arrays[0].shape[2:]), arrays[0].dtype)
    for (array, level), share in zip(levels, np.array_split(patches, len(levels)), strict=True):
        resized = resize(array, level)
        for patch, (y, x) in zip(
            share, random.integers(np.subtract(level, size) + 1, size=(len(share), 2)), strict=True
        ):
            patch[:] = resized[y : y + size[0], x : x + size[1]]
    return patches
