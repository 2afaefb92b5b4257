"""Positive samples: many of each object, as a scan might meet it. They are jittered, mirrored, and half augmented."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array
from gpuhog.boxes import Boxes, around, centres, sides
from gpuhog.geometry import Descriptor
from gpuhog.training.context import TrainingContext
from gpuhog.training.orientation import diagonals
from gpuhog.training.sampling.augmentation import augment_object, mirrored_boxes
from gpuhog.training.sampling.tables import joined
from gpuhog.training.spec import ModelSpec

_AUGMENTED_SHARE = 0.5
_POSITIVES_OF_AN_OBJECT = 20
"""More than this add no variety."""

_Wanted = tuple[int, Boxes, int]  # a pose, an object's box, and how many positives to take of it


class Jitter(NamedTuple):
    """How far a positive's box may be from the object's, at most."""

    shift: float  # in cells
    scale: float  # as the logarithm of the factor
    aspect: float = 0.0  # a further scale, drawn separately for the width and the height
    per_patch: int = 1  # how many positives share an augmented patch, which costs ten times as much as a positive
    as_scanned: bool = False  # whether the box starts with its template's shape, and not the object's


class JitteredBoxes(NamedTuple):
    """Boxes near objects of one pose, in a photo or in an augmented patch of one."""

    pixels: np.ndarray
    boxes: Boxes
    flips: np.ndarray  # which of them are to be seen in a mirror
    pose: int
    photo_boxes: Boxes  # the same boxes in the whole photo, mirrored or not
    photo_size: tuple[int, int]

    def flipped(self, regions: Boxes) -> Boxes:
        """A region whose left and right edges are swapped is described as its mirror image."""
        return np.where(self.flips[:, None], regions[:, [2, 1, 0, 3]], regions)


class Positives(NamedTuple):
    features: Array
    poses: np.ndarray
    examples: np.ndarray  # the number of the example that each comes from
    boxes: Boxes  # in the photo, or in its mirror image if the positive is flipped
    objects: Boxes  # the true boxes, in the same coordinates


def positive_windows(
    context: TrainingContext, step: str, count: int, jitter: Jitter, other: Descriptor | None = None
) -> Positives:
    """Positives with the features of a whole window, by the templates' descriptor unless an `other` is given."""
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
    """At most about `count` positives, with the features that `describe` gives them."""
    spec, wanted = context.spec, _allocate(context, count, only_crops, context.random(step))

    def of_example(number: int, random: np.random.Generator) -> Positives:
        photo, parts = context.pixels(number), []
        height, width = photo.shape[:2]
        for pose, pixels, objects, originals in _patches(spec, photo, wanted[number], jitter.per_patch, random):
            boxes = _jittered(spec, objects, pose, jitter, random)
            flipped = spec.poses[pose].flipped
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


def _allocate(
    context: TrainingContext, count: int, only_crops: bool, random: np.random.Generator
) -> dict[int, list[_Wanted]]:
    """Share `count` positives equally among the poses, and between crops and photos. The keys are examples."""
    groups, wanted = defaultdict(list), defaultdict(list)
    for number, example in context.training_examples:
        for n, pose in enumerate(context.spec.poses):
            if example.crop or not only_crops:
                for box in pose.objects(example):
                    groups[n, example.crop].append((number, n, box))
    largest = max(map(len, groups.values()))
    for done, objects in enumerate(sorted(groups.values(), key=len)):
        # Objects in a small group get up to four times as many: a few photos among many crops are the most realistic.
        most = _POSITIVES_OF_AN_OBJECT * min(4 * len(objects), largest)
        share = max(min(count // (len(groups) - done), most), 2)
        count -= share
        counts = np.bincount(np.resize(random.permutation(len(objects)), share))
        for k in np.flatnonzero(counts):
            number, n, box = objects[k]
            wanted[number].append((n, box, int(counts[k])))
    return wanted


def _patches(
    spec: ModelSpec, photo: np.ndarray, wanted: list[_Wanted], per_patch: int, random: np.random.Generator
) -> Iterator[tuple[int, np.ndarray, Boxes, Boxes]]:
    """Yield (pose, an augmented patch or the photo, each positive's object in that, the same objects in the photo)."""
    plain = defaultdict(list)
    for pose, box, count in wanted:
        for first in range(0, count, per_patch):
            originals = np.tile(box, (min(per_patch, count - first), 1))
            if spec.outlines or spec.poses[pose].tilt or random.random() < _AUGMENTED_SHARE:
                patch, moved = augment_object(spec, photo, box, pose, random)
                if spec.outlines:  # as if the whole photo had been turned
                    originals = around(centres(originals), sides(moved) * diagonals(box) / diagonals(moved))
                yield pose, patch, np.broadcast_to(moved, originals.shape), originals
            else:
                plain[pose].append(originals)
    for pose, boxes in plain.items():
        yield pose, photo, np.vstack(boxes), np.vstack(boxes)


def _jittered(spec: ModelSpec, objects: Boxes, pose: int, jitter: Jitter, random: np.random.Generator) -> Boxes:
    hog, count = spec.hog, len(objects)
    regions, scanned = spec.regions(objects, pose)
    cells = sides(regions) * np.divide(hog.descriptor.cell, hog.window)[::-1]
    shift = cells * jitter.shift * random.uniform(-1, 1, (count, 2))
    stretch = jitter.scale * random.uniform(-1, 1, (count, 1)) + jitter.aspect * random.uniform(-1, 1, (count, 2))
    return around(centres(objects) + shift, sides(scanned if jitter.as_scanned else objects) * np.exp(stretch))
