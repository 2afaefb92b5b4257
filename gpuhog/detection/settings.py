"""What a user can choose about a search."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gpuhog.errors import real_number, whole_pair
from gpuhog.geometry import MAX_LEVELS, Size, level_size


@dataclass(frozen=True)
class Settings:
    """The settings of a search. A model stores its defaults, which `Detector.settings` shows.

    Attributes:
        threshold: The lowest score to report.
        min_size: The height in pixels of the smallest object to look for.
        max_size: The height of the largest, or None for no limit.
        scale_step: The ratio between the sizes of neighbouring pyramid levels.
        stride: The step between windows on each level, as (y, x) in pixels.
        overlap: Of two boxes, the worse is dropped if they share more than this part of the smaller one's area.
        prefer_larger: When two boxes overlap, each doubling of a box's height counts as this much score.
        padding: The mirrored pixels round each level as (y, x), or None for just more than the window's margin.
        smooth: Whether pixels are averaged before an image is shrunk by 2 or more.
        refine: Whether the model's box regression and second stage are applied.
    """

    threshold: float
    min_size: float
    max_size: float | None
    scale_step: float
    stride: Size
    overlap: float
    prefer_larger: float
    padding: Size | None
    smooth: bool
    refine: bool

    def __post_init__(self) -> None:
        checked = {
            "threshold": real_number("threshold", self.threshold),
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


def updated(settings: Settings, **changes: Any) -> Settings:
    """The settings with the changes that are not None."""
    names = vars(settings).keys()
    if misplaced := sorted(changes.keys() & {"device", "threads", "box", "label"}):
        raise TypeError(f"{misplaced[0]} belongs to the detector: give it to `Detector.load`, or to `replace`")
    if unknown := changes.keys() - names:
        raise TypeError(f"{', '.join(sorted(unknown))}: no such setting; there are {', '.join(names)}")
    given = {name: value for name, value in changes.items() if value is not None}
    return replace(settings, **given) if given else settings


def level_scales(
    settings: Settings, image: Size, heights: tuple[float, ...], narrowest: float, shrunk: float
) -> tuple[float, ...]:
    """How much to shrink an image, level by level, so that each wanted object once has its template's size."""
    scales: list[float] = []
    scale = settings.min_size / shrunk / max(heights)
    largest = (settings.max_size or math.inf) / shrunk / min(heights) * (1 + 1e-9)
    least = int(min(heights)), int(narrowest)
    while scale <= largest and (size := level_size(image, scale))[0] >= least[0] and size[1] >= least[1]:
        if len(scales) == MAX_LEVELS:
            raise ValueError(
                f"a scale_step of {settings.scale_step} makes more than the limit of {MAX_LEVELS} pyramid levels: "
                "use a larger one, or a narrower range of sizes"
            )
        scales.append(scale)
        scale *= settings.scale_step
    return tuple(scales)
