"""A trained model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuhog.backends import Templates
from gpuhog.boxes import Boxes, sides
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.refiner import Refiner
from gpuhog.detection.settings import Settings
from gpuhog.features import HOG
from gpuhog.geometry import Size, Skimage


@dataclass(frozen=True, eq=False)
class Model:
    """Each template has a label, and a box that says where the object lies in the window."""

    hog: HOG
    scorer: Templates | Estimator
    labels: tuple[str, ...]
    boxes: Boxes
    settings: Settings
    refiner: Refiner | None = None

    @classmethod
    def checked(cls, hog: HOG, weights: Any, bias: Any, label: Any, box: Any, **settings: Any) -> "Model":
        if not isinstance(hog, HOG):
            raise TypeError(f"hog must be the gpuhog.HOG that made the training features, not a {type(hog).__name__}")
        scorer = weights if isinstance(weights, Estimator) else Templates.checked(weights, bias, hog.length)
        count = len(scorer) if isinstance(scorer, Templates) else 1
        boxes = checked_boxes(box, count, hog.window)
        min_size = max(float(sides(boxes)[:, 1].max()), 2)
        defaults = Settings(0.0, min_size, None, 1.05, hog.descriptor.block_stride, 0.5, 0.0, None, True, True)
        return cls(hog, scorer, checked_labels(label, count), boxes, defaults.updated(**settings))

    @property
    def templates(self) -> Templates:
        if isinstance(self.scorer, Estimator):
            raise ValueError(
                f"this detector calls a {type(self.scorer.steps[-1]).__name__}, which is not plain weights that can be "
                "shown or saved: use a linear classifier, or keep the estimator yourself and call from_estimator again"
            )
        return self.scorer

    def edge_padding(self, stride: Size) -> Size:
        """Whole strides that let the object's box reach past every edge of the image."""
        margins = np.vstack([self.boxes[:, 1::-1], self.hog.window - self.boxes[:, :1:-1]]).max(axis=0)
        if isinstance(self.hog.descriptor, Skimage) and not any(margins):
            return 0, 0  # so that every box is a crop of the image
        y, x = (min(int(margins[a] // stride[a] + 1) * stride[a], self.hog.window[a]) for a in (0, 1))
        return y, x


def checked_labels(label: Any, count: int) -> tuple[str, ...]:
    labels = tuple(map(str, label)) if isinstance(label, list | tuple | np.ndarray) else (str(label),) * count
    if len(labels) != count:
        raise ValueError(f"give one label, or one for each of the {count} templates, not {len(labels)}")
    return labels


def checked_boxes(box: Any, count: int, window: Size) -> Boxes:
    height, width = window
    given = np.asarray((0, 0, width, height) if box is None else box, np.float64)
    boxes = np.broadcast_to(given if given.shape in ((4,), (count, 4)) else np.nan, (count, 4)).copy()
    if not (np.all(boxes >= 0) and np.all(sides(boxes) >= 1) and np.all(boxes[:, 2:] <= (width, height))):
        raise ValueError(f"box must be (x1, y1, x2, y2) inside the window, {width} wide and {height} high: {box!r}")
    return boxes
