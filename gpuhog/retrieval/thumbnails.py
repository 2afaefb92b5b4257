"""Small grey copies of a collection's images, which wait in a temporary file."""

import math
import zlib
from typing import IO

import numpy as np

from gpuhog.backends import Backend
from gpuhog.features.pixels import ValueRange
from gpuhog.io import images
from gpuhog.io.frames import Frame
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
"""A large JPEG is decoded at a reduced size, but no smaller than this."""


def thumbnail(frame: Frame, value_range: ValueRange | None, backend: Backend) -> np.ndarray:
    """(SIDE, SIDE) bytes."""
    spare = min(frame.size) // _LEAST_DECODED_SIDE
    if frame.jpeg and spare >= 2:
        pixels = images.read_reduced_jpeg(frame.jpeg, min(2 ** int(math.log2(spare)), 8))
    else:
        pixels = frame.decode()
    return _COMPACT.with_range(value_range).stretched(pixels, backend, (SIDE, SIDE))[..., 0]


def features(thumbnails: np.ndarray, backend: Backend) -> np.ndarray:
    """(N, FEATURES) bytes."""
    small = np.rint(alignment.blurred(thumbnails, _COMPACT.size[0], _FEATURE_BLUR)).astype(np.uint8)
    return np.rint(FEATURE_SCALE * backend.describe(small[..., None], _COMPACT.plan)[:, 0]).astype(np.uint8)


def turned(thumbnails: np.ndarray, turn: int) -> np.ndarray:
    """The eight orientations: `turn % 4` quarter turns, after a mirroring if `turn` is 4 or more."""
    return np.rot90(thumbnails[..., ::-1] if turn >= 4 else thumbnails, turn % 4, axes=(-2, -1))


class Thumbnails:
    """Equal thumbnails share a row, so that many copies of one file cost no more than one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0
        self._row_by_checksum: dict[int, int] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, pixels: np.ndarray) -> int:
        """Returns its row."""
        content = pixels.tobytes()
        row = self._row_by_checksum.setdefault(zlib.crc32(content), self._count)
        if row < self._count and self._read(row) == content:
            return row
        self._file.seek(self._count * SIDE * SIDE)
        self._file.write(content)
        self._count += 1
        return self._count - 1

    def take(self, rows: np.ndarray) -> np.ndarray:
        return np.frombuffer(b"".join(map(self._read, rows.tolist())), np.uint8).reshape(len(rows), SIDE, SIDE)

    def _read(self, row: int) -> bytes:
        self._file.seek(row * SIDE * SIDE)
        return self._file.read(SIDE * SIDE)
