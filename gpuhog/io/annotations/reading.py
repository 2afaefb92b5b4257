"""Reading a data set: find its format, choose a subset, read that, and report what was left out."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any

from gpuhog.io import images as image_files
from gpuhog.io.addresses import without_secrets
from gpuhog.io.annotations import formats
from gpuhog.io.annotations.catalogue import Purpose
from gpuhog.io.annotations.dataset import Dataset, examples_of, merged_by_file, omissions_in_words
from gpuhog.io.annotations.example import Example
from gpuhog.io.annotations.finder import Finder, folded, parent
from gpuhog.io.annotations.values import entry
from gpuhog.io.inputs import list_inputs

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def read_annotations(path: PathLike, images: PathLike | None = None, split: str | None = None) -> list[Example]:
    """Read the labelled images of a data set. A warning counts whatever had to be left out.

    Args:
        path: A COCO .json file, a CVAT or dlib .xml file, a .csv file or a data.yaml. Or a folder that holds any of
            these, or Pascal VOC, YOLO or LabelMe files.
        images: The folder of the images, if it is in none of the format's usual places.
        split: The name of a subset, such as "val", or of several, as in "train+val". By default everything is read.

    Returns:
        A list with an `Example` for each image. The pixels are not loaded.

    Raises:
        FileNotFoundError: The path does not exist.
        ValueError: An entry has a fault, or an image or a subset is missing. The message names the file and the entry.

    Example:
        >>> import gpuhog
        >>> examples = gpuhog.read_annotations("train.json")
        >>> len(examples), examples[0].boxes.shape
        (4, (1, 4))
    """
    return _reported(read_dataset(path, images, split))


def read_dataset(
    path: PathLike, images: PathLike | None = None, split: str | None = None, purpose: Purpose | None = None
) -> Dataset:
    """Without a `split`, the subset that suits the `purpose` is read."""
    path = Path(without_secrets(os.fspath(path)))
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    if images is not None and not Path(images).is_dir():
        raise ValueError(f"there is no folder of images {images}")
    if path.is_file() and path.suffix.lower() == ".txt" and folded(parent(path.parent).name) == "imagesets":
        path, split = parent(parent(path.parent)), path.stem  # one of Pascal VOC's image sets
    catalogue = formats.catalogue(path, Finder(None if images is None else Path(images)), split)
    with entry(path):
        choice = catalogue.choose(split, purpose)
    photos = merged_by_file(photo for part in choice.parts for photo in part())
    if not photos:
        raise ValueError(f"{path} names no images" + (f" in the split {split!r}" if split else ""))
    left_out = [*catalogue.notes, *omissions_in_words(photos)]
    return Dataset(path, catalogue.format, choice.names, examples_of(photos), choice.notes, left_out)


def _reported(dataset: Dataset) -> list[Example]:
    log.info("%s", dataset.summary())
    if dataset.left_out:
        warnings.warn(" ".join([f"{dataset.path}:", *dataset.left_out]), stacklevel=3)
    return dataset.examples


def as_examples(annotations: Any, purpose: Purpose | None = None) -> list[Example]:
    """A list is taken whole. Of a file or a folder, the subset that suits the `purpose` is read."""
    if annotations is None:
        return []
    if isinstance(annotations, str | os.PathLike):
        return _reported(read_dataset(annotations, purpose=purpose))
    examples = list(annotations)
    if not all(isinstance(each, Example) for each in examples):
        raise TypeError("annotations must be a file, a folder, or a list of gpuhog.Example")
    return examples


def as_images(photos: Any) -> list[Any]:
    """The files in a folder, or the file names or arrays given."""
    if not isinstance(photos, str | os.PathLike):
        return [] if photos is None else list(photos)
    if not Path(photos).is_dir() or not any(image_files.find(os.fspath(photos))):
        raise ValueError(f"{photos} is not a folder with images in it")
    return list_inputs(photos).sources
