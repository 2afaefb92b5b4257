"""Picture files that mark a region."""

import os

import numpy as np
from numpy.typing import NDArray

from gpuhog.io import images

_MOST_GREY = 0.05
"""The share of a mask that may be neither dark nor light. A soft brush or a JPEG leaves less, and a photo far more."""


def read(path: str | os.PathLike[str]) -> NDArray[np.bool_]:
    """(height, width): true where the picture is light or, if part of it is transparent, where it is opaque."""
    pixels = np.atleast_3d(images.read(path))
    colours = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    lightness = colours.max(axis=2)
    if pixels.shape[2] in (2, 4) and np.ptp(alpha := pixels[..., -1]):
        return alpha > alpha.max() / 2
    white = float(lightness.max())
    grey_share = np.mean((lightness > white / 5) & (lightness < white * 4 / 5))
    if grey_share > _MOST_GREY:
        raise ValueError(
            f"{path} is no clear mask, since {grey_share:.0%} of it is neither dark nor light: "
            "paint the region to search white, and all the rest black"
        )
    return lightness > white / 2
