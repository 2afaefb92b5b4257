"""Where arrays live while a back end works on them, and how much work keeps it busy."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpuhog.backends.arrays import Array, host_array

if TYPE_CHECKING:
    from gpuhog.backends.cuda.runtime import Runtime

_NO_CONTEXT = nullcontext()


class Device(Protocol):
    @property
    def runtime(self) -> "Runtime | None":
        """Its GPU, for other libraries that work there. Main memory has none."""

    @property
    def threads(self) -> int:
        """How many of the host's threads share one call."""

    @property
    def batch_pixels(self) -> int:
        """How many pixels of input keep it busy."""

    @property
    def batch_images(self) -> int:
        """How many small images do."""

    @property
    def concurrency(self) -> int:
        """How many threads must feed it at least."""

    def serving(self, array: Any) -> AbstractContextManager[Any]:
        """The context for work on a caller's array or None: this GPU is current, with the array's stream."""

    def mark(self, array: Array) -> Hashable | None:
        """Inside `serving`, the end of the work that fills an array, for any thread. None if it is in main memory."""

    def follow(self, mark: Hashable | None) -> None:
        """Inside `serving`, let later work start only after that of a `mark`."""

    def adopt(self, array: Any) -> Array:
        """Inside `serving`, a caller's array as one that the back end reads, sharing its memory."""

    def to_host(self, array: Array) -> np.ndarray:
        """An array that the back end gave, in main memory."""

    def to_device(self, array: Array) -> Array:
        """The array where the back end computes, for one that is read several times."""

    def spare_bytes(self) -> int:
        """How much may be kept on it from call to call. Main memory needs no second copy of anything, so it has 0."""

    def empty_image(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Main memory for an image to be searched, from which it reaches the device with no further copy."""

    def copy(self, image: Array) -> Array:
        """Inside `serving`, a copy that can wait for its batch. One in main memory is an `empty_image`."""


@dataclass(frozen=True)
class Host:
    """Main memory and the processor's cores."""

    threads: int = 1

    batch_pixels = 1 << 18  # about 10 ms of searching, against 0.1 ms to hand a batch to a thread
    batch_images = concurrency = 1
    runtime = None

    def serving(self, array: Any) -> AbstractContextManager[Any]:
        return _NO_CONTEXT

    def mark(self, array: np.ndarray) -> None:
        return None

    def follow(self, mark: Hashable | None) -> None:
        pass

    def adopt(self, array: Any) -> np.ndarray:
        return host_array(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def spare_bytes(self) -> int:
        return 0

    def empty_image(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype)

    def copy(self, image: np.ndarray) -> np.ndarray:
        return image.copy()


HOST = Host()
