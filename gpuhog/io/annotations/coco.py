"""COCO's JSON: lists of images, categories and annotations, with boxes as (x, y, width, height)."""

import reprlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.finder import Finder
from gpuhog.io.annotations.photo import Ignored, Photo
from gpuhog.io.annotations.values import clean_label, entry, number, trimmed


def read(path: Path, finder: Finder) -> list[Photo]:
    with entry(path):
        data = documents.parse_json(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError('COCO annotations are an object with "images" and "annotations"; this may be results')
        names, photos = _categories(data), _photos(data, path, finder)
        for n, annotation in enumerate(_objects(data, "annotations")):
            with entry(f"annotations[{n}]: id {annotation.get('id')}"):
                image, category = _id(annotation["image_id"]), _id(annotation["category_id"]) if names else ""
                if image not in photos or (names and category not in names):
                    raise ValueError(f"no {'category' if image in photos else 'image'} has the id that it refers to")
                attributes = (
                    annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
                )  # CVAT's
                box = shapes.round_turned_box(_box(annotation["bbox"]), number(attributes.get("rotation") or 0))
                photos[image].add(box, names.get(category, ""), Ignored.by(attributes | annotation))
        _refuse_corners(photos.values())
    return list(photos.values())


def read_ids(path: Path) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The id of each file name, and of each category's name."""
    with entry(path):
        data = documents.parse_json(path.read_bytes())
        files = [(trimmed(image["file_name"]), image["id"]) for image in _objects(data, "images")]
        return files, {clean_label(str(each["name"])): each["id"] for each in _objects(data, "categories")}


def _objects(data: dict[str, Any], key: str) -> list[dict[str, Any]]:
    if not isinstance(data[key], list) or not all(isinstance(each, dict) for each in data[key]):
        raise ValueError(f'"{key}" must be a list of objects')
    return data[key]


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else trimmed(str(value))


def _categories(data: dict[str, Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    for n, category in enumerate(_objects(data, "categories") if "categories" in data else []):
        with entry(f"categories[{n}]"):
            name = "" if category["name"] is None else str(category["name"])
            if names.setdefault(_id(category["id"]), name) != name:
                raise ValueError(f"an earlier category has the id {category['id']} too")
    if not names and len({_id(each.get("category_id")) for each in _objects(data, "annotations")}) > 1:
        raise ValueError('the boxes are of several categories, but there is no list of "categories" to name them')
    return names


def _photos(data: dict[str, Any], path: Path, finder: Finder) -> dict[str, Photo]:
    folders, photos = finder.folders_for_all(path), {}
    for n, image in enumerate(_objects(data, "images")):
        with entry(f"images[{n}]"):
            if _id(image["id"]) in photos:
                raise ValueError(f"an earlier image has the id {image['id']} too")
            file = finder.locate(image["file_name"], folders, path)
            photos[_id(image["id"])] = Photo.open(file, path, image.get("height"), image.get("width"))
    return photos


def _box(bbox: Any) -> shapes.Box:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], not {reprlib.repr(bbox)}")
    return shapes.from_corner(*map(number, bbox))


def _refuse_corners(photos: Collection[Photo]) -> None:
    """Converters often write [x1, y1, x2, y2]. Then every box would do as corners, and many reach past their image."""
    boxes = too_large = 0
    for photo in photos:
        height, width = photo.size
        for (x1, y1, x2, y2), _, _ in photo.marks:
            if not (x1 < x2 - x1 <= width + 1 and y1 < y2 - y1 <= height + 1):
                return
            boxes += 1
            too_large += x2 > 1.1 * width or y2 > 1.1 * height
    if too_large >= max(3, boxes / 4):
        raise ValueError(
            f"{too_large:,} of {boxes:,} boxes reach far past their image, and all would fit as corners: "
            "bbox must be [x, y, width, height], not [x1, y1, x2, y2]"
        )
