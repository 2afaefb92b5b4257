"""`Detector`: the public face of a model."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpuhog import plots
from gpuhog.backends import Array, check_device, choose, fetched, outside_graphs
from gpuhog.boxes import sides
from gpuhog.detection import dlib_models, model_file, streams
from gpuhog.detection.estimators import Estimator
from gpuhog.detection.model import KeptOut, Model, checked_boxes, checked_labels
from gpuhog.detection.results import Detections
from gpuhog.detection.search import Search
from gpuhog.detection.settings import Settings, Threshold, updated
from gpuhog.features import HOG, with_range
from gpuhog.features.pixels import ValueRange, checked_range
from gpuhog.geometry import Mask
from gpuhog.io.images import masks
from gpuhog.streaming import Progress, silent


class Detector:
    """Finds objects by sliding a model over an image at many sizes. It is safe to share between threads, and to pickle.

    Get one from `Detector.load`, `Detector.from_estimator` or `gpuhog.train`, or make one from plain weights.

    Wherever `**settings` appears, it takes `threshold`, `labels`, `min_size`, `max_size`, `scale_step`, `stride`,
    `overlap`, `prefer_larger`, `padding`, `smooth` and `refine`. One that is left out, or None, keeps the model's
    default.

    Example:
        >>> import gpuhog, skimage.data
        >>> detector = gpuhog.Detector.load("face", min_size=60)
        >>> found = detector.detect(skimage.data.astronaut())
        >>> found.labels, found.xyxy.shape
        (['face'], (1, 4))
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
        """The constructor takes plain weights, and a window then scores `weights @ features + bias`.

        Args:
            hog: The descriptor that the weights were trained on.
            weights: `hog.length` numbers, or an array shaped (templates, hog.length) for several templates. Templates
                may stand for several classes, or for several views of one. All share one pyramid, and a box suppresses
                only boxes with the same label.
            bias: One number, or one for each template.
            box: Where the object lies in the window, as (x1, y1, x2, y2), or a box for each template. By default it
                fills the window.
            label: The name of the object's class, or a name for each template.
            device: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.
            **settings: The default settings of its searches.

        Raises:
            ValueError: The weights do not fit the descriptor, the box leaves the window, or a setting is out of range.
        """
        check_device(device, threads)
        self.model = Model.checked(hog, weights, bias, label, box, **settings)
        self.device, self.threads = device, threads

    @classmethod
    def load(
        cls, source: str | os.PathLike[str], device: str = "auto", threads: int | None = None, **changes: Any
    ) -> "Detector":
        """Load a built-in model or a model file.

        Args:
            source: "person", "pedestrian", "face", "dlib" for dlib's frontal face detector, or the path of a model
                file from `save`, from OpenCV or from dlib.
            device: The back end, as for the constructor.
            threads: The number of CPU threads. By default all cores are used.
            **changes: Other defaults than the model's own, as `replace` takes them.

        Returns:
            The detector.

        Raises:
            FileNotFoundError: There is no such file or built-in model.
            ValueError: The file is damaged or is no model, or one of the changes is out of its range.
        """
        return detector_of(model_file.load(source), device, threads, cls).replace(**changes)

    @classmethod
    def from_estimator(
        cls, estimator: Any, hog: HOG | None = None, *, window: Any = None, fused: bool = True, **options: Any
    ) -> "Detector":
        """Make a detector from a fitted classifier or pipeline of two classes, scikit-learn's or cuML's.

        Scores are those of `decision_function` or, without one, the object's probability.

        Args:
            estimator: The fitted classifier, `Pipeline` or `GridSearchCV`. The object is the class that `label` names,
                or else the one whose name does not stand for background, as "notcar" and "other" do. Failing that, it
                is the larger number, or the later name in the alphabet.
            hog: The descriptor, if the estimator was fitted on `hog.describe(crops)`. With `HOG.skimage` and no `box`,
                the image is not padded, and each window at its own scale gets exactly the score of its crop.
            window: The crops' (height, width) or (height, width, channels), if the estimator was fitted on the crops
                themselves and makes its own features. It then gets batches shaped (N, height, width[, channels]) in the
                type of the searched image, or flattened if it was fitted on flattened crops. A pipeline that holds a
                `HOGTransformer` needs neither `hog` nor `window`. If that takes the pipeline's own input, images are
                converted between bytes and floats in 0..1 to match what it was fitted on. Otherwise give
                `value_range=(0, 255)` to get floats from bytes. With three channels, a grey image is given as three
                equal ones.
            fused: Turn a linear model of HOG features into plain weights, which are faster and can be saved. A
                `StandardScaler` may stand before it. Other classifiers are called on the features a chunk at a time,
                and for cuML's those stay on the GPU.
            **options: `box`, `label`, `device`, `threads` and default settings, as for the constructor.

        Returns:
            The detector. It can be saved only if the estimator became plain weights.

        Raises:
            ValueError: The estimator is not fitted, has more than two classes, or does not fit the descriptor.
            TypeError: Nothing tells what the estimator takes: give `hog` or `window`.

        Example:
            >>> import gpuhog, skimage.data
            >>> from sklearn.svm import LinearSVC
            >>> hog = gpuhog.HOG.skimage(window=32)
            >>> bricks = gpuhog.sample_patches([skimage.data.brick()], 32, count=50)
            >>> grass = gpuhog.sample_patches([skimage.data.grass()], 32, count=50)
            >>> svm = LinearSVC().fit(hog.describe([*bricks, *grass]), ["brick"] * 50 + ["other"] * 50)
            >>> gpuhog.Detector.from_estimator(svm, hog, label="brick").save("bricks.safetensors")
        """
        scorer, hog = Estimator.unwrapped(estimator, hog, window, options.get("label"))
        if fused and (template := scorer.template(hog.length)):
            return cls(hog, template.weights, template.biases, **options)
        if not scorer.crops:
            scorer.scores(np.zeros((1, hog.length), np.float32))  # one that is not fitted says so now
        if scorer.gives_probabilities and options.get("threshold") is None:
            options["threshold"] = 0.5
        return cls(hog, scorer, **options)

    @property
    def hog(self) -> HOG:
        """The descriptor of a window, with its preprocessing."""
        return self.model.hog

    @property
    def weights(self) -> np.ndarray:
        """The weights, read-only and shaped (hog.length,), or (templates, hog.length) if there are several.

        Raises:
            ValueError: The detector calls an estimator that is not plain weights.
        """
        return self._one_or_all(self.model.templates.weights)

    @property
    def bias(self) -> Any:
        """The number that is added to each score, or a list of them if there are several templates."""
        return self._one_or_all(self.model.templates.biases.tolist())

    @property
    def box(self) -> Any:
        """Where the object lies in the window, as (x1, y1, x2, y2), or a list of boxes for several templates."""
        return self._one_or_all([tuple(box) for box in self.model.boxes.tolist()])

    @property
    def label(self) -> Any:
        """The name of the template's class, or a name for each template if there are several."""
        return self._one_or_all(self.model.labels)

    @property
    def labels(self) -> list[str]:
        """The classes of object that it finds, each once. `Detections.class_id` gives places in this list."""
        return list(self.model.classes)

    @property
    def settings(self) -> Settings:
        """The default settings of its searches."""
        return self.model.settings

    @property
    def kept_out(self) -> KeptOut | None:
        """What `train` measured on images that it did not learn from. Other models have no such figures."""
        return self.model.kept_out

    def replace(
        self,
        *,
        box: Any = None,
        label: str | Sequence[str] | None = None,
        value_range: ValueRange | None = None,
        mask: Any = None,
        bands: int | Sequence[int] | None = None,
        device: str | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> "Detector":
        """Make a detector with the same weights and other defaults. Whatever is left out, or None, stays as it is.

        Args:
            box: Where the object lies in the window, as (x1, y1, x2, y2). `min_size` follows its height.
            label: The name of the object's class, or a name for each template.
            value_range: The pixel values of black and white, such as (0, 4095).
            mask: The region to search in every image, as for `detect`.
            bands: The channels to search in every image, as for `detect`.
            device: The back end, as for the constructor.
            threads: The number of CPU threads.
            **settings: New default settings.

        Returns:
            The new detector. This one does not change.

        Raises:
            ValueError: A value is out of its range, or the mask cannot be read or is empty.
            TypeError: There is no setting of a given name.
        """
        model, count = self.model, len(self.model.labels)
        if box is not None:
            boxes = checked_boxes(box, count, self.hog.window)
            min_size = self.settings.min_size * float(sides(boxes)[:, 1].max() / sides(model.boxes)[:, 1].max())
            model = replace(model, boxes=boxes, min_sizes=None).with_settings(min_size=min_size)
        if label is not None:
            model = model.relabelled(checked_labels(label, count))
        if mask is not None:
            model = replace(model, mask=_checked_mask(mask))
        if bands is not None:
            model = replace(model, bands=model.checked_bands(bands))
        hog, chosen = with_range(self.hog, value_range), updated(model.settings, model.classes, **settings)
        if hog is not model.hog or chosen is not model.settings:  # the same model keeps its plans and a GPU's batches
            model = replace(model, hog=hog, settings=chosen)
        device, threads = self.device if device is None else device, self.threads if threads is None else threads
        return detector_of(model, device, threads, type(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its preprocessing and default settings, for `Detector.load`.

        Args:
            path: The safetensors file to write. An earlier one is replaced only once the new one is whole.

        Raises:
            ValueError: The detector calls an estimator that is not plain weights.
        """
        model_file.save(self.model, Path(path))
        if self.model.mask:
            warnings.warn("a model file holds no mask: give `mask` again when you load it", stacklevel=2)
        if self.model.bands:
            warnings.warn("a model file holds no bands: give `bands` again when you load it", stacklevel=2)

    def export_opencv(self, path: str | os.PathLike[str]) -> list[str]:
        """Write a file that `cv2.HOGDescriptor` can load, and with which it gives windows the same scores.

        Args:
            path: The file to write. Its name ends in .xml, .yml or .json.

        Returns:
            A phrase for each part of the model that the file cannot hold, such as the second stage.

        Raises:
            ValueError: The model has several templates, or another descriptor than `HOG.dalal_triggs`.
        """
        return model_file.export_opencv(self.model, Path(path))

    def export_dlib(self, path: str | os.PathLike[str]) -> list[str]:
        """Write a file that both of dlib's HOG detectors can load, and with which they give windows the same scores.

        Args:
            path: The file to write. Its name ends in .svm.

        Returns:
            A phrase for each part of the model that the file cannot hold, such as the second stage.

        Raises:
            ValueError: The model is not linear, or has another descriptor than `HOG.felzenszwalb` with square cells.
        """
        return dlib_models.export(self.model, Path(path))

    def draw_weights(self) -> Image.Image:
        """Draw what the model looks for.

        Returns:
            A Pillow image with a row for each template, or for each of its channels if they are described apart. The
            edges that speak for the object are on the left, and those that speak against it are in red on the right.

        Raises:
            ValueError: The detector calls an estimator that is not plain weights.
        """
        descriptor = self.hog.descriptor
        return plots.draw_weights(self.model.templates.weights.reshape(-1, descriptor.length), descriptor)

    @outside_graphs
    def detect(
        self,
        image: Array | str | os.PathLike[str],
        threshold: Threshold | None = None,
        min_size: float | None = None,
        *,
        labels: str | Sequence[str] | None = None,
        channel_axis: int | None = -1,
        mask: Any = None,
        value_range: ValueRange | None = None,
        bands: int | Sequence[int] | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> Detections:
        """Find the objects in one image.

        Args:
            image: A grey, RGB or RGBA image shaped (height, width[, channels]), as a NumPy array, a Pillow image, a
                PyTorch tensor or an array on a GPU. Or the path of an image file, which is turned upright and read as
                `gpuhog detect` reads it. A large TIFF, memory-mapped array or array that is read by slices, such as
                Zarr's, is searched piece by piece.
            threshold: The lowest score to report. A lower one finds more objects, and more that are false. A dictionary
                such as `{"short": 0.1}` sets it for the labels that it names, and the others keep theirs.
            min_size: The height in pixels of the smallest object to look for.
            labels: The labels to search for. The others take no time.
            channel_axis: 0 for an array shaped (channels, height, width). It does not concern files.
            mask: The region to search. Only objects whose box has its centre there are reported, and the rest of the
                image is not scanned. Give an array shaped (height, width) that is true, or not zero, in the region, or
                the path of a picture that is white there and black elsewhere. It is stretched to the image's size. A
                picture's transparent parts are never searched, and a shape of one colour or a photo on a transparent
                ground marks its opaque part. For a polygon, `supervision.polygon_to_mask` makes the array.
            value_range: The pixel values of black and white, such as (0, 4095).
            bands: The channels to search, counted from 0: one for grey, or three for red, green and blue. `HOG.skimage`
                takes any number, unless it is `grey`. In a TIFF of one page, or a large one, every stored sample is a
                band, even one that is marked as alpha.
            progress: For an image that is searched piece by piece, a function that is told the name of a step, how many
                of its pieces are done, and how many it has.
            **settings: Any of the other settings, for this call alone.

        Returns:
            The objects, best score first, with boxes in the pixels of the image.

        Raises:
            ValueError: The file cannot be read, the array is no image or holds NaN, the mask has other proportions
                than the image, a setting is out of its range, or the model has no such label.
            DeviceError: The chosen device cannot be used, or is not the one that holds the image.

        Example:
            >>> import gpuhog
            >>> found = gpuhog.Detector.load("person").detect("photo.jpg", threshold=0, min_size=120)
            >>> found.draw("photo.jpg").save("people.png")
        """
        model = self._model_for(
            value_range, mask, bands, threshold=threshold, min_size=min_size, labels=labels, **settings
        )
        return streams.detect_one(model, image, channel_axis, self.device, self.threads, progress or silent)

    def detect_many(
        self,
        images: Iterable[Array | str | os.PathLike[str]],
        threshold: Threshold | None = None,
        min_size: float | None = None,
        *,
        labels: str | Sequence[str] | None = None,
        channel_axis: int | None = -1,
        mask: Any = None,
        value_range: ValueRange | None = None,
        bands: int | Sequence[int] | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> Iterator[Detections]:
        """Find the objects in many images. This is the fast way to use many cores or a GPU.

        Args:
            images: A list, a generator or any other iterable of what `detect` takes, in any mixture of sizes, or one
                array shaped (N, height, width[, channels]). Files are decoded on several threads.
            threshold: As for `detect`.
            min_size: As for `detect`.
            labels: As for `detect`.
            channel_axis: 1 for a batch shaped (N, channels, height, width), or 0 for images shaped (channels, height,
                width). The two mean the same.
            mask: As for `detect`. It applies to every image.
            value_range: As for `detect`.
            bands: As for `detect`.
            progress: As for `detect`.
            **settings: Any of the other settings, for this call alone.

        Returns:
            An iterator over each image's `Detections`, in the order of the images. The work is done as you iterate,
            and it reads ahead by two batches for each thread.

        Raises:
            ValueError: As for `detect`. An image's error comes in its turn and ends the iteration. To go on past
                files that cannot be read, use `gpuhog.iter_records`.

        Example:
            >>> import gpuhog
            >>> frames = gpuhog.read_frames("clip.mp4")
            >>> counts = [len(found) for found in gpuhog.Detector.load("pedestrian").detect_many(frames)]
        """
        model = self._model_for(
            value_range, mask, bands, threshold=threshold, min_size=min_size, labels=labels, **settings
        )
        return streams.detect_all(model, images, channel_axis, self.device, self.threads, progress or silent)

    def _one_or_all(self, rows: Any) -> Any:
        return rows[0] if len(rows) == 1 else rows

    def _model_for(self, value_range: ValueRange | None, mask: Any, bands: Any, **changes: Any) -> Model:
        """The model with one call's settings."""
        settings = updated(self.settings, self.model.classes, **changes)
        if settings is self.settings and value_range is None and mask is None and bands is None:
            return self.model
        mask = None if mask is None else _checked_mask(mask)
        return self.model.adjusted(settings, checked_range(value_range), mask, self.model.checked_bands(bands))

    def __repr__(self) -> str:
        return f"<Detector of {self.labels}, window {self.hog.window}, device {self.device!r}>"


def detector_of(model: Model, device: str, threads: int | None, kind: type[Detector] = Detector) -> Detector:
    check_device(device, threads)
    detector = kind.__new__(kind)
    detector.model, detector.device, detector.threads = model, device, threads
    return detector


def search_of(detector: Detector, pixels: float = math.inf) -> Search:
    """The steps of `detect` apart, for images in main memory. A job of few `pixels` does not start a GPU."""
    return Search(detector.model, choose(detector.device, detector.threads, pixels=pixels))


def _checked_mask(mask: Any) -> Mask:
    return Mask.of(masks.read(mask) if isinstance(mask, str | os.PathLike) else fetched(mask))
