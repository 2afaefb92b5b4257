"""The network's training set: gathering it within the memory budget, and drawing minibatches from it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.positives import Jitter
from gpuhog.training.sampling.scanning import photo_numbers
from gpuhog.training.sampling.tables import collected, rows
from gpuhog.training.second_stage.encoding import EXTRAS, GAPS, HUE, PLACE, SIZE
from gpuhog.training.second_stage.network import Minibatch
from gpuhog.training.second_stage.samples import Sampler, Samples

_BYTES_BESIDE_BLOCKS = 250  # of one sample
_MEMORY_SHARE = 0.8  # the rest is for the positives as they are joined, and for the minibatches
_LEAST_SAMPLES, _MOST_SAMPLES = 12_000, 1_500_000
_POSITIVES_SHARE, _MOST_POSITIVES = 0.15, 16_000
_PLENTY_OF_HITS = 6000
"""With so many candidates on objects, positives only mislead: they cost 0.03 of AP50 on Pascal VOC's people."""

_CANDIDATES_OF_A_PHOTO, _CANDIDATES_OF_AN_OBJECT = 64, 40
"""One pass takes the larger of the two, since a crowded photo has more to learn from and costs more to scan."""

_SAMPLES_OF_AN_OBJECT = 220
"""For one label. Several must also be told apart, so it grows with the fourth root of their number."""

_PASSES = (2, 12)  # the least and the most scans of each photo
_PASSES_TO_GO_ON, _TURNS = 2 / 3, 3
GOING_ON_EFFORT = 1 / 3
"""Going on from a trial takes this share of a new network's samples and steps, if a quarter of the images are new.

That follows from `_PASSES_TO_GO_ON`, a share of the passes, and `_TURNS`: a learned photo is in one pass of so many.
"""

_SEARCH = "second stage, search"
_SCAN_JITTER = Jitter(shift=1.0, scale=0.16, per_patch=4, as_scanned=True)
_GREY_SHARE, _DISTANT_SHARE = 0.12, 0.25


class TrainingSet(NamedTuple):
    sampler: Sampler
    samples: Samples
    candidates: int  # so many samples are the first stage's candidates. They come first, and the positives follow.

    def batch(self, index: np.ndarray, extras: np.ndarray) -> Minibatch:
        """The samples at `index`. Extra inputs that are not listed in `extras` are 0."""
        sampler, some = self.sampler, rows(self.samples, index)
        return Minibatch(
            sampler.encoding.decode(some.blocks),
            some.extras.astype(np.float32) * np.isin(np.arange(EXTRAS), extras),
            sampler.context.spec.label_numbers[some.poses],
            some.offsets,
            some.on_object,
            np.tile(sampler.proposals.context[::-1], (len(index), 1)),
        )

    def random_batch(self, among: np.ndarray, extras: np.ndarray, random: np.random.Generator, size: int) -> Minibatch:
        """Some boxes are shown in grey, and some as if far inside a larger photo, so that the model tolerates both."""
        batch = self.batch(random.choice(among, size), extras)
        grey = np.flatnonzero(random.random(size) < _GREY_SHARE)
        if not self.sampler.context.spec.rare_colour:
            batch.extras[np.ix_(grey, HUE)] = 0
        if SIZE in extras:
            distant = np.flatnonzero(random.random(size) < _DISTANT_SHARE)
            shrinking = random.uniform(-15, 15, len(distant)).clip(0)  # none, or up to five halvings, as encoded
            batch.extras[distant, SIZE] -= shrinking
            batch.extras[np.ix_(distant, GAPS)] = 2  # the widest gap, as encoded
        return batch


def gather(sampler: Sampler, learned: frozenset[int]) -> TrainingSet:
    """Candidates from several passes over the photos, and then positives. The fewer the photos, the more passes.

    A network that has `learned` some of the examples needs fewer passes, and those examples take turns in them.
    """
    context, photos = sampler.context, len(photo_numbers(sampler.context, "photos"))
    room = int(_MEMORY_SHARE * context.memory / (sampler.encoding.grid.length + _BYTES_BESIDE_BLOCKS))
    wanted = int(_SAMPLES_OF_AN_OBJECT * len(context.spec.labels) ** 0.25 * context.object_count)
    count = min(room, _MOST_SAMPLES, max(wanted, _LEAST_SAMPLES))
    positives = min(int(count * _POSITIVES_SHARE), _MOST_POSITIVES)
    per_pass = max(photos * _CANDIDATES_OF_A_PHOTO, context.object_count * _CANDIDATES_OF_AN_OBJECT)
    passes = int(np.clip(round(count / per_pass), *_PASSES))
    per_photo, effort = (count - positives) / (passes * photos), 1.0
    if learned:
        passes, effort = math.ceil(passes * _PASSES_TO_GO_ON), GOING_ON_EFFORT
    has_crops = any(each.crop and len(each.boxes) for _, each in context.training_examples)
    candidates = 0

    def parts() -> Iterator[Samples]:
        nonlocal candidates
        hits = 0
        for number in range(passes):
            resting = {each for each in learned if (each + number) % _TURNS}
            one_pass = replace(context.as_part(_SEARCH, number, passes), kept_out=context.kept_out | resting)
            step, share = f"{_SEARCH} {number + 1} of {passes}", int(per_photo * len(photo_numbers(one_pass, "photos")))
            augmented = number >= min(2, passes - 1)  # the photos as they are and in a mirror come first
            for part in replace(sampler, context=one_pass).candidates(step, share, number % 2 == 1, augmented):
                candidates, hits = candidates + len(part.ious), hits + int(np.count_nonzero(part.ious > 0.5))
                yield part
        has_plenty = hits >= effort * _PLENTY_OF_HITS
        if has_crops or not has_plenty:
            yield sampler.positives("second stage, objects", int(effort * positives), _SCAN_JITTER, has_plenty)

    samples = collected(parts(), count)
    return TrainingSet(sampler, samples, candidates)


def impute_for_crops(context: TrainingContext, samples: Samples) -> None:
    """Fill in what crops lack: the object's place in its photo and, for a grey crop, its hue.

    The values come from random objects in photos. Without any, they come from the background, and so carry no signal.
    """
    is_crop = context.is_crop[samples.examples]
    crops, in_photos = np.flatnonzero(is_crop), np.flatnonzero(~is_crop)
    objects = in_photos[samples.ious[in_photos] > 0.5]
    grey_crops = crops[np.abs(samples.extras[np.ix_(crops, HUE)]).max(axis=1) < 0.01]
    for recipients, columns in ((crops, PLACE), (grey_crops, HUE)):
        donors = context.random("lenders").choice(objects if len(objects) else in_photos, len(recipients))
        samples.extras[np.ix_(recipients, columns)] = samples.extras[np.ix_(donors, columns)]
