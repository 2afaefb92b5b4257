"""`Detector`: the public face of a model."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array, Backend, Job, check_device, choose, outside_graphs
from gpuhog.boxes import sides
from gpuhog.detection import model_file
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import Model, checked_boxes, checked_labels
from gpuhog.detection.results import Detections
from gpuhog.detection.search import Search, raising
from gpuhog.detection.settings import Settings
from gpuhog.features import HOG
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.streaming import Hardware, pipeline


class Detector:
    """A model slid over an image pyramid. Safe to share between threads, and to pickle.

    Wherever `**settings` appears, it takes `threshold`, `min_size`, `max_size`, `scale_step`, `stride`, `overlap`,
    `prefer_larger`, `padding`, `smooth` and `refine`. One that is left out, or None, keeps the model's default.
    """

    def __init__(
        self,
        hog: HOG,
        weights: Any,
        bias: Any = 0.0,
        *,
        box: Any = None,
        label: str | Sequence[str] = "object",
        device: str = "auto",
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        """`box` is where the object lies in the window, as (x1, y1, x2, y2); by default it fills the window.

        For several templates, give `weights` a row for each, and the others one value or a row for each.
        """
        check_device(device, threads)
        self.model = Model.checked(hog, weights, bias, label, box, **settings)
        self.device, self.threads = device, threads

    @classmethod
    def load(
        cls, source: str | os.PathLike[str], device: str = "auto", threads: int | None = None, **changes: Any
    ) -> "Detector":
        """ "person", "face", a file from `save`, or one of OpenCV's. `changes` go to `replace`."""
        return cls.of(model_file.load(source), device, threads).replace(**changes)

    @classmethod
    def of(cls, model: Model, device: str, threads: int | None) -> "Detector":
        check_device(device, threads)
        detector = cls.__new__(cls)
        detector.model, detector.device, detector.threads = model, device, threads
        return detector

    @classmethod
    def from_estimator(
        cls, estimator: Any, hog: HOG | None = None, *, fused: bool = True, **options: Any
    ) -> "Detector":
        """From a two-class classifier or pipeline, scikit-learn's or cuML's, fitted on `hog.describe(crops)`.

        The object must be the larger of the two class labels. Scores are those of `decision_function` or, without one,
        probabilities. A linear model becomes plain weights, unless `fused` is false. A pipeline that starts with a
        `HOGTransformer` needs no `hog`. `options` are those of the constructor.
        """
        scorer, hog = Estimator.unwrapped(estimator, hog)
        if fused and (template := scorer.template(hog.length)):
            return cls(hog, template.weights, template.biases, **options)
        scorer.scores(np.zeros((1, hog.length), np.float32))  # one that is not fitted says so now
        if scorer.gives_probabilities and options.get("threshold") is None:
            options["threshold"] = 0.5
        return cls(hog, scorer, **options)

    @property
    def hog(self) -> HOG:
        return self.model.hog

    @property
    def weights(self) -> np.ndarray:
        """Like `bias`, `box` and `label`, it has a row for each template if there are several."""
        return self._one_or_all(self.model.templates.weights)

    @property
    def bias(self) -> Any:
        return self._one_or_all(self.model.templates.biases.tolist())

    @property
    def box(self) -> Any:
        return self._one_or_all([tuple(box) for box in self.model.boxes.tolist()])

    @property
    def label(self) -> Any:
        return self._one_or_all(self.model.labels)

    @property
    def labels(self) -> list[str]:
        """The kinds of object that it finds."""
        return list(dict.fromkeys(self.model.labels))

    @property
    def settings(self) -> Settings:
        return self.model.settings

    def replace(
        self,
        *,
        box: Any = None,
        label: str | Sequence[str] | None = None,
        value_range: ValueRange | None = None,
        device: str | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> "Detector":
        """A detector with the same weights and other defaults. With a new `box`, `min_size` follows its height."""
        model, count = self.model, len(self.model.labels)
        if box is not None:
            boxes = checked_boxes(box, count, self.hog.window)
            min_size = self.settings.min_size * float(sides(boxes)[:, 1].max() / sides(model.boxes)[:, 1].max())
            model = replace(model, boxes=boxes, settings=self.settings.updated(min_size=min_size))
        if label is not None:
            model = replace(model, labels=checked_labels(label, count))
        model = replace(model, hog=self.hog.with_range(value_range), settings=model.settings.updated(**settings))
        return self.of(model, self.device if device is None else device, self.threads if threads is None else threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its preprocessing and default settings, as a safetensors file."""
        model_file.save(self.model, Path(path))

    def export_opencv(self, path: str | os.PathLike[str]) -> list[str]:
        """Write a file that `cv2.HOGDescriptor` loads and scores windows alike with. Returns what it leaves out."""
        return model_file.export_opencv(self.model, Path(path))

    def draw_weights(self) -> Image.Image:
        """A picture of the edges that speak for the object, and of those that speak against it."""
        return plots.draw_weights(self.model.templates.weights, self.hog.descriptor)

    @outside_graphs
    def detect(
        self,
        image: Array,
        threshold: float | None = None,
        min_size: float | None = None,
        *,
        value_range: ValueRange | None = None,
        **settings: Any,
    ) -> Detections:
        """The objects in one grey, RGB or RGBA image."""
        model = self._model_for(value_range, threshold=threshold, min_size=min_size, **settings)
        search = Search(model, choose(self.device, self.threads, image))
        return search.run([search.prepare(image)])[0]

    def detect_many(
        self,
        images: Iterable[Array],
        threshold: float | None = None,
        min_size: float | None = None,
        *,
        value_range: ValueRange | None = None,
        **settings: Any,
    ) -> Iterator[Detections]:
        """`detect` for each image, of any sizes, in order. It reads ahead by two batches a thread."""
        model = self._model_for(value_range, threshold=threshold, min_size=min_size, **settings)
        if tuple(getattr(images, "shape", ()))[2:] in ((1,), (3,), (4,)):
            raise ValueError("this is one colour image, not several: use `detect`, or put it in a list")
        return self._stream(
            model, iter(images), copy=not (hasattr(images, "shape") or isinstance(images, list | tuple))
        )

    def search(self, pixels: float = math.inf) -> Search:
        """The steps of `detect` apart, for images in main memory. A job of few `pixels` does not start a GPU."""
        return Search(self.model, choose(self.device, self.threads, pixels=pixels))

    def hardware(self, array: Array = None, pixels: float = math.inf) -> Hardware:
        return Hardware.of(self.device, self.threads, array, pixels)

    def _one_or_all(self, rows: Any) -> Any:
        return rows[0] if len(rows) == 1 else rows

    def _model_for(self, value_range: ValueRange | None, **changes: Any) -> Model:
        """The model with one call's settings."""
        settings = self.settings.updated(**changes)
        if settings is self.settings and value_range is None:
            return self.model
        return self.model.adjusted(settings, checked_range(value_range))

    def _stream(self, model: Model, images: Iterator[Array], copy: bool) -> Iterator[Detections]:
        """A generator may fill the same buffer again, so its images need a `copy`."""

        def detect(batch: list[Job], backend: Backend) -> list[Detections | ValueError]:
            return Search(model, backend).outcomes(batch)

        for first in images:  # runs once at most: the first image tells where they all live
            hardware = self.hardware(first)
            search = Search(model, hardware.backends[0])
            jobs = (search.prepare(image, copy=copy) for image in chain([first], images))
            yield from map(raising, pipeline(detect, jobs, Job.area, hardware))

    def __repr__(self) -> str:
        return f"<Detector of {self.labels}, window {self.hog.window}, device {self.device!r}>"
