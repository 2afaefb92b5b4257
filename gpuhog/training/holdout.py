"""Hold-out validation: choosing the images to keep out of training, and measuring a model on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.boxes import iou, sides
from gpuhog.detection import Detections, Search
from gpuhog.detection.model import MARGIN, KeptOut, Model
from gpuhog.evaluation.metrics import Curve
from gpuhog.evaluation.scoring import summarise
from gpuhog.io.annotations import Example
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.augmentation import augment_object

_PLENTY = 1000
"""With so many objects, a tenth of the images is never trained on. With fewer, a quarter is kept out of a trial run,
and the final model is trained on all of them."""

_MOST_IMAGES = 300  # of each kind: photos with objects, backgrounds and crops
_ENOUGH_OBJECTS = 15
"""If the first fold has fewer objects than this, a second trial is run on another fold."""

_FEW_IN_PHOTOS = 10
"""Crops are kept out only if annotated photos, which are the truer test, hold fewer objects than this."""

_TESTS_OF_A_CROP = 4
_CROP_THRESHOLD_RISE = 0.15
"""Real scenes hold more things like the object than unrelated backgrounds do. For crops of faces, their best
threshold was 0.14 to 0.37 higher."""

_LEAST_NETWORK_THRESHOLD = -0.1
"""A network rejects unrelated backgrounds so surely that a threshold set on them is too low. Its 0 means even odds."""

_SCORE_NOISE = 0.12
"""About how much a score changes when a photo is taken again, or a model trained again."""


class Prediction(NamedTuple):
    """What a model found in one kept-out image."""

    number: int  # of the example
    example: Example  # as it was searched, which for a crop is after augmentation
    found: Detections


def has_plenty_of_objects(context: TrainingContext) -> bool:
    return sum(int(np.count_nonzero(~each.ignored)) for each in context.examples) >= _PLENTY


def choose_folds(context: TrainingContext) -> list[frozenset[int]]:
    """The examples to keep out of each trial, if any can go. A photo must stay, and so must an object of each pose."""
    examples, has_plenty = context.examples, has_plenty_of_objects(context)
    parts, trials = (10, 1) if has_plenty else (4, 2)
    counts = np.array([[len(pose.objects(each)) for pose in context.spec.poses] for each in examples])
    objects = np.array([np.count_nonzero(~each.ignored) for each in examples])
    is_crop = context.is_crop
    groups = [~is_crop & (objects > 0), ~is_crop & (objects == 0)]
    if objects[~is_crop].sum() < _FEW_IN_PHOTOS:
        groups.append(is_crop & (objects > 0))
    shuffled = [context.random("kept out").permutation(np.flatnonzero(group)) for group in groups]

    folds = []
    for trial in range(trials):
        fold, left, photos_left = [], counts.sum(axis=0), np.count_nonzero(~is_crop)
        for number in np.concatenate([group[trial::parts][:_MOST_IMAGES] for group in shuffled]).tolist():
            if np.all(left > counts[number]) and (is_crop[number] or photos_left > 1):
                fold.append(number)
                left, photos_left = left - counts[number], photos_left - (not is_crop[number])
        if objects[fold].any():
            folds.append(frozenset(fold))
        if objects[fold].sum() >= _ENOUGH_OBJECTS:
            break
    return folds


def predict(context: TrainingContext, model: Model) -> list[Prediction]:
    model = model.with_settings(threshold=MARGIN)

    def of_example(number: int, random: np.random.Generator) -> list[Prediction]:
        example = context.examples[number]
        if example.crop:
            return [_predict_crop(context, model, number, random) for _ in range(_TESTS_OF_A_CROP)]
        return [Prediction(number, example, _detect(context, model, context.pixels(number)))]

    by_example = context.map_examples("kept-out images", sorted(context.kept_out), of_example)
    return [prediction for predictions in by_example for prediction in predictions]


def measure(context: TrainingContext, tests: list[Prediction], has_network: bool) -> tuple[KeptOut, dict[str, float]]:
    """The figures at the best threshold, and each label's AP50."""
    examples, found = [test.example for test in tests], [test.found for test in tests]
    present = {label for each in examples for label in each.labels[~each.ignored].tolist()}
    labels = {label: label for label in context.spec.labels if label in present}
    threshold = _best_threshold(list(summarise(examples, found, labels, 0).curves.values()))
    originals = [context.examples[number] for number in {test.number for test in tests}]
    crops = any(each.crop for each in originals)
    if crops:
        least = _LEAST_NETWORK_THRESHOLD if has_network else MARGIN
        threshold = round(max(threshold + _CROP_THRESHOLD_RISE, least), 2)
    result = summarise(examples, found, labels, threshold)
    figures = KeptOut(
        images=len(originals),
        objects=sum(int(np.count_nonzero(~each.ignored)) for each in originals),
        crops=crops,
        threshold=threshold,
        ap50=round(result.ap50, 3),
        precision=round(result.precision, 3),
        recall=round(result.recall, 3),
    )
    return figures, {label: each.ap50 for label, each in result.labels.items()}


def _detect(context: TrainingContext, model: Model, pixels: np.ndarray) -> Detections:
    search = Search(model, context.backend)
    return search.run([search.planned(pixels)])[0]


def _predict_crop(context: TrainingContext, model: Model, number: int, random: np.random.Generator) -> Prediction:
    """Search a crop that is augmented and padded. Only the best box on its object counts, and no false ones."""
    example, poses = context.examples[number], context.spec.poses
    choices = [(n, box) for n, pose in enumerate(poses) for box in pose.objects(example)]
    pose, box = choices[random.integers(len(choices))]
    pixels, box = augment_object(context.spec, context.pixels(number), box, pose, random)
    height = sides(box)[1]
    border = int(sides(box).max() * random.uniform(0.3, 0.5)) + 1
    pixels, box = np.pad(pixels, [(border, border), (border, border), (0, 0)], mode="edge"), box + border
    sizes = {"min_size": max(height * random.uniform(0.6, 0.75), 2), "max_size": max(height * 1.5, 2)}
    found = _detect(context, model.with_settings(**sizes), pixels)
    label = poses[pose].label
    best = np.flatnonzero((iou(found.xyxy, box)[:, 0] >= 0.5) & (np.array(found.labels, str) == label))[:1]
    on_object = Detections(found.xyxy[best], found.scores[best], [label] * len(best))
    return Prediction(number, Example(pixels, box, label), on_object)


def _best_threshold(curves: Sequence[Curve]) -> float:
    """The threshold with the best F1 if scores are taken as noisy. It lies mid-way in any gap below the objects."""
    from scipy.special import expit

    scores = np.concatenate([curve.scores for curve in curves])
    is_right = np.concatenate([curve.ious > 0 for curve in curves])
    objects = sum(curve.objects for curve in curves)

    def f1(threshold: float) -> float:
        passing = expit((scores - threshold) / _SCORE_NOISE)
        # Windows that score below the margin are not listed, but noise would lift some of them over the threshold.
        unseen_background = objects * expit((MARGIN - threshold) / _SCORE_NOISE)
        return 2 * passing[is_right].sum() / (objects + passing.sum() + unseen_background)

    return float(max(np.arange(-90, 151) / 100, key=f1))
