"""Labelled images, from the files of labelling tools. Every entry and every image's size is checked on reading."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuhog.io import images as image_files
from gpuhog.io.annotations import coco, dlib, voc, yolo
from gpuhog.io.annotations.example import Example, files


def read_annotations(
    path: str | os.PathLike[str], images: str | os.PathLike[str] | None = None, split: str | None = None
) -> list[Example]:
    """A COCO .json file, a dlib .xml file, or a Pascal VOC or YOLO folder.

    `images` is their folder, if it is in no usual place. `split` names one of VOC's image sets or YOLO's subfolders.
    """
    path, folder = Path(path), None if images is None else Path(images)
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    is_yolo = path.is_dir() and (yolo.settings_file(path) or files(path / "labels", ".txt"))
    if path.is_dir() and not is_yolo and files(path, ".xml"):
        examples = voc.read(path, folder, split)
    elif is_yolo or files(path, ".txt") or path.suffix.lower() in (".yaml", ".yml"):
        examples = yolo.read(path, folder, split)
    elif path.is_file() and path.suffix.lower() in (".json", ".xml"):
        if split is not None:
            raise ValueError(f"{path} has no splits: they are for Pascal VOC and YOLO folders")
        examples = (coco if path.suffix.lower() == ".json" else dlib).read(path, folder)
    else:
        raise ValueError(
            f"{path} is not annotations: give a COCO .json file, a dlib .xml file, or a VOC or YOLO folder"
        )
    if not examples:
        raise ValueError(f"{path} names no images" + (f" in the split {split!r}" if split else ""))
    spellings: dict[str, str] = {}
    return [
        replace(each, labels=[spellings.setdefault(_folded(label), label) for label in each.labels.tolist()])
        for each in examples
    ]


def as_examples(annotations: Any) -> list[Example]:
    if annotations is None or isinstance(annotations, str | os.PathLike):
        return [] if annotations is None else read_annotations(annotations)
    examples = list(annotations)
    if not all(isinstance(each, Example) for each in examples):
        raise TypeError("annotations must be a file, a folder, or a list of gpuhog.Example")
    return examples


def as_images(photos: Any) -> list[Any]:
    """The files in a folder, or the file names or arrays given."""
    if not isinstance(photos, str | os.PathLike):
        return [] if photos is None else list(photos)
    if not Path(photos).is_dir() or not (sources := list(image_files.find(os.fspath(photos)))):
        raise ValueError(f"{photos} is not a folder with images in it")
    return sources


def find_label(wanted: str, labels: Iterable[str]) -> str | None:
    return next((label for label in labels if _folded(label) == _folded(wanted)), None)


def _folded(label: str) -> str:
    """Letter case is a slip of the hand, except where the labels are letters."""
    label = unicodedata.normalize("NFC", label)
    return label.casefold() if len(label) > 1 else label
