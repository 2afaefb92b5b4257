"""A labelled image, and what the readers of all formats share."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gpuhog.errors import Size
from gpuhog.io import images

UNLABELLED = "object"


@dataclass(frozen=True, eq=False)
class Example:
    """An image, as a file name or an array, and the (x1, y1, x2, y2) box of each object in it.

    `labels` and `ignored` take one value, or one for each box. An ignored box is neither object nor background.
    In a `crop`, what lies outside the boxes is not background either.
    """

    image: Any
    boxes: Any = ()
    labels: Any = UNLABELLED
    ignored: Any = False
    crop: bool = False

    def __post_init__(self) -> None:
        boxes = np.array(self.boxes, np.float64)
        if boxes.size and (boxes.ndim > 2 or boxes.shape[-1:] != (4,)):
            raise ValueError(f"boxes must be rows of (x1, y1, x2, y2), not an array shaped {boxes.shape}")
        object.__setattr__(self, "boxes", boxes.reshape(-1, 4))
        for name, kind in (("labels", str), ("ignored", bool)):
            values = np.array(getattr(self, name), kind)
            if values.ndim and values.shape != (len(self.boxes),):
                raise ValueError(f"there are {len(self.boxes)} boxes, and {values.size} values for {name}")
            object.__setattr__(self, name, np.broadcast_to(values, len(self.boxes)))
        for box in self.boxes:
            check_box(box)

    @property
    def is_file(self) -> bool:
        return isinstance(self.image, str | os.PathLike)

    def concerns(self, label: str) -> np.ndarray:
        """Which boxes have the label. An ignored one without a label holds for all."""
        return (self.labels == label) | (self.ignored & (self.labels == UNLABELLED))

    def pixels(self) -> Any:
        return images.read(self.image) if self.is_file else self.image


Mark = tuple[Sequence[float], str, bool]
"""A box, its label, and whether it is ignored."""


def check_box(box: Any, size: Size | None = None) -> None:
    x1, y1, x2, y2 = box
    text = f"the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g})"
    if not (np.isfinite(box).all() and x1 < x2 and y1 < y2):
        raise ValueError(f"{text} has no area: correct or remove it")
    if size and not (min(x2, y2) > 0 and x1 < size[1] and y1 < size[0]):
        raise ValueError(f"{text} lies outside the image, {size[1]} wide and {size[0]} high: correct or remove it")


def example(image: Path, marks: Sequence[Mark]) -> Example:
    labels = [label.strip() or UNLABELLED for _, label, _ in marks]
    return Example(str(image), [mark[0] for mark in marks], labels, [mark[2] for mark in marks])


@contextmanager
def entry(name: object) -> Iterator[None]:
    """Say where a fault is. These nest: file, image, box."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{name}: {error.args[0]!r} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, ElementTree.ParseError) as error:
        raise ValueError(f"{name}: {error}") from error


def checked_size(image: Path, height: Any, width: Any) -> Size:
    """The image's upright size, which must be the stated one. Tools write nothing or 0 if they do not know it."""
    size, stated = images.upright_size(image), (float(height or 0), float(width or 0))
    if all(stated) and stated != size:
        cause = "it was probably labelled without its EXIF rotation" if stated == size[::-1] else "was it resized?"
        raise ValueError(
            f"{image} is {size[1]} wide and {size[0]} high, but is annotated as {stated[1]:g} by {stated[0]:g} "
            f"({cause}): use the image that was labelled, or label it again"
        )
    return size


def refuse_cvat(root: ElementTree.Element) -> None:
    if root.tag == "annotations":
        raise ValueError("this is CVAT's own format: export the task as COCO, Pascal VOC or YOLO")


def is_set(flag: Any) -> bool:
    word = str(flag).strip().lower()
    if word not in ("1", "1.0", "true", "yes", "0", "0.0", "false", "no", "", "none", "unspecified"):
        raise ValueError(f"a flag must be 0 or 1, not {flag!r}")
    return word in ("1", "1.0", "true", "yes")


def locate(name: str, folders: Iterable[Path]) -> Path:
    """A file by its path, which may be from Windows or another machine, in the first folder that has it."""
    path, folders = Path(name.strip().replace("\\", "/")), list(folders)
    for candidate in (folder / each for each in (path, path.name) for folder in folders):
        if candidate.is_file():
            return candidate
    raise ValueError(f"the image {name} is not in {folders[0]}: name the images' folder with --images")


def files(folder: Path, suffix: str) -> list[Path]:
    """At any depth, without hidden ones."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() == suffix)
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))
