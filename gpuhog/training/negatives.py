"""Windows that hold no object: random ones to start with, and then those that the detector mistakes."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array, Candidates
from gpuhog.backends.reference.search import align
from gpuhog.boxes import Boxes, around, coverage, iou, sides, suppress
from gpuhog.detection import Search
from gpuhog.detection.model import MARGIN, Model
from gpuhog.geometry import Descriptor
from gpuhog.io.annotations import Example
from gpuhog.training.context import TrainingContext
from gpuhog.training.views import noisy

_SAME_OBJECT = 0.3
_NOISY_SHARE = 0.15
"""As among the views of objects. Otherwise grain would speak for an object."""

_SCALE_STEP = 1.18
"""Coarser than a detector's. Each round starts from another scale, and so sees other windows."""

_MOST_PIXELS = 4e6
"""In the largest level that is searched for negatives."""


class Negatives(NamedTuple):
    features: Array
    scores: np.ndarray
    examples: np.ndarray
    regions: Boxes
    poses: np.ndarray  # [negative, pose]: whether it is one for that pose. A cat is one for dogs.

    def take(self, index: np.ndarray) -> "Negatives":
        return Negatives(*(column[index] for column in self))


@dataclass
class Pool:
    """Keeps the `capacity` negatives with the highest scores."""

    capacity: int
    parts: list[Negatives] = field(default_factory=list)
    size: int = 0

    def add(self, negatives: Negatives) -> None:
        self.parts.append(negatives)
        self.size += len(negatives.scores)
        if self.size > 1.5 * self.capacity:
            self.all()

    def all(self) -> Negatives:
        whole = Negatives(*map(np.concatenate, zip(*self.parts, strict=True)))
        self.parts.clear()
        if self.size > self.capacity:
            whole = whole.take(np.sort(np.argsort(-whole.scores, kind="stable")[: self.capacity]))
        self.parts, self.size = [whole], len(whole.scores)
        return whole


def photos(context: TrainingContext) -> list[int]:
    return [number for number, example in enumerate(context.examples) if not example.crop]


def add_random(context: TrainingContext, pool: Pool, count: int) -> None:
    layout, numbers = context.layout, photos(context)
    numbers = sorted(context.random("photos").permutation(numbers)[:count].tolist())

    def of_photo(number: int, random: np.random.Generator) -> Negatives:
        pixels, share = context.pixels(number), count // len(numbers)
        extent, window = np.array(pixels.shape[1::-1]), np.array(layout.hog.window[::-1])
        scales = np.minimum(np.exp(random.uniform(-0.3, 1.3, (share, 1))), (extent / window).min())
        middles = window * scales / 2 + random.random((share, 2)) * (extent - window * scales)
        regions, boxes = around(middles, window * scales), around(middles, sides(layout.boxes[0]) * scales)
        found = Candidates(regions, boxes, np.zeros(share, int), np.zeros(share))
        return _described(context, number, pixels, found, layout.hog.descriptor, for_svm=True)

    for negatives in context.each("random negatives", numbers, of_photo):
        pool.add(negatives)


def add_mistakes(context: TrainingContext, step: str, model: Model, pool: Pool, mirrored: bool) -> np.ndarray:
    """Search every photo, and return the scores of its mistakes. With a refiner, they are as that would see them."""
    refiner, numbers = model.refiner, photos(context)
    share = int(np.clip(2 * pool.capacity // len(numbers), 10, 100))

    def of_photo(number: int, random: np.random.Generator) -> Negatives:
        pixels = context.pixels(number)
        smallest = max(
            context.layout.min_size, sides(model.boxes)[:, 1].max() * (pixels[..., 0].size / _MOST_PIXELS) ** 0.5
        )
        settings = model.settings.updated(min_size=smallest * _SCALE_STEP ** random.random(), scale_step=_SCALE_STEP)
        search, example = Search(replace(model, settings=settings), context.backend), context.examples[number]
        if mirrored:
            pixels, example = pixels[:, ::-1].copy(), replace(example, boxes=_flipped(example.boxes, pixels))
        if random.random() < _NOISY_SHARE:
            pixels = noisy(pixels, random)
        [found] = search.scan([search.planned(pixels)], MARGIN)
        found = found.take(_free(context, example, found.boxes)[np.arange(len(found.scores)), found.templates])
        found = found.take(np.argsort(-found.scores, kind="stable")[: 20 * share])
        found = found.take(suppress(found.boxes, found.scores, 0.4, iou)[:share])
        if refiner and len(found.scores):
            found = align(context.backend, pixels, found, refiner)
        descriptor = refiner.descriptor if refiner else model.hog.descriptor
        negatives = _described(context, number, pixels, found, descriptor, refiner is None, example)
        return negatives._replace(regions=_flipped(negatives.regions, pixels)) if mirrored else negatives

    scores = []
    for negatives in context.each(step, numbers, of_photo):
        pool.add(negatives)
        scores.append(negatives.scores)
    return np.concatenate(scores)


def _flipped(boxes: Boxes, pixels: np.ndarray) -> Boxes:
    return boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (pixels.shape[1], 0, pixels.shape[1], 0)


def _free(context: TrainingContext, example: Example, boxes: Boxes) -> np.ndarray:
    """[box, pose]: whether the box is clear of that pose's objects. A part of an object is a fair negative."""
    taken = (iou(boxes, example.boxes) > _SAME_OBJECT) | (example.ignored & (coverage(boxes, example.boxes) > 0.3))
    return np.column_stack([~taken[:, example.concerns(pose.label)].any(axis=1) for pose in context.layout.poses])


def _described(
    context: TrainingContext,
    number: int,
    pixels: np.ndarray,
    found: Candidates,
    descriptor: Descriptor,
    for_svm: bool,
    example: Example | None = None,
) -> Negatives:
    poses = _free(context, example or context.examples[number], found.boxes)
    found, poses = found.take(poses.any(axis=1)), poses[poses.any(axis=1)]
    features = context.describe(descriptor, pixels, found.regions, for_svm)
    return Negatives(features, found.scores, np.full(len(poses), number), found.regions, poses)
