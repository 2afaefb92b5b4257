"""A `HOG` as the plain data that model files and indexes hold."""

from dataclasses import asdict
from typing import Any

from gpuhog.features.hog import HOG

_DEFAULTS: dict[str, dict[str, Any]] = {
    "dalal_triggs": {"window": (128, 64), "cell": 8, "block": None, "block_stride": None, "bins": 9}
    | {"signed": False, "gamma": True, "sigma": None, "clip": 0.2},
    "felzenszwalb": {"window": 80, "cell": 8},
    "skimage": {"window": (62, 47), "orientations": 9, "pixels_per_cell": 8, "cells_per_block": 3}
    | {"block_norm": "L2-Hys", "transform_sqrt": False, "per_channel": False, "channels": 3},
}
"""What a file of format 1 or 2 means where it omits a field, whatever the defaults of `HOG` have become."""


def hog_data(hog: HOG) -> dict[str, Any]:
    data = {"variant": hog.descriptor.name, **asdict(hog.descriptor), "grey": hog.grey, "value_range": hog.value_range}
    # Only if it is set, so that the fingerprints in stored jobs stay as they are.
    return data | {"per_channel": True, "channels": hog.channels} if hog.per_channel else data


def completed_hog(data: dict[str, Any]) -> dict[str, Any]:
    if (variant := data["variant"]) not in _DEFAULTS:
        raise ValueError(f"the descriptor {variant!r} is unknown to this version of gpuhog")
    return {"variant": variant, **_DEFAULTS[variant], "grey": False, "value_range": None, **data}


def hog_from_data(data: dict[str, Any]) -> HOG:
    parameters = completed_hog(data)
    return getattr(HOG, parameters.pop("variant"))(**parameters)
