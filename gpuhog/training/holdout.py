"""Hold-out validation: choosing the images to keep out of training, and measuring a model on them."""

from typing import NamedTuple

import numpy as np

from gpuhog.boxes import iou, sides
from gpuhog.detection import Detections, Search
from gpuhog.detection.model import MARGIN, KeptOut, Model
from gpuhog.evaluation.scoring import summarise
from gpuhog.io.annotations import Example
from gpuhog.training import thresholds
from gpuhog.training.context import TrainingContext
from gpuhog.training.sampling.augmentation import augment_object
from gpuhog.training.scenes import in_stretches, labelled_scenes

_PLENTY = 1000
"""With so many objects, a tenth of the images is never trained on. With fewer, a quarter is kept out of a trial run,
and the final model is trained on all of them."""

_MOST_IMAGES = 300  # of each kind: photos with objects, backgrounds and crops
_ENOUGH_OBJECTS = 15
"""If the first fold has fewer objects than this, a second trial is run on another fold."""

_FEW_IN_PHOTOS = 10
"""Crops are kept out only if annotated photos, which are the truer test, hold fewer objects than this."""

_TESTS_OF_A_CROP = 4


class Prediction(NamedTuple):
    """What a model found in one kept-out image."""

    number: int  # of the example
    example: Example  # as it was searched, which for a crop is after augmentation
    found: Detections


def can_spare(context: TrainingContext, fold: frozenset[int]) -> bool:
    """Whether the model need never learn from these examples. A whole video may be too much, even of plenty."""
    objects = _object_counts(context)
    return _has_plenty(context) and bool(objects[list(fold)].sum() <= objects.sum() / 5)


def choose_folds(context: TrainingContext) -> list[frozenset[int]]:
    """The examples to keep out of each trial, if any can go. A scene stays whole, unless too little else can go."""
    objects = _object_counts(context)
    folds = _folds(context, context.scenes)
    if sum(objects[list(fold)].sum() for fold in folds) >= min(_ENOUGH_OBJECTS, objects.sum() / 10):
        return folds
    return _folds(context, in_stretches(context, _parts(context)))


def _folds(context: TrainingContext, scenes: np.ndarray) -> list[frozenset[int]]:
    """Of whole scenes. A photo must stay, and so must an object of each pose, and half of each kind of image."""
    objects, is_crop, parts = _object_counts(context), context.is_crop, _parts(context)
    counts = np.array([[len(pose.objects(each)) for pose in context.spec.poses] for each in context.examples])
    shows_objects = np.isin(scenes, scenes[objects > 0])
    kinds = [~is_crop & shows_objects, ~is_crop & ~shows_objects]
    if objects[~is_crop].sum() < _FEW_IN_PHOTOS:
        kinds.append(is_crop & shows_objects)

    folds, was_kept_out = [], np.zeros(len(scenes), bool)
    for _ in range(1 if _has_plenty(context) else 2):
        fold = np.zeros(len(scenes), bool)
        for kind in kinds:
            wanted, most = min(kind.sum() / parts, _MOST_IMAGES), max(kind.sum() / 2, 1)
            for scene in context.random("kept out").permutation(np.unique(scenes[kind & ~was_kept_out])):
                if np.count_nonzero(fold & kind) >= wanted:
                    break
                larger = fold | (scenes == scene)
                leaves_enough = counts[~larger].any(axis=0).all() and not is_crop[~larger].all()
                if leaves_enough and np.count_nonzero(larger & kind) <= most:
                    fold = larger
        was_kept_out |= fold
        if objects[fold].any():
            folds.append(frozenset(np.flatnonzero(fold).tolist()))
        if objects[fold].sum() >= _ENOUGH_OBJECTS:
            break
    return folds


def _object_counts(context: TrainingContext) -> np.ndarray:
    return np.array([np.count_nonzero(~each.ignored) for each in context.examples])


def _has_plenty(context: TrainingContext) -> bool:
    return bool(_object_counts(context).sum() >= _PLENTY)


def _parts(context: TrainingContext) -> int:
    return 10 if _has_plenty(context) else 4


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
    """The figures at the threshold that should be best in new scenes, and each label's AP50."""
    examples, found = [test.example for test in tests], [test.found for test in tests]
    present = {label for each in examples for label in each.labels[~each.ignored].tolist()}
    labels = {label: label for label in context.spec.labels if label in present}
    originals = [context.examples[number] for number in {test.number for test in tests}]
    crops = any(each.crop for each in originals)
    hits = thresholds.Hits.of(list(summarise(examples, found, labels, 0).curves.values()))
    if crops:
        threshold = thresholds.from_crops(hits, has_network)
    else:
        threshold = thresholds.from_photos(hits, labelled_scenes(context))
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
