"""The first stage: an SVM for each template, refitted on its own mistakes until it makes few."""

import logging
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends import Array, svm, to_numpy
from gpuhog.detection.model import MARGIN, Model
from gpuhog.training import negatives
from gpuhog.training.context import TrainingContext
from gpuhog.training.negatives import Negatives, Pool
from gpuhog.training.views import Jitter, Views, sample_views

log = logging.getLogger(__name__)

_CHOICES_OF_C = (0.003, 0.02, 0.15)
_FOLDS = 3
_MOST_ROUNDS = 6
_MOST_POSITIVES = 12_000
_VALIDATION_ROWS = 4500
_HARD = -0.5
_FEW = 0.05
"""Mining ends when a round finds fewer negatives above _HARD than this share of the pool."""


class FirstStage(NamedTuple):
    model: Model  # with the threshold that cross-validation suggests
    hardest: list[tuple[int, np.ndarray, float]]  # each a photo's number, a region and a score
    object_score: float  # the means of the training scores
    background_score: float


class _Rows(NamedTuple):
    features: Array
    is_object: np.ndarray
    examples: np.ndarray

    def take(self, index: np.ndarray) -> "_Rows":
        return _Rows(*(column[index] for column in self))

    def fit(self, c: float) -> Any:
        """Views of one object count for less than as many objects."""
        return svm.fit(self.features, self.is_object, np.where(self.is_object, 0.5, 1), c)


def train_templates(context: TrainingContext, c: float | None) -> FirstStage:
    layout = context.layout
    rows = context.memory // (svm.BYTES_PER_VALUE * layout.hog.length)
    count = min(rows * 2 // 5, _MOST_POSITIVES * len(layout.poses))
    views = sample_views(context, "objects", layout.hog.descriptor, count, Jitter(0.35, 0.035), for_svm=True)
    pool, threshold = Pool(min(rows - len(views.poses), 30_000)), 0.0
    negatives.add_random(context, pool, min(max(len(views.poses) // 2, 300), pool.capacity // 2))
    model, object_score = _refit(context, views, pool, c or _CHOICES_OF_C[1])
    for number in range(1, _MOST_ROUNDS + 1):
        mirrored = number % 2 == 0 and any(pose.flipped is not False for pose in layout.poses)
        mistakes = negatives.add_mistakes(context, f"hard negatives, round {number}", model, pool, mirrored)
        hard = np.count_nonzero(mistakes > _HARD)
        log.info("Round %d found %d hard negatives.", number, hard)
        last = number == _MOST_ROUNDS or (number > 1 and hard < _FEW * pool.size)
        if number == 2:  # by now the negatives are like those of the final fit
            c, threshold = _cross_validate(context, views, pool.all(), [c] if c else _CHOICES_OF_C)
        model, object_score = _refit(context, views, pool, c or _CHOICES_OF_C[1])
        if last:
            break
    kept = pool.all()
    hardest = [(int(kept.examples[n]), kept.regions[n], float(kept.scores[n])) for n in np.argsort(-kept.scores)[:200]]
    model = _model(context, model.templates.weights, model.templates.biases, threshold=threshold)
    return FirstStage(model, hardest, object_score, float(kept.scores.mean()))


def _model(context: TrainingContext, weights: Any, biases: Any, **settings: Any) -> Model:
    layout = context.layout
    labels = [pose.label for pose in layout.poses]
    return Model.checked(layout.hog, weights, biases, labels, layout.boxes, min_size=layout.min_size, **settings)


def _rows(context: TrainingContext, views: Views, found: Negatives, pose: int) -> _Rows:
    own, others = np.flatnonzero(views.poses == pose), np.flatnonzero(found.poses[:, pose])
    if not len(others):
        raise ValueError(
            f"the photos have no room for background beside the {context.layout.poses[pose].label!r} boxes: "
            "add photos without the object, with `backgrounds`"
        )
    return _Rows(
        np.concatenate([views.features[own], found.features[others]]),
        np.arange(len(own) + len(others)) < len(own),
        np.concatenate([views.examples[own], found.examples[others]]),
    )


def _refit(context: TrainingContext, views: Views, pool: Pool, c: float) -> tuple[Model, float]:
    """The model, and the mean score of its objects. The pool is rescored, and loses what is well outside the margin."""
    found, fitted, poses = pool.all(), [], range(len(context.layout.poses))
    for pose in poses:
        context.progress("fitting", pose, len(poses))
        fitted.append(_rows(context, views, found, pose).fit(c))
    context.progress("fitting", len(poses), len(poses))
    scores = np.where(found.poses, np.column_stack([svm.scores(each, found.features) for each in fitted]), -np.inf)
    needed = np.any((scores > MARGIN - 0.1) | (found.poses & (scores == scores.max(axis=0))), axis=1)
    pool.parts, pool.size = [found._replace(scores=scores.max(axis=1)).take(np.flatnonzero(needed))], int(needed.sum())
    own = np.concatenate([svm.scores(each, views.features)[views.poses == pose] for pose, each in enumerate(fitted)])
    weights, biases = ([to_numpy(getattr(each, name)).ravel() for each in fitted] for name in ("coef_", "intercept_"))
    return _model(context, np.array(weights), np.ravel(biases)), float(own.mean())


def _cross_validate(context: TrainingContext, views: Views, found: Negatives, choices: Any) -> tuple[float, float]:
    """The C that ranks the windows of unseen images best, and a threshold that parts them."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    truth: list[np.ndarray] = []
    scores: list[list[np.ndarray]] = [[] for _ in choices]
    commonest = np.argsort(-np.bincount(views.poses), kind="stable")[:_FOLDS]
    for done, pose in enumerate(commonest):
        context.progress("choosing C", done, len(commonest))
        rows = _rows(context, views, found, pose)
        share = min(min(_VALIDATION_ROWS / len(commonest), 2 * len(views.poses)) / len(rows.examples), 1)
        rows = rows.take(np.flatnonzero(context.random("validation").random(len(rows.examples)) < share))
        # Images with objects are dealt out first, so that every fold gets some.
        order = list(dict.fromkeys(rows.examples.tolist()))
        fold_of = dict(zip(order, np.arange(len(order)) % _FOLDS, strict=True))
        folds = np.array([fold_of[number] for number in rows.examples.tolist()])
        for fold in np.unique(folds):
            seen, unseen = rows.take(np.flatnonzero(folds != fold)), rows.take(np.flatnonzero(folds == fold))
            if len(np.unique(seen.is_object)) == 2:
                truth.append(unseen.is_object)
                for c, results in zip(choices, scores, strict=True):
                    results.append(svm.scores(seen.fit(c / share), unseen.features))
    context.progress("choosing C", len(commonest), len(commonest))
    if not any(part.any() for part in truth):
        return choices[len(choices) // 2], 0.0  # all the objects are in one image
    is_object, merged = np.concatenate(truth), [np.concatenate(results) for results in scores]
    quality = np.array([average_precision_score(is_object, each) for each in merged])
    # Within the noise of so many objects, the smoother template wins.
    objects = context.objects
    best = int(np.argmax(quality >= quality.max() - 0.15 / np.sqrt(objects)))
    log.info("C = %g; the cross-validated AP of windows is %s for %s.", choices[best], quality.round(3), choices)
    weights = np.where(is_object, min(objects / len(views.poses), 1), 1)  # an object counts once, whatever its views
    precision, recall, thresholds = precision_recall_curve(is_object, merged[best], sample_weight=weights)
    merit = precision * recall / np.maximum(0.25 * precision + recall, 1e-9)  # F0.5, which favours precision
    return choices[best], float(np.clip(thresholds[merit[:-1].argmax()], -0.5, 0.5))
