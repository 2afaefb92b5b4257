"""Boxes as rows of (x1, y1, x2, y2): their overlap, and non-maximum suppression."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.floating]
Measure = Callable[[Boxes, Boxes], NDArray[np.floating]]

_FEW_BOXES = 128
_FEW_PAIRS = 1 << 16


def centres(boxes: Boxes) -> Boxes:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Boxes) -> Boxes:
    """(width, height)."""
    return boxes[..., 2:] - boxes[..., :2]


def around(middles: Any, extents: Any) -> Boxes:
    return np.concatenate([middles - extents / 2, middles + extents / 2], axis=-1)


def iou(first: Any, second: Any) -> NDArray[np.floating]:
    """Compute the intersection over union of every pair of boxes.

    Args:
        first: N boxes as (x1, y1, x2, y2), shaped (N, 4), or a single box.
        second: M boxes in the same form.

    Returns:
        An array shaped (N, M), in which [i, j] belongs to `first[i]` and `second[j]`.

    Example:
        >>> import gpuhog
        >>> gpuhog.iou([0, 0, 10, 10], [[0, 0, 10, 5], [20, 20, 30, 30]]).tolist()
        [[0.5, 0.0]]
    """
    shared, a, b = _areas(np.reshape(first, (-1, 4)), np.reshape(second, (-1, 4)))
    return shared / np.maximum(a + b - shared, 1e-30)


def paired_iou(first: Boxes, second: Boxes) -> NDArray[np.floating]:
    """[i]: the intersection over union of first[i] and second[i]."""
    common = np.hstack([np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:])])
    shared = sides(common).clip(0).prod(axis=1)
    return shared / (sides(first).prod(axis=1) + sides(second).prod(axis=1) - shared)


def overlaps(first: Boxes, second: Boxes) -> NDArray[np.floating]:
    """[i, j]: the share of the smaller of first[i] and second[j] that the other covers.

    Unlike intersection over union, this is 1 for a small box inside a large one.
    """
    shared, a, b = _areas(first, second)
    return shared / np.minimum(a, b)


def coverage(first: Boxes, second: Boxes) -> NDArray[np.floating]:
    """[i, j]: the share of first[i] that second[j] covers."""
    shared, a, _ = _areas(first, second)
    return shared / a


def enclosed_overlaps(first: Boxes, second: Boxes) -> NDArray[np.floating]:
    """[i, j]: the share of the rectangle round first[i] and second[j] that both cover."""
    extents = np.maximum(first[:, None, 2:], second[:, 2:]) - np.minimum(first[:, None, :2], second[:, :2])
    return _areas(first, second)[0] / extents.prod(axis=2)


def _areas(first: Boxes, second: Boxes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)[:, None, :]
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    return width * height, (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])


def suppress(boxes: Boxes, scores: np.ndarray, overlap: float, measure: Measure = overlaps) -> NDArray[np.intp]:
    """Indices, best score first, of the boxes that overlap no better kept box by more than `overlap`.

    Boxes must have an area. Of equal scores the earlier wins.
    """
    ranked = np.argsort(-scores, kind="stable")
    return ranked if overlap >= 1 else _suppress_ranked(boxes, ranked, lambda a, b: measure(a, b) > overlap)


def _suppress_ranked(boxes: Boxes, ranked: NDArray[np.intp], clash: Callable[..., np.ndarray]) -> NDArray[np.intp]:
    if len(ranked) > _FEW_BOXES:
        # The fate of the better half does not depend on the worse, and what it keeps thins the worse out in bulk.
        better, worse = _suppress_ranked(boxes, ranked[: len(ranked) // 2], clash), ranked[len(ranked) // 2 :]
        worse = worse[~_covered(boxes[worse], boxes[better], clash)]
        return np.concatenate([better, _suppress_ranked(boxes, worse, clash)])
    kept, dropped = [], 0  # bit n of `dropped` stands for box n
    for n, row in enumerate(np.packbits(clash(boxes[ranked], boxes[ranked]), axis=1, bitorder="little")):
        if not dropped >> n & 1:
            kept.append(n)
            dropped |= int.from_bytes(row.tobytes(), "little")
    return ranked[kept]


def _covered(boxes: Boxes, covers: Boxes, clash: Callable[..., np.ndarray]) -> NDArray[np.bool_]:
    """Which boxes clash with any cover."""
    covered = np.empty(len(boxes), bool)
    for some, near in neighbourhoods(boxes, covers):
        covered[some] = np.any(clash(covers[near], boxes[some]), axis=0)
    return covered


def neighbourhoods(boxes: Boxes, others: Boxes) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The indices of groups of boxes, each with those of all the others that may overlap it, in their order.

    Halving the plane spares comparing distant pairs.
    """
    if len(boxes) * len(others) <= _FEW_PAIRS or len(boxes) == 1:
        yield np.arange(len(boxes)), np.arange(len(others))
        return
    for half in np.array_split(np.argsort(boxes[:, np.ptp(boxes, axis=0).argmax()]), 2):
        (left, top), (right, bottom) = boxes[half, :2].min(axis=0), boxes[half, 2:].max(axis=0)
        x1, y1, x2, y2 = others.T
        near = np.flatnonzero((x1 < right) & (y1 < bottom) & (x2 > left) & (y2 > top))
        for some, nearer in neighbourhoods(boxes[half], others[near]):
            yield half[some], near[nearer]
