"""`HOGDescriptor`, with the names, defaults and results of OpenCV 4's."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.backends import Job, Templates, check_device, choose, fetched
from gpuhog.backends.common.votes import pixel_votes
from gpuhog.backends.protocol import NO_HITS
from gpuhog.caches import cached_per_owner
from gpuhog.errors import MissingDependencyError, real_number, whole_pair
from gpuhog.geometry import MAX_LEVELS, Plan, Size, inside, level_size, plan_positions, plan_pyramid, window_grid
from gpuhog.io.models import opencv_file
from gpuhog.io.models.opencv_file import PARAMETER_NAMES, Parameters
from gpuhog.opencv import svm
from gpuhog.opencv.grouping import group_by_mean_shift, group_similar

Found = tuple[np.ndarray, np.ndarray] | tuple[tuple[()], tuple[()]]
"""OpenCV gives two empty tuples where there is nothing."""


def _parameter(name: str, meaning: str) -> Any:
    return property(lambda self: getattr(self._parameters, name), doc=meaning)


class HOGDescriptor:
    """A stand-in for `cv2.HOGDescriptor`, with the names, defaults and results of OpenCV 4.

    As in OpenCV, sizes are (width, height), points are (x, y) and images are uint8 grey or BGR. Gamma correction is on
    if there are no arguments, and off by default once sizes are given. Each parameter can be read as an attribute of
    the same name.

    Args:
        *args: Nothing, or the name of a file to load, or `winSize, blockSize, blockStride, cellSize, nbins`. Those five
            may be followed by `derivAperture, winSigma, histogramNormType, L2HysThreshold, gammaCorrection, nlevels,
            signedGradient`.
        device: The back end: "auto", "numpy", "cpu", "cuda", "cuda:N" or "numba-cuda".
        threads: The number of CPU threads. By default all cores are used.
        **kwargs: The same parameters by name.

    Raises:
        ValueError: Only some of the first five parameters are given, or they do not fit together.

    Example:
        >>> import cv2
        >>> from gpuhog.opencv import HOGDescriptor
        >>> hog = HOGDescriptor()
        >>> hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
        >>> boxes, weights = hog.detectMultiScale(cv2.imread("photo.jpg"), winStride=(8, 8))
        >>> boxes.shape
        (1, 4)
    """

    L2Hys = 0
    DEFAULT_NLEVELS = 64

    winSize = _parameter("winSize", "The window's (width, height).")
    blockSize = _parameter("blockSize", "A block's (width, height) in pixels.")
    blockStride = _parameter("blockStride", "The (x, y) step between the blocks of a window.")
    cellSize = _parameter("cellSize", "A cell's (width, height).")
    nbins = _parameter("nbins", "The number of orientation bins.")
    derivAperture = _parameter("derivAperture", "It is stored, but has no effect, as in OpenCV.")
    winSigma = _parameter("winSigma", "The width of a block's Gaussian weight, or -1 for the default.")
    histogramNormType = _parameter("histogramNormType", "It is stored, but the norm is always L2-Hys.")
    L2HysThreshold = _parameter("L2HysThreshold", "The value at which normalisation caps the features.")
    gammaCorrection = _parameter("gammaCorrection", "Whether each pixel's square root is taken first.")
    nlevels = _parameter("nlevels", "The most pyramid levels that `detectMultiScale` searches.")
    signedGradient = _parameter("signedGradient", "Whether the bins span 360 degrees instead of 180.")

    def __init__(self, *args: Any, device: str = "auto", threads: int | None = None, **kwargs: Any) -> None:
        check_device(device, threads)
        self.device, self.threads = device, threads
        values = [*args, *kwargs.values()]
        if not values:
            self._parameters = Parameters(gammaCorrection=True)
        elif len(values) == 1 and isinstance(values[0], str | os.PathLike):
            self.load(values[0])
        else:
            named = {name.removeprefix("_"): value for name, value in kwargs.items()}
            if missing := [name for name in PARAMETER_NAMES[len(args) : 5] if name not in named]:
                raise ValueError(f"give all of {', '.join(PARAMETER_NAMES[:5])}, or none: {missing[0]} is missing")
            self._parameters = Parameters(*args, **named)

    @property
    def svmDetector(self) -> np.ndarray | tuple[()]:
        """A copy of the weights that `setSVMDetector` installed, or an empty tuple."""
        return self._parameters.svm_detector.copy() if len(self._parameters.svm_detector) else ()

    @staticmethod
    def getDefaultPeopleDetector() -> np.ndarray:
        """Fetch the people detector for a 64x128 window from an installed OpenCV.

        Returns:
            3,780 weights and a bias, for `setSVMDetector`.

        Raises:
            MissingDependencyError: No installed OpenCV has them. OpenCV 5 has them only in its contrib wheel.
        """
        return _opencv_weights("getDefaultPeopleDetector")

    @staticmethod
    def getDaimlerPeopleDetector() -> np.ndarray:
        """Fetch the people detector for a 48x96 window from an installed OpenCV.

        Returns:
            1,980 weights and a bias, for `setSVMDetector`.

        Raises:
            MissingDependencyError: No installed OpenCV has them. OpenCV 5 has them only in its contrib wheel.
        """
        return _opencv_weights("getDaimlerPeopleDetector")

    def getDescriptorSize(self) -> int:
        """Return the number of values in one window's descriptor."""
        return self._parameters.descriptor().length

    def getWinSigma(self) -> float | None:
        """Return the width in pixels of the Gaussian weight over a block."""
        return self._parameters.descriptor().sigma

    def checkDetectorSize(self) -> bool:
        """Return True, since a detector of the wrong size is never installed."""
        return True

    def setSVMDetector(self, svmdetector: Any) -> None:
        """Install a linear model, for `detect` and `detectMultiScale`.

        Args:
            svmdetector: The weights in the descriptor's order, perhaps followed by a bias that is added to each score.
                Or a trained linear `cv2.ml.SVM`.

        Raises:
            ValueError: The number of weights does not fit the descriptor, or the SVM is not linear.
        """
        if hasattr(svmdetector, "getSupportVectors"):
            svmdetector = svm.weights_and_bias(svmdetector)
        with np.errstate(over="ignore"):
            weights = np.array(fetched(svmdetector), np.float32).ravel()
        self._parameters = replace(self._parameters, svm_detector=weights)

    def save(self, filename: str | os.PathLike[str], objname: str = "") -> None:
        """Write the parameters and any weights, in a file that OpenCV can load too.

        Args:
            filename: The file to write. Its name ends in .xml, .yml or .json.
            objname: The name of the descriptor's node in the file. By default it comes from the file's name.
        """
        opencv_file.write(Path(filename), self._parameters, objname)

    def load(self, filename: str | os.PathLike[str], objname: str = "") -> bool:
        """Replace the parameters and the weights with those of a file.

        Args:
            filename: A file from `save`, or from OpenCV's method of that name.
            objname: The name of the descriptor's node in the file. By default the first is taken.

        Returns:
            True.

        Raises:
            ValueError: The file is damaged, or holds no HOG descriptor.
        """
        self._parameters = opencv_file.read(Path(filename), objname)
        return True

    def compute(self, img: Any, winStride: Any = None, padding: Any = None, locations: Any = None) -> np.ndarray:
        """Compute the descriptors of an image's windows.

        Args:
            img: A uint8 grey or BGR image.
            winStride: The (x, y) step between windows. By default it is one cell.
            padding: The (x, y) number of mirrored pixels to add on each side.
            locations: The (x, y) top left corners of the wanted windows. By default all windows are described. One that
                lies outside the padded image gets zeros, as in OpenCV.

        Returns:
            One flat float32 array, with `getDescriptorSize()` values for each window.

        Raises:
            ValueError: The image is not uint8 grey or BGR, or is smaller than the window.
        """
        image = _image(img)
        plan, usable = self._plan(image, winStride, padding, locations)
        if usable is None and not plan.window_count:  # this raises, and names the sizes
            steps = _steps(self._parameters, _stride(winStride) or self.cellSize, _padding(padding))
            window_grid(self._parameters.descriptor(), image.shape[:2], *steps)
        features = choose(self.device, self.threads, None, plan.pixels).describe(image[None], plan)
        if usable is None or usable.all():
            return features.ravel()
        with_gaps = np.zeros((len(usable), features.shape[2]), np.float32)
        with_gaps[usable] = features[0]
        return with_gaps.ravel()

    def computeGradient(
        self, img: Any, grad: Any = None, angleOfs: Any = None, paddingTL: Any = None, paddingBR: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute how each pixel's gradient is shared between its two nearest orientation bins.

        Args:
            img: A uint8 grey or BGR image.
            grad: Accepted as in OpenCV, but not written to.
            angleOfs: Accepted as in OpenCV, but not written to.
            paddingTL: The (x, y) number of mirrored pixels to add at the left and the top.
            paddingBR: The same at the right and the bottom.

        Returns:
            The two shares of the magnitude as float32, and the numbers of the two bins. Both arrays are shaped (height,
            width, 2), for the padded image.

        Raises:
            ValueError: The image is not uint8 grey or BGR.
        """
        shares, bins = pixel_votes(_image(img), self._parameters.descriptor(), _padding(paddingTL), _padding(paddingBR))
        return shares.astype(np.float32), bins.astype(np.min_scalar_type(self.nbins - 1))

    def detect(
        self, img: Any, hitThreshold: float = 0, winStride: Any = None, padding: Any = None, searchLocations: Any = None
    ) -> Found:
        """Score the windows of an image at its own scale, without grouping them.

        Args:
            img: A uint8 grey or BGR image.
            hitThreshold: The lowest score to report.
            winStride: The (x, y) step between windows. By default it is one cell.
            padding: The (x, y) number of mirrored pixels to add on each side.
            searchLocations: The (x, y) top left corners of the windows to score. By default all are scored.

        Returns:
            The hits' (x, y) corners as int32 shaped (N, 2), and their scores shaped (N,). If there are none, it returns
            two empty tuples, as OpenCV does.

        Raises:
            ValueError: The image is not uint8 grey or BGR.
        """
        image = _image(img)
        _, corners, scores = self._hits(image, self._plan(image, winStride, padding, searchLocations)[0], hitThreshold)
        return _found(corners, scores)

    def detectMultiScale(
        self,
        img: Any,
        hitThreshold: float = 0,
        winStride: Any = None,
        padding: Any = None,
        scale: float = 1.05,
        groupThreshold: float = 2.0,
        useMeanshiftGrouping: bool = False,
    ) -> Found:
        """Search an image pyramid, and group the hits into boxes.

        Args:
            img: A uint8 grey or BGR image.
            hitThreshold: The lowest score of a window that counts as a hit.
            winStride: The (x, y) step between windows. By default it is the block stride.
            padding: The (x, y) number of mirrored pixels to add on each side of every level.
            scale: The ratio between the sizes of neighbouring levels.
            groupThreshold: A box is kept if more than this many similar hits support it. 0 gives every hit, ungrouped.
            useMeanshiftGrouping: Group by mean shift instead. `groupThreshold` then applies to a group's weight.

        Returns:
            The (x, y, width, height) boxes as int32 shaped (N, 4), and their weights shaped (N,). If there are none, it
            returns two empty tuples, as OpenCV does.

        Raises:
            ValueError: The image is not uint8 grey or BGR, or an argument is out of its range.
        """
        image, group_threshold = _image(img), real_number("groupThreshold", groupThreshold, above=-math.inf)
        size, scales = image.shape[:2], _scales(self._parameters, image.shape[:2], real_number("scale", scale))
        stride, pad = _steps(self._parameters, _stride(winStride) or self.blockStride, _padding(padding))
        plan = plan_pyramid(self._parameters.descriptor(), size, stride, pad, scales, bgr=True)
        levels, corners, scores = self._hits(image, plan, hitThreshold)
        if not len(scores):
            return (), ()
        hit_scales = np.array(scales)[levels]
        windows = np.empty((len(corners), 4))
        windows[:, :2], windows[:, 2:] = corners, self.winSize
        boxes = np.rint(windows * hit_scales[:, None]).astype(np.int64)
        if useMeanshiftGrouping:
            boxes, scores = group_by_mean_shift(boxes, scores, hit_scales, self.winSize, group_threshold)
        else:
            boxes, scores = group_similar(boxes, scores, int(group_threshold))
        low, high = np.maximum(boxes[:, :2], 0), np.minimum(boxes[:, :2] + boxes[:, 2:], size[::-1])
        visible = (high > low).all(axis=1)
        return _found(np.concatenate([low, high - low], axis=1)[visible], scores[visible])

    def _plan(self, image: np.ndarray, win_stride: Any, padding: Any, locations: Any) -> tuple[Plan, np.ndarray | None]:
        """One level's plan and, if locations are given, which of them it holds."""
        parameters, size = self._parameters, image.shape[:2]
        wanted = _stride(win_stride) or parameters.cellSize, _padding(padding)
        if locations is None or not len(locations):
            return _plan_of_all_windows(parameters, size, wanted), None
        descriptor, (_, pad) = parameters.descriptor(), _steps(parameters, *wanted)
        points = fetched(locations)
        if points.dtype.kind not in "iu" or points.shape[-1] != 2:
            raise ValueError("locations must be (x, y) pairs of whole numbers")
        corners = points.reshape(-1, 2)[:, ::-1].astype(np.int64)
        usable = inside(descriptor, size, corners, pad)
        return plan_positions(descriptor, size, corners[usable], pad, bgr=True), usable

    def _hits(self, image: np.ndarray, plan: Plan, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Levels, (x, y) corners and scores."""
        threshold, job = real_number("hitThreshold", threshold), Job(image, plan)
        hits = NO_HITS
        if len(self._parameters.svm_detector):
            backend = choose(self.device, self.threads, pixels=plan.pixels)
            [hits] = backend.scan([job], _template(self._parameters), threshold)
        if not len(hits.scores):
            return np.empty(0, int), np.empty((0, 2), int), np.empty(0)
        levels, corners = plan.locate(hits.windows)
        return levels, corners[:, ::-1], hits.scores.astype(np.float64)


@cached_per_owner(maxsize=64)
def _plan_of_all_windows(parameters: Parameters, size: Size, wanted: tuple[Size, Size]) -> Plan:
    return plan_pyramid(parameters.descriptor(), size, *_steps(parameters, *wanted), bgr=True)


def _steps(parameters: Parameters, win_stride: Size, padding: Size) -> tuple[Size, Size]:
    """The stride and the padding that OpenCV would use, as (y, x). They come from `_stride` and `_padding`."""
    stride = win_stride[::-1]
    pitches = map(math.gcd, stride, parameters.blockStride[::-1])
    # OpenCV rounds up with a bit mask, also where the pitch is no power of two. Its features depend on that.
    y, x = ((side + pitch - 1) & -pitch for side, pitch in zip(padding, pitches, strict=True))
    return stride, (y, x)


@cached_per_owner(maxsize=64)
def _scales(parameters: Parameters, size: Size, step: float) -> tuple[float, ...]:
    scales, (width, height) = [1.0], parameters.winSize
    while step > 1 and len(scales) < parameters.nlevels:
        level = level_size(size, scales[-1] * step)
        if level[0] < height or level[1] < width:
            break
        if len(scales) == MAX_LEVELS:
            raise ValueError(f"scale {step} makes more than the limit of {MAX_LEVELS} levels: use a larger one")
        scales.append(scales[-1] * step)
    return tuple(scales)


@cached_per_owner(maxsize=1)
def _template(parameters: Parameters) -> Templates:
    """The same object for every call, so that a back end arranges or uploads it only once."""
    return Templates.checked(*parameters.weights_and_bias(), parameters.descriptor().length)


def _image(img: Any) -> np.ndarray:
    if img is None:
        raise ValueError("the image is None, which cv2.imread gives for a file that it cannot read")
    image = fetched(img)
    if image.dtype.char != "B" or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise ValueError(
            f"the image must be uint8, grey or BGR, and not empty; this is {image.dtype} shaped {image.shape}. "
            "Convert it, or use gpuhog.HOG or gpuhog.Detector, which take other types"
        )
    return image if image.ndim == 3 else image[:, :, None]


def _stride(win_stride: Any) -> Size | None:
    """As (x, y). None for the default, which (0, 0) asks for too."""
    try:
        return None if win_stride is None else whole_pair("winStride", win_stride)
    except ValueError:
        if np.array_equal(win_stride, (0, 0)):
            return None
        raise


def _padding(padding: Any) -> Size:
    """(x, y) as (y, x). A negative padding is none."""
    if padding is None:
        return 0, 0
    x, y = whole_pair("padding", padding, minimum=-(2**31))
    return max(y, 0), max(x, 0)


def _found(places: np.ndarray, scores: np.ndarray) -> Found:
    return (places.astype(np.int32, order="C"), scores) if len(scores) else ((), ())


def _opencv_weights(method: str) -> np.ndarray:
    try:
        import cv2

        return getattr(cv2.HOGDescriptor, method)()
    except (ImportError, AttributeError) as error:
        raise MissingDependencyError(
            f"{method}() gives OpenCV's trained weights, which gpuhog does not copy, and no installed OpenCV has them. "
            "OpenCV 5 has them only in its contrib wheel, which replaces the main one: run "
            "`pip uninstall opencv-python` and then `pip install opencv-contrib-python`, adding -headless to both "
            'names if you use that kind. Or use gpuhog\'s own model, gpuhog.Detector.load("pedestrian")'
        ) from error
