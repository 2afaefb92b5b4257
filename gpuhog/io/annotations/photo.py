"""What a file of annotations says about one image, checked as it is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from gpuhog.errors import Size
from gpuhog.io import images
from gpuhog.io.annotations.example import UNLABELLED, box_in_words
from gpuhog.io.annotations.shapes import Box
from gpuhog.io.annotations.values import clean_label, is_set, number

NO_AREA = "boxes with no area"
OUTSIDE = "boxes outside their image"
NOT_A_BOX = "points, lines and tags"

_LARGEST_SHARE = 1.5
"""No normalised box ends beyond this, even if its centre (at most 1) was misread as its top left corner."""


class Ignored(Enum):
    NO = "no"
    REGION = "region"  # it may hold many objects
    DIFFICULT = "difficult"  # it is one object

    @classmethod
    def by(cls, flags: Mapping[str, Any]) -> "Ignored":
        """What a box's fields or attributes say."""
        if any(is_set(flags.get(name)) for name in ("iscrowd", "is_crowd", "ignore", "ignored")):
            return cls.REGION
        return cls.DIFFICULT if is_set(flags.get("difficult")) else cls.NO


class Mark(NamedTuple):
    box: Box
    label: str
    ignored: Ignored


class Omission(NamedTuple):
    kind: str
    fault: str = ""  # what is wrong with the box, and where; empty for shapes that are simply not used


@dataclass
class Photo:
    file: Path
    size: Size  # when upright
    document: Path  # the file that holds its annotations
    marks: list[Mark] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)

    @classmethod
    def open(cls, file: Path, document: Path, height: Any = None, width: Any = None) -> "Photo":
        """The image must have the stated size. Tools write nothing or 0 if they do not know it."""
        size, stated = images.upright_size(file), stated_size(height, width)
        if all(stated) and stated != size:
            cause = "it was probably labelled without its EXIF rotation" if stated == size[::-1] else "was it resized?"
            raise ValueError(
                f"{file} is {size[1]} wide and {size[0]} high, but is annotated as {stated[1]:g} by {stated[0]:g} "
                f"({cause}): use the image that was labelled, or label it again"
            )
        return cls(file, size, document)

    def add(self, box: Box, label: str, ignored: Ignored = Ignored.NO) -> None:
        """A box that can hold no object is noted and left out. One that may hide an object is an error."""
        x1, y1, x2, y2 = box
        height, width = self.size
        if not math.isfinite(sum(box)):
            raise ValueError(f"{box_in_words(box)} has no area, since a number is not finite: correct or remove it")
        if x2 < x1 or y2 < y1:
            raise ValueError(f"{box_in_words(box)} has no area, since it ends before it starts: correct or remove it")
        if x1 == x2 or y1 == y2:
            self._omit(NO_AREA, box, "has no area")
        elif min(x2, y2) <= 0 or x1 >= width or y1 >= height:
            self._omit(OUTSIDE, box, f"lies outside the image, {width} wide and {height} high")
        elif max(x2, y2) <= _LARGEST_SHARE and any(value % 1 for value in box):
            raise ValueError(
                f"{box_in_words(box)} seems to be normalised, in shares of the image's size, but this format counts "
                "pixels: multiply x by the image's width and y by its height"
            )
        else:
            self.marks.append(Mark(box, clean_label(label) or UNLABELLED, ignored))

    def _omit(self, kind: str, box: Box, fault: str) -> None:
        self.omissions.append(Omission(kind, f"{self.document}: {self.file.name}: {box_in_words(box)} {fault}"))


def stated_size(height: Any, width: Any) -> tuple[float, float]:
    """0 stands for a side that is not stated."""
    rows, columns = (number(side) if side and str(side).strip() else 0 for side in (height, width))
    return rows, columns
