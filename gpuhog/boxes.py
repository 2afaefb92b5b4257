"""Boxes as rows of (x1, y1, x2, y2): their overlap, and non-maximum suppression."""

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float32]

_FEW_BOXES = 512
_FEW_PAIRS = 1 << 16


def overlaps(first: Boxes, second: Boxes) -> NDArray[np.float32]:
    """[i, j]: the share of the smaller of first[i] and second[j] that the other covers.

    Unlike intersection over union, this is 1 for a small box inside a large one.
    """
    a, b = first.T[:, :, None], second.T[:, None, :]
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    smaller = np.minimum((a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1]))
    return np.maximum(width, 0) * np.maximum(height, 0) / smaller


def suppress(boxes: Boxes, scores: NDArray[np.float32], overlap: float) -> NDArray[np.intp]:
    """Indices, best score first, of the boxes that overlap no better kept box by more than `overlap`.

    Boxes must have an area. Of equal scores the earlier wins.
    """
    ranked = np.argsort(-scores, kind="stable")
    return ranked if overlap >= 1 else _suppress_ranked(boxes, ranked, overlap)


def _suppress_ranked(boxes: Boxes, ranked: NDArray[np.intp], overlap: float) -> NDArray[np.intp]:
    if len(ranked) > _FEW_BOXES:
        # The fate of the better half does not depend on the worse, and what it keeps thins the worse out in bulk.
        better, worse = np.array_split(ranked, 2)
        better = _suppress_ranked(boxes, better, overlap)
        worse = worse[~_covered(boxes[worse], boxes[better], overlap)]
        return np.concatenate([better, _suppress_ranked(boxes, worse, overlap)])
    kept = []
    while len(ranked):
        kept.append(ranked[0])
        ranked = ranked[1:][overlaps(boxes[ranked[:1]], boxes[ranked[1:]])[0] <= overlap]
    return np.array(kept, np.intp)


def _covered(boxes: Boxes, covers: Boxes, overlap: float) -> NDArray[np.bool_]:
    """Which boxes overlap any cover by more than `overlap`. Halving the plane spares comparing distant pairs."""
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    covers = covers[np.all((covers[:, :2] < high) & (covers[:, 2:] > low), axis=1)]
    if len(boxes) * len(covers) <= _FEW_PAIRS or len(boxes) == 1:
        return np.any(overlaps(covers, boxes) > overlap, axis=0)
    covered = np.empty(len(boxes), bool)
    for half in np.array_split(np.argsort(boxes[:, np.ptp(boxes, axis=0).argmax()]), 2):
        covered[half] = _covered(boxes[half], covers, overlap)
    return covered
