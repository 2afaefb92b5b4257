"""COCO's JSON: lists of images, categories and annotations, with boxes as (x, y, width, height)."""

import json
from pathlib import Path
from typing import Any

from gpuhog.io.annotations.example import Example, Mark, check_box, checked_size, entry, example, is_set, locate


def read(path: Path, image_folder: Path | None) -> list[Example]:
    here, above = path.parent, path.absolute().parent.parent
    split = path.stem.rpartition("_")[2]  # annotations/instances_val2017.json goes with val2017/
    folders = [here, here / "images", here / split, above / split, above / "images" / split, above / "images", above]
    with entry(path):
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError('COCO annotations are an object with "images" and "annotations"; this may be results')
        names = {str(category["id"]): str(category["name"] or "") for category in data.get("categories", [])}
        photos: dict[str, tuple[Path, tuple[int, int], list[Mark]]] = {}
        for n, image in enumerate(data["images"]):
            with entry(f"images[{n}]"):
                file = locate(image["file_name"], [image_folder] if image_folder else folders)
                if str(image["id"]) in photos:
                    raise ValueError(f"an earlier image has the id {image['id']} too")
                photos[str(image["id"])] = file, checked_size(file, image.get("height"), image.get("width")), []
        for n, annotation in enumerate(data["annotations"]):
            with entry(f"annotations[{n}]"), entry(f"id {annotation.get('id')}"):
                image, category = str(annotation["image_id"]), str(annotation["category_id"]) if names else ""
                if image not in photos or (names and category not in names):
                    raise ValueError(f"no {'category' if image in photos else 'image'} has the id that it refers to")
                if not isinstance(annotation["bbox"], list) or len(annotation["bbox"]) != 4:
                    raise ValueError(f"bbox must be [x, y, width, height], not {annotation['bbox']}")
                (_, size, marks), (x, y, width, height) = photos[image], map(float, annotation["bbox"])
                check_box(box := (x, y, x + width, y + height), size)
                ignored = is_set(annotation.get("iscrowd")) or is_set(annotation.get("ignore"))
                marks.append((box, names.get(category, ""), ignored))
    return [example(file, marks) for file, _, marks in photos.values()]


def read_ids(path: Path) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The id of each file name, and of each category's name."""
    with entry(path):
        data = json.loads(path.read_bytes())
        files = [(str(image["file_name"]), image["id"]) for image in data["images"]]
        return files, {str(category["name"]): category["id"] for category in data["categories"]}
