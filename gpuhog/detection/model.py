"""A trained model, and how it is stored."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog import models
from gpuhog.backends import Template
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.settings import Settings
from gpuhog.features import HOG
from gpuhog.geometry import Size, Skimage
from gpuhog.io import opencv_file, tensor_file

FORMAT_VERSION = 1

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Model:
    """`box` is where the object lies in the window, as (x1, y1, x2, y2)."""

    hog: HOG
    scorer: Template | Estimator
    label: str
    box: Box
    settings: Settings

    @classmethod
    def checked(cls, hog: HOG, weights: Any, bias: Any, label: str, box: Any, **settings: Any) -> "Model":
        if not isinstance(hog, HOG):
            raise TypeError(f"hog must be the gpuhog.HOG that made the training features, not a {type(hog).__name__}")
        height, width = hog.window
        corners = np.asarray((0, 0, width, height) if box is None else box, np.float64)
        x1, y1, x2, y2 = corners.tolist() if corners.shape == (4,) else [np.nan] * 4
        if not (0 <= x1 <= x2 - 1 <= width - 1 and 0 <= y1 <= y2 - 1 <= height - 1):
            raise ValueError(f"box must be (x1, y1, x2, y2) inside the window, {width} wide and {height} high: {box!r}")
        defaults = Settings(0.0, max(y2 - y1, 2), None, 1.05, hog.descriptor.block_stride, 0.5, None, True)
        scorer = weights if isinstance(weights, Estimator) else Template.checked(weights, bias, hog.length)
        return cls(hog, scorer, str(label), (x1, y1, x2, y2), defaults.updated(**settings))

    @property
    def template(self) -> Template:
        if isinstance(self.scorer, Estimator):
            raise ValueError(
                f"this detector calls a {type(self.scorer.steps[-1]).__name__}, which is not plain weights that can be "
                "shown or saved: use a linear classifier, or keep the estimator yourself and call from_estimator again"
            )
        return self.scorer

    @property
    def object_size(self) -> tuple[float, float]:
        x1, y1, x2, y2 = self.box
        return y2 - y1, x2 - x1

    def edge_padding(self, stride: Size) -> Size:
        """Whole strides that let the object's box reach past every edge of the image."""
        (x1, y1, x2, y2), (height, width) = self.box, self.hog.window
        margins = max(y1, height - y2), max(x1, width - x2)
        if isinstance(self.hog.descriptor, Skimage) and not any(margins):
            return 0, 0  # so that every box is a crop of the image
        y, x = (min(int(margins[a] // stride[a] + 1) * stride[a], self.hog.window[a]) for a in (0, 1))
        return y, x

    def save(self, path: str | os.PathLike[str]) -> None:
        description = {
            "hog": self.hog.to_data(),
            "label": self.label,
            "box": self.box,
            "settings": asdict(self.settings),
        }
        arrays = {"weights": self.template.weights, "bias": np.array([self.template.bias], np.float32)}
        tensor_file.write(Path(path), "model", FORMAT_VERSION, description, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Model":
        path = models.find(source)
        if opencv_file.has_suffix(path):
            return cls._from_opencv(path)
        description, arrays = tensor_file.read(path, "model", FORMAT_VERSION)
        try:
            hog, settings = HOG.from_data(description["hog"]), description["settings"]
            return cls.checked(
                hog, arrays["weights"], arrays["bias"], description["label"], description["box"], **settings
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged ({error!r}): save the model again") from error

    @classmethod
    def _from_opencv(cls, path: Path) -> "Model":
        stored = opencv_file.read(path)
        if not len(stored.svm_detector):
            raise ValueError(f"{path} holds a descriptor but no weights: call setSVMDetector before saving it")
        descriptor = stored.descriptor()
        return cls.checked(HOG(descriptor), *stored.weights_and_bias(), "object", None, smooth=False)
