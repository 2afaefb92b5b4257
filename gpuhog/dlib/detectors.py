"""dlib's two classes of HOG detector."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gpuhog.backends import check_device, outside_graphs
from gpuhog.detection import Search, dlib_models
from gpuhog.detection.streams import may_reuse_buffer, search_all
from gpuhog.dlib.checks import DlibError, checked_image, checked_upsampling
from gpuhog.dlib.results import Run, as_run
from gpuhog.dlib.searching import adjusted, search_one, search_together
from gpuhog.io.models import dlib_file
from gpuhog.io.models.dlib_file import Stored

_Path = str | os.PathLike[str]
Kind = TypeVar("Kind", bound="_Detector")


class _Detector:
    """What the two classes share."""

    def __init__(self, stored: Stored, device: str, threads: int | None) -> None:
        check_device(device, threads)
        self.stored, self.model = stored, dlib_models.from_stored(stored)
        self.device, self.threads = device, threads

    @property
    def num_detectors(self) -> int:
        """The number of its filters."""
        return len(self.stored.filters)

    @property
    def detection_window_height(self) -> int:
        """The height of its window in pixels."""
        return self.stored.window[0]

    @property
    def detection_window_width(self) -> int:
        """The width of its window in pixels."""
        return self.stored.window[1]

    @outside_graphs
    def __call__(self, image: Any, upsample_num_times: int | None = None) -> Any:
        """Find the objects in one image.

        Args:
            image: 8-bit grey or RGB, shaped (height, width[, channels]), in main memory or on a GPU.
            upsample_num_times: How often to double the image first. Each time finds objects half as large. The default
                is 0, or the `upsampling_amount` of a `simple_object_detector`.

        Returns:
            `rectangles`, best first. They may reach past the image.

        Raises:
            RuntimeError: The array is not 8-bit grey or RGB.
            TypeError: The image is no array, or `upsample_num_times` is not a whole number of at least 0.
        """
        return self._run(image, upsample_num_times, 0.0)[0]

    def detect_many(self, images: Iterable[Any], upsample_num_times: int | None = None) -> Iterator[Any]:
        """Find the objects in many images, which are searched in batches.

        Args:
            images: Any iterable of images as for a call, of any sizes.
            upsample_num_times: As for a call.

        Returns:
            An iterator over each image's `rectangles`, in the order of the images.
        """
        return (boxes for boxes, _, _ in self._run_many(images, upsample_num_times, 0.0))

    @staticmethod
    @outside_graphs
    def run_multiple(
        detectors: Sequence["_Detector"], image: Any, upsample_num_times: int = 0, adjust_threshold: float = 0.0
    ) -> Run:
        """Run several detectors on one image, on the first one's device. Only boxes of one detector compete.

        Args:
            detectors: A list of detectors from `gpuhog.dlib`.
            image: As for a call.
            upsample_num_times: How often to double the image first.
            adjust_threshold: The lowest score to report.

        Returns:
            `rectangles`, a list of their scores, and a list of the place in `detectors` of the one that found each.

        Raises:
            TypeError: One of the detectors is not gpuhog's.
        """
        if not all(isinstance(each, _Detector) for each in detectors):
            raise TypeError("the detectors must all come from gpuhog.dlib: save the others, and load them with it")
        hardware = (detectors[0].device, detectors[0].threads) if detectors else ("numpy", None)
        models, upsampling = [each.model for each in detectors], checked_upsampling(upsample_num_times)
        return as_run(search_together(models, checked_image(image), upsampling, adjust_threshold, *hardware))

    def save(self, detector_output_filename: _Path) -> None:
        """Write the file that dlib would write.

        Args:
            detector_output_filename: The path of the .svm file.
        """
        dlib_file.write(Path(detector_output_filename), self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), dlib_file.serialised(self.stored), self.device, self.threads)

    def _run(self, image: Any, upsampling: int | None, threshold: float) -> Run:
        model = adjusted(self.model, self._upsampling(upsampling), threshold)
        return as_run(search_one(model, image, self.device, self.threads))

    def _run_many(self, images: Iterable[Any], upsampling: int | None, threshold: float) -> Iterator[Run]:
        if tuple(getattr(images, "shape", ()))[2:] in ((1,), (3,)):
            raise DlibError("this is one image, not several: call the detector itself, or put the image in a list")
        model = adjusted(self.model, self._upsampling(upsampling), threshold)
        checked, copy = map(checked_image, images), may_reuse_buffer(images)
        return map(as_run, search_all(model, checked, copy, self.device, self.threads, Search.found))

    def _upsampling(self, given: int | None) -> int:
        return (self.stored.upsampling or 0) if given is None else checked_upsampling(given)


class fhog_object_detector(_Detector):
    """A stand-in for dlib's class of this name. It is safe to share between threads, and to pickle."""

    def __init__(self, path: _Path, device: str = "auto", threads: int | None = None) -> None:
        """Load a .svm file, of either of dlib's classes.

        Args:
            path: The file.
            device: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.

        Raises:
            RuntimeError: The file is missing, damaged, or holds no HOG detector.
        """
        super().__init__(replace(_read(path), upsampling=None), device, threads)

    @outside_graphs
    def run(self, image: Any, upsample_num_times: int = 0, adjust_threshold: float = 0.0) -> Run:
        """Find the objects in one image, as a call does, and give their scores too.

        Args:
            image: As for a call.
            upsample_num_times: How often to double the image first.
            adjust_threshold: The lowest score to report. A negative one finds more objects, and more that are false.

        Returns:
            `rectangles`, a list of their scores, and a list of the number of the filter that found each.
        """
        return self._run(image, upsample_num_times, adjust_threshold)

    def run_many(
        self, images: Iterable[Any], upsample_num_times: int = 0, adjust_threshold: float = 0.0
    ) -> Iterator[Run]:
        """Do what `run` does for many images, which are searched in batches.

        Args:
            images: Any iterable of images as for a call, of any sizes.
            upsample_num_times: As for `run`.
            adjust_threshold: As for `run`.

        Returns:
            An iterator over the results of `run`, in the order of the images.
        """
        return self._run_many(images, upsample_num_times, adjust_threshold)


class simple_object_detector(_Detector):
    """A stand-in for dlib's class of this name. It is safe to share between threads, and to pickle."""

    def __init__(
        self,
        path: _Path | Sequence["simple_object_detector"] | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        detectors: Sequence["simple_object_detector"] | None = None,
    ) -> None:
        """Load a file from dlib's `train_simple_object_detector`, or pool the filters of several detectors.

        Args:
            path: The .svm file, or else the detectors.
            device: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
            threads: The number of CPU threads. By default all cores are used.
            detectors: Detectors of this class whose filters have one size. The first one's settings serve for all.

        Raises:
            RuntimeError: The file is missing, damaged or of the other class, or the detectors do not fit together.
        """
        source = detectors if path is None else path
        stored = _read(source) if isinstance(source, str | os.PathLike) else _pooled(source)
        if stored.upsampling is None:
            raise DlibError(f"{source} does not say how often to upsample: load it with fhog_object_detector")
        super().__init__(stored, device, threads)

    @property
    def upsampling_amount(self) -> int:
        """How often a call doubles the image, unless it is told otherwise. It can be set."""
        return self._upsampling(None)

    @upsampling_amount.setter
    def upsampling_amount(self, times: int) -> None:
        self.stored = replace(self.stored, upsampling=checked_upsampling(times))


def _read(path: _Path) -> Stored:
    try:
        return dlib_file.read(Path(path))
    except (OSError, ValueError) as error:
        raise DlibError(str(error)) from error


def _pooled(detectors: Any) -> Stored:
    if not (isinstance(detectors, Sequence) and all(isinstance(each, simple_object_detector) for each in detectors)):
        raise TypeError("give the path of a .svm file, or a list of gpuhog.dlib's simple_object_detector")
    parts = [each.stored for each in detectors]
    if len({part.filters.shape[1:] for part in parts}) != 1:
        raise DlibError("pooling needs at least one detector, and windows of one size: use run_multiple for others")
    filters, thresholds = np.vstack([part.filters for part in parts]), np.hstack([part.thresholds for part in parts])
    return replace(parts[0], filters=filters, thresholds=thresholds)


def from_stored(kind: type[Kind], stored: Stored, device: str, threads: int | None) -> Kind:
    """Make a detector from the contents of a file."""
    detector = kind.__new__(kind)
    _Detector.__init__(detector, stored, device, threads)
    return detector


def _unpickled(kind: type[_Detector], content: bytes, device: str, threads: int | None) -> _Detector:
    return from_stored(kind, dlib_file.parse(content), device, threads)
