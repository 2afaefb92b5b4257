"""Many views of each object, as a search might meet it: shifted, scaled, mirrored, and half of them altered."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array
from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.geometry import Descriptor
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.augmentation import altered, mirrored_boxes
from gpuhog.training.sampling.tables import joined

_ALTERED_SHARE = 0.5
_VIEWS_OF_AN_OBJECT = 20
"""More add nothing that the shifts and alterations of these have not shown."""


class Jitter(NamedTuple):
    """How far a view's box may be from the object's."""

    shift: float  # in cells
    stretch: float  # as a logarithm
    reshape: float = 0.0  # and so much more for the width and the height apart
    sharing: int = 1  # the views of one alteration, which takes ten times as long to make as a view
    as_scanned: bool = False  # whether the box starts with its template's shape, and not the object's


class JitteredBoxes(NamedTuple):
    """Boxes near objects of one pose, in a photo or an altered part of one."""

    pixels: np.ndarray
    boxes: Boxes
    flips: np.ndarray  # which of them are to be seen in a mirror
    pose: int
    photo_boxes: Boxes  # the same boxes in the whole photo, mirrored or not
    photo_size: tuple[int, int]

    def flipped(self, regions: Boxes) -> Boxes:
        return np.where(self.flips[:, None], regions[:, [2, 1, 0, 3]], regions)


class Positives(NamedTuple):
    features: Array
    poses: np.ndarray
    examples: np.ndarray
    boxes: Boxes
    objects: Boxes  # where the box should have been, mirrored as it is


def positive_windows(
    context: TrainingContext, step: str, count: int, jitter: Jitter, other: Descriptor | None = None
) -> Positives:
    """The scan's windows over the objects, as the SVM takes them or by an `other` descriptor."""

    descriptor = other or context.spec.hog.descriptor

    def describe(jittered: JitteredBoxes) -> Array:
        regions, _ = context.spec.regions(jittered.boxes, jittered.pose)
        return context.describe(descriptor, jittered.pixels, jittered.flipped(regions), for_svm=other is None)

    return sample_positives(context, step, count, jitter, describe)


def sample_positives(
    context: TrainingContext,
    step: str,
    count: int,
    jitter: Jitter,
    describe: Callable[[JitteredBoxes], Array],
    only_crops: bool = False,
) -> Positives:
    """At most about `count` views. Poses share them equally, and so do crops and annotated photos."""
    wanted = _shared_out(context, count, only_crops, context.random(step))

    def of_example(number: int, random: np.random.Generator) -> Positives:
        photo, parts = context.pixels(number), []
        height, width = photo.shape[:2]
        for pose, pixels, objects, originals in _scenes(context, photo, wanted[number], jitter.sharing, random):
            boxes = _jittered(context, objects, pose, jitter, random)
            flipped = context.spec.poses[pose].flipped
            flips = random.random(len(boxes)) < (0.5 if flipped is None else flipped)
            enlargement = np.tile(sides(originals) / sides(objects), 2)
            photo_boxes = originals + (boxes - objects) * enlargement
            photo_boxes, originals = (
                np.where(flips[:, None], mirrored_boxes(each, width), each) for each in (photo_boxes, originals)
            )
            jittered = JitteredBoxes(pixels, boxes, flips, pose, photo_boxes, (height, width))
            poses, numbers = np.full(len(boxes), pose), np.full(len(boxes), number)
            parts.append(Positives(describe(jittered), poses, numbers, photo_boxes, originals))
        return joined(parts)

    return joined(list(context.map_examples(step, sorted(wanted), of_example)))


def _shared_out(
    context: TrainingContext, count: int, only_crops: bool, random: np.random.Generator
) -> dict[int, list[tuple[int, Boxes, int]]]:
    """For each example: the pose and the box of some of its objects, and how many views to take of each."""
    groups, wanted = defaultdict(list), defaultdict(list)
    for number, example in context.training_examples:
        for n, pose in enumerate(context.spec.poses):
            if example.crop or not only_crops:
                for box in pose.objects(example):
                    groups[n, example.crop].append((number, n, box))
    largest = max(map(len, groups.values()))
    for done, objects in enumerate(sorted(groups.values(), key=len)):
        # A few annotated photos among many crops are what a scan really meets, so they get up to four times the views.
        most = _VIEWS_OF_AN_OBJECT * min(4 * len(objects), largest)
        share = max(min(count // (len(groups) - done), most), 2)
        count -= share
        views = np.bincount(np.resize(random.permutation(len(objects)), share))
        for k in np.flatnonzero(views):
            number, n, box = objects[k]
            wanted[number].append((n, box, int(views[k])))
    return wanted


def _scenes(
    context: TrainingContext,
    photo: np.ndarray,
    wanted: list[tuple[int, Boxes, int]],
    sharing: int,
    random: np.random.Generator,
) -> Iterator[tuple[int, np.ndarray, Boxes, Boxes]]:
    """A pose, some pixels, the object of each view in them, and the same in the photo. Patches are made one by one."""
    plain = defaultdict(list)
    for pose, box, views in wanted:
        for first in range(0, views, sharing):
            originals = np.tile(box, (min(sharing, views - first), 1))
            if context.spec.poses[pose].tilt or random.random() < _ALTERED_SHARE:
                patch, moved = altered(context.spec, photo, box, pose, random)
                yield pose, patch, np.broadcast_to(moved, originals.shape), originals
            else:
                plain[pose].append(originals)
    for pose, boxes in plain.items():
        yield pose, photo, np.vstack(boxes), np.vstack(boxes)


def _jittered(
    context: TrainingContext, objects: Boxes, pose: int, jitter: Jitter, random: np.random.Generator
) -> Boxes:
    hog, count = context.spec.hog, len(objects)
    regions, scanned = context.spec.regions(objects, pose)
    cells = sides(regions) * np.divide(hog.descriptor.cell, hog.window)[::-1]
    shift = cells * jitter.shift * random.uniform(-1, 1, (count, 2))
    stretch = jitter.stretch * random.uniform(-1, 1, (count, 1)) + jitter.reshape * random.uniform(-1, 1, (count, 2))
    return around(centres(objects) + shift, sides(scanned if jitter.as_scanned else objects) * np.exp(stretch))
