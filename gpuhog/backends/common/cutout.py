"""A part of an image that is too large for memory, for the second stage."""

from typing import NamedTuple

import numpy as np

from gpuhog.geometry import Size
from gpuhog.geometry.pieces import Lines


class Cutout(NamedTuple):
    """A rectangle of one of its reductions. It holds all of some regions, which keep the image's coordinates."""

    pixels: np.ndarray
    rows: Lines
    columns: Lines
    shape: Size  # of the whole image
