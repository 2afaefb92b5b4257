"""The network of the second stage: its lessons, the inputs that help it, and its place in the refiner."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from gpuhog.backends import Layer, Refiner
from gpuhog.training import network
from gpuhog.training.context import TrainingContext
from gpuhog.training.encoding import COLOUR, GAPS, HUE, PLACE, SIZE
from gpuhog.training.lessons import Lessons, Teacher
from gpuhog.training.network import Batch
from gpuhog.training.photos import photo_numbers
from gpuhog.training.tables import joined, rows
from gpuhog.training.views import Jitter

log = logging.getLogger(__name__)

_BYTES_PER_VALUE = 5
"""An input in float16, as it is gathered and as it is joined, and some slack."""

_MOST_LESSONS = 480_000
_VIEWS_SHARE, _MOST_VIEWS = 0.15, 16_000
_PLENTY_OF_HITS = 6000
"""With so many candidates on objects, views only mislead: they cost 0.03 of AP50 on Pascal VOC's people."""

_CANDIDATES_OF_A_PHOTO = 100
_LESSONS_OF_AN_OBJECT = 300
_PASSES = (2, 6)
_ALIGNED_JITTER = Jitter(shift=0.7, stretch=0.1, reshape=0.12, sharing=4)
_EPOCHS = 3
_LEAST_STEPS = 300
_TARGET_IOUS = (0.35, 0.7)
"""Between these, a box turns from background into an object. So the best fit of several gets the best score."""

_SCAN_WEIGHT = 0.35
_ODDS_PER_SCORE = 3.5
"""An SVM's margin of -1 is about 3% sure of an object, which is log-odds of -3.5."""

_GREY_SHARE = _DISTANT_SHARE = 0.12
_TRIAL_STEPS, _TRIAL_UNITS, _TRIAL_LESSONS = 250, 32, 4000
_WORTH_IT = 0.99
"""An extra input is used if it brings the loss on unseen photos down to this share."""


def with_network(teacher: Teacher, like: Refiner | None) -> Refiner | None:
    """None if the scan makes no mistakes to learn from."""
    context, refiner, layout = teacher.context, teacher.refiner, teacher.context.layout
    lessons, candidates = _gather(teacher)
    if np.count_nonzero(~lessons.near) < 10:
        return None
    _fill_in_for_crops(context, lessons)
    if like is None:
        sees_place, sees_colour = _helpful_extras(context, lessons, candidates)
    else:
        sees_place, sees_colour = like.sees_place, all(like.colour_grid)
    sees_colour &= all(refiner.colour_grid)
    extras = np.concatenate([PLACE[: len(PLACE) * sees_place], COLOUR[: len(COLOUR) * sees_colour]])

    # More units pay only with more objects. 160 keep the model's file to about 1 MB.
    units = int(np.clip(round(context.objects**0.5 / 4) * 16, 48, 160))
    steps, step = max(network.steps_for(len(lessons.ious), _EPOCHS), _LEAST_STEPS), "fitting the second stage"
    random = context.random(step)
    among = np.append(np.arange(len(lessons.ious)), np.flatnonzero(lessons.near[:candidates]))  # these count twice
    draw = partial(_varied_batch, context, lessons, among, extras, random)
    shape = teacher.encoding.length, units, len(layout.labels)
    fitted = network.fit(draw, shape, steps, random, lambda done: context.progress(step, done, steps))

    odds = 5 * _label_numbers(context)
    return replace(
        refiner,
        hidden=teacher.encoding.layer(fitted.hidden, fitted.hidden_biases, extras),
        output=Layer.checked(
            fitted.output.T[odds] / _ODDS_PER_SCORE, fitted.output_biases[odds] / _ODDS_PER_SCORE, units
        ),
        scan_weight=_SCAN_WEIGHT,
        sees_place=sees_place,
        colour_grid=refiner.colour_grid if sees_colour else (0, 0),
    )


def _gather(teacher: Teacher) -> tuple[Lessons, int]:
    """The lessons, and how many of the first are candidates. Few photos are searched more often than many."""
    context, photos = teacher.context, len(photo_numbers(teacher.context, "photos"))
    room = context.memory // (_BYTES_PER_VALUE * teacher.encoding.length)
    count = min(room, _MOST_LESSONS, max(_LESSONS_OF_AN_OBJECT * context.objects, 12_000))
    views = min(int(count * _VIEWS_SHARE), _MOST_VIEWS)
    passes, parts = int(np.clip(round(count / (photos * _CANDIDATES_OF_A_PHOTO)), *_PASSES)), []
    for number in range(passes):
        step = f"second stage, search {number + 1} of {passes}"
        parts += teacher.candidates(step, (count - views) // passes, mirrored=number % 2 == 1)
    candidates = sum(len(part.ious) for part in parts)
    plenty = sum(int(np.count_nonzero(part.ious > 0.5)) for part in parts) >= _PLENTY_OF_HITS
    unscanned = any(each.crop and len(each.boxes) for _, each in context.seen) or any(
        pose.tilt for pose in context.layout.poses
    )
    if unscanned or not plenty:
        parts.append(teacher.views("second stage, objects", views, _ALIGNED_JITTER, only_unscanned=plenty))
    return joined(parts), candidates


def _fill_in_for_crops(context: TrainingContext, lessons: Lessons) -> None:
    """A crop does not say where in a photo its object was, nor a grey one what colour it had.

    They borrow that from objects in photos or, without any, from the background, so that it tells nothing.
    """
    is_crop = np.array([example.crop for example in context.examples])[lessons.examples]
    lenders = np.flatnonzero(~is_crop & (lessons.ious > 0.5))
    lenders, crops = lenders if len(lenders) else np.flatnonzero(~is_crop), np.flatnonzero(is_crop)
    grey_crops = crops[np.abs(lessons.inputs[np.ix_(crops, HUE)]).max(axis=1) < 0.01]
    for borrowers, columns in ((crops, PLACE), (grey_crops, HUE)):
        chosen = context.random("lenders").choice(lenders, len(borrowers))
        lessons.inputs[np.ix_(borrowers, columns)] = lessons.inputs[np.ix_(chosen, columns)]


def _helpful_extras(context: TrainingContext, lessons: Lessons, candidates: int) -> tuple[bool, bool]:
    """Whether the box's place helps, and whether its colours do, by small trial networks on a part of the images."""
    step, unseen = "choosing the second stage's inputs", np.isin(lessons.examples, np.unique(lessons.examples)[::4])
    tested = unseen.copy()
    if lessons.near[:candidates].any():
        tested[candidates:] = False  # real candidates are the fairer test
    if unseen.all() or not lessons.near[tested].any():
        return False, False
    test = context.random(step).permutation(np.flatnonzero(tested))[:_TRIAL_LESSONS]
    shape, losses = (lessons.inputs.shape[1], _TRIAL_UNITS, len(context.layout.labels)), []
    for done, extras in enumerate([np.empty(0, int), PLACE, COLOUR]):
        context.progress(step, done, 3)
        random = context.random(step)  # the same draws each time, so that only the inputs differ
        draw = partial(_varied_batch, context, lessons, np.flatnonzero(~unseen), extras, random)
        fitted = network.fit(draw, shape, _TRIAL_STEPS, random)
        losses.append(fitted.cross_entropy(_without_others(_batch(context, lessons, test), extras)))
    context.progress(step, 3, 3)
    log.debug("The trial losses are %.4f, and %.4f with the place, and %.4f with colour.", *losses)
    plain, with_place, with_colour = losses
    return with_place < _WORTH_IT * plain, with_colour < _WORTH_IT * plain


def _varied_batch(
    context: TrainingContext,
    lessons: Lessons,
    among: np.ndarray,
    extras: np.ndarray,
    random: np.random.Generator,
    size: int,
) -> Batch:
    """Some boxes are shown in grey, and some as if far inside a larger photo, so that the model bears both."""
    batch = _batch(context, lessons, random.choice(among, size))
    grey, distant = (np.flatnonzero(random.random(size) < share) for share in (_GREY_SHARE, _DISTANT_SHARE))
    batch.inputs[np.ix_(grey, HUE)] = 0
    batch.inputs[distant, SIZE] -= random.uniform(0, 15, len(distant))  # up to five halvings, as encoded
    batch.inputs[np.ix_(distant, GAPS)] = 2  # the widest gap, as encoded
    return _without_others(batch, extras)


def _batch(context: TrainingContext, lessons: Lessons, index: np.ndarray) -> Batch:
    some, (low, high) = rows(lessons, index), _TARGET_IOUS
    targets = ((some.ious - low) / (high - low)).clip(0, 1)
    return Batch(some.inputs.astype(np.float32), _label_numbers(context)[some.poses], targets, some.offsets, some.near)


def _without_others(batch: Batch, extras: np.ndarray) -> Batch:
    batch.inputs[:, np.setdiff1d(np.append(PLACE, COLOUR), extras)] = 0
    return batch


def _label_numbers(context: TrainingContext) -> np.ndarray:
    """[pose]."""
    labels = context.layout.labels
    return np.array([labels.index(pose.label) for pose in context.layout.poses])
