"""The steps that prepare pictures in main memory, before a back end sees them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuhog.backends.common import levels, opencv_resize
from gpuhog.errors import Size


class Preparer(NamedTuple):
    """Every one gives the same pixels."""

    to_bytes: Callable[[np.ndarray, levels.PixelRule], np.ndarray]
    resize_as_opencv: Callable[[np.ndarray, Size], np.ndarray]


IN_NUMPY = Preparer(levels.to_bytes, opencv_resize.resize)
