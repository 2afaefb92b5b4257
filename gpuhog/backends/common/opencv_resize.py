"""Grey bytes stretched as `cv2.resize` does it by default, with its 11-bit weights and its rounding."""

from functools import lru_cache

import numpy as np

from gpuhog.errors import Size


@lru_cache(maxsize=256)
def taps(source: int, target: int, axis: int) -> np.ndarray:
    """Rows of: the first source index, the second, and their two weights."""
    centres = (np.arange(0.5, target) * (1 / (target / source)) - 0.5).astype(np.float32)
    centres = centres.clip(0, source - 1) if axis else centres  # for rows, only the indices are held in the image
    before = np.floor(centres)
    indices = [(before + step).clip(0, source - 1) for step in (0, 1)]
    return np.array([*indices, np.rint(2048 * (1 - (centres - before))), np.rint(2048 * (centres - before))], np.int32)


def resize(grey: np.ndarray, size: Size) -> np.ndarray:
    (above, below, up, down), (left, right, first, second) = (taps(grey.shape[a], size[a], a) for a in (0, 1))
    upper, lower = ((grey[rows][:, left] * first + grey[rows][:, right] * second) >> 4 for rows in (above, below))
    return ((((upper * up[:, None]) >> 16) + ((lower * down[:, None]) >> 16) + 2) >> 2).astype(np.uint8)
