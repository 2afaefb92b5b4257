"""Callers' arrays, wherever they live, for the steps that run in main memory."""

from typing import Any

import numpy as np

from gpuhog.backends.arrays import gpu_of, host_array
from gpuhog.backends.choice import choose


def fetched(array: Any) -> np.ndarray:
    """An array on a GPU is downloaded, after the work on the caller's stream. Any other shares its memory."""
    if gpu_of(array) is None:
        return host_array(array)
    device = choose("cuda", None, array).device
    with device.serving(array):
        return device.to_host(device.adopt(array))
