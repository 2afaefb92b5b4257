"""What a search found, as dlib gives it. Its `shape_predictor` takes no other rectangles than its own."""

from typing import Any

from gpuhog.backends import Found

try:
    from dlib import rectangle, rectangles
except ImportError:
    from gpuhog.dlib.lookalikes import rectangle, rectangles

Run = tuple[Any, list[float], list[int]]
"""`rectangles`, their scores, and the number of the filter or detector that found each."""


def as_run(found: Found) -> Run:
    boxes = rectangles()
    for left, top, right, bottom in found.boxes.astype(int).tolist():
        boxes.append(rectangle(left, top, right - 1, bottom - 1))
    return boxes, found.scores.tolist(), found.templates.tolist()
