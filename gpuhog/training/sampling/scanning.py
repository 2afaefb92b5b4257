"""Scanning the training photos with the templates, each time at other scales and perhaps augmented."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Candidates, Job
from gpuhog.backends.common import steps
from gpuhog.boxes import Boxes
from gpuhog.detection.model import Model
from gpuhog.geometry import Plan
from gpuhog.io.annotations import Example
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.augmentation import augment_photo, mirrored_boxes, with_noise
from gpuhog.training.sampling.turning import Turn, turned_photo

_TURNED_SHARE = 0.8
"""Of the photos, if objects may lie at any angle. Turning blurs a little, so some stay as they are."""

_NOISY_SHARE = 0.15
"""Photos get noise about as often as positives do. Otherwise the model would learn that noise means an object."""

_SCALE_STEP = 1.18
"""Coarser than a detector's. Each scan starts from another scale, and so sees other windows."""

_MOST_PIXELS = 4e6
"""The size limit of the largest pyramid level."""

_MOST_HITS = 60_000
"""The limit for one photo. A poor template fires on nearly every window, and the best of them are enough."""


class ScannedPhoto(NamedTuple):
    pixels: np.ndarray
    example: Example  # with its boxes where they are in these pixels
    found: Candidates
    plan: Plan
    turn: Turn | None
    is_mirrored: bool

    def in_photo(self, regions: Boxes) -> Boxes:
        """Where regions of these pixels were before the photo was turned and mirrored."""
        regions = mirrored_boxes(regions, self.pixels.shape[1]) if self.is_mirrored else regions
        return self.turn.reversed().moved(regions) if self.turn else regions


def photo_numbers(context: TrainingContext, step: str) -> list[int]:
    """The numbers of the training examples that negatives may come from, shuffled.

    Those are the photos, and tight crops too: a small part of an object is a negative, and with crops it is the only
    kind that looks like the object's own scenes. Crops with a margin are left out, as it may show unlabelled objects.
    """
    random = context.random(step)
    photos = [number for number, example in context.training_examples if not example.crop]
    crops = [number for number, example in context.training_examples if example.crop and context.spec.tight]
    return random.permutation(photos + random.permutation(crops).tolist()[: 2 * len(photos)]).tolist()


def scan_photo(
    context: TrainingContext,
    model: Model,
    number: int,
    threshold: float,
    random: np.random.Generator,
    mirrored: bool,
    augmented: bool = False,
) -> ScannedPhoto:
    """The windows that reach a threshold. The photo is `mirrored` only if the templates are to know mirror images."""
    pixels, example = context.pixels(number), context.examples[number]
    if augmented:
        pixels, example = augment_photo(context.spec, pixels, example, random)
    turn = None
    if context.spec.outlines and random.random() < _TURNED_SHARE:
        pixels, example, turn = turned_photo(context.spec.outlines, pixels, example, random.uniform(0, 360))
    height, width = pixels.shape[:2]
    if mirrored := mirrored and context.spec.mirrors:
        pixels, example = pixels[:, ::-1].copy(), replace(example, boxes=mirrored_boxes(example.boxes, width))
    if random.random() < _NOISY_SHARE:
        pixels = with_noise(pixels, random)
    finest = max(model.finest_scale, (height * width / _MOST_PIXELS) ** 0.5) * _SCALE_STEP ** random.random()
    growth = finest / model.finest_scale
    model = replace(model, min_sizes=model.min_sizes and tuple(growth * size for size in model.min_sizes))
    model = model.with_settings(min_size=growth * model.settings.min_size, scale_step=_SCALE_STEP)
    plan = model.plan((height, width))
    [hits] = context.backend.scan([Job(pixels, plan)], model.templates, threshold)
    if len(hits.scores) > _MOST_HITS:
        hits = hits.take(np.sort(np.argpartition(-hits.scores, _MOST_HITS)[:_MOST_HITS]))
    return ScannedPhoto(pixels, example, steps.place(plan, hits, model.query), plan, turn, mirrored)
