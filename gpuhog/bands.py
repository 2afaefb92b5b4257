"""Choosing some of an image's channels."""

from typing import Any

import numpy as np

Bands = tuple[int, ...]
"""Channels of an image, counted from 0."""


def chosen_bands(pixels: Any, bands: Bands) -> Any:
    """Of (height, width, channels), which may be on a GPU."""
    check_bands(pixels.shape[2], bands)
    return np.concatenate([pixels[..., band : band + 1] for band in bands], axis=2)


def check_bands(count: int, bands: Bands) -> None:
    if max(bands) >= count:
        raise ValueError(f"`bands` needs an image of {max(bands) + 1} bands or more, and this one has {count}")
