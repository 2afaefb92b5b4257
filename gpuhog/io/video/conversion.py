"""From one of PyAV's frames to an upright array that keeps its bits and its alpha."""

from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from gpuhog.errors import optional
from gpuhog.io import formats
from gpuhog.io.images.orientation import Turn

_WIDEST_PIXEL = 8
"""The most unequal pixels in H.264's table of sample aspect ratios are 32:11."""


def pixels(frame: Any, turn: Turn, with_alpha: bool, aspect: Fraction | None = None) -> np.ndarray:
    """With the `aspect` of the stored pixels, width over height, the frame is enlarged one way to make them square."""
    width, height = _square_size(frame, aspect) if aspect else (frame.width, frame.height)
    formats.check_size(height, width)
    scaling = {"width": width, "height": height, "interpolation": "BICUBIC"} if aspect else {}
    wanted = _array_format(frame.format.name, with_alpha)
    # PyAV would keep a pool for each of our threads, and a forked child would wait for those pools for ever.
    return turn.upright(frame.to_ndarray(format=wanted, threads=1, **scaling))


def _square_size(frame: Any, aspect: Fraction) -> tuple[int, int]:
    """(width, height)."""
    if not 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL:
        raise formats.UnreadableImageError(
            f"the video's sample aspect ratio, {aspect.numerator}:{aspect.denominator}, "
            f"is past the limit of {_WIDEST_PIXEL}:1 either way: correct it in the file"
        )
    return round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))


@cache
def _array_format(name: str, with_alpha: bool) -> str:
    """FFmpeg's name for grey, RGB or RGBA that holds all of a format. Deep grey keeps its very values."""
    stored = optional("av", "video").VideoFormat(name)
    bits = max(component.bits for component in stored.components)
    has_alpha = with_alpha and (stored.has_palette or any(component.is_alpha for component in stored.components))
    is_float = "f16" in stored.name or "f32" in stored.name
    if len(stored.components) == 1 and bits > 8:
        return "grayf32le" if is_float else f"gray{min(bits, 16)}le"
    if is_float:
        return "gbrapf32le" if has_alpha else "gbrpf32le"
    if bits > 8 or (stored.is_bayer and stored.bits_per_pixel > 8):
        return "rgba64le" if has_alpha else "rgb48le"
    return "rgba" if has_alpha else "rgb24"
