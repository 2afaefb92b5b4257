"""How well a detector finds labelled objects."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import charts
from gpuhog.detection import Detections, Detector
from gpuhog.detection.settings import Threshold, lowest_of, threshold_of
from gpuhog.evaluation.backgrounds import FalseBoxes, detect_all, false_boxes
from gpuhog.evaluation.metrics import Curve, ImageResult, best_threshold, coco_ap, without_difficult
from gpuhog.features.pixels import ValueRange
from gpuhog.io import images
from gpuhog.io.annotations import Example, as_examples, as_images, find_label, labels_of, pair_labels
from gpuhog.io.annotations.example import concerning
from gpuhog.streaming import Progress, silent


@dataclass(frozen=True)
class Figures:
    """How well a detector finds the objects of one label.

    Attributes:
        ap: COCO's average precision, which is the mean over the IoU thresholds from 0.5 to 0.95.
        ap50: The average precision at an IoU of 0.5.
        ap75: The average precision at an IoU of 0.75.
        log_average_miss_rate: The geometric mean of the miss rates at 0.01 to 1 false boxes an image. Lower is better.
        precision: The share of the reported boxes that are right, at the detector's threshold and an IoU of 0.5.
        recall: The share of the objects that are found, at the same threshold.
        iou: The mean IoU of the objects that are found with their boxes.
        objects: The number of true boxes that are not ignored.
        best_threshold: The threshold that gives the best F1 on these images. If no object is found at any threshold, it
            is the detector's.
    """

    ap: float
    ap50: float
    ap75: float
    log_average_miss_rate: float
    precision: float
    recall: float
    iou: float
    objects: int
    best_threshold: float


@dataclass(frozen=True)
class Evaluation(Figures):
    """What `evaluate` measured. It has the attributes of `Figures`, as means over the labels; `objects` is their sum.

    Its `best_threshold` is the best single one for all the labels. Each label's own is in `labels`.

    Attributes:
        images: The number of labelled images.
        threshold: The detector's threshold, at which `precision`, `recall` and `iou` hold. It is a dictionary if it
            differs between labels.
        labels: A dictionary with the `Figures` of each label.
        curves: A dictionary with the curve of each label. A curve has the arrays `scores`, `precision` and `recall`,
            with a value for each detection, best first.
        backgrounds: The `FalseBoxes` in the background photos, or None if none were given.
    """

    images: int
    threshold: Threshold
    labels: dict[str, Figures]
    curves: dict[str, Curve]
    backgrounds: FalseBoxes | None = None

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain data.

        Returns:
            The dictionary that `gpuhog evaluate` prints as JSON. It leaves out the curves.
        """
        data = {name: value for name, value in asdict(self).items() if name not in ("curves", "backgrounds")}
        if self.backgrounds is None:
            return data
        rate, suggested = self.backgrounds.per_megapixel, self.backgrounds.suggested_threshold
        return data | {"false_boxes_per_megapixel": rate, "suggested_threshold": suggested}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save a chart of precision against recall at an IoU of 0.5, with a dot at the threshold.

        Args:
            path: The picture to write, such as "curve.png".

        Raises:
            MissingDependencyError: Matplotlib is not installed.
        """
        lines = {
            f"{label}, AP50 {self.labels[label].ap50:.3f}": (
                curve.recall,
                curve.precision,
                (self.labels[label].recall, self.labels[label].precision),
            )
            for label, curve in self.curves.items()
        }
        images.write(Path(path), charts.precision_recall(lines))

    def __repr__(self) -> str:
        return f"<Evaluation of {self.objects} objects: AP {self.ap:.3f}, AP50 {self.ap50:.3f}, AP75 {self.ap75:.3f}>"


def evaluate(
    annotations: Any,
    model: Detector | str | os.PathLike[str],
    *,
    label: str | None = None,
    backgrounds: Any = None,
    value_range: ValueRange | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Measure how well a detector finds labelled objects, as `gpuhog evaluate` does.

    Args:
        annotations: A file or a folder that `read_annotations` can read, or a list of `Example`. If a data set has
            subsets, its "val" is taken, or else its "test". A list is always used whole.
        model: A `Detector`, or a name or a file for `Detector.load`.
        label: The label of the boxes to compare with. By default the model's labels pair with the boxes' by name. If
            each side has only one, their names do not matter.
        backgrounds: Photos without the object, in which false boxes are counted. Give a folder, or a list of paths or
            arrays.
        value_range: The pixel values of black and white, such as (0, 4095).
        device: The back end. By default it is the detector's.
        threads: The number of CPU threads. By default it is the detector's.
        progress: A function that is told the name of a step, how many of its items are done, and how many it has.
        **settings: Other settings than the detector's own, such as `threshold`, `labels` and `min_size`.

    Returns:
        An `Evaluation`.

    Raises:
        FileNotFoundError: The annotations do not exist.
        ValueError: The annotations have a fault, an image cannot be read, or no label pairs with one of the model's.

    Example:
        >>> import gpuhog
        >>> labelled = [gpuhog.Example("photo.jpg", boxes=[(92, 40, 148, 210)], labels=["person"])]
        >>> result = gpuhog.evaluate(labelled, "person")
        >>> print(f"AP50 {result.ap50:.2f}, recall {result.recall:.2f}")
        AP50 1.00, recall 1.00
    """
    detector = model if isinstance(model, Detector) else Detector.load(model)
    detector = detector.replace(value_range=value_range, device=device, threads=threads, **settings)
    progress = progress or silent
    examples, photos = as_examples(annotations, "evaluate"), as_images(backgrounds)
    pairs = _scored_labels(examples, detector, label)
    found = [each for _, each in detect_all(detector, examples, "scenes", progress)]
    empty = false_boxes(detector, photos, progress) if photos else None
    return summarise(examples, found, pairs, detector.settings.threshold, empty)


def summarise(
    examples: Sequence[Example],
    found: Sequence[Detections],
    pairs: dict[str, str],
    threshold: Threshold,
    backgrounds: FalseBoxes | None = None,
) -> Evaluation:
    """`pairs` gives the detector's label for each of the annotations' that is evaluated."""
    labels, curves = {}, {}
    for label, ours in pairs.items():
        results = []
        for example, hits in zip(examples, found, strict=True):
            true, chosen = concerning(example, label), np.array(hits.labels, str) == ours
            boxes, scores = hits.xyxy[chosen].astype(np.float64), hits.scores[chosen].astype(np.float64)
            result = ImageResult(example.boxes[true], example.ignored[true], boxes, scores)
            results.append(without_difficult(result) if example.ignored_as_difficult else result)
        curve = curves[label] = Curve.of(results)
        reported = curve.ious[curve.scores >= threshold_of(threshold, ours)]
        right = int(np.count_nonzero(reported))
        precision, recall = right / max(len(reported), 1), right / curve.objects
        mean_iou = float(reported.sum()) / max(right, 1)
        miss_rate = curve.log_average_miss_rate()
        best = best_threshold([curve], default=threshold_of(threshold, ours))
        labels[label] = Figures(*coco_ap(results), miss_rate, precision, recall, mean_iou, curve.objects, best)
    means: dict[str, Any] = {
        each.name: float(np.mean([getattr(figures, each.name) for figures in labels.values()]))
        for each in fields(Figures)
    }
    means["objects"] = sum(figures.objects for figures in labels.values())
    means["best_threshold"] = best_threshold(list(curves.values()), default=lowest_of(threshold))
    return Evaluation(
        **means, images=len(examples), threshold=threshold, labels=labels, curves=curves, backgrounds=backgrounds
    )


def _scored_labels(examples: Sequence[Example], detector: Detector, wanted: str | None) -> dict[str, str]:
    """The detector's label for each label of the boxes that is to be scored."""
    present = labels_of(examples)
    if not present:
        raise ValueError("the annotations have no boxes that are not ignored")
    chosen = present if wanted is None else [label for label in present if find_label(label, [wanted])]
    if not chosen:
        raise ValueError(f"no box has the label {wanted!r}; there are {', '.join(sorted(present))}")
    ours = detector.settings.labels or detector.labels
    if not (pairs := {label: name for label, name in pair_labels(chosen, detector.labels).items() if name in ours}):
        raise ValueError(
            f"the model finds {', '.join(ours)}, and the boxes are {', '.join(sorted(chosen))}: choose one with label="
        )
    return pairs
