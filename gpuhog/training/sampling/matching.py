"""Matching boxes to the ground truth of their image."""

from typing import NamedTuple

import numpy as np

from gpuhog.boxes import Boxes, Measure, coverage, iou
from gpuhog.io.annotations import Example
from gpuhog.io.annotations.example import concerning

SAME_OBJECT = 0.3
"""A box with a smaller IoU than this shows a part of the object at most, and is a fair negative."""

_PAIRS_AT_ONCE = 1 << 19
"""Comparing this many pairs of boxes takes about 30 MB, however crowded the photo."""


class Match(NamedTuple):
    """For each box: the object that it fits best, their IoU, and whether the box lies in an ignored one."""

    objects: Boxes
    ious: np.ndarray
    in_ignored: np.ndarray

    @property
    def is_background(self) -> np.ndarray:
        return (self.ious <= SAME_OBJECT) & ~self.in_ignored


def match(boxes: Boxes, example: Example, label: str) -> Match:
    """If the image has no object of this label, each box is matched to itself, with an IoU of 0."""
    concerned = concerning(example, label)
    objects, ious = _closest(boxes, example.boxes[concerned & ~example.ignored], iou)
    _, covered = _closest(boxes, example.boxes[concerned & example.ignored], coverage)
    return Match(objects, ious, covered > SAME_OBJECT)


def _closest(boxes: Boxes, others: Boxes, measure: Measure) -> tuple[Boxes, np.ndarray]:
    closest, values = boxes.astype(np.float64), np.zeros(len(boxes))
    if len(others):
        step = max(_PAIRS_AT_ONCE // len(others), 1)
        for first in range(0, len(boxes), step):
            part = slice(first, first + step)
            table = measure(boxes[part], others)
            closest[part], values[part] = others[table.argmax(axis=1)], table.max(axis=1)
    return closest, values
