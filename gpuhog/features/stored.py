"""A `HOG` as the plain data that model files and indexes hold."""

from dataclasses import asdict
from typing import Any

from gpuhog.features.hog import HOG
from gpuhog.geometry import DESCRIPTOR_NAMES


def hog_data(hog: HOG) -> dict[str, Any]:
    data = {"variant": hog.descriptor.name, **asdict(hog.descriptor), "grey": hog.grey, "value_range": hog.value_range}
    # Only if it is set, so that the fingerprints in stored jobs stay as they are.
    return data | {"per_channel": True, "channels": hog.channels} if hog.per_channel else data


def hog_from_data(data: dict[str, Any]) -> HOG:
    parameters = dict(data)
    if (variant := parameters.pop("variant")) not in DESCRIPTOR_NAMES:
        raise ValueError(f"the descriptor {variant!r} is unknown to this version of gpuhog")
    return getattr(HOG, variant)(**parameters)
