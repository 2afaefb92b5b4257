"""YOLO: a text file for each image, with a line for each object: class, centre and size, in shares of the image."""

import re
from pathlib import Path

from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.photo import Photo
from gpuhog.io.annotations.values import entry, lines, number
from gpuhog.io.annotations.yolo_settings import YoloSettings

_SLACK = 0.5
"""How far past 0..1 a share may lie, as it does for an object that the image's edge cuts off."""


def read(image: Path, text: Path | None, settings: YoloSettings) -> list[Photo]:
    photo = Photo.open(image, text or image)
    for line_number, line in enumerate(lines(text) if text else [], 1):
        if words := line.partition("#")[0].strip().strip(",;"):
            with entry(f"{text}, line {line_number}"):
                _add(photo, words, settings)
    return [photo]


def _add(photo: Photo, line: str, settings: YoloSettings) -> None:
    if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+\d", line):
        raise ValueError("it has decimal commas: write points")
    words = re.split(r"\s*[,;]\s*|\s+", line)
    kind, *values = map(number, words[:5] if settings.has_keypoints else words)
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"it must be a class, x, y, width and height, or a class and an outline, not {line!r}")
    is_outline = len(values) > 4
    if not all(-_SLACK <= value <= 1 + _SLACK for value in values) or not (is_outline or min(values[2:]) >= 0):
        raise ValueError(f"positions must be shares of the image's size, in 0..1, not {line!r}")
    if not kind.is_integer() or kind < 0 or (settings.names and kind not in settings.names):
        raise ValueError(f"there is no class {words[0]}: classes count from 0, in the order of their names")
    height, width = photo.size
    points = [(x * width, y * height) for x, y in zip(values[::2], values[1::2], strict=True)]
    box = shapes.round_points(points) if is_outline else shapes.from_centre(*points[0], *points[1])
    photo.add(box, settings.names.get(int(kind), str(int(kind))))
