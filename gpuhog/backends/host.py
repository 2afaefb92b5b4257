"""What the back ends that compute in main memory have in common."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuhog.backends import opencv_resize
from gpuhog.backends.arrays import host_array
from gpuhog.errors import Size


class HostBackend:
    batch_pixels = 1 << 18
    batch_images = concurrency = 1

    def shared_by(self, workers: int) -> Any:
        return self

    def resize_as_opencv(self, grey: np.ndarray, size: Size) -> np.ndarray:
        return opencv_resize.resize(grey, size)

    def serving(self, array: Any) -> AbstractContextManager[Any]:
        return nullcontext()

    def adopt(self, array: Any) -> np.ndarray:
        return host_array(array)

    def extremes(self, images: np.ndarray) -> tuple[float, float]:
        return float(images.min()), float(images.max())

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def snapshot(self, image: np.ndarray) -> np.ndarray:
        return image.copy()

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def upload_aside(self, image: np.ndarray) -> np.ndarray:
        return image
