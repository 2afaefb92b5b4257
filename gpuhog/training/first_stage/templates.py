"""The first stage: an SVM for each template, refitted on its own mistakes until it makes few, or can learn no more."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.backends import Array, svm
from gpuhog.detection.model import MARGIN, Model
from gpuhog.training.context import TrainingContext
from gpuhog.training.first_stage.negatives import Negatives, mistakes, random_negatives
from gpuhog.training.sampling.positives import Jitter, Positives, positive_windows
from gpuhog.training.sampling.tables import joined, rows

log = logging.getLogger(__name__)

_CHOICES_OF_C = (0.003, 0.02, 0.15)
_FOLDS = 3
_VALIDATION_ROWS = 3000
_MOST_ROUNDS = 6
_MOST_VIEWS = 9000
_LEAST_VIEWS_OF_A_POSE = 1500
_MOST_NEGATIVES = 20_000
"""Twice as many views and negatives took twice as long, and found no more people."""

_SCAN_JITTER = Jitter(shift=0.35, stretch=0.04, sharing=2)
"""About how far the nearest window of a scan is from an object."""

_HARD = -0.5
_FEW = 0.05
"""Mining has converged when the photos hold fewer mistakes above _HARD than this share of the negatives."""


class HardNegative(NamedTuple):
    example: int
    region: np.ndarray
    score: float


class FirstStage(NamedTuple):
    model: Model
    c: float
    converged: bool
    hardest: list[HardNegative]


class _SvmSamples(NamedTuple):
    features: Array
    is_object: np.ndarray
    examples: np.ndarray

    def fit(self, c: float, start: svm.Fitted | None = None) -> svm.Fitted:
        """Positives of one object count for less than as many objects."""
        return svm.fit(self.features, self.is_object, np.where(self.is_object, 0.5, 1), c, start)


def train_templates(context: TrainingContext, c: float | None) -> FirstStage:
    """No negative is dropped while it still bears on a template, so no round can undo what an earlier one taught."""
    spec = context.spec
    room = context.memory // (svm.BYTES_PER_VALUE * spec.hog.length)
    count = min(room * 2 // 5, max(_MOST_VIEWS, _LEAST_VIEWS_OF_A_POSE * len(spec.poses)))
    views = positive_windows(context, "objects", count, _SCAN_JITTER)
    capacity = min(room - len(views.poses), _MOST_NEGATIVES)
    quota = max(capacity // 4, 1)
    pool = random_negatives(context, min(max(len(views.poses) // 2, 300), quota))
    permanent = len(pool.scores)  # the random ones anchor every fit

    fitted = _fit(context, views, pool, c or _CHOICES_OF_C[1], [None] * len(spec.poses))
    for number in range(1, _MOST_ROUNDS + 1):
        step, free = f"hard negatives, round {number}", capacity - len(pool.scores)
        found, searched = mistakes(context, step, _model(context, fitted), min(quota, free), mirrored=number % 2 == 0)
        hard = int(np.count_nonzero(found.scores > _HARD))
        log.info("Round %d found %d hard negatives in %.0f%% of the photos.", number, hard, 100 * searched)
        pool = joined([pool, found])
        converged = number > 1 and hard / searched < _FEW * len(pool.scores)
        del found
        if c is None and number == 2:  # by now the negatives are like those of the final fit
            c = _cross_validated_c(context, views, pool)
        fitted = _fit(context, views, pool, c or _CHOICES_OF_C[1], fitted)
        pool = _without_easy(pool, fitted, permanent)
        if converged or capacity - len(pool.scores) < quota / 2:
            break
    if not converged:
        log.info("Mining did not converge in %d rounds: the templates alone cannot rule out this background.", number)
    worst_first = np.argsort(-pool.scores)[:200]
    hardest = [HardNegative(int(pool.examples[n]), pool.regions[n], float(pool.scores[n])) for n in worst_first]
    return FirstStage(_model(context, fitted), c or _CHOICES_OF_C[1], converged, hardest)


def _model(context: TrainingContext, fitted: Sequence[svm.Fitted]) -> Model:
    spec = context.spec
    weights, biases = zip(*map(svm.weights_and_bias, fitted), strict=True)
    labels = [pose.label for pose in spec.poses]
    return Model.checked(spec.hog, np.array(weights), biases, labels, spec.boxes, min_size=spec.min_size)


def _samples(context: TrainingContext, views: Positives, pool: Negatives, pose: int) -> _SvmSamples:
    own, others = np.flatnonzero(views.poses == pose), np.flatnonzero(pool.poses[:, pose])
    if not len(others):
        raise ValueError(
            f"the photos have no room for background beside the {context.spec.poses[pose].label!r} boxes: "
            "add photos without the object, as `backgrounds`"
        )
    return _SvmSamples(
        np.concatenate([views.features[own], pool.features[others]]),
        np.arange(len(own) + len(others)) < len(own),
        np.concatenate([views.examples[own], pool.examples[others]]),
    )


def _fit(
    context: TrainingContext, views: Positives, pool: Negatives, c: float, starts: Sequence[svm.Fitted | None]
) -> list[svm.Fitted]:
    fitted = []
    for pose, start in enumerate(starts):
        context.progress("fitting", pose, len(starts))
        fitted.append(_samples(context, views, pool, pose).fit(c, start))
    context.progress("fitting", len(starts), len(starts))
    return fitted


def _without_easy(pool: Negatives, fitted: Sequence[svm.Fitted], permanent: int) -> Negatives:
    """The pool with new scores. It loses what is well outside every margin, except for its first rows."""
    scores = np.where(pool.poses, np.column_stack([svm.scores(each, pool.features) for each in fitted]), -np.inf)
    needed = scores.max(axis=1) > MARGIN - 0.1
    needed[:permanent] = True
    needed[scores.argmax(axis=0)] = True  # so that each template keeps a negative
    return rows(pool._replace(scores=scores.max(axis=1)), np.flatnonzero(needed))


def _cross_validated_c(context: TrainingContext, views: Positives, pool: Negatives) -> float:
    """The C that ranks the windows of unseen images best, for the commonest pose."""
    context.progress("choosing C", 0, _FOLDS)
    pose = int(np.bincount(views.poses).argmax())
    samples = _samples(context, views, pool, pose)
    share = min(min(_VALIDATION_ROWS, 2 * len(views.poses)) / len(samples.examples), 1)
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
                scores[n, folds == fold] = svm.scores(fitted, unseen.features)
            tested |= folds == fold
        context.progress("choosing C", int(fold) + 1, _FOLDS)
    if not samples.is_object[tested].any():
        return _CHOICES_OF_C[1]  # all the objects are in one image
    quality = np.array([_average_precision(samples.is_object[tested], each[tested]) for each in scores])
    # Within the noise of so many objects, the smoother template wins.
    best = int(np.argmax(quality >= quality.max() - 0.15 / np.sqrt(context.positive_count)))
    log.debug("The cross-validated AP of windows is %s for C = %s.", quality.round(3), _CHOICES_OF_C)
    return _CHOICES_OF_C[best]


def _average_precision(is_object: np.ndarray, scores: np.ndarray) -> float:
    places = np.flatnonzero(is_object[np.argsort(-scores, kind="stable")]) + 1
    return float(np.mean(np.arange(1, len(places) + 1) / places))
