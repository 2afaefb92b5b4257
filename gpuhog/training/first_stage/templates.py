"""Hard-negative mining: each SVM is refitted on its false positives, until they are few or the memory is full."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array, svm
from gpuhog.detection.model import MARGIN, Model
from gpuhog.geometry import Grid
from gpuhog.training.context import TrainingContext
from gpuhog.training.first_stage.low_rank import Columns
from gpuhog.training.first_stage.negatives import Negatives, mine, random_negatives
from gpuhog.training.sampling.positives import Jitter, Positives, positive_windows
from gpuhog.training.sampling.scanning import photo_numbers
from gpuhog.training.sampling.tables import joined, rows

log = logging.getLogger(__name__)

_DEFAULT_C = 0.02
_CHOICES_OF_C = (0.003, _DEFAULT_C, 0.15)
_FOLDS = 3
_VALIDATION_ROWS = 3000
_MOST_ROUNDS = 6
_HARDEST_SHOWN = 60
_MOST_POSITIVES = 9000
_LEAST_POSITIVES_OF_A_POSE = 1500
_MOST_NEGATIVES = 20_000
"""Twice as many positives and negatives took twice as long, and found no more people."""

_SCAN_JITTER = Jitter(shift=0.35, scale=0.04, per_patch=2)
"""About how far the nearest window of a scan is from an object."""

_MANY_TEMPLATES = 4
"""With fewer, a search spends most of its time on other things than their scores."""

_NEAR_THE_MARGIN = 0.2
_NEGLIGIBLE_LOSS = 1.0
"""That of one negative with a score of 0, among thousands."""

_HARD_SCORE = -0.5
_CONVERGED_SHARE = 0.05
"""Mining has converged when the photos hold fewer false positives above _HARD_SCORE than this share of the pool."""


class FirstStage(NamedTuple):
    model: Model
    c: float
    converged: bool
    hardest: Negatives  # the highest scores first


class _SvmSamples(NamedTuple):
    features: Array
    is_object: np.ndarray
    examples: np.ndarray

    def fit(self, c: float, start: svm.Plane | None = None) -> svm.Plane:
        """Positives get half the weight, since many of them are copies of one object."""
        return svm.fit(self.features, self.is_object, np.where(self.is_object, 0.5, 1), c, start)


def train_templates(context: TrainingContext, c: float | None, only_propose: bool) -> Iterator[FirstStage]:
    """The templates and then, if asked again, what they become when they go on to learn the kept-out images too.

    Each round adds hard negatives to a pool. Only easy ones leave it, so no round undoes an earlier one.
    Templates that `only_propose` candidates to a network may give up some accuracy for speed.
    """
    positives, capacity = _positives_and_capacity(context)
    quota = max(capacity // 4, 1)
    pool = random_negatives(context, min(max(len(positives.poses) // 2, 300), quota))
    permanent = len(pool.scores)  # the random negatives come first, and are never dropped

    fitted = _fit(context, positives, pool, c or _DEFAULT_C, [None] * len(context.spec.poses))
    for number in range(1, _MOST_ROUNDS + 1):
        step, free = f"hard negatives, round {number}", capacity - len(pool.scores)
        found, searched = mine(context, step, _model(context, fitted), min(quota, free), mirrored=number % 2 == 0)
        hard = int(np.count_nonzero(found.scores > _HARD_SCORE))
        log.info("Round %d found %d hard negatives in %.0f%% of the photos.", number, hard, 100 * searched)
        pool = joined([pool, found])
        converged = number > 1 and hard / searched < _CONVERGED_SHARE * len(pool.scores)
        del found
        if c is None and number == 2:  # by now the negatives are like those of the final fit
            c = _cross_validated_c(context, positives, pool)
        fitted = _fit(context, positives, pool, c or _DEFAULT_C, fitted)
        pool = _without_easy(pool, fitted, permanent, capacity)
        if converged or capacity - len(pool.scores) < quota / 2:
            break
    if not converged:
        log.info("Mining did not converge in %d rounds: the templates alone cannot rule out this background.", number)
    final_c = c or _DEFAULT_C

    def finished() -> FirstStage:
        planes = _of_low_rank(context, positives, pool, final_c, fitted) if only_propose else fitted
        hardest = rows(pool, np.argsort(-pool.scores)[:_HARDEST_SHOWN])
        return FirstStage(_model(context, planes), final_c, converged, hardest)

    yield finished()

    everything = replace(context, kept_out=frozenset())
    only_new = replace(context, kept_out=frozenset(range(len(context.examples))) - context.kept_out)
    new_photos, photos = (len(photo_numbers(each, "photos")) for each in (only_new, everything))
    del positives
    positives, capacity = _positives_and_capacity(everything)
    quota = max(quota * new_photos // photos, 1)
    for mirrored in (False, True):
        pool = _without_easy(pool, fitted, permanent, capacity - quota)
        if new_photos:
            step = f"hard negatives of the kept-out images, round {1 + mirrored}"
            pool = joined([pool, mine(only_new, step, _model(context, fitted), quota, mirrored)[0]])
        fitted = _fit(context, positives, pool, final_c, fitted)
    pool = _without_easy(pool, fitted, permanent, capacity)
    yield finished()


def _positives_and_capacity(context: TrainingContext) -> tuple[Positives, int]:
    """The positives, and how many negatives there is room for beside them."""
    spec = context.spec
    room = context.memory // (svm.BYTES_PER_VALUE * spec.hog.length)  # in windows
    count = min(room * 2 // 5, max(_MOST_POSITIVES, _LEAST_POSITIVES_OF_A_POSE * len(spec.poses)))
    positives = positive_windows(context, "objects", count, _SCAN_JITTER)
    return positives, min(room - len(positives.poses), _MOST_NEGATIVES)


def _model(context: TrainingContext, fitted: Sequence[svm.Plane]) -> Model:
    spec = context.spec
    weights, biases = zip(*fitted, strict=True)
    labels = [pose.label for pose in spec.poses]
    model = Model.checked(spec.hog, np.array(weights), biases, labels, spec.boxes, min_size=spec.min_size)
    return replace(model, min_sizes=spec.min_sizes)


def _samples(positives: Positives, pool: Negatives, pose: int, negatives: np.ndarray) -> _SvmSamples:
    """A pose's positives, and the rows of the pool that are marked in `negatives`."""
    own, others = np.flatnonzero(positives.poses == pose), np.flatnonzero(negatives)
    return _SvmSamples(
        np.concatenate([positives.features[own], pool.features[others]]),
        np.arange(len(own) + len(others)) < len(own),
        np.concatenate([positives.examples[own], pool.examples[others]]),
    )


def _fit(
    context: TrainingContext, positives: Positives, pool: Negatives, c: float, starts: Sequence[svm.Plane | None]
) -> list[svm.Plane]:
    fitted = []
    for pose, start in enumerate(starts):
        context.progress("fitting", pose, len(starts))
        if not pool.poses[:, pose].any():
            raise ValueError(
                f"the photos have no room for background beside the {context.spec.poses[pose].label!r} boxes: "
                "add photos without the object, as `backgrounds`"
            )
        fitted.append(_fit_pose(positives, pool, pose, c, start))
    context.progress("fitting", len(starts), len(starts))
    return fitted


def _fit_pose(positives: Positives, pool: Negatives, pose: int, c: float, plane: svm.Plane | None) -> svm.Plane:
    """Negatives beyond the margin have no say. So those that an earlier plane puts there wait until they cross it."""
    if plane is None:
        return _samples(positives, pool, pose, pool.poses[:, pose]).fit(c)
    chosen = np.zeros(len(pool.scores), bool)
    while True:
        scores = np.where(pool.poses[:, pose], plane.scores(pool.features), -np.inf)
        if chosen.any() and np.square((scores[~chosen] - MARGIN).clip(0)).sum() < _NEGLIGIBLE_LOSS:
            return plane
        chosen |= scores >= min(MARGIN - _NEAR_THE_MARGIN, scores.max())
        plane = _samples(positives, pool, pose, chosen).fit(c, plane)


def _of_low_rank(
    context: TrainingContext, positives: Positives, pool: Negatives, c: float, fitted: list[svm.Plane]
) -> list[svm.Plane]:
    descriptor = context.spec.hog.descriptor
    if len(fitted) < _MANY_TEMPLATES or descriptor.windows_are_crops:
        return fitted
    planes = []
    for pose, plane in enumerate(fitted):
        columns = Columns.strongest(plane, Grid.of(descriptor))
        samples = _samples(positives, pool, pose, pool.poses[:, pose])
        samples = samples._replace(features=columns.responses(samples.features))
        planes.append(columns.template(samples.fit(c)))
    return planes


def _without_easy(pool: Negatives, fitted: Sequence[svm.Plane], permanent: int, most: int) -> Negatives:
    """Rescore the pool, and keep the `most` hardest that are near a margin. The first `permanent` rows stay."""
    scores = np.where(pool.poses, np.column_stack([each.scores(pool.features) for each in fitted]), -np.inf)
    hardness = scores.max(axis=1)
    hardness[:permanent] = np.inf
    hardness[scores.argmax(axis=0)] = np.inf  # so that each template keeps a negative
    hardest = np.argsort(-hardness, kind="stable")[:most]
    needed = np.sort(hardest[hardness[hardest] > MARGIN - 0.1])
    return rows(pool._replace(scores=scores.max(axis=1)), needed)


def _cross_validated_c(context: TrainingContext, positives: Positives, pool: Negatives) -> float:
    """The C that ranks the windows of unseen images best, for the commonest pose."""
    context.progress("choosing C", 0, _FOLDS)
    pose = int(np.bincount(positives.poses).argmax())
    samples = _samples(positives, pool, pose, pool.poses[:, pose])
    share = min(min(_VALIDATION_ROWS, 2 * len(positives.poses)) / len(samples.examples), 1)
    samples = rows(samples, np.flatnonzero(context.random("validation").random(len(samples.examples)) < share))
    # Images with objects come first and are dealt out in turn, so that every fold gets some.
    fold_of = {number: n % _FOLDS for n, number in enumerate(dict.fromkeys(samples.examples.tolist()))}
    folds = np.array([fold_of[number] for number in samples.examples.tolist()])
    scores, tested = np.zeros((len(_CHOICES_OF_C), len(folds))), np.zeros(len(folds), bool)
    for fold in np.unique(folds):
        seen, unseen = rows(samples, np.flatnonzero(folds != fold)), rows(samples, np.flatnonzero(folds == fold))
        if len(np.unique(seen.is_object)) == 2:
            fitted = None
            for n, c in enumerate(_CHOICES_OF_C):
                fitted = seen.fit(c / share, fitted)  # fewer rows need a larger C for the same fit
                scores[n, folds == fold] = fitted.scores(unseen.features)
            tested |= folds == fold
        context.progress("choosing C", int(fold) + 1, _FOLDS)
    if not samples.is_object[tested].any():
        return _DEFAULT_C  # all the objects are in one image
    quality = np.array([_average_precision(samples.is_object[tested], each[tested]) for each in scores])
    # Take the smallest C, and so the smoothest template, whose AP is within sampling noise of the best.
    best = int(np.argmax(quality >= quality.max() - 0.15 / np.sqrt(context.object_count)))
    log.debug("The cross-validated AP of windows is %s for C = %s.", quality.round(3), _CHOICES_OF_C)
    return _CHOICES_OF_C[best]


def _average_precision(is_object: np.ndarray, scores: np.ndarray) -> float:
    """Importing scikit-learn's would take a third as long as a small training, and 80 MB of the memory budget."""
    ranks = np.flatnonzero(is_object[np.argsort(-scores, kind="stable")]) + 1
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))
