"""Pascal VOC: an XML file for each image, with corners that count from 1 and include both ends."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from gpuhog.io import documents
from gpuhog.io.annotations import shapes
from gpuhog.io.annotations.catalogue import Catalogue, Part, failing, role
from gpuhog.io.annotations.finder import Finder, folded, is_absolute, parent, written_path
from gpuhog.io.annotations.photo import Ignored, Photo
from gpuhog.io.annotations.values import entry, lines, number, trimmed

_CLASS_FLAG = re.compile(r"\s(-1|0|1)$")
"""A class's image set, such as person_val.txt, says after each name whether the image shows the class."""


def read(path: Path, finder: Finder, folders: Sequence[Path]) -> list[Photo]:
    with entry(path):
        tree = documents.parse_xml(path.read_bytes())
        if tree.tag != "annotation":
            raise ValueError(f"Pascal VOC's files start with <annotation>, not <{tree.tag}>: move this one away")
        file = finder.image_for(path, _stated_image(tree), folders)
        photo = Photo.open(file, path, tree.findtext("size/height"), tree.findtext("size/width"))
        for n, item in enumerate([*tree.findall("object"), *tree.findall("objects/object")], 1):
            with entry(f"object {n}"):
                # CVAT adds attributes of its own, among them the box's turn.
                fields = {each.findtext("name", ""): each.findtext("value") for each in item.findall("attributes/*")}
                box = shapes.round_turned_box(_box(item), number(fields.get("rotation") or 0))
                fields |= {each.tag: each.text for each in item}
                photo.add(box, item.findtext("name", ""), Ignored.by(fields))
    return [photo]


def _stated_image(tree: Element) -> str:
    """labelImg adds the whole path, which other tools leave as it was when they rename the image."""
    name, path = trimmed(tree.findtext("filename", "")), written_path(tree.findtext("path", ""))
    return str(path) if is_absolute(path) and path.name == name else name


def _box(item: Element) -> shapes.Box:
    if turned := {each.tag: each.text or "" for each in item.findall("robndbox/*")}:  # roLabelImg's
        box = shapes.from_centre(*(number(turned[name]) for name in ("cx", "cy", "w", "h")))
        return shapes.round_turned_box(box, math.degrees(number(turned["angle"])))
    if len(item.findall("bndbox")) > 1:
        raise ValueError("it has several <bndbox>: give each an <object> of its own")
    corners = {corner.tag: corner.text or "" for corner in item.findall("bndbox/*")}
    x1, y1, x2, y2 = (number(corners[name]) for name in ("xmin", "ymin", "xmax", "ymax"))
    return max(x1 - 1, 0), max(y1 - 1, 0), x2, y2


def add_image_sets(catalogue: Catalogue, parts: Mapping[Path, Part], root: Path, finder: Finder) -> None:
    """The lists in ImageSets/Main, beside each folder of annotations."""
    by_folder: dict[Path, dict[str, Part]] = {}
    for path, part in parts.items():
        inner = path.relative_to(root)
        folder = next((root / each for each in inner.parents if folded(each.name) == "annotations"), root)
        by_folder.setdefault(folder, {})[path.relative_to(folder).with_suffix("").as_posix()] = part
    class_sets: dict[str, list[Part]] = {}
    for folder, by_name in by_folder.items():
        by_name = {folded(Path(name).name): part for name, part in by_name.items()} | by_name
        lists = finder.find(parent(folder), "ImageSets/Main") or finder.find(parent(folder), "ImageSets")
        for listing in sorted(lists.glob("[!.]*.[tT][xX][tT]")) if lists else []:
            if not (names := [line for line in lines(listing) if line]):
                continue
            is_of_class = "_" in listing.stem and all(_CLASS_FLAG.search(name) for name in names)
            sets = catalogue.groups if not role(listing.stem) else class_sets if is_of_class else catalogue.subsets
            sets.setdefault(listing.stem, []).extend(_listed_part(name, by_name, listing, folder) for name in names)
    # A class's lists are subsets only if there are no others. "train" is also a class: train_test.txt has test images.
    (catalogue.groups if catalogue.subsets else catalogue.subsets).update(class_sets)


def _listed_part(line: str, by_name: Mapping[str, Part], listing: Path, folder: Path) -> Part:
    name = trimmed(_CLASS_FLAG.sub("", line))
    if part := by_name.get(line) or by_name.get(name):
        return part
    path = written_path(name)
    found = by_name.get(folded(path.name)) or by_name.get(folded(path.stem))
    return found or failing(f"{listing}: there is no {name}.xml in {folder}")
