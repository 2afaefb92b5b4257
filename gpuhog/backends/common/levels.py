"""The one rule that brings pixels of any type to 8 bits.

docs/development/definitions.md states it, and kernels/levels.cu repeats it.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

FLOAT_SLACK = 0.5
"""How far past 0..1 floats may stray, as sharpening and bicubic resizing make them, before the scale is in doubt."""

LUMA_WEIGHTS = (9798, 19235, 3735)
"""BT.601's weights of red, green and blue, in 15 bits, as `cv2.cvtColor` has them."""

NOT_FINITE = "the image has NaN or infinite pixels: replace them, for instance with numpy.nan_to_num"

GROUPS, GROUP_SAMPLES = 16, 256
"""The bulk of an image ends at the median of its groups' extremes. Up to 0.27% of its pixels may lie beyond."""

GOLDEN = 2654435769
"""2**32 over the golden ratio. Its multiples spread samples evenly over any image, in no row or column."""

LEVELS_OF_INTEGERS, LEVELS_OF_FLOATS = 128, 64
"""Data that would span fewer levels is stretched. `person` loses a quarter of its boxes at 96 bright levels, and half
at 32. Floats get more patience, since 0..1 is their stated range and plain crops of ordinary photos are dim too."""

OFF_LEVEL = 0.13
"""Bytes that were rounded to 10 bits, or to float16, lie within this of their level."""

NEAR_GROUND = 48
"""A colour within so many levels of the ground is hard to see on it."""


class PixelRule(NamedTuple):
    """How a descriptor that takes bytes gets them. With the defaults, grey or RGB bytes stay as they are."""

    grey: bool = False
    value_range: tuple[float, float] | None = None


class Scale(NamedTuple):
    """For each image, a value becomes the level `(value - offset) * gain`, rounded and held in 0..255."""

    offsets: np.ndarray
    gains: np.ndarray

    def levels(self, values: np.ndarray) -> np.ndarray:
        """(image, ...) as bytes, by float32 arithmetic where that holds the values."""
        if values.dtype == np.uint8 and not self.offsets.any() and np.all(self.gains == 1):
            return values
        real, each_image = np.result_type(values.dtype, np.float32), (-1,) + (1,) * (values.ndim - 1)
        with np.errstate(over="ignore", invalid="ignore"):  # hidden pixels may hold anything
            levels = np.subtract(values, self.offsets.astype(real).reshape(each_image), dtype=real)
            levels *= self.gains.astype(real).reshape(each_image)
            return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


def is_plain(dtype: np.dtype, channels: int, rule: PixelRule) -> bool:
    """Whether the values are levels already, and none is hidden."""
    return dtype.char == "B" and channels % 2 == 1 and rule.value_range is None


def to_grey(rgb: np.ndarray) -> np.ndarray:
    weighted: Any = sum(rgb[..., c : c + 1].astype(np.uint32) * weight for c, weight in enumerate(LUMA_WEIGHTS))
    return ((weighted + np.uint32(1 << 14)) >> 15).astype(np.uint8)


def to_bytes(images: np.ndarray, rule: PixelRule, to_grey: Callable[[np.ndarray], np.ndarray] = to_grey) -> np.ndarray:
    """([image,] height, width, 1 to 4) of any real type as uint8 with one or three channels, each image by itself."""
    if not is_plain(images.dtype, images.shape[-1], rule):
        images = _levels(images, rule) if images.ndim == 4 else _levels(images[None], rule)[0]
    return to_grey(images) if rule.grey and images.shape[-1] == 3 else images


def reduce(image: np.ndarray, side: int) -> np.ndarray:
    """The rounded means of squares."""
    if side == 1:
        return image
    height, width, channels = image.shape
    padded = np.pad(image, [(0, -height % side), (0, -width % side), (0, 0)], mode="edge")
    row_sums = padded.reshape(len(padded) // side, side, -1, channels).sum(axis=1, dtype=np.int32)
    sums = np.add.reduceat(row_sums, np.arange(0, width, side), axis=1)  # far faster than a sum over two axes
    return ((sums + side * side // 2) // (side * side)).astype(np.uint8)


def fault(darkest: float, brightest: float, dtype: np.dtype, rule: PixelRule) -> ValueError | None:
    """Why pixels with these extremes have no levels, if they have none."""
    if not math.isfinite(darkest + brightest):
        return ValueError(NOT_FINITE)
    if rule.value_range is not None:
        return None
    if dtype.kind == "f" and not -FLOAT_SLACK <= darkest <= brightest <= 1 + FLOAT_SLACK:
        return ValueError(
            f"float pixels must lie in 0..1, but these run from {darkest:g} to {brightest:g}: "
            "scale them, or give their range, such as value_range=(0, 255)"
        )
    if dtype.kind == "i" and darkest < 0:
        return ValueError(f"the image has negative pixels, down to {darkest:.0f}: give black and white as value_range=")
    return None


class Conversion(NamedTuple):
    """All that is decided about each of some images as a whole. It then applies to any part of them."""

    scale: Scale
    alpha: Scale | None = None  # to opacity in 0..255; None if all are opaque
    is_opaque: Any = None
    grounds: Any = None

    @classmethod
    def of(cls, images: np.ndarray, rule: PixelRule, samples: np.ndarray | None = None) -> "Conversion":
        """With the `samples` of larger images, [image, sample, channel], any pixels with their extremes will do."""
        count, height, width, channels = images.shape
        alpha, is_opaque = _transparency(images[..., -1:]) if channels % 2 == 0 else (None, None)
        if alpha is None and is_plain(images.dtype, 1, rule):
            return cls(Scale(np.zeros(count), np.ones(count)))
        darkest, brightest = _extremes(colours_of(images), None if alpha is None else _visible(images, is_opaque))
        if fault(darkest.min(), brightest.max(), images.dtype, rule):
            faults = (fault(*each, images.dtype, rule) for each in zip(darkest, brightest, strict=True))
            raise next(filter(None, faults))

        samples = images[:, *sample_places(height, width)] if samples is None else samples
        seen = np.ones((*samples.shape[:2], 1), bool) if alpha is None else _visible(samples, is_opaque)
        samples = colours_of(samples)
        if rule.value_range is None:
            scale = _choose_scale(samples, seen, darkest, brightest)
        else:
            black, white = rule.value_range
            scale = Scale(np.full(count, black), np.full(count, 255 / (white - black)))
        if alpha is None:
            return cls(scale)
        grounds = _choose_ground(scale.levels(samples), seen[..., 0], scale.levels(brightest))
        return cls(scale, alpha, is_opaque, grounds[:, None, None, None])

    def levels(self, images: np.ndarray) -> np.ndarray:
        levels = self.scale.levels(colours_of(images))
        if self.alpha is None:
            return levels
        opacity = self.alpha.levels(images[..., -1:]).astype(np.uint16)
        opacity[self.is_opaque] = 255
        return ((levels * opacity + self.grounds * (255 - opacity) + 127) // 255).astype(np.uint8)


def colours_of(images: np.ndarray) -> np.ndarray:
    """Without alpha."""
    return images[..., : 1 if images.shape[-1] < 3 else 3]


@lru_cache(maxsize=64)
def sample_places(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the pixels by which an image's scale is chosen."""
    shares = np.arange(GROUPS * min(max(height * width // 256, 1), GROUP_SAMPLES)) * GOLDEN % 2**32
    high, low = divmod(height * width, 2**16)  # the whole product could pass 64 bits
    return np.divmod((shares * high + (shares * low >> 16)) >> 16, width)


def _levels(images: np.ndarray, rule: PixelRule) -> np.ndarray:
    return Conversion.of(images, rule).levels(images) if images.size else np.zeros(colours_of(images).shape, np.uint8)


def _transparency(alpha: np.ndarray) -> tuple[Scale | None, Any]:
    """The scale on which an image's highest alpha is 255, or None if all are opaque, and which images are opaque.

    A constant alpha hides nothing. That includes zero, which is padding.
    """
    lowest, highest = _extremes(alpha, None)
    if not np.isfinite(lowest + highest).all():
        raise ValueError(NOT_FINITE)
    is_opaque = (lowest == highest) | (highest <= 0)
    return None if is_opaque.all() else Scale(np.zeros(len(alpha)), 255 / np.where(is_opaque, 1, highest)), is_opaque


def _visible(pixels: np.ndarray, is_opaque: Any) -> np.ndarray:
    """Which of (image, ..., channel) show at all."""
    return (pixels[..., -1:] > 0) | is_opaque.reshape(-1, *[1] * (pixels.ndim - 1))


def _extremes(images: np.ndarray, visible: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each image's least and greatest value."""
    if visible is not None:
        shown = (image[mask] for image, mask in zip(images, visible[..., 0], strict=True))
        least, greatest = np.array([(each.min(), each.max()) for each in shown], np.float64).T
        return least, greatest
    return images.min(axis=(1, 2, 3)).astype(np.float64), images.max(axis=(1, 2, 3)).astype(np.float64)


def _choose_scale(samples: np.ndarray, seen: np.ndarray, darkest: np.ndarray, brightest: np.ndarray) -> Scale:
    """The type's own scale, unless that would merge a camera's values into a few levels."""
    is_integer, count = samples.dtype.kind in "ui", len(samples)
    steps = 2.0 ** np.maximum(np.frexp(brightest)[1] - 8, 0)  # which keep the eight highest bits that are in use
    own = Scale((steps - 1) / 2, 1 / steps) if is_integer else Scale(np.zeros(count), np.full(count, 255.0))

    # Dead and saturated pixels, and blank borders, have the image's extreme values.
    values = samples.astype(np.float64)
    inner = seen & (values > darkest[:, None, None]) & (values < brightest[:, None, None])
    low, high = -_bulk_end(-values, inner), _bulk_end(values, inner)
    has_bulk = low < high
    low, high = np.where(has_bulk, low, darkest), np.where(has_bulk, high, brightest)
    spans = high - low
    fills_its_range = spans * own.gains >= (LEVELS_OF_INTEGERS if is_integer else LEVELS_OF_FLOATS)
    if fills_its_range.all():
        return own

    # Bytes that were only put in a wider type lose nothing, however dim they are.
    evidence = np.where(inner, values, low[:, None, None]).reshape(count, -1)
    evidence = np.column_stack([evidence, low, high])
    exact_levels = evidence * (255 / (256 * steps[:, None] - 1) if is_integer else 255)
    on_levels = np.all(np.abs(exact_levels - np.rint(exact_levels)) <= OFF_LEVEL, axis=1)
    scaled_bytes = on_levels & (spans * own.gains > 0.5)
    shifted_bytes = is_integer & np.all(evidence % steps[:, None] == 0, axis=1)
    is_constant = spans <= (0 if is_integer else 1e-5 * np.maximum(np.abs(high), 1e-4))  # up to rounding
    keep = fills_its_range | scaled_bytes | shifted_bytes | is_constant

    # The range ends at the furthest value that is still near the bulk, so that an outlier takes up none of it.
    values = np.column_stack([evidence, darkest, brightest])
    near = (values >= (low - spans / 2)[:, None]) & (values <= (high + spans / 2)[:, None])
    black, white = values.min(axis=1, where=near, initial=np.inf), values.max(axis=1, where=near, initial=-np.inf)
    return Scale(np.where(keep, own.offsets, black), np.where(keep, own.gains, 255 / np.where(keep, 1, white - black)))


def _bulk_end(values: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """For each image, the median of its groups' greatest inner values. Sample n is in group `n % GROUPS`."""
    by_group = np.where(inner, values, -np.inf).reshape(len(values), -1, GROUPS, values.shape[2])
    return np.sort(by_group.max(axis=1).max(axis=2), axis=1)[:, GROUPS // 2]


def _choose_ground(samples: np.ndarray, seen: np.ndarray, brightest: np.ndarray) -> np.ndarray:
    """White, or else black, if three quarters of the visible samples stand out from it. Otherwise grey.

    A drawing so small that no sample meets it goes by its brightest level.
    """
    counts = seen.sum(axis=1)
    lost_on_white = (seen & (samples.min(axis=2) > 255 - NEAR_GROUND)).sum(axis=1)
    lost_on_black = (seen & (samples.max(axis=2) < NEAR_GROUND)).sum(axis=1)
    suits_white = np.where(counts > 0, 4 * lost_on_white <= counts, brightest <= 255 - NEAR_GROUND)
    return np.select([suits_white, 4 * lost_on_black <= counts], [255, 0], 128).astype(np.uint16)
