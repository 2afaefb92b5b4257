"""Finding labels that are mirror images of each other, such as left and right arrows. Mirroring would confuse them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from gpuhog.features import HOG
from gpuhog.features.patches import resize
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.io.annotations import Example, entry, labels_of

_SIZE = (32, 32)
_OBJECTS = 20  # the most to look at, for each label

_MOST_DISTANCE = 0.5
"""Between two labels' mean features once one is mirrored, as a share of that before.

The letters b and d give 0.3 or less, and no two classes of Pascal VOC less than 0.8.
"""


def mirror_twins(examples: Sequence[Example], value_range: ValueRange | None) -> set[str]:
    """The labels that look much more like another label in a mirror than as they are."""
    if len(labels_of(examples)) < 2:
        return set()
    hog, crops = HOG.dalal_triggs(window=_SIZE), _crops(examples, value_range)
    plain = {label: hog.describe(each, device="numpy").mean(axis=0) for label, each in crops.items()}
    mirrored = {label: hog.describe(each[:, :, ::-1], device="numpy").mean(axis=0) for label, each in crops.items()}
    twins = set()
    for one, other in combinations(crops, 2):
        if np.linalg.norm(mirrored[one] - plain[other]) < _MOST_DISTANCE * np.linalg.norm(plain[one] - plain[other]):
            twins |= {one, other}
    return twins


def _crops(examples: Sequence[Example], value_range: ValueRange | None) -> dict[str, np.ndarray]:
    """For each label, its first objects in grey, shaped (N, height, width)."""
    crops: dict[str, list[np.ndarray]] = defaultdict(list)
    for number, example in enumerate(examples):
        pixels = None
        for box, label in zip(example.boxes[~example.ignored], example.labels[~example.ignored].tolist(), strict=True):
            if len(crops[label]) == _OBJECTS:
                continue
            if pixels is None:
                image = example.pixels()
                with entry(example.image if isinstance(example.image, str | os.PathLike) else f"image {number}"):
                    pixels = displayable(image, value_range)
            x1, y1, x2, y2 = np.rint(box).clip(0).astype(int)
            if (crop := pixels[y1:y2, x1:x2]).size:
                crops[label].append(resize(crop.max(axis=2), _SIZE))
    return {label: np.stack(each) for label, each in crops.items() if each}
