"""Images as people have them, brought to the values that each descriptor is defined on.

Arrays may be on a GPU: only functions that NumPy passes on to CuPy are used.
"""

import sys
from typing import Any

import numpy as np

from gpuhog.backends import Array, Device, PixelRule, fetched
from gpuhog.backends.common.levels import to_bytes
from gpuhog.errors import plain_numbers, real_number

ValueRange = tuple[float, float]

_LUMINANCE = (0.2125, 0.7154, 0.0721)


def checked_range(value_range: Any) -> ValueRange | None:
    if value_range is None:
        return None
    ends = plain_numbers(value_range)
    if np.shape(ends) != (2,):
        raise ValueError(f"value_range must be the values of black and white, such as (0, 4095), not {value_range!r}")
    black = real_number("value_range's first value", ends[0], above=-np.inf)
    return black, real_number("value_range's second value", ends[1], above=black)


def one_image(image: Any, device: Device | None = None) -> Array:
    """An array of two or three dimensions, for a device to read. Without one, it is brought to main memory."""
    is_pillows = isinstance(image, getattr(sys.modules.get("PIL.Image"), "Image", ()))  # arrays need not load Pillow
    if is_pillows and (image.mode != "1" or image.has_transparency_data):  # bits pass as booleans
        from gpuhog.io.images import in_a_plain_mode

        image = in_a_plain_mode(image)
    array = device.adopt(image) if device else fetched(image)
    if array.ndim not in (2, 3):
        given = f"one shaped {array.shape}" if array.ndim else f"a {type(image).__name__}"
        raise ValueError(
            f"an image must be an array shaped (height, width) or (height, width, channels), not {given}: "
            "read files first, and give batches to `describe` or `detect_many`"
        )
    return array


def to_reals(images: Array, rule: PixelRule, device: Device) -> Array:
    """(..., channels) with its values as they are, in a type that scikit-image's kernels take."""
    grey, value_range = rule
    _check_real(images)
    if grey and images.shape[-1] in (2, 4) and 0 not in images.shape:
        images = _each_flattened(images, value_range, device)
    if not images.shape[-1]:
        raise ValueError("the image has no channels")
    if images.dtype not in (np.uint8, np.uint16):
        images = images.astype(np.uint8 if images.dtype == bool else _working_type(images), copy=False)
    if value_range is not None:
        images = (images.astype(_working_type(images)) - value_range[0]) / (value_range[1] - value_range[0])
    return luminance(images) if grey else images


def flattened(image: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    """(height, width, channels) without alpha. If some pixels are transparent, it has the 8 bits that a person sees."""
    if image.shape[2] not in (2, 4):
        return image
    if not image.size or image[..., -1].min() == image[..., -1].max():
        return image[..., :-1]
    levels = to_bytes(checked_colours(image), PixelRule(value_range=value_range))
    return levels if value_range is None else np.interp(levels, (0, 255), value_range)


def luminance(images: Array) -> Array:
    """(..., channels) to (..., 1), as `skimage.color.rgb2gray` does it. Grey stays as it is, and alpha is dropped."""
    colours = checked_colours(images)[..., : 1 if images.shape[-1] < 3 else 3]
    if colours.shape[-1] == 1:
        return colours
    colours = unit_floats(colours)
    if isinstance(colours, np.ndarray):  # the same call as scikit-image's, since the last bit can decide a bin
        return (colours @ np.array(_LUMINANCE, colours.dtype))[..., None]
    return sum(colours[..., c : c + 1] * weight for c, weight in enumerate(_LUMINANCE))


def _each_flattened(images: Array, value_range: ValueRange | None, device: Device) -> Array:
    """([image,] height, width, channels) as `flattened` makes each. Opaque ones never leave their device."""
    if float(images[..., -1].min()) == float(images[..., -1].max()):
        return images
    each = [flattened(image, value_range) for image in device.to_host(images).reshape(-1, *images.shape[-3:])]
    flat = np.stack(each if value_range else list(map(unit_floats, each))).reshape(*images.shape[:-1], -1)
    return flat if isinstance(images, np.ndarray) else device.to_device(flat)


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


def checked_colours(images: Array) -> Array:
    """(..., channels) that can be brought to bytes: real numbers, in one to four channels."""
    _check_real(images)
    if not 1 <= images.shape[-1] <= 4:
        raise ValueError(
            f"an image shaped {images.shape[-3:]} has {images.shape[-1]} channels on its last axis: "
            "grey, RGB or RGBA is needed, with the channels last; to detect in some of them, choose `bands`"
        )
    return images if images.dtype.isnative else images.astype(images.dtype.newbyteorder())


def displayable(image: Any, value_range: ValueRange | None = None) -> np.ndarray:
    """An image in main memory as (height, width, 1 or 3) bytes. Values of no known range are stretched to fit."""
    pixels = checked_colours(np.atleast_3d(one_image(image)))
    try:
        return to_bytes(pixels, PixelRule(value_range=value_range))
    except ValueError:
        return to_bytes(pixels, PixelRule(value_range=(float(pixels.min()), float(pixels.max()) + 1e-9)))
