"""LabelMe: a JSON file for each image, with a list of shapes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.finder import Finder
from gpuhog.io.annotations.photo import NOT_A_BOX, Ignored, Omission, Photo
from gpuhog.io.annotations.values import clean_label, entry, number

_OUTLINES = ("polygon", "mask")
_RECTANGLES = ("rectangle", "oriented_rectangle", "rotation")  # two opposite corners, or all four
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read(path: Path, finder: Finder, folders: Sequence[Path]) -> list[Photo]:
    with entry(path):
        data = documents.parse_json(path.read_bytes())
        if not isinstance(data, dict) or not isinstance(data.get("shapes"), list):
            raise ValueError('LabelMe\'s files are an object with a list of "shapes": move this one away')
        file = finder.image_for(path, data.get("imagePath") or "", folders)
        photo = Photo.open(file, path, data.get("imageHeight"), data.get("imageWidth"))
        for n, pieces in _objects(data["shapes"]):
            with entry(f"shapes[{n}]"):
                _add(photo, pieces)
    return [photo]


def _objects(drawn: list[dict[str, Any]]) -> list[tuple[int, list[dict[str, Any]]]]:
    """Each object's shapes, and the place of the first. Outlines with one label and group are pieces of one object."""
    objects: dict[object, tuple[int, list[dict[str, Any]]]] = {}
    for n, shape in enumerate(drawn):
        with entry(f"shapes[{n}]"):
            is_piece = _kind(shape) in _OUTLINES and shape.get("group_id") not in (None, "")
            key = (shape["label"], shape["group_id"]) if is_piece else n
            objects.setdefault(key, (n, []))[1].append(shape)
    return list(objects.values())


def _kind(shape: dict[str, Any]) -> str:
    return (shape.get("shape_type") or "polygon").strip().lower()  # early versions drew nothing else


def _add(photo: Photo, pieces: list[dict[str, Any]]) -> None:
    shape, kind = pieces[0], _kind(pieces[0])
    label = "" if shape["label"] is None else clean_label(str(shape["label"]))
    if kind in _WITHOUT_AREA:
        photo.omissions.append(Omission(NOT_A_BOX))
        return
    if not all(isinstance(point, list) and len(point) == 2 for piece in pieces for point in piece["points"]):
        raise ValueError('"points" must be a list of [x, y]')
    points = [[*map(number, point)] for piece in pieces for point in piece["points"]]
    if kind == "circle" and len(points) == 2:
        centre, on_rim = points
        radius = math.dist(centre, on_rim)
        box = shapes.round_ellipse(centre[0], centre[1], radius, radius)
    elif kind in _OUTLINES + _RECTANGLES:
        box = shapes.round_points(points)
    else:
        raise ValueError(f"a {kind!r} of {len(points)} points is none of LabelMe's shapes")
    # LabelMe reserves these two labels.
    if label == "__ignore__":
        photo.add(box, "", Ignored.REGION)
    elif label != "_background_":
        photo.add(box, label, Ignored.by(shape | (shape.get("flags") or {})))
