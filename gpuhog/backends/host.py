"""What the back ends that compute in main memory have in common."""

from typing import Any

import numpy as np

from gpuhog.errors import DeviceError

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that holds an array, or None for anything else."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    kind, number = array.__dlpack_device__()
    return int(number) if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


class HostBackend:
    def adopt(self, array: Any) -> np.ndarray:
        if (gpu := gpu_of(array)) is not None:
            raise DeviceError(f'the image is on a GPU: use device="cuda:{gpu}", or copy it to main memory first')
        return np.asarray(array)

    def extremes(self, images: np.ndarray) -> tuple[float, float]:
        return float(images.min()), float(images.max())

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def snapshot(self, image: np.ndarray) -> np.ndarray:
        return image.copy()
