"""The measures of one label's detections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.boxes import Boxes, coverage, iou, sides
from gpuhog.detection.model import MARGIN

_MATCH = 0.5
"""The IoU at which a hit finds an object, in Pascal VOC and in COCO's AP50."""


class ImageResult(NamedTuple):
    """One image's true boxes and hits of one label. Hits come best first."""

    truth: Boxes
    ignored: np.ndarray
    boxes: Boxes
    scores: np.ndarray


def without_difficult(result: ImageResult) -> ImageResult:
    """Pascal VOC's rule for ignored boxes: a hit does not count if its best match is one, at an IoU above 0.5."""
    if not result.ignored.any():
        return result
    ious = iou(result.boxes, result.truth)
    forgiven = result.ignored[ious.argmax(axis=1)] & (ious.max(axis=1) > _MATCH)
    wanted = ~result.ignored
    return ImageResult(result.truth[wanted], result.ignored[wanted], result.boxes[~forgiven], result.scores[~forgiven])


class Curve(NamedTuple):
    """For each hit that counts, best first: its score, and its IoU with the object that it found, or 0."""

    scores: np.ndarray
    ious: np.ndarray
    objects: int
    images: int

    @classmethod
    def of(cls, results: Sequence[ImageResult]) -> "Curve":
        scores, ious = map(np.concatenate, zip(*map(_matched, results), strict=True))
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], ious[order], sum(int((~each.ignored).sum()) for each in results), len(results))

    @property
    def recall(self) -> np.ndarray:
        return np.cumsum(self.ious > 0) / self.objects

    @property
    def precision(self) -> np.ndarray:
        return np.cumsum(self.ious > 0) / np.arange(1, len(self.ious) + 1)

    def log_average_miss_rate(self) -> float:
        """Over nine rates from 0.01 to 1 false boxes an image: Dollar, Wojek, Schiele and Perona, 2012."""
        false_boxes_an_image = np.cumsum(self.ious == 0) / self.images
        hits_allowed = np.searchsorted(false_boxes_an_image, np.logspace(-2, 0, 9), side="right")
        miss_rates = 1 - np.append(0, self.recall)[hits_allowed]
        return float(np.exp(np.log(np.maximum(miss_rates, 1e-10)).mean()))  # the floor keeps the logarithm finite


def best_threshold(curves: Sequence[Curve], default: float) -> float:
    """The one that gives the best F1 of the curves' mean precision and mean recall, if any hit is right.

    It is a round number about mid-way between the last score that passes and the first that does not.
    """
    scores = np.unique(np.concatenate([curve.scores for curve in curves]))[::-1]
    precision, recall = np.zeros((2, len(scores)))
    for curve in curves:
        reported = np.searchsorted(-curve.scores, -scores, side="right")
        precision += np.append(0, curve.precision)[reported]
        recall += np.append(0, curve.recall)[reported]
    if not recall.any():
        return default
    best = int(np.argmax(precision * recall / np.maximum(precision + recall, 1e-12)))
    last, first_left_out = np.append(scores, min(MARGIN, scores[-1] - 0.01))[best : best + 2].tolist()
    middles = (round((last + first_left_out) / 2, digits) for digits in range(2, 10))
    return next((middle for middle in middles if first_left_out < middle <= last), last)


def _matched(result: ImageResult) -> tuple[np.ndarray, np.ndarray]:
    """COCO's rule: a hit takes the best free object, or else does not count if it lies in an ignored box."""
    free, ious = iou(result.boxes, result.truth[~result.ignored]), np.zeros(len(result.scores))
    for n in np.flatnonzero((free >= _MATCH).any(axis=1)):
        if free[n].max() >= _MATCH:
            ious[n] = free[n].max()
            free[:, free[n].argmax()] = 0
    in_ignored_box = (coverage(result.boxes, result.truth[result.ignored]) >= _MATCH).any(axis=1)
    counts = (ious > 0) | ~in_ignored_box
    return result.scores[counts], ious[counts]


def coco_ap(results: Sequence[ImageResult]) -> tuple[float, float, float]:
    """AP, AP50 and AP75. An image's best 100 hits count, or more if an image has more objects than that."""
    from faster_coco_eval import COCO, COCOeval_faster

    def entries(image: int, boxes: Boxes, name: str, values: np.ndarray) -> list[dict]:
        rows = zip(np.hstack([boxes[:, :2], sides(boxes)]).tolist(), values.tolist(), strict=True)
        return [
            {"image_id": image, "category_id": 1, "bbox": box, "area": box[2] * box[3], name: value}
            for box, value in rows
        ]

    objects = [row for n, each in enumerate(results, 1) for row in entries(n, each.truth, "iscrowd", each.ignored * 1)]
    hits = [row for n, each in enumerate(results, 1) for row in entries(n, each.boxes, "score", each.scores)]
    if not hits:
        return 0.0, 0.0, 0.0
    truth = COCO(
        {
            "images": [{"id": n + 1} for n in range(len(results))],
            "categories": [{"id": 1, "name": "object"}],
            "annotations": [row | {"id": n} for n, row in enumerate(objects, 1)],
        }
    )
    evaluation = COCOeval_faster(truth, truth.loadRes(hits), "bbox", print_function=lambda *_: None)
    most = max(len(each.truth) for each in results)
    evaluation.params.maxDets = [100 if most <= 100 else 2 * most]
    evaluation.evaluate()
    evaluation.accumulate()
    by_iou = evaluation.eval["precision"][:, :, 0, 0, -1].mean(axis=1)  # from 0.5 to 0.95
    return float(by_iou.mean()), float(by_iou[0]), float(by_iou[5])
