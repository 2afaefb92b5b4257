"""Reduced copies of an image: a small grey thumbnail to search by, and a picture to confirm a match on."""

import math

import numpy as np
from PIL import Image

from gpuhog.backends import Backend
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.io import images
from gpuhog.io.frames import Frame
from gpuhog.plots import as_picture
from gpuhog.retrieval import alignment
from gpuhog.retrieval.alignment import SIDE
from gpuhog.retrieval.signature import PRESETS

_COMPACT = PRESETS["compact"]
FEATURES = _COMPACT.length
FEATURE_SCALE = 255
"""Features lie in 0..1, and are kept as bytes."""

_FEATURE_BLUR = 1.2
"""In pixels. Blurs of 0.7 and 1.5 told cropped copies from other photos equally well, and 2.5 did worse."""

_LEAST_DECODED_SIDE = 4 * SIDE
"""For its thumbnail, a large JPEG is decoded at a reduced size, but no smaller than this."""

_PICTURE_PIXELS = 1 << 22
"""At most. A page of A4 then has about 150 dots an inch, at which small print is legible."""


def thumbnail(frame: Frame, value_range: ValueRange | None, backend: Backend) -> np.ndarray:
    """(SIDE, SIDE) bytes."""
    pixels = _decoded(frame, min(frame.size) // _LEAST_DECODED_SIDE)
    return _COMPACT.with_range(value_range).stretched(pixels, backend, (SIDE, SIDE))[..., 0]


def picture(frame: Frame, value_range: ValueRange | None) -> Image.Image:
    """Grey or RGB."""
    pixels = displayable(_decoded(frame, _reduction(frame.area)), value_range)
    image = as_picture(pixels)
    return image.reduce(_reduction(image.width * image.height))


def _reduction(area: int) -> int:
    return math.ceil(math.sqrt(area / _PICTURE_PIXELS))


def _decoded(frame: Frame, most_reduction: int) -> np.ndarray:
    if frame.jpeg and most_reduction >= 2:
        return images.read_reduced_jpeg(frame.jpeg, min(2 ** int(math.log2(most_reduction)), 8))
    return frame.decode()


def features(thumbnails: np.ndarray, backend: Backend) -> np.ndarray:
    """(N, FEATURES) bytes."""
    small = np.rint(alignment.blurred(thumbnails, _COMPACT.size[0], _FEATURE_BLUR)).astype(np.uint8)
    return np.rint(FEATURE_SCALE * backend.describe(small[..., None], _COMPACT.plan)[:, 0]).astype(np.uint8)


def turned(thumbnails: np.ndarray, turn: int) -> np.ndarray:
    """The eight orientations: `turn % 4` quarter turns, after a mirroring if `turn` is 4 or more."""
    return np.rot90(thumbnails[..., ::-1] if turn >= 4 else thumbnails, turn % 4, axes=(-2, -1))


def turned_picture(image: Image.Image, turn: int) -> Image.Image:
    """As `turned` does."""
    mirrored = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if turn >= 4 else image
    return mirrored.rotate(90 * turn, expand=True)
