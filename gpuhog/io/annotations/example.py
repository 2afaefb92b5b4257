"""A labelled image."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhog.errors import plain_numbers
from gpuhog.io import images
from gpuhog.io.annotations.values import clean_label

UNLABELLED = "object"


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled image, for `train` and `evaluate`.

    Attributes:
        image: The path of an image file, or an array shaped (height, width[, channels]).
        boxes: The (x1, y1, x2, y2) box of each of N objects, in pixels. It becomes an array shaped (N, 4).
        labels: One label for all the boxes, or one for each. It becomes an array shaped (N,).
        ignored: Whether a box counts as neither object nor background. Give one boolean for all the boxes, or one for
            each. It becomes an array shaped (N,).
        crop: True if the image is a crop round its objects, so that what lies outside the boxes is not learned as
            background.
        ignored_as_difficult: True if each ignored box is one object, as in Pascal VOC. Otherwise it is a region that
            may hold many, as a COCO crowd is.

    Raises:
        ValueError: A box has no area, or the number of labels or of booleans is not that of the boxes.
    """

    image: Any
    boxes: Any = ()
    labels: Any = UNLABELLED
    ignored: Any = False
    crop: bool = False
    ignored_as_difficult: bool = False

    def __post_init__(self) -> None:
        boxes = np.array(plain_numbers(self.boxes), np.float64)
        if boxes.size and (boxes.ndim > 2 or boxes.shape[-1:] != (4,)):
            raise ValueError(f"boxes must be rows of (x1, y1, x2, y2), not an array shaped {boxes.shape}")
        object.__setattr__(self, "boxes", boxes.reshape(-1, 4))
        for name, kind in (("labels", str), ("ignored", bool)):
            values = np.array(getattr(self, name), kind)
            if values.ndim and values.shape != (len(self.boxes),):
                raise ValueError(f"there are {len(self.boxes)} boxes, and {values.size} values for {name}")
            object.__setattr__(self, name, np.broadcast_to(values, len(self.boxes)))
        object.__setattr__(self, "labels", np.array([clean_label(label) for label in self.labels.tolist()], str))
        for x1, y1, x2, y2 in self.boxes.tolist():
            if not (-math.inf < x1 < x2 < math.inf and -math.inf < y1 < y2 < math.inf):
                raise ValueError(f"{box_in_words((x1, y1, x2, y2))} has no area: correct or remove it")

    def pixels(self) -> Any:
        """Load the image.

        Returns:
            The upright pixels of its file, shaped (height, width[, channels]), or the array that it was given.

        Raises:
            ValueError: The file cannot be read.
        """
        return images.read(self.image) if is_file(self.image) else self.image


def is_file(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def concerning(example: Example, label: str) -> np.ndarray:
    """Which boxes have the label. An ignored one without a label holds for all."""
    return (example.labels == label) | (example.ignored & (example.labels == UNLABELLED))


def box_in_words(box: Sequence[float]) -> str:
    x1, y1, x2, y2 = box
    return f"the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g})"
