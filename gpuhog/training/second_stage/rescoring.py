"""The network of the second stage: its samples, the inputs that help it, and its place in the refiner."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Convolution, Refiner
from gpuhog.geometry import Sweep
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.positives import Jitter
from gpuhog.training.sampling.scanning import photo_numbers
from gpuhog.training.sampling.tables import collected, rows
from gpuhog.training.second_stage import adamw
from gpuhog.training.second_stage.encoding import COLOUR, EXTRAS, GAPS, HUE, PLACE, SIZE, as_layer, with_extras
from gpuhog.training.second_stage.network import OFFSET_SCALE, ConvNet, Linear, Minibatch
from gpuhog.training.second_stage.rare_colour import recolour_some
from gpuhog.training.second_stage.samples import Sampler, Samples

log = logging.getLogger(__name__)

_CONVOLUTIONS = [(1, False, 32), (3, True, 32), (3, False, 64)]
"""Each one's side, whether it pools, and its channels. They add about 0.06 of AP50 on Pascal VOC's people."""

_UNITS = 96
_BYTES_BESIDE_BLOCKS = 250
_SAMPLES_SHARE = 0.8
"""Of the memory. The rest is for the views as they are joined, and for the batches."""

_LEAST_SAMPLES, _MOST_SAMPLES = 12_000, 1_500_000
_VIEWS_SHARE, _MOST_VIEWS = 0.15, 16_000
_PLENTY_OF_HITS = 6000
"""With so many candidates on objects, views only mislead: they cost 0.03 of AP50 on Pascal VOC's people."""

_CANDIDATES_OF_A_PHOTO = 64
_SAMPLES_OF_AN_OBJECT = 500
_PASSES = (2, 12)
_SCAN_JITTER = Jitter(shift=1.0, stretch=0.16, sharing=4, as_scanned=True)
_EPOCHS = 2.5
_LEAST_STEPS = 250

_SCAN_WEIGHT = 0.2
_ODDS_PER_SCORE = 3.5
"""An SVM's margin of -1 is about 3% sure of an object, which is log-odds of -3.5."""

_GREY_SHARE = _DISTANT_SHARE = 0.12
_TRIAL_STEPS, _TRIAL_UNITS, _TRIAL_SAMPLES = 250, 32, 4000
_WORTH_IT = 0.99
"""An extra input is used if it brings the loss on unseen photos down to this share."""


class _TrainingSet(NamedTuple):
    """Samples, of which the first are `candidates` and the rest views."""

    sampler: Sampler
    samples: Samples
    candidates: int

    def batch(self, index: np.ndarray, extras: np.ndarray) -> Minibatch:
        """With only these `extras`."""
        sampler, some = self.sampler, rows(self.samples, index)
        return Minibatch(
            sampler.encoding.decode(some.blocks),
            some.extras.astype(np.float32) * np.isin(np.arange(EXTRAS), extras),
            _label_numbers(sampler.context)[some.poses],
            some.offsets,
            some.near,
            np.tile(sampler.refiner.context[::-1], (len(index), 1)),
        )

    def varied_batch(self, among: np.ndarray, extras: np.ndarray, random: np.random.Generator, size: int) -> Minibatch:
        """Some boxes are shown in grey, and some as if far inside a larger photo, so that the model bears both."""
        batch = self.batch(random.choice(among, size), extras)
        grey, distant = (np.flatnonzero(random.random(size) < share) for share in (_GREY_SHARE, _DISTANT_SHARE))
        if not self.sampler.context.spec.rare_colour:
            batch.extras[np.ix_(grey, HUE)] = 0
        if SIZE in extras:
            batch.extras[distant, SIZE] -= random.uniform(0, 15, len(distant))  # up to five halvings, as encoded
            batch.extras[np.ix_(distant, GAPS)] = 2  # the widest gap, as encoded
        return batch


def with_network(sampler: Sampler, like: Refiner | None) -> Refiner | None:
    """None if the scan makes no mistakes to learn from."""
    context, grid = sampler.context, sampler.encoding.grid
    data = _gather(sampler)
    samples = data.samples
    if np.count_nonzero(~samples.near & ~context.is_crop[samples.examples]) < 10:
        return None
    _fill_in_for_crops(context, samples)
    if context.spec.rare_colour:
        recolour_some(context, samples)
        sees_place, sees_colour = False, True
    else:
        sees_place, sees_colour = (like.sees_place, all(like.colour_grid)) if like else _helpful_extras(data)
    sees_colour &= all(sampler.refiner.colour_grid)
    extras = np.concatenate([PLACE[: len(PLACE) * sees_place], COLOUR[: len(COLOUR) * sees_colour]])

    steps, step = max(int(len(samples.ious) * _EPOCHS / adamw.BATCH), _LEAST_STEPS), "fitting the second stage"
    random = context.random(step)
    sweeps = [] if sampler.refiner.descriptor.windows_are_crops else Sweep.chain(grid, _CONVOLUTIONS)
    network = ConvNet.random(grid, sweeps, EXTRAS, _UNITS, len(context.spec.labels), random)
    among = np.append(np.arange(len(samples.ious)), np.flatnonzero(samples.near[: data.candidates]))  # count twice
    draw = partial(data.varied_batch, among, extras, random)
    adamw.fit(network, draw, steps, context.threads, lambda done: context.progress(step, done, steps))
    colour_grid = sampler.refiner.colour_grid if sees_colour else (0, 0)
    return replace(as_refiner(sampler, network, extras), sees_place=sees_place, colour_grid=colour_grid)


def as_refiner(sampler: Sampler, network: ConvNet, extras: np.ndarray) -> Refiner:
    """The network for plain inputs, with outputs for each template in the units of boxes and of scores."""
    *filters, hidden, output = network.layers
    layers = [*filters, hidden._replace(weights=hidden.weights[:-EXTRAS])]
    layers[0] = sampler.encoding.plain(layers[0])
    *filters, of_features = layers
    columns = 5 * _label_numbers(sampler.context)[:, None] + np.arange(5)
    offsets, odds = columns[:, :4].ravel(), columns[:, 4]
    return replace(
        sampler.refiner,
        convolutions=tuple(
            Convolution(as_layer(each), sweep.side, sweep.pools)
            for each, sweep in zip(filters, network.sweeps, strict=True)
        ),
        hidden=as_layer(with_extras(of_features, hidden.weights[-EXTRAS:], extras)),
        regression=as_layer(Linear(*(array[..., offsets] / OFFSET_SCALE for array in output))),
        output=as_layer(Linear(*(array[..., odds] / _ODDS_PER_SCORE for array in output))),
        regression_sees_units=True,
        aligns=False,
        scan_weight=_SCAN_WEIGHT,
    )


def _gather(sampler: Sampler) -> _TrainingSet:
    """Few photos are searched more often than many."""
    context, photos = sampler.context, len(photo_numbers(sampler.context, "photos"))
    room = int(_SAMPLES_SHARE * context.memory / (sampler.encoding.grid.length + _BYTES_BESIDE_BLOCKS))
    count = min(room, _MOST_SAMPLES, max(_SAMPLES_OF_AN_OBJECT * context.positive_count, _LEAST_SAMPLES))
    views = min(int(count * _VIEWS_SHARE), _MOST_VIEWS)
    passes = int(np.clip(round(count / (photos * _CANDIDATES_OF_A_PHOTO)), *_PASSES))
    has_crops = any(each.crop and len(each.boxes) for _, each in context.training_examples)
    candidates = 0

    def parts() -> Iterator[Samples]:
        nonlocal candidates
        hits = 0
        for number in range(passes):
            step, share = f"second stage, search {number + 1} of {passes}", (count - views) // passes
            warped = number >= min(2, passes - 1)  # the photos as they are and in a mirror come first
            for part in sampler.candidates(step, share, mirrored=number % 2 == 1, warped=warped):
                candidates, hits = candidates + len(part.ious), hits + int(np.count_nonzero(part.ious > 0.5))
                yield part
        if has_crops or hits < _PLENTY_OF_HITS:
            yield sampler.views("second stage, objects", views, _SCAN_JITTER, only_crops=hits >= _PLENTY_OF_HITS)

    samples = collected(parts(), count)
    return _TrainingSet(sampler, samples, candidates)


def _fill_in_for_crops(context: TrainingContext, samples: Samples) -> None:
    """A crop does not say where in a photo its object was, nor a grey one what colour it had.

    They borrow that from objects in photos or, without any, from the background, so that it tells nothing.
    """
    is_crop = context.is_crop[samples.examples]
    lenders = np.flatnonzero(~is_crop & (samples.ious > 0.5))
    lenders, crops = lenders if len(lenders) else np.flatnonzero(~is_crop), np.flatnonzero(is_crop)
    grey_crops = crops[np.abs(samples.extras[np.ix_(crops, HUE)]).max(axis=1) < 0.01]
    for borrowers, columns in ((crops, PLACE), (grey_crops, HUE)):
        chosen = context.random("lenders").choice(lenders, len(borrowers))
        samples.extras[np.ix_(borrowers, columns)] = samples.extras[np.ix_(chosen, columns)]


def _helpful_extras(data: _TrainingSet) -> tuple[bool, bool]:
    """Whether the box's place helps, and whether its colours do, by small trial networks on a part of the images."""
    context, samples = data.sampler.context, data.samples
    step, unseen = "choosing the second stage's inputs", np.isin(samples.examples, np.unique(samples.examples)[::4])
    tested = unseen.copy()
    if samples.near[: data.candidates].any():
        tested[data.candidates :] = False  # real candidates are the fairer test
    if unseen.all() or not samples.near[tested].any():
        return False, False
    test = context.random(step).permutation(np.flatnonzero(tested))[:_TRIAL_SAMPLES]
    tests, losses = np.array_split(test, len(test) // adamw.BATCH + 1), []
    for done, extras in enumerate([np.empty(0, int), PLACE, COLOUR]):
        context.progress(step, done, 3)
        random = context.random(step)  # the same draws each time, so that only the inputs differ
        trial = ConvNet.random(data.sampler.encoding.grid, [], EXTRAS, _TRIAL_UNITS, len(context.spec.labels), random)
        draw = partial(data.varied_batch, np.flatnonzero(~unseen), extras, random)
        adamw.fit(trial, draw, _TRIAL_STEPS, context.threads)
        losses.append(fmean(trial.cross_entropy(data.batch(part, extras)) for part in tests))
    context.progress(step, 3, 3)
    log.debug("The trial losses are %.4f, and %.4f with the place, and %.4f with colour.", *losses)
    plain, with_place, with_colour = losses
    return with_place < _WORTH_IT * plain, with_colour < _WORTH_IT * plain


def _label_numbers(context: TrainingContext) -> np.ndarray:
    """[pose]."""
    labels = context.spec.labels
    return np.array([labels.index(pose.label) for pose in context.spec.poses])
