"""From one of PyAV's frames to an upright array that keeps its bits and its alpha."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpuhog.errors import Size
from gpuhog.io import formats

_WIDEST_PIXEL = 8
"""The most unequal pixels in H.264's table of sample aspect ratios are 32:11."""


class Turn(NamedTuple):
    """What makes a frame upright: whether to swap its axes, and then the directions of its rows and columns."""

    swap: bool
    down: int
    across: int

    @classmethod
    def of(cls, frame: Any) -> "Turn":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(False, 1, 1)
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
        swap = abs(b) > abs(a)
        down, across = (b, c) if swap else (d, a)
        return cls(swap, -1 if down < 0 else 1, -1 if across < 0 else 1)


def upright_size(frame: Any, turn: Turn) -> Size:
    return (frame.width, frame.height) if turn.swap else (frame.height, frame.width)


def pixels(frame: Any, turn: Turn, with_alpha: bool, aspect: Fraction = Fraction(1)) -> np.ndarray:
    """With the `aspect` of the stored pixels, width over height, the frame is enlarged one way to make them square."""
    if not 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL:
        raise formats.UnreadableImageError(
            f"the video's sample aspect ratio, {aspect.numerator}:{aspect.denominator}, "
            f"is past the limit of {_WIDEST_PIXEL}:1 either way: correct it in the file"
        )
    width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
    formats.check_size(height, width)
    scaling = {} if aspect == 1 else {"width": width, "height": height, "interpolation": "BICUBIC"}
    wanted = _array_format(frame.format, with_alpha)
    # PyAV would keep a pool for each of our threads, and a forked child would wait for those pools for ever.
    values = frame.to_ndarray(format=wanted, threads=1, **scaling)
    return (values.swapaxes(0, 1) if turn.swap else values)[:: turn.down, :: turn.across]


def _array_format(stored: Any, with_alpha: bool) -> str:
    """FFmpeg's name for grey, RGB or RGBA that holds all of a format. Deep grey keeps its very values."""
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
