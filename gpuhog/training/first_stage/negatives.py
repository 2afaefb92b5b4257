"""Negative samples for the templates: random windows to start with, and then hard negatives."""

from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array, Candidates
from gpuhog.boxes import Boxes, around, iou, sides, suppress
from gpuhog.detection.model import MARGIN, Model
from gpuhog.io.annotations import Example
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.matching import match
from gpuhog.training.sampling.scanning import photo_numbers, scan_photo
from gpuhog.training.sampling.tables import joined

_PER_PHOTO = (20, 150)
"""The range of one photo's quota of negatives, in one round."""

_DRAWS_FOR_A_NEGATIVE = 10
"""Most hits that are drawn are then dropped, because they lie on an object or duplicate an earlier draw."""

_DUPLICATE_IOU = 0.4
"""Windows with a larger IoU than this are the same false positive."""


class Negatives(NamedTuple):
    features: Array
    scores: np.ndarray
    examples: np.ndarray  # the number of the example that each comes from
    regions: Boxes
    poses: np.ndarray  # [negative, pose]: whether it is a negative for that pose, as a cat is for dogs


def random_negatives(context: TrainingContext, count: int) -> Negatives:
    spec, step = context.spec, "random negatives"
    numbers = photo_numbers(context, step)[: max(count // _PER_PHOTO[0], 1)]
    share, window = count // len(numbers), np.array(spec.hog.window[::-1])

    def of_photo(number: int, random: np.random.Generator) -> Negatives:
        pixels = context.pixels(number)
        extent = np.array(pixels.shape[1::-1])
        # From a little enlarged to nearly four times shrunk, if the photo has room.
        scales = np.minimum(np.exp(random.uniform(-0.3, 1.3, (share, 1))), (extent / window).min())
        middles = window * scales / 2 + random.random((share, 2)) * (extent - window * scales)
        regions, boxes = around(middles, window * scales), around(middles, sides(spec.boxes[0]) * scales)
        found = Candidates(regions, boxes, np.zeros(share, int), np.zeros(share))
        return _as_negatives(context, number, context.examples[number], pixels, found)

    return joined(list(context.map_examples(step, numbers, of_photo)))


def mine(context: TrainingContext, step: str, model: Model, quota: int, mirrored: bool) -> tuple[Negatives, float]:
    """Scan photos until they have given `quota` hard negatives. Also gives the share of the photos that this took."""
    numbers = photo_numbers(context, step)
    share = min(int(np.clip(quota // len(numbers), *_PER_PHOTO)), quota)

    def of_photo(number: int, random: np.random.Generator) -> Negatives:
        scanned = scan_photo(context, model, number, MARGIN, random, mirrored)
        pixels, example, found, *_ = scanned
        # In a crowded photo most hits are objects, so each object adds to the draws.
        found = _weighted_sample(found, _DRAWS_FOR_A_NEGATIVE * share + 30 * len(example.boxes), random)
        own_pose = np.arange(len(found.scores)), found.templates
        found = found.take(_is_background(context, example, found.boxes)[own_pose])
        earlier_first = -np.arange(len(found.scores))
        found = found.take(suppress(found.boxes, earlier_first, _DUPLICATE_IOU, iou)[:share])
        negatives = _as_negatives(context, number, example, pixels, found)
        return negatives._replace(regions=scanned.in_photo(negatives.regions))

    parts: list[Negatives] = []
    for part in context.map_examples(step, numbers, of_photo):
        parts.append(part)
        quota -= len(part.scores)
        if quota < share:
            break
    return joined(parts), len(parts) / len(numbers)


def _weighted_sample(found: Candidates, count: int, random: np.random.Generator) -> Candidates:
    """A random sample of the hits without replacement, in the order drawn.

    The hardest negatives alone would pull the next fit far the other way, so a window's odds only grow with its
    loss. They also grow with its size: a photo has few large windows, and they matter as much as the many small ones.
    """
    loss = np.square(found.scores - MARGIN) + 1e-9
    odds = loss * sides(found.boxes)[:, 1] ** 1.5
    return found.take(np.argsort(random.exponential(size=len(odds)) / odds)[:count])


def _is_background(context: TrainingContext, example: Example, boxes: Boxes) -> np.ndarray:
    """[box, pose]: whether the box is clear of that pose's objects."""
    clear = {label: match(boxes, example, label).is_background for label in context.spec.labels}
    return np.column_stack([clear[pose.label] for pose in context.spec.poses])


def _as_negatives(
    context: TrainingContext, number: int, example: Example, pixels: np.ndarray, found: Candidates
) -> Negatives:
    poses = _is_background(context, example, found.boxes)
    found, poses = found.take(poses.any(axis=1)), poses[poses.any(axis=1)]
    features = context.describe(context.spec.hog.descriptor, pixels, found.regions, for_svm=True)
    return Negatives(features, found.scores, np.full(len(poses), number), found.regions, poses)
