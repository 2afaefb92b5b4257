"""How well a detector finds labelled objects."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import charts
from gpuhog.detection import Detections, Detector
from gpuhog.evaluation.backgrounds import FalseBoxes, detect_all, false_boxes
from gpuhog.evaluation.metrics import Curve, Scene, coco_ap, without_difficult
from gpuhog.features.pixels import ValueRange
from gpuhog.io import images
from gpuhog.io.annotations import Example, as_examples, as_images, find_label
from gpuhog.streaming import Progress, silent


@dataclass(frozen=True)
class Figures:
    """`precision`, `recall` and `iou`, the mean over the objects found, hold at the detector's threshold."""

    ap: float
    ap50: float
    ap75: float
    log_average_miss_rate: float
    precision: float
    recall: float
    iou: float
    objects: int


@dataclass(frozen=True)
class Evaluation(Figures):
    """The means over the labels, and each label's own figures."""

    images: int
    threshold: float
    labels: dict[str, Figures]
    curves: dict[str, Curve]
    backgrounds: FalseBoxes | None = None

    def to_dict(self) -> dict[str, Any]:
        data = {name: value for name, value in asdict(self).items() if name not in ("curves", "backgrounds")}
        if self.backgrounds is None:
            return data
        rate, suggested = self.backgrounds.per_megapixel, self.backgrounds.suggested_threshold
        return data | {"false_boxes_per_megapixel": rate, "suggested_threshold": suggested}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Precision against recall at an IoU of 0.5, with a dot at the threshold."""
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
    """Compare a detector's boxes with `annotations`: a file, a folder or a list of `Example`.

    Of a data set with subsets, val is taken, or else test; `read_annotations` reads any other. `backgrounds` are photos
    without the object, in which false boxes are counted. `value_range` gives the pixel values of black and white, and
    `settings` are the detector's.
    """
    detector = model if isinstance(model, Detector) else Detector.load(model)
    detector = detector.replace(value_range=value_range, device=device, threads=threads, **settings)
    progress = progress or silent
    examples, photos = as_examples(annotations, "evaluate"), as_images(backgrounds)
    pairs = _paired_labels(examples, detector.labels, label)
    found = [each for _, each in detect_all(detector, examples, "scenes", progress)]
    empty = false_boxes(detector, photos, progress) if photos else None
    return summarise(examples, found, pairs, detector.settings.threshold, empty)


def summarise(
    examples: Sequence[Example],
    found: Sequence[Detections],
    pairs: dict[str, str],
    threshold: float,
    backgrounds: FalseBoxes | None = None,
) -> Evaluation:
    """`pairs` gives the detector's label for each of the annotations' that is evaluated."""
    labels, curves = {}, {}
    for label, ours in pairs.items():
        scenes = []
        for example, hits in zip(examples, found, strict=True):
            true, chosen = example.concerns(label), np.array(hits.labels, str) == ours
            boxes, scores = hits.xyxy[chosen].astype(np.float64), hits.scores[chosen].astype(np.float64)
            scene = Scene(example.boxes[true], example.ignored[true], boxes, scores)
            scenes.append(without_difficult(scene) if example.ignored_as_difficult else scene)
        curve = curves[label] = Curve.of(scenes)
        reported = curve.ious[curve.scores >= threshold]
        right = int(np.count_nonzero(reported))
        precision, recall = right / max(len(reported), 1), right / curve.objects
        mean_iou = float(reported.sum()) / max(right, 1)
        miss_rate = curve.log_average_miss_rate()
        labels[label] = Figures(*coco_ap(scenes), miss_rate, precision, recall, mean_iou, curve.objects)
    means: dict[str, Any] = {
        each.name: float(np.mean([getattr(figures, each.name) for figures in labels.values()]))
        for each in fields(Figures)
    }
    means["objects"] = sum(figures.objects for figures in labels.values())
    return Evaluation(
        **means, images=len(examples), threshold=threshold, labels=labels, curves=curves, backgrounds=backgrounds
    )


def _paired_labels(examples: Sequence[Example], ours: list[str], wanted: str | None) -> dict[str, str]:
    """Labels pair by name. Where each side has one, or one is chosen, its name does not matter."""
    present = list(dict.fromkeys(label for each in examples for label in each.labels[~each.ignored].tolist()))
    if not present:
        raise ValueError("the annotations have no boxes that are not ignored")
    chosen = present if wanted is None else [label for label in present if find_label(label, [wanted])]
    if not chosen:
        raise ValueError(f"no box has the label {wanted!r}; there are {', '.join(sorted(present))}")
    if len(chosen) == len(ours) == 1:
        return {chosen[0]: ours[0]}
    if not (pairs := {label: match for label in chosen if (match := find_label(label, ours))}):
        raise ValueError(
            f"the model finds {', '.join(ours)}, and the boxes are {', '.join(sorted(chosen))}: choose one with label="
        )
    return pairs
