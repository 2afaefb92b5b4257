"""What to train: the window, and the templates that share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.features import HOG
from gpuhog.io.annotations import Example

_OBJECT_CELLS = 60
"""The area of an object in its window."""

_CELL_SIDES = (4, 6, 8)
_MOST_ELONGATED = 12


class Pose(NamedTuple):
    """What one template finds: a label's objects within a range of shapes, perhaps turned or seen in a mirror."""

    label: str
    narrowest: float  # width over height
    widest: float
    aspect: float
    tilt: float
    flipped: bool | None  # None for both

    def objects(self, example: Example) -> Boxes:
        aspects = np.divide(*sides(example.boxes).T)
        fits = (aspects >= self.narrowest) & (aspects < self.widest)
        return example.boxes[(example.labels == self.label) & ~example.ignored & fits]


@dataclass(frozen=True)
class Layout:
    hog: HOG
    poses: list[Pose]
    boxes: Boxes  # of each pose's object in the window
    min_size: float

    def regions(self, objects: Boxes, pose: int) -> tuple[Boxes, Boxes]:
        """The window round each object, which matches it along the longer side, and the pose's box in that."""
        window, box = np.array(self.hog.window[::-1]), sides(self.boxes[pose])
        longer = int(window[1] >= window[0])
        scales = sides(objects)[:, longer, None] / box[longer]
        return around(centres(objects), scales * window), around(centres(objects), scales * box)


def choose_layout(
    examples: Sequence[Example],
    hog: HOG | None,
    shapes: int,
    tilts: Sequence[float],
    mirror: bool | str,
    margin_cells: int,
) -> Layout:
    labels = np.concatenate([each.labels[~each.ignored] for each in examples])
    extents = np.concatenate([sides(each.boxes[~each.ignored]) for each in examples])
    flips: list[bool | None] = [False, True] if mirror == "separate" else [None if mirror else False]
    poses = [
        Pose(label, *shape, tilt, False if tilt and flipped is None else flipped)  # a mirror would tilt it back
        for label in dict.fromkeys(labels.tolist())
        for shape in _shapes(np.divide(*extents[labels == label].T), shapes)
        for tilt in tilts
        for flipped in flips
    ]
    aspects = np.clip([pose.aspect for pose in poses], 1 / _MOST_ELONGATED, _MOST_ELONGATED)
    unit_sides = np.column_stack([np.sqrt(aspects), 1 / np.sqrt(aspects)])  # of boxes with an area of 1
    if hog is None:
        # The largest cell at which most objects need no enlarging.
        finest = np.percentile(np.sqrt(extents.prod(axis=1) / _OBJECT_CELLS), 25)
        cell = max([_CELL_SIDES[0], *(side for side in _CELL_SIDES if side <= finest)])
        across, down = np.rint(unit_sides.max(axis=0) * math.sqrt(_OBJECT_CELLS)).astype(int) + 2 * margin_cells
        hog = HOG.dalal_triggs((down * cell, across * cell), cell=cell)
    window = np.array(hog.window[::-1])
    room = np.maximum(window - 2 * margin_cells * np.array(hog.descriptor.cell[::-1]), window / 2)
    boxes = around(window / 2, unit_sides * (room / unit_sides.max(axis=0)).min()).clip(0, np.tile(window, 2))
    height = sides(boxes)[:, 1].min()
    min_size = np.clip(0.9 * np.percentile(extents[:, 1], 2), height / 3, 0.6 * height)
    return Layout(hog, poses, boxes, max(round(min_size), 2))


def _shapes(aspects: np.ndarray, count: int) -> list[tuple[float, float, float]]:
    """Up to `count` ranges that share the objects equally, each with its median."""
    ranked = np.sort(aspects)
    limits = np.unique([share[0] for share in np.array_split(ranked, min(count, len(ranked)))]).tolist()
    ranges = zip(limits, [*limits[1:], math.inf], strict=True)
    return [(low, high, float(np.median(ranked[(ranked >= low) & (ranked < high)]))) for low, high in ranges]
