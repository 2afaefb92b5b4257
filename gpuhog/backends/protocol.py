"""What a back end does, and the data that it takes and gives."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuhog.geometry import Plan, Size

Array = Any
"""A NumPy array or, for a GPU back end, also an array on its device."""


@dataclass(frozen=True, eq=False)
class Templates:
    """Linear models of one descriptor: template t gives a window the score `weights[t] @ descriptor + biases[t]`."""

    weights: NDArray[np.float32]
    biases: NDArray[np.float32]

    @classmethod
    def checked(cls, weights: Any, biases: Any, length: int) -> "Templates":
        """A private, read-only copy of one model or several, for descriptors of `length` values."""
        count = len(weights) if np.ndim(weights) == 2 and np.shape(weights)[1] == length else 1
        if not count or np.size(weights) != count * length or np.size(biases) not in (1, count):
            raise ValueError(
                f"the descriptor needs {length} weights and one bias for each template, not {np.size(weights)} and "
                f"{np.size(biases)}: use the window, cells and bins that the model was trained with"
            )
        with np.errstate(over="ignore"):
            arrays = (
                np.array(weights, np.float32, order="C").reshape(count, length),
                np.resize(np.float32(biases), count),
            )
        for array in arrays:
            if not np.isfinite(array).all():
                raise ValueError("the model's weights hold NaN or infinity: train it again")
            array.flags.writeable = False
        return cls(*arrays)

    def __len__(self) -> int:
        return len(self.biases)


class Job(NamedTuple):
    """An image shaped (height, width, channels), and its plan.

    Dalal-Triggs takes uint8 with 1 or 3 channels. Skimage takes uint8, uint16, float32 or float64 with any number.
    """

    image: Array
    plan: Plan

    def area(self) -> int:
        return self.image.shape[0] * self.image.shape[1]


class Hits(NamedTuple):
    """The scores of one plan that reached a threshold, ordered by the window's number and then the template's."""

    windows: NDArray[np.int64]
    templates: NDArray[np.int64]
    scores: NDArray[np.float32]

    @classmethod
    def above(cls, threshold: float, scores: NDArray[np.float32], first_window: int) -> "Hits":
        """From `scores[window, template]`."""
        windows, templates = np.divmod(np.flatnonzero(scores >= float32_ceiling(threshold)), scores.shape[1])
        return cls(windows + first_window, templates, scores[windows, templates])

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> "Hits":
        none = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, index: Any) -> "Hits":
        return Hits(self.windows[index], self.templates[index], self.scores[index])


def float32_ceiling(threshold: float) -> np.float32:
    """The float32 that lets through the same float32 scores as `threshold` does."""
    nearest = np.float32(min(max(threshold, -3e38), 3e38))
    return nearest if float(nearest) >= threshold else np.nextafter(nearest, np.float32(np.inf))


class Backend(Protocol):
    """The arithmetic. Callers have checked the values, and results do not depend on how work is batched."""

    @property
    def name(self) -> str:
        """The device, for people: "cpu (2 threads)"."""

    @property
    def batch_pixels(self) -> int:
        """How many pixels of input keep this back end busy."""

    @property
    def batch_images(self) -> int:
        """How many small images do."""

    @property
    def concurrency(self) -> int:
        """How many threads must feed it at least."""

    def shared_by(self, workers: int) -> "Backend":
        """The back end for each of so many threads that share this one's processors."""

    def serving(self, array: Any) -> AbstractContextManager[Any]:
        """The context for work on a caller's array: its GPU and its stream."""

    def adopt(self, array: Any) -> Array:
        """A caller's array as one that this back end reads, sharing its memory."""

    def extremes(self, images: Array) -> tuple[float, float]:
        """The least and the greatest of some float32 or float64 values; NaN if it has one."""

    def resize_as_opencv(self, grey: np.ndarray, size: Size) -> np.ndarray:
        """(height, width) bytes in main memory, as `cv2.resize` stretches them."""

    def to_host(self, array: Array) -> np.ndarray:
        """An array that this back end gave, in main memory."""

    def snapshot(self, image: Array) -> Array:
        """A copy that waits for its batch where it is, safe from a caller who reuses the buffer."""

    def to_device(self, array: Array) -> Array:
        """The array where this back end computes, for one that is read several times."""

    def upload_aside(self, image: Array) -> Array:
        """`to_device`, without waiting for other threads' kernels. Keep it until its results are in main memory."""

    def describe(self, images: Array, plan: Plan) -> Array:
        """(image, height, width, channels) to (image, window, value) float32, where the images live."""

    def detect(self, jobs: Sequence[Job], templates: Templates, threshold: float) -> list[Hits]:
        """Each job's windows that score `threshold` or more. The plans share one lattice and channel order."""
