"""Images as people have them, brought to the values that each descriptor is defined on.

Arrays may be on a GPU: only functions that NumPy passes on to CuPy are used.
"""

from typing import Any

import numpy as np

from gpuhog.backends import Array, Backend, host_array
from gpuhog.errors import real_number

ValueRange = tuple[float, float]

_FLOAT_SLACK = 0.5
"""How far past 0..1 floats may stray, as sharpening and bicubic resizing make them, before the scale is in doubt."""

_LARGEST_VALUE = 1e15
"""Sums of squares of gradients must fit a float32."""

_LUMINANCE = (0.2125, 0.7154, 0.0721)


def checked_range(value_range: Any) -> ValueRange | None:
    if value_range is None:
        return None
    if np.shape(value_range) != (2,):
        raise ValueError(f"value_range must be the values of black and white, such as (0, 4095), not {value_range!r}")
    black = real_number("value_range's first value", value_range[0], above=-np.inf)
    return black, real_number("value_range's second value", value_range[1], above=black)


def one_image(image: Any, backend: Backend | None = None) -> Array:
    """An array of two or three dimensions."""
    if getattr(image, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB"):
        image = image.convert("RGB")  # as an array, such a Pillow image would pass for grey or RGB
    array = backend.adopt(image) if backend else host_array(image)
    if array.ndim not in (2, 3):
        given = f"one shaped {array.shape}" if array.ndim else f"a {type(image).__name__}"
        raise ValueError(
            f"an image must be an array shaped (height, width) or (height, width, channels), not {given}: "
            "read files first, and give batches to `describe` or `detect_many`"
        )
    return array


def to_reals(
    images: Array, grey: bool, value_range: ValueRange | None, root: bool, backend: Backend | None = None
) -> Array:
    """(image, height, width, channels) with its values as they are, in a type that scikit-image's kernels take."""
    _check_real(images)
    if not images.shape[3]:
        raise ValueError("the image has no channels")
    if images.dtype not in (np.uint8, np.uint16):
        images = images.astype(np.uint8 if images.dtype == bool else _working_type(images), copy=False)
    if value_range is not None:
        images = (images.astype(_working_type(images)) - value_range[0]) / (value_range[1] - value_range[0])
    images = luminance(images) if grey else images
    if images.dtype.kind == "f" and 0 not in images.shape:
        darkest, brightest = backend.extremes(images) if backend else (images.min(), images.max())
        _check_finite(darkest, brightest)
        if root and darkest < 0:
            raise ValueError(f"transform_sqrt cannot take negative pixels, here down to {darkest:g}: clip them at 0")
        if max(-darkest, brightest) > _LARGEST_VALUE:
            raise ValueError(f"pixels from {darkest:g} to {brightest:g} are past the limit of 1e15: scale them down")
    return images


def luminance(images: Array) -> Array:
    """(..., channels) to (..., 1), as `skimage.color.rgb2gray` does it. Grey stays as it is, and alpha is dropped."""
    colours = _without_alpha(images)
    if colours.shape[-1] == 1:
        return colours
    colours = unit_floats(colours)
    if isinstance(colours, np.ndarray):  # the same call as scikit-image's, since the last bit can decide a bin
        return (colours @ np.array(_LUMINANCE, colours.dtype))[..., None]
    return sum(colours[..., c : c + 1] * weight for c, weight in enumerate(_LUMINANCE))


def unit_floats(images: Array) -> Array:
    """Whole numbers scaled from their type's range to 0..1."""
    return (
        images * (1 / np.iinfo(images.dtype).max) if images.dtype.kind in "ui" else images.astype(_working_type(images))
    )


def _working_type(images: Array) -> type:
    return np.float32 if images.dtype.kind == "f" and images.dtype.itemsize <= 4 else np.float64


def _check_real(images: Array) -> None:
    if images.dtype.kind not in "buif":
        raise ValueError(f"pixels must be real numbers, not {images.dtype}")


def _check_finite(darkest: float, brightest: float) -> None:
    if not np.isfinite([darkest, brightest]).all():
        raise ValueError("the image has NaN or infinite pixels: replace them, for instance with numpy.nan_to_num")


def _without_alpha(images: Array) -> Array:
    if not 1 <= images.shape[-1] <= 4:
        raise ValueError(
            f"an image shaped {images.shape[-3:]} has {images.shape[-1]} channels on its last axis: "
            "grey, RGB or RGBA is needed, with the channels last"
        )
    return images[..., : 1 if images.shape[-1] < 3 else 3]


def to_bytes(images: Array, grey: bool, value_range: ValueRange | None) -> Array:
    """(image, height, width, channels) of any real type as uint8 with one or three channels. Alpha is dropped."""
    _check_real(images)
    images = _without_alpha(images)
    if 0 in images.shape:
        return np.zeros(images.shape, np.uint8)
    if value_range is not None or images.dtype.kind in "bf":
        images = _stretch(images, value_range)
    elif images.dtype != np.uint8:
        images = _top_bits(images)
    return _grey(images) if grey and images.shape[3] == 3 else images


def displayable(image: Any, value_range: ValueRange | None = None) -> np.ndarray:
    """An image in main memory as (height, width, 1 or 3) bytes. Values of no known range are stretched to fit."""
    images = np.atleast_3d(one_image(image))[None]
    try:
        return to_bytes(images, False, value_range)[0]
    except ValueError:
        return to_bytes(images, False, (float(images.min()), float(images.max()) + 1e-9))[0]


def _stretch(images: Array, value_range: ValueRange | None) -> Array:
    darkest, brightest = float(images.min()), float(images.max())
    _check_finite(darkest, brightest)
    if value_range is None and not -_FLOAT_SLACK <= darkest <= brightest <= 1 + _FLOAT_SLACK:
        raise ValueError(
            f"float pixels must lie in 0..1, but these run from {darkest:g} to {brightest:g}: "
            "scale them, or give their range, such as value_range=(0, 255)"
        )
    black, white = value_range or (0, 1)
    levels = images.astype(np.result_type(images.dtype, np.float32))
    np.clip(levels, black, white, out=levels)
    levels -= black
    levels *= 255 / (white - black)
    return np.rint(levels, out=levels).astype(np.uint8)


def _top_bits(images: Array) -> Array:
    """The eight highest bits that each image uses, so that a 12-bit camera's frames do not turn black."""
    if (darkest := int(images.min())) < 0:
        raise ValueError(f"the image has negative pixels, down to {darkest}: give black and white as value_range=")
    brightest = images.max(axis=(1, 2, 3), keepdims=True)
    shift = sum((brightest >> bit > 0).astype(images.dtype) for bit in range(8, 8 * images.dtype.itemsize))
    return (images >> shift).astype(np.uint8)


def _grey(rgb: Array) -> Array:
    """BT.601 luma, rounded as `cv2.cvtColor` rounds it."""
    weighted: Array = sum(
        rgb[..., c : c + 1].astype(np.uint32) * weight for c, weight in enumerate((9798, 19235, 3735))
    )
    return ((weighted + (1 << 14)) >> 15).astype(np.uint8)
