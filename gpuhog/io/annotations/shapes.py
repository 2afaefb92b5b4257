"""The upright box round each shape that labelling tools draw."""

import math
from collections.abc import Iterable, Sequence

Box = tuple[float, float, float, float]
"""(x1, y1, x2, y2)."""


def from_corner(x: float, y: float, width: float, height: float) -> Box:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def round_points(points: Iterable[Sequence[float]]) -> Box:
    points = list(points)
    if not points or not all(len(point) == 2 and math.isfinite(sum(point)) for point in points):
        raise ValueError("an outline must be points of two finite numbers each")
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def round_turned_box(box: Box, degrees: float) -> Box:
    """The box is turned about its centre, either way."""
    x1, y1, x2, y2 = box
    width, height = x2 - x1, y2 - y1
    if not degrees or min(width, height) <= 0:
        return box
    cos, sin = _cos_and_sin(degrees)
    return from_centre((x1 + x2) / 2, (y1 + y2) / 2, width * cos + height * sin, width * sin + height * cos)


def round_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = _cos_and_sin(degrees)
    half_width, half_height = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return from_centre(x, y, 2 * half_width, 2 * half_height)


def _cos_and_sin(degrees: float) -> tuple[float, float]:
    """Without their signs, and rounded so that quarter turns are exact."""
    angle = math.radians(degrees)
    return round(abs(math.cos(angle)), 15), round(abs(math.sin(angle)), 15)
