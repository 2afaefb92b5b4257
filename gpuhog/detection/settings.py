"""What a user can choose about a search."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gpuhog.errors import real_number, whole_pair
from gpuhog.geometry import MAX_LEVELS, Size, level_size
from gpuhog.io.annotations import find_label

Threshold = float | Mapping[str, float]


@dataclass(frozen=True)
class Settings:
    """The settings of a search. A model stores its defaults, which `Detector.settings` shows.

    A built-in or trained model brings its own defaults. Those that are given here hold for a detector that you make
    from weights or from a classifier.

    Attributes:
        threshold: The lowest score to report. If it differs between labels, this is a dictionary with each one's. The
            default is 0, or 0.5 for probabilities.
        min_size: The height in pixels of the smallest object to look for. The image is enlarged if need be, and a
            second stage can still fit a box to a smaller object. The default is the object's height in the window.
        max_size: The height of the largest, or None for no limit. Sizes outside the range cost nothing, and a value
            equal to `min_size` scans a single scale.
        scale_step: The ratio between the sizes of neighbouring pyramid levels. The default is 1.05.
        stride: The step between windows on each level, as (y, x) in pixels. The default is the descriptor's block
            stride.
        overlap: Of two boxes, the worse is dropped if they share more than this part of the smaller one's area. So a
            box inside another counts as the same object. The default is 0.5, and 1 keeps every hit.
        prefer_larger: When two boxes overlap, each doubling of a box's height counts as this much score. This keeps a
            box on a leg from beating the box on the whole person. Reported scores do not change. The default is 0.
        padding: The mirrored pixels round each level as (y, x), or None for just more than the window's margin. They
            let objects at the image's edge be found.
        smooth: Whether pixels are averaged before an image is shrunk by 2 or more. Without that, noise and fine texture
            hide large objects. It is on by default, except for OpenCV's files, since False gives OpenCV's pyramid.
        refine: Whether the model's box regression and second stage are applied. They are by default.
        labels: The labels to search for, or None for all. `class_id` does not change with them. In a crowded image, a
            second stage may find a few more objects of the wanted labels, and move boxes slightly.
    """

    threshold: Threshold = field(hash=False)
    min_size: float
    max_size: float | None
    scale_step: float
    stride: Size
    overlap: float
    prefer_larger: float
    padding: Size | None
    smooth: bool
    refine: bool
    labels: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        checked = {
            "min_size": real_number("min_size", self.min_size, above=1),
            "max_size": None if self.max_size in (None, math.inf) else real_number("max_size", self.max_size, above=1),
            "scale_step": real_number("scale_step", self.scale_step, above=1),
            "stride": whole_pair("stride", self.stride),
            "overlap": real_number("overlap", self.overlap),
            "prefer_larger": real_number("prefer_larger", self.prefer_larger, above=-math.inf),
            "padding": None if self.padding is None else whole_pair("padding", self.padding, minimum=0),
            "smooth": bool(self.smooth),
            "refine": bool(self.refine),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if not 0 <= self.overlap <= 1:
            raise ValueError(f"overlap must lie in 0..1, not {self.overlap:g}")
        if self.max_size is not None and self.max_size < self.min_size:
            raise ValueError(f"max_size, {self.max_size:g}, is below min_size, {self.min_size:g}: lower min_size too")


def updated(settings: Settings, classes: Sequence[str], /, **changes: Any) -> Settings:
    """The settings of a model of these `classes`, with the changes that are not None."""
    names = vars(settings).keys()
    if "label" in changes:
        raise TypeError("label names a detector's class, in `Detector.load` or `replace`; to choose some, give labels")
    if misplaced := sorted(changes.keys() & {"device", "threads", "box"}):
        raise TypeError(f"{misplaced[0]} belongs to the detector: give it to `Detector.load`, or to `replace`")
    if unknown := changes.keys() - names:
        raise TypeError(f"{', '.join(sorted(unknown))}: no such setting; there are {', '.join(names)}")
    given = {name: value for name, value in changes.items() if value is not None}
    if "threshold" in given:
        given["threshold"] = _checked_threshold(given["threshold"], settings, classes)
    if "labels" in given:
        given["labels"] = _checked_choice(given["labels"], classes)
    return replace(settings, **given) if given else settings


def threshold_of(threshold: Threshold, label: str) -> float:
    return threshold[label] if isinstance(threshold, Mapping) else threshold


def lowest_of(threshold: Threshold) -> float:
    return min(threshold.values()) if isinstance(threshold, Mapping) else threshold


def threshold_in_words(threshold: Threshold) -> str:
    if isinstance(threshold, Mapping):
        return ", ".join(f"{score:g} for {label}" for label, score in threshold.items())
    return f"{threshold:g}"


def settings_data(settings: Settings) -> dict[str, Any]:
    """As files hold them. `labels` is left out unless it is set, so that older models keep their fingerprints."""
    return {name: value for name, value in asdict(settings).items() if name != "labels" or value}


def _checked_threshold(given: Any, settings: Settings, classes: Sequence[str]) -> Threshold:
    """A label that a dictionary does not name keeps its threshold."""
    if not isinstance(given, Mapping):
        return real_number("threshold", given)
    thresholds = {label: threshold_of(settings.threshold, label) for label in classes}
    for name, value in given.items():
        thresholds[_known(name, classes)] = real_number(f"the threshold of {name!r}", value)
    return thresholds if len(set(thresholds.values())) > 1 else thresholds[classes[0]]


def _checked_choice(given: Any, classes: Sequence[str]) -> tuple[str, ...] | None:
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    chosen = {_known(name, classes) for name in names}
    if not chosen:
        raise ValueError(f"`labels` is empty: name some of {', '.join(map(repr, classes))}, or leave it out for all")
    return tuple(label for label in classes if label in chosen) if len(chosen) < len(classes) else None


def _known(name: Any, classes: Sequence[str]) -> str:
    label = str(name) if str(name) in classes else find_label(str(name), classes)
    if label is None:
        raise ValueError(f"the model has no label {name!r}: it finds {', '.join(map(repr, classes))}")
    return label


def level_scales(
    settings: Settings, image: Size, finest: float, least_box: tuple[float, float], shrunk: float
) -> tuple[float, ...]:
    """How much to shrink an image, level by level, so that each wanted object once has its template's size."""
    scales: list[float] = []
    scale = finest / shrunk
    largest = (settings.max_size or math.inf) / shrunk / least_box[0] * (1 + 1e-9)
    least = int(least_box[0]), int(least_box[1])
    while scale <= largest and (size := level_size(image, scale))[0] >= least[0] and size[1] >= least[1]:
        if len(scales) == MAX_LEVELS:
            raise ValueError(
                f"a scale_step of {settings.scale_step} makes more than the limit of {MAX_LEVELS} pyramid levels: "
                "use a larger one, or a narrower range of sizes"
            )
        scales.append(scale)
        scale *= settings.scale_step
    return tuple(scales)
