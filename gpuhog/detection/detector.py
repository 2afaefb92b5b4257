"""`Detector`: the public face of a model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array, Job, check_device, choose
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import Box, Model
from gpuhog.detection.search import Detections, Search
from gpuhog.detection.settings import Settings
from gpuhog.features import HOG
from gpuhog.features.pixels import ValueRange
from gpuhog.streaming import batches


class Detector:
    """A model slid over an image pyramid. Safe to share between threads, and to pickle.

    Wherever `**settings` appears, it takes `threshold`, `min_size`, `max_size`, `scale_step`, `stride`, `overlap`,
    `padding` and `smooth`. One that is left out, or None, keeps the model's default.
    """

    def __init__(
        self,
        hog: HOG,
        weights: Any,
        bias: float = 0.0,
        *,
        box: Box | None = None,
        label: str = "object",
        device: str = "auto",
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        """`box` is where the object lies in the window, as (x1, y1, x2, y2); by default it fills the window."""
        check_device(device, threads)
        self._model = Model.checked(hog, weights, bias, label, box, **settings)
        self.device, self.threads = device, threads

    @classmethod
    def load(
        cls, source: str | os.PathLike[str], device: str = "auto", threads: int | None = None, **changes: Any
    ) -> "Detector":
        """The built-in "person", a file from `save`, or one of OpenCV's. `changes` go to `replace`."""
        detector = cls.__new__(cls)
        detector._model = Model.load(source)
        detector.device, detector.threads = device, threads
        return detector.replace(**changes)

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
            return cls(hog, template.weights, template.bias, **options)
        scorer.scores(np.zeros((1, hog.length), np.float32))  # one that is not fitted says so now
        if scorer.gives_probabilities and options.get("threshold") is None:
            options["threshold"] = 0.5
        return cls(hog, scorer, **options)

    @property
    def hog(self) -> HOG:
        return self._model.hog

    @property
    def weights(self) -> np.ndarray:
        return self._model.template.weights

    @property
    def bias(self) -> float:
        return self._model.template.bias

    @property
    def box(self) -> Box:
        return self._model.box

    @property
    def label(self) -> str:
        return self._model.label

    @property
    def settings(self) -> Settings:
        return self._model.settings

    def replace(
        self,
        *,
        box: Box | None = None,
        label: str | None = None,
        value_range: ValueRange | None = None,
        device: str | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> "Detector":
        """A detector with the same weights and other defaults. With a new `box`, `min_size` follows its height."""
        model = self._model
        scorer: tuple[Any, float] = (
            (model.scorer, 0.0) if isinstance(model.scorer, Estimator) else (self.weights, self.bias)
        )
        if box is not None:
            moved = Model.checked(self.hog, *scorer, self.label, box)
            min_size = self.settings.min_size * moved.object_size[0] / model.object_size[0]
            model = replace(moved, settings=self.settings.updated(min_size=min_size))
        return type(self)(
            self.hog.with_range(value_range),
            *scorer,
            box=model.box,
            label=self.label if label is None else label,
            device=self.device if device is None else device,
            threads=self.threads if threads is None else threads,
            **asdict(model.settings.updated(**settings)),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its preprocessing and default settings, as a safetensors file."""
        self._model.save(path)

    def draw_weights(self) -> Image.Image:
        """A picture of the edges that speak for the object, and of those that speak against it."""
        return plots.draw_weights(self.weights[None], self.hog.descriptor)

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
        model = self._adjusted(value_range, threshold=threshold, min_size=min_size, **settings)
        search = Search(model, choose(self.device, self.threads, image))
        with search.backend.serving(image):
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
        """`detect` for each image, of any sizes, in order. It reads ahead only to fill a batch, 32 images at most."""
        model = self._adjusted(value_range, threshold=threshold, min_size=min_size, **settings)
        return self._stream(model, iter(images))

    def search(self, small_job: bool = False) -> Search:
        """The steps of `detect` apart, for images in main memory. A small job does not start a GPU unless told to."""
        return Search(self._model, choose(self.device, self.threads, small_job=small_job))

    def _adjusted(self, value_range: ValueRange | None, **settings: Any) -> Model:
        return replace(self._model, hog=self.hog.with_range(value_range), settings=self.settings.updated(**settings))

    def _stream(self, model: Model, images: Iterator[Array]) -> Iterator[Detections]:
        for first in images:  # runs once at most: the first image tells where they all live
            search = Search(model, choose(self.device, self.threads, first))
            jobs = map(search.snapshot, chain([first], images))
            for batch in batches(jobs, Job.area, search.backend.batch_pixels):
                yield from search.run(batch)

    def __repr__(self) -> str:
        return f"<Detector of {self.label!r}, window {self.hog.window}, device {self.device!r}>"
