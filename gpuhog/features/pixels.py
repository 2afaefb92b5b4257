"""Images as people have them, brought to the 8-bit grey or RGB that the descriptor is defined on.

Arrays may be on a GPU: only functions that NumPy passes on to CuPy are used.
"""

from typing import Any

import numpy as np

from gpuhog.backends import Array, Backend
from gpuhog.errors import real_number

ValueRange = tuple[float, float]

_FLOAT_SLACK = 0.5
"""How far past 0..1 floats may stray, as sharpening and bicubic resizing make them, before the scale is in doubt."""


def checked_range(value_range: Any) -> ValueRange | None:
    if value_range is None:
        return None
    if np.shape(value_range) != (2,):
        raise ValueError(f"value_range must be the values of black and white, such as (0, 4095), not {value_range!r}")
    black = real_number("value_range's first value", value_range[0], above=-np.inf)
    return black, real_number("value_range's second value", value_range[1], above=black)


def one_image(image: Any, backend: Backend) -> Array:
    """(height, width[, channels]) as a batch of one, shaped (1, height, width, channels)."""
    if getattr(image, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB"):
        image = image.convert("RGB")  # as an array, such a Pillow image would pass for grey or RGB
    array = backend.adopt(image)
    if array.ndim not in (2, 3):
        given = f"one shaped {array.shape}" if array.ndim else f"a {type(image).__name__}"
        raise ValueError(
            f"an image must be an array shaped (height, width) or (height, width, channels), not {given}: "
            "read files first, and give batches to `describe` or `detect_many`"
        )
    return array[None] if array.ndim == 3 else array[None, :, :, None]


def to_bytes(images: Array, grey: bool, value_range: ValueRange | None) -> Array:
    """(image, height, width, channels) of any real type as uint8 with one or three channels. Alpha is dropped."""
    if images.dtype.kind not in "buif":
        raise ValueError(f"pixels must be real numbers, not {images.dtype}")
    if not 1 <= images.shape[3] <= 4:
        raise ValueError(
            f"an image shaped {images.shape[1:]} has {images.shape[3]} channels on its last axis: "
            "grey, RGB or RGBA is needed, with the channels last"
        )
    images = images[..., : 1 if images.shape[3] < 3 else 3]
    if 0 in images.shape:
        return np.zeros(images.shape, np.uint8)
    if value_range is not None or images.dtype.kind in "bf":
        images = _stretch(images, value_range)
    elif images.dtype != np.uint8:
        images = _top_bits(images)
    return _grey(images) if grey and images.shape[3] == 3 else images


def _stretch(images: Array, value_range: ValueRange | None) -> Array:
    darkest, brightest = float(images.min()), float(images.max())
    if not np.isfinite([darkest, brightest]).all():
        raise ValueError("the image has NaN or infinite pixels: replace them, for instance with numpy.nan_to_num")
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
