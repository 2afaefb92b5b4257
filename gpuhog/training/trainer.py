"""`train`: checks the arguments, runs the two stages, and validates the model. See docs/development/training.md."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuhog import blas, plots
from gpuhog.backends import choose, svm, usable_threads
from gpuhog.backends.query import OBJECT_SCORE
from gpuhog.backends.refiners import Network
from gpuhog.boxes import sides
from gpuhog.detection import Detector, detector_of, model_file
from gpuhog.detection.model import Model
from gpuhog.errors import real_number, whole_number
from gpuhog.features import HOG, with_range
from gpuhog.features.pixels import ValueRange, checked_range, displayable
from gpuhog.io import images
from gpuhog.io.annotations import UNLABELLED, Example, as_examples, as_images, find_label, labels_of, pair_labels
from gpuhog.io.annotations.example import concerning, is_file
from gpuhog.streaming import Progress, ordered_map, silent
from gpuhog.training import advice, holdout
from gpuhog.training.context import TrainingContext
from gpuhog.training.first_stage.polarity import with_polarity
from gpuhog.training.first_stage.templates import FirstStage, train_templates
from gpuhog.training.mirroring import mirror_twins
from gpuhog.training.sampling.turning import with_outlines
from gpuhog.training.scenes import with_scenes
from gpuhog.training.second_stage.rare_colour import with_rare_colour
from gpuhog.training.second_stage.refiner import train_refiner, with_lower_scores
from gpuhog.training.second_stage.rescoring import FittedNetwork
from gpuhog.training.second_stage.training_set import GOING_ON_EFFORT
from gpuhog.training.spec import choose_spec
from gpuhog.training.time_left import TimeLeft

log = logging.getLogger(__name__)

MAX_TEMPLATES = 256
_OBJECTS_FOR_A_NETWORK = 40
_AP50_THAT_NEEDS_NO_NETWORK = 0.8
"""With fewer objects, templates alone are tried first, since they train in a tenth of the time."""

_OVERHEAD = 0.4e9
"""The bytes of the libraries and of decoded images."""

_THREAD_BYTES = 0.15e9
"""What a thread holds while it searches a photo of 12 megapixels."""


def train(
    annotations: Any = None,
    *,
    positives: Any = None,
    backgrounds: Any = None,
    validation: Any = None,
    label: str | Sequence[str] | None = None,
    margin: float | tuple[float, float] = 0.0,
    hog: HOG | None = None,
    value_range: ValueRange | None = None,
    min_size: float | None = None,
    shapes: int | None = None,
    tilts: Sequence[float] = (0.0,),
    rotate: bool = False,
    mirror: bool | str | None = None,
    C: float | None = None,
    regression: bool = True,
    second_stage: bool | None = None,
    memory: float = 2.0,
    seed: int = 0,
    hardest: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Detector:
    """Train a detector on labelled photos, on crops, or on both, as `gpuhog train` does.

    Args:
        annotations: A file or a folder that `read_annotations` can read, or a list of `Example`. If a data set has
            subsets, its "train" is taken. Whatever is not labelled in these photos is learned as background.
        positives: Crops of one object each, as a folder, or as a list of paths or arrays.
        backgrounds: Photos without the object, in the same forms. They are needed if there are only crops.
        validation: Annotations to measure on and to set the threshold by. By default some of the images are kept out.
        label: The label to learn, or a list of them. By default all are learned.
        margin: The share of a crop on each side of its object, as one number or as (vertical, horizontal).
        hog: The descriptor. By default it is chosen from the boxes.
        value_range: The pixel values of black and white, which the model keeps.
        min_size: The height in pixels of the smallest object to train for. By default it comes from the boxes. It is
            also the model's default.
        shapes: The number of templates for each label, which share out its boxes by their aspect ratio. By default it
            comes from the boxes. It is then 1 to 3. A model has 256 templates at most.
        tilts: The angles in degrees, anticlockwise, that each get a template. Boxes keep their upright shape, so this
            suits roundish objects that lean a little.
        rotate: Find objects at any angle, as from above or under a microscope. Boxes stay upright. `min_size` is then
            the height of an object that lies flat. This takes the place of `shapes` and `tilts`.
        mirror: Learn mirror images too. False suits text, and "separate" gives them a template of their own.
            By default they are learned unless a label is the mirror image of another, as left and right arrows are.
        C: The SVM's C. By default it is chosen by cross-validation.
        regression: Learn to fit the boxes to the objects. False leaves out the second stage too.
        second_stage: Learn a small network that scores the best windows again. By default this is done from 40 objects
            on, if crops share a rare colour, or if the AP50 on the kept-out photos is below 0.8 without it.
        memory: The memory budget in GB. With thousands of objects, a larger one gives a better second stage. It assumes
            photos of up to about 12 megapixels, and does not count arrays that you pass in.
        seed: The same seed, data and machine give the same model.
        hardest: A picture to write of the negatives that were hardest to learn. It shows objects that lack a label.
        checkpoint: A file to which the first usable model is saved, and then each later one. It survives a stop.
        device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
        threads: The number of CPU threads. By default all cores are used.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.

    Returns:
        A `Detector`. Its `kept_out` has the figures on the images that it did not learn from.

    Raises:
        ValueError: There is no object or no background to learn from, the annotations have a fault, an image cannot be
            read, or an argument is out of its range.

    Example:
        >>> import gpuhog
        >>> detector = gpuhog.train("train.json", backgrounds="empty")
        >>> detector.save("mine.safetensors")
    """
    if hog and hog.per_channel:
        raise ValueError("`train` takes no per-channel descriptor: fit a classifier, and use Detector.from_estimator")
    if mirror not in (None, True, False, "separate"):
        raise ValueError(f'mirror must be True, False or "separate", not {mirror!r}')
    tilts = [real_number("a tilt", tilt, above=-181) for tilt in tilts] or [0.0]
    if rotate and (shapes is not None or any(tilts)):
        raise ValueError("`rotate` makes a template for every angle: leave out `shapes` and `tilts`")
    budget, seed = real_number("memory", memory, above=0.7) * 1e9, whole_number("seed", seed, minimum=0) % 2**32
    c = None if C is None else real_number("C", C, above=0)
    wanted = [label] if isinstance(label, str) else list(label or [])
    labelled = as_examples(annotations, "train")
    examples = _with_labels(labelled, wanted)
    examples += _crops(as_images(positives), margin, labels_of(examples) or wanted or [UNLABELLED])
    backgrounds = as_images(backgrounds)
    for _ in ordered_map(images.upright_size, [each for each in backgrounds if is_file(each)], 2):
        pass  # a file that is no image stops the job now
    if not labels_of(examples):
        raise ValueError("there is no object to learn from: give annotations with boxes, or positives")
    if all(each.crop for each in examples) and not backgrounds:
        raise ValueError("crops show no background: add photos without the object, with `backgrounds`")

    tests = _relabelled(as_examples(validation, "evaluate"), labels_of(examples))
    if validation is not None and not labels_of(tests):
        raise ValueError(f"`validation` has no box with the label {' or '.join(labels_of(examples))}")

    if mirror is None:
        twins = mirror_twins(labelled, checked_range(value_range))
        mirror = twins.isdisjoint(labels_of(examples))
        if not mirror:
            log.info("No mirror images are learned, since they would confuse %s.", ", ".join(sorted(twins)))
    spec = choose_spec(examples, hog, None if shapes is None else whole_number("shapes", shapes), tilts, mirror, rotate)
    spec = replace(spec, hog=with_range(spec.hog, value_range))
    if min_size is not None:
        spec = spec.with_min_size(real_number("min_size", min_size, above=1))
        tallest = max(np.inf if each.crop else sides(each.boxes)[:, 1].max(initial=0) for each in examples)
        if spec.min_size > tallest:
            raise ValueError(f"min_size, {min_size:g}, is above the tallest object, {tallest:g} pixels: lower it")
    if len(spec.poses) > MAX_TEMPLATES:
        raise ValueError(f"{len(spec.poses)} templates are past the limit of {MAX_TEMPLATES}: choose some labels")
    objects = sum(int(np.count_nonzero(~each.ignored)) for each in examples)
    examples += map(Example, backgrounds)
    log.info("%d objects in %d images; the window is %d high and %d wide.", objects, len(examples), *spec.hog.window)

    workers = int(np.clip(budget / 6 // _THREAD_BYTES, 1, usable_threads(threads)))
    backend = choose(device, max(usable_threads(threads) // workers, 1))
    room = int(budget - _OVERHEAD - workers * _THREAD_BYTES)
    if room < 400 * svm.BYTES_PER_VALUE * spec.hog.length:
        raise ValueError(f"{memory:g} GB hold too few windows of {spec.hog.length:,} values: allow more memory")
    kept = frozenset(range(len(examples), len(examples) + len(tests)))
    context = TrainingContext(examples + tests, spec, backend, workers, room, seed, progress or silent, kept)
    import scipy.linalg  # noqa: F401 (it brings a BLAS of its own, which can be limited only once it is loaded)

    # On more threads, the last bits of BLAS's products would follow their number, and so would the model.
    with blas.limited(1), backend.device.serving(None):
        context = with_outlines(with_scenes(context))
        context = context if hog else with_polarity(context)
        if regression and second_stage is not False:
            context = with_rare_colour(context)
        network = second_stage if regression else False
        if network is None and (objects >= _OBJECTS_FOR_A_NETWORK or context.spec.rare_colour):
            network = True
        folds = [context.kept_out] if context.kept_out else holdout.choose_folds(context)
        options = _Options(c, regression, bool(network), checkpoint)
        trained = _train_and_validate(context, folds, options)
        if network is None and _needs_a_network(trained.model):
            log.info("Templates alone make too many mistakes, so training starts again with a second stage.")
            trained = _train_and_validate(context, folds, options._replace(network=True))
    advice.report(context, trained.model, trained.first.converged, trained.ap50_by_label)
    advice.report_scenes(context, folds)
    if hardest is not None:
        _draw_hardest(context, trained.first, Path(hardest))
    return detector_of(trained.model, device, threads)


class _Options(NamedTuple):
    c: float | None
    regression: bool
    network: bool
    checkpoint: str | os.PathLike[str] | None


class _Trained(NamedTuple):
    model: Model
    first: FirstStage
    ap50_by_label: dict[str, float]


def _needs_a_network(model: Model) -> bool:
    figures = model.kept_out
    return figures is not None and not figures.crops and figures.ap50 < _AP50_THAT_NEEDS_NO_NETWORK


def _train_and_validate(context: TrainingContext, folds: list[frozenset[int]], options: _Options) -> _Trained:
    """Train and measure with each fold kept out. If objects are few, the last trial goes on to learn its fold too."""
    goes_on = bool(folds) and not (context.kept_out or holdout.can_spare(context, folds[0]))
    trials = folds or [frozenset()]
    runs = [1.0] * len(trials) + [GOING_ON_EFFORT] * goes_on
    time_left = TimeLeft(context.progress, runs, options.network)
    context = replace(context, progress=time_left)

    predictions: list[holdout.Prediction] = []
    for number, fold in enumerate(trials, 1):
        log.info("Training with %d %s kept out.", len(fold), "images" if number == 1 else "other images")
        trial = replace(context, kept_out=fold)
        # Templates go on at once, since their negatives must then make room for the second stage's samples.
        stages = list(
            islice(train_templates(trial, options.c, options.network), 2 if goes_on and number == len(trials) else 1)
        )
        options = options._replace(c=stages[0].c)
        model, network = _with_second_stage(trial, stages[0], options, None)
        predictions += holdout.predict(trial, model)
        model, ap50_by_label = _measured(context, model, predictions)
        _save(model, options.checkpoint)
        time_left.finish_run()
        if number < len(runs):
            advice.report_so_far(model, options.checkpoint)
    if goes_on:
        log.info("Going on with all the images.")
        reseeded = replace(context, seed=context.seed + 1)  # so that the photos are altered in new ways
        model, _ = _with_second_stage(reseeded, stages[-1], options._replace(network=bool(network)), network)
        model, ap50_by_label = _measured(context, model, predictions)
        _save(model, options.checkpoint)
    return _Trained(model, stages[-1], ap50_by_label)


def _measured(
    context: TrainingContext, model: Model, predictions: list[holdout.Prediction]
) -> tuple[Model, dict[str, float]]:
    """The model with the trials' figures and threshold, and each label's AP50."""
    if not predictions:
        return model, {}
    figures, ap50_by_label = holdout.measure(context, predictions, model.has_network)
    if isinstance(model.refiner, Network) and figures.threshold > OBJECT_SCORE:
        # A search looks at ever more candidates while new ones reach that score, which false boxes must seldom do.
        model = replace(model, refiner=with_lower_scores(model.refiner, figures.threshold - OBJECT_SCORE))
        figures = replace(figures, threshold=OBJECT_SCORE)
    return replace(model.with_settings(threshold=figures.threshold), kept_out=figures), ap50_by_label


def _save(model: Model, checkpoint: str | os.PathLike[str] | None) -> None:
    if checkpoint is not None:
        model_file.save(model, Path(checkpoint))


def _with_second_stage(
    context: TrainingContext, first: FirstStage, options: _Options, network: FittedNetwork | None
) -> tuple[Model, FittedNetwork | None]:
    model = first.model
    if options.regression:
        model, network = train_refiner(context, first, options.network, network)
    model = model.with_settings(
        overlap=0.65,
        # Templates also fire on the parts of an object. A network has learned to tell those from the whole.
        prefer_larger=0.05 if model.has_network else 0.2,
        scale_step=1.1 if model.refiner else None,  # box regression makes up for a coarser pyramid
    )
    return model, network


def _with_labels(examples: list[Example], wanted: list[str]) -> list[Example]:
    """Keep the boxes of the `wanted` labels, so that the rest become background. Unlabelled boxes take that label."""
    present = labels_of(examples)
    if not wanted or not present:
        return examples
    if present == [UNLABELLED] and len(wanted) == 1:
        return [replace(each, labels=wanted[0]) for each in examples]
    if missing := [name for name in wanted if find_label(name, present) is None]:
        raise ValueError(f"no box has the label {missing[0]!r}; there are {', '.join(sorted(present))}")
    chosen = [
        np.any([concerning(each, str(find_label(name, present))) for name in wanted], axis=0) for each in examples
    ]
    return [
        replace(each, boxes=each.boxes[keep], labels=each.labels[keep], ignored=each.ignored[keep])
        for each, keep in zip(examples, chosen, strict=True)
    ]


def _relabelled(examples: list[Example], ours: list[str]) -> list[Example]:
    """With only the boxes of the labels `ours`, in that spelling. A lone label on each side pairs whatever its name."""
    names = pair_labels(labels_of(examples), ours)
    chosen = _with_labels(examples, list(names)) if names else []
    return [replace(each, labels=[names.get(label, label) for label in each.labels.tolist()]) for each in chosen]


def _crops(crops: list[Any], margin: Any, labels: list[str]) -> list[Example]:
    margins = np.asarray(margin, np.float64)
    if margins.shape not in ((), (2,)) or not np.all((margins >= 0) & (margins < 0.5)):
        raise ValueError(f"margin is the share of a crop on each side of the object, from 0 to below 0.5, not {margin}")
    if crops and len(labels) > 1:
        raise ValueError("the positives could have any of several labels: choose one with `label`")
    sizes = (np.array(images.upright_size(crop) if is_file(crop) else np.shape(crop)[:2]) for crop in crops)
    return [
        Example(crop, np.concatenate([(margins * size)[::-1], ((1 - margins) * size)[::-1]]), labels[0], crop=True)
        for crop, size in zip(crops, sizes, strict=True)
    ]


def _draw_hardest(context: TrainingContext, first: FirstStage, path: Path) -> None:
    """An object on this sheet is one that the annotations missed."""
    tiles, hardest = [], first.hardest
    for number, region, score in zip(hardest.examples.tolist(), hardest.regions, hardest.scores, strict=True):
        pixels, example = context.pixels(number), context.examples[number]
        x1, y1, x2, y2 = np.rint(region).astype(int).clip(0)
        name = Path(example.image).name if is_file(example.image) else f"image {number}"
        if (crop := pixels[y1:y2, x1:x2]).size:
            tiles.append((plots.thumbnail(displayable(crop)), f"{score:.2f}\n{name}"))
    images.write(path, plots.contact_sheet(tiles, columns=10))
