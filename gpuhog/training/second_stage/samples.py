"""What the second stage learns from: jittered positives, and the candidates that the first stage really offers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Candidates
from gpuhog.backends.common import steps
from gpuhog.backends.refiners import ANY_FRAME, Proposals
from gpuhog.boxes import Boxes, paired_iou, sides
from gpuhog.detection.model import Model
from gpuhog.geometry import Size
from gpuhog.io.annotations import Example
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.matching import SAME_OBJECT, match
from gpuhog.training.sampling.positives import Jitter, JitteredBoxes, sample_positives
from gpuhog.training.sampling.scanning import photo_numbers, scan_photo
from gpuhog.training.second_stage.encoding import COLOUR, COLOUR_GRID, EXTRAS, PLACE, Encoding, encode_extras

_BOXES_AT_ONCE = 512
_LEAST_PER_PHOTO = 20
"""A photo is not worth scanning for fewer candidates."""

_MOVED_SHARE = 0.4
"""This share of the candidates on objects is moved closer to them. That adds 0.03 of AP50 on Pascal VOC's people."""

_SPARE_CANDIDATES = 64
"""Training looks so much further down the ranking than detection, since objects rank lower in photos that are new."""

_HITS_OF_A_CANDIDATE = 8
"""Suppression leaves about one candidate of so many hits."""


class Samples(NamedTuple):
    """A row for each box."""

    blocks: np.ndarray  # encoded, as are the extras
    extras: np.ndarray
    poses: np.ndarray
    ious: np.ndarray  # with the closest object of its label
    offsets: np.ndarray  # the regression targets, from the box to that object
    examples: np.ndarray  # the number of the example that it comes from

    @property
    def on_object(self) -> np.ndarray:
        """Whether the box is on an object. The offsets of other boxes mean nothing."""
        return self.ious > SAME_OBJECT


@dataclass(frozen=True)
class Sampler:
    """Draws encoded samples, with all the extra inputs. Which of those to use is decided later."""

    context: TrainingContext
    model: Model  # the first stage
    proposals: Proposals
    encoding: Encoding
    gate: float  # the lowest score of a candidate in a training photo
    usual_frame: Size = ANY_FRAME  # as in `Network`

    def positives(self, step: str, count: int, jitter: Jitter, only_crops: bool = False) -> Samples:
        def describe(jittered: JitteredBoxes) -> np.ndarray:
            regions = jittered.flipped(self.proposals.regions(jittered.boxes))
            places = steps.placement(jittered.photo_boxes, jittered.photo_size, self.usual_frame)
            return self._inputs(jittered.pixels, regions, places)

        drawn = sample_positives(self.context, step, count, jitter, describe, only_crops)
        ious = paired_iou(drawn.boxes, drawn.objects)
        return self._samples(drawn.features, drawn.poses, drawn.boxes, drawn.objects, ious, drawn.examples)

    def candidates(self, step: str, count: int, mirrored: bool, augmented: bool) -> Iterator[Samples]:
        """At most `count` candidates of the scan, photo by photo."""
        context, proposals = self.context, self.proposals
        numbers = photo_numbers(context, step)[: max(count // _LEAST_PER_PHOTO, 1)]
        query, share = self.model.query, count // max(len(numbers), 1)

        def of_photo(number: int, random: np.random.Generator) -> Samples:
            scanned = scan_photo(context, self.model, number, self.gate, random, mirrored, augmented)
            pixels, example, found, plan, *_ = scanned
            most = min(proposals.first_candidates(plan) + _SPARE_CANDIDATES, max(3 * share, 128))
            ranks = found.scores + proposals.size_prior * np.log2(sides(found.boxes)[:, 1])
            found = found.take(np.argsort(-ranks, kind="stable")[: _HITS_OF_A_CANDIDATE * most])
            found = steps.shortlist(found, query, proposals.size_prior).take(slice(most))
            objects, ious, usable = self._matched(found, example, pixels)
            chosen = _balanced_sample(ious, usable, share, random)
            found, objects = found.take(chosen), objects[chosen]
            boxes = _some_moved_closer(found.boxes, objects, ious[chosen], random)
            objects, ious, _ = self._matched(found._replace(boxes=boxes), example, pixels)
            places = steps.placement(boxes, pixels.shape[:2], self.usual_frame)
            inputs = self._inputs(pixels, proposals.regions(boxes), places)
            return self._samples(inputs, found.templates, boxes, objects, ious, np.full(len(boxes), number))

        return context.map_examples(step, numbers, of_photo)

    def _matched(self, found: Candidates, example: Example, pixels: np.ndarray) -> tuple[Boxes, np.ndarray, np.ndarray]:
        """Each candidate's object and their IoU, and whether it is usable: an empty or an ignored box is not."""
        labels = np.array(self.model.labels)[found.templates]
        boxes = found.boxes.clip(0, pixels.shape[1::-1] * 2)  # as they are reported
        objects, ious, usable = boxes.copy(), np.zeros(len(boxes)), sides(boxes).min(axis=1) > 0
        for label in np.unique(labels):
            own = usable & (labels == label)
            objects[own], ious[own], in_ignored = match(boxes[own], example, label)
            usable[own] = ~in_ignored | (ious[own] > 0.5)
        return objects, ious, usable

    def _inputs(self, pixels: np.ndarray, regions: Boxes, places: np.ndarray) -> np.ndarray:
        """A record for each region, with its "blocks" and its "extras"."""
        inputs = np.empty(len(regions), [("blocks", np.int8, self.encoding.grid), ("extras", np.float16, EXTRAS)])
        for first in range(0, len(regions), _BOXES_AT_ONCE):
            part = slice(first, first + _BOXES_AT_ONCE)
            features = self.context.describe(self.proposals.descriptor, pixels, regions[part])
            extras = np.zeros((len(features), EXTRAS))
            extras[:, PLACE] = places[part]
            if self.proposals.descriptor.takes_bytes:
                extras[:, COLOUR] = steps.cell_colours(pixels, regions[part], self.proposals.descriptor, COLOUR_GRID)
            inputs["blocks"][part], inputs["extras"][part] = self.encoding.encode(features), encode_extras(extras)
        return inputs

    def _samples(
        self, inputs: np.ndarray, poses: np.ndarray, boxes: Boxes, objects: Boxes, ious: np.ndarray, numbers: np.ndarray
    ) -> Samples:
        offsets = steps.offsets(self.proposals.regions(boxes), boxes, objects).astype(np.float32)
        return Samples(inputs["blocks"], inputs["extras"], poses, ious, offsets, numbers)


def _some_moved_closer(boxes: Boxes, objects: Boxes, ious: np.ndarray, random: np.random.Generator) -> Boxes:
    """The scan seldom fits an object well, and the network learns most from boxes that do."""
    is_moved = (ious > SAME_OBJECT) & (random.random(len(boxes)) < _MOVED_SHARE)
    closer = boxes + random.uniform(0.4, 1, (len(boxes), 1)) * (objects - boxes)
    closer += random.normal(0, 0.04, boxes.shape) * np.tile(sides(closer), 2)
    return np.where(is_moved[:, None], closer, boxes)


def _balanced_sample(ious: np.ndarray, usable: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Pick `count` of the candidates, which come best first. Those on objects are rare, and get up to half the places.

    The rest is background, and the higher a candidate ranks, the likelier it is to be picked.
    """
    near, far = np.flatnonzero(usable & (ious > SAME_OBJECT)), np.flatnonzero(usable & (ious <= SAME_OBJECT))
    near = random.permutation(near)[: max(count - len(far), count // 2)]
    odds = 1 / (np.arange(len(far)) + count / 4)
    return np.append(near, far[np.argsort(random.exponential(size=len(far)) / odds)[: count - len(near)]])
