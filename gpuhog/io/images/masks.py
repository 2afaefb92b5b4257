"""Picture files that mark a region."""

import os

import numpy as np
from numpy.typing import NDArray

from gpuhog.io import images

_MOST_GREY = 0.05
"""The share of a mask that may be neither dark nor light. A soft brush or a JPEG leaves less, and a photo far more."""


def read(path: str | os.PathLike[str]) -> NDArray[np.bool_]:
    """(height, width): true where the picture is opaque and light.

    If it is a shape or a photo on a transparent ground, and so is not black and white, all that is opaque counts.
    """
    pixels = np.atleast_3d(images.read(path))
    lightness = pixels[..., : 1 if pixels.shape[2] < 3 else 3].max(axis=2)
    opaque = np.ones(lightness.shape, bool)
    if pixels.shape[2] in (2, 4) and np.ptp(alpha := pixels[..., -1]):
        opaque = alpha > alpha.max() / 2
    shown = lightness[opaque]
    white = float(shown.max())
    grey_share = np.mean((shown > white / 5) & (shown < white * 4 / 5))
    if not opaque.all() and (white == 0 or grey_share > _MOST_GREY):
        return opaque
    if grey_share > _MOST_GREY:
        raise ValueError(
            f"{path} is no clear mask, since {grey_share:.0%} of it is neither dark nor light: "
            "paint the region to search white, and all the rest black"
        )
    return opaque & (lightness > white / 2)
