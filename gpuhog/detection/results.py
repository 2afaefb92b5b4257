"""What a detector finds in one image."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array
from gpuhog.boxes import Boxes
from gpuhog.errors import optional
from gpuhog.features.pixels import ValueRange, displayable
from gpuhog.io import images

_ROWS_SHOWN = 10


class Detection(NamedTuple):
    """One object, as iterating over `Detections` gives it.

    Attributes:
        xyxy: Its box as (x1, y1, x2, y2), shaped (4,).
        score: Its score.
        label: The name of its class.
    """

    xyxy: NDArray[np.float32]
    score: float
    label: str


@dataclass(frozen=True, eq=False)
class Detections:
    """The N objects found in one image. A detector gives them best score first.

    `len(found)` is N, and `for box, score, label in found` goes through the objects. Indexing with a number, a slice,
    a list of numbers or N booleans gives a `Detections` of those objects, as in `found[found.scores > 1]`.

    Attributes:
        xyxy: The boxes as float32 shaped (N, 4). Each is (x1, y1, x2, y2) in the pixels of the image.
        scores: The scores as float32 shaped (N,). A detector's `threshold` applies to these.
        labels: A list with the name of each object's class.
        classes: All the classes that the detector knows, which `class_id` numbers. If it is left empty, they are the
            distinct `labels` in alphabetical order.
        scores_are_probabilities: True if the scores come from a classifier's `predict_proba`, and are no margins.

    Example:
        >>> import gpuhog, skimage.data
        >>> found = gpuhog.Detector.load("face").detect(skimage.data.astronaut())
        >>> for (x1, y1, x2, y2), score, label in found[found.scores > 0]:
        ...     print(label, y2 - y1 > 100)
        face True
    """

    xyxy: Boxes
    scores: NDArray[np.float32]
    labels: list[str]
    classes: tuple[str, ...] = ()
    scores_are_probabilities: bool = False

    def __post_init__(self) -> None:
        if not self.classes:
            object.__setattr__(self, "classes", tuple(sorted(set(self.labels))))

    @property
    def class_id(self) -> NDArray[np.int64]:
        """Each label's place in `classes`, shaped (N,). One detector gives a class the same number in every image."""
        return np.array([self.classes.index(label) for label in self.labels], np.int64)

    @property
    def confidence(self) -> NDArray[np.float32]:
        """The scores brought to 0..1 in the same order, as float32 shaped (N,), for tools that expect that range.

        A margin becomes `1 / (1 + exp(-2 * score))`, so -1, 0 and 1 give 0.12, 0.5 and 0.88. That is not a calibrated
        probability. Scores that are probabilities already stay as they are.
        """
        scores = np.array(self.scores, np.float32)
        return scores if self.scores_are_probabilities else (1 + np.tanh(scores)) / 2  # this form cannot overflow

    def to_dict(self) -> dict[str, list[Any]]:
        """The objects as the columns of a table, for `pandas.DataFrame` or `json.dumps`.

        Returns:
            A list of N plain values under each of "label", "score", "x1", "y1", "x2", "y2", "confidence" and
            "class_id".
        """
        x1, y1, x2, y2 = self.xyxy.T.tolist()
        return {
            "label": list(self.labels),
            "score": self.scores.tolist(),
            "x1": x1,
            "y1": y1,
            "x2": x2,
            "y2": y2,
            "confidence": self.confidence.tolist(),
            "class_id": self.class_id.tolist(),
        }

    def to_supervision(self) -> Any:
        """A copy for the annotators, zones and trackers that work with the supervision library.

        Returns:
            A `supervision.Detections` with `xyxy`, `confidence` and `class_id`. Its `data` has the labels as
            "class_name" and the scores as "score".

        Raises:
            MissingDependencyError: supervision is not installed.
        """
        return optional("supervision", "supervision").Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence,
            class_id=self.class_id,
            data={"class_name": np.array(self.labels, str), "score": self.scores.copy()},
        )

    def draw(self, image: Array | str | os.PathLike[str], value_range: ValueRange | None = None) -> Image.Image:
        """Draw each box with its label and score.

        Args:
            image: The image that the objects were found in, as an array shaped (height, width[, channels]) or as the
                path of its file. It is not changed.
            value_range: The pixel values of black and white, if they are not those that gpuhog would choose.

        Returns:
            A new RGB Pillow image of the same size.

        Raises:
            ValueError: The file cannot be read, or the array is not a grey, RGB or RGBA image.
        """
        pixels = images.read(image) if isinstance(image, str | os.PathLike) else image
        captions = [f"{label} {score:.2f}" for _, score, label in self]
        return plots.draw_boxes(displayable(pixels, value_range), self.xyxy, captions)

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        return map(Detection, self.xyxy, self.scores.tolist(), self.labels)

    def __reversed__(self) -> Iterator[Detection]:
        return iter(self[::-1])

    def __getitem__(self, index: Any) -> "Detections":
        if isinstance(index, str | bool | np.bool_):  # `found.labels == "face"` is one boolean, since labels is a list
            raise TypeError(
                f"Detections take a number, a slice, or an array of numbers or booleans, not {index!r}: "
                'to choose by label, write found[np.isin(found.labels, ["face"])]'
            )
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, xyxy=self.xyxy[rows], scores=self.scores[rows], labels=[self.labels[n] for n in rows])

    def __repr__(self) -> str:
        count = f"{len(self):,} detection{'' if len(self) == 1 else 's'}"
        if not len(self):
            return f"<{count}>"
        shown = self[:_ROWS_SHOWN]
        width = max(map(len, ["label", *shown.labels]))
        lines = [f"{'label':{width}} {'score':>7} {'x1':>7} {'y1':>7} {'x2':>7} {'y2':>7}"]
        for box, score, label in shown:
            lines.append(f"{label:{width}} {score:7.2f} " + " ".join(f"{corner:7.1f}" for corner in box))
        if len(self) > len(shown):
            lines.append(f"and {len(self) - len(shown):,} more")
        return "\n  ".join([f"<{count}:", *lines]) + ">"
