"""Which of YOLO's text files goes with which image: images/val/a.jpg goes with labels/val/a.txt."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuhog.io import images
from gpuhog.io.annotations.finder import NAME_THE_FOLDER, Finder, folded, walk

Pairs = dict[Path, Path | None]
"""Each image, and its text file if it has one."""

Key = tuple[str, ...]
"""What an image and its text file have in common: their folders, but for "images" and "labels", and their name."""

_IMAGES = ("images", "jpegimages")
_LINE_OF_NUMBERS = re.compile(rb"(?m)^\W{0,8}\d[\d.]*[ \t,;]+-?[\d.][\d.e+-]*[ \t,;]+-?[\d.]")


def holds_boxes(text: Path) -> bool:
    """Whether a text file has lines of numbers, unlike a list of classes or images, or a licence."""
    with text.open("rb") as file:
        return bool(_LINE_OF_NUMBERS.search(file.read(4096).replace(b"\0", b"")))  # UTF-16 has a zero in each digit


def key(path: Path, root: Path) -> Key:
    folders = [name for name in path.relative_to(root).parts[:-1] if folded(name) not in (*_IMAGES, "labels")]
    return *folders, path.stem


def images_in(folder: Path) -> dict[Path, Key]:
    return {path: key(path, folder) for path in walk(folder) if images.has_suffix(path.name)}


def texts_in(folder: Path) -> dict[Path, Key]:
    return {path: key(path, folder) for path in walk(folder) if path.suffix.lower() == ".txt"}


def label_folder(image_folder: Path, finder: Finder) -> Path | None:
    return _counterpart(image_folder, _IMAGES, ["labels"], finder)


def image_folder(label_folder: Path, finder: Finder) -> Path | None:
    return _counterpart(label_folder, ["labels"], _IMAGES, finder)


def _counterpart(folder: Path, old: Iterable[str], new: Iterable[str], finder: Finder) -> Path | None:
    """The folder whose path has a `new` name in place of the last `old` one, as labels/val has for images/val."""
    parts = folder.absolute().parts
    if not (places := [n for n, name in enumerate(parts) if folded(name) in old]):
        return None
    above, below = Path(*parts[: places[-1]]), parts[places[-1] + 1 :]
    found = (finder.find(above, "/".join([name, *below])) for name in new)
    return next((each for each in found if each and each.is_dir()), None)


def pair(photos: Mapping[Path, Key], texts: Mapping[Path, Key], folder: Path) -> Pairs:
    """Every file of boxes must have exactly one image in `folder`, or its objects would be learned as background."""
    by_key: dict[Key, list[Path]] = {}
    by_folded_key: dict[Key, list[Path]] = {}
    for photo, own in photos.items():
        for each in (own, (*own[:-1], photo.name)):  # some tools write a.jpg.txt
            by_key.setdefault(each, []).append(photo)
            by_folded_key.setdefault(tuple(map(folded, each)), []).append(photo)
    pairs: Pairs = dict.fromkeys(photos)
    for text, own in texts.items():
        found = by_key.get(own) or by_folded_key.get(tuple(map(folded, own)), [])
        if len(found) != 1:
            if not holds_boxes(text):
                continue
            if found:
                raise ValueError(f"{text} could belong to {found[0]} or {found[1]}: move or rename one of them")
            raise ValueError(f"{text} has no image in {folder}: {NAME_THE_FOLDER}")
        earlier = pairs[found[0]]
        if earlier and holds_boxes(earlier) and holds_boxes(text) and earlier.read_bytes() != text.read_bytes():
            raise ValueError(f"{earlier} and {text} both label {found[0]}, with other boxes: remove one of them")
        if not earlier or holds_boxes(text):
            pairs[found[0]] = text
    return pairs


def pairs_in(folder: Path, finder: Finder) -> Pairs:
    """The images in a folder, with their text files from beside them or from under labels/."""
    labels = label_folder(folder, finder)
    return pair(images_in(folder), (texts_in(labels) if labels else {}) | texts_in(folder), folder)


def text_for(photo: Path, finder: Finder) -> Path | None:
    """The text file of an image that a list names: under labels/, or else beside it."""
    folders = filter(None, [label_folder(photo.parent, finder), photo.parent])
    found = (finder.find(folder, f"{name}.txt") for folder in folders for name in (photo.stem, photo.name))
    return next(filter(None, found), None)
