"""Callers' arrays: where they live, and what PyTorch's need. Nothing here imports PyTorch or CuPy."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gpuhog.errors import DeviceError

Array = Any
"""A NumPy array or, for a GPU back end, also an array on its device."""

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that holds an array, or None for anything else."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    kind, number = array.__dlpack_device__()
    return int(number) if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None


def is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def shareable(array: Any) -> Any:
    """The array in a form that NumPy or CuPy can take over."""
    if not is_tensor(array):
        return array
    if array.requires_grad:
        raise ValueError("the tensor requires gradients, and gpuhog cannot pass them on: give it `tensor.detach()`")
    return array.float() if array.dtype == sys.modules["torch"].bfloat16 else array


def host_array(array: Any) -> np.ndarray:
    """A caller's array in main memory as NumPy's, sharing its memory."""
    if type(array) is np.ndarray:
        return array
    if (gpu := gpu_of(array)) is not None:
        raise DeviceError(f'the image is on a GPU: use device="cuda:{gpu}", or copy it to main memory first')
    return np.asarray(shareable(array))


def outside_graphs(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes `torch.compile` run a call as it is. It would otherwise trace our NumPy code as if it were PyTorch's."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if "torch._dynamo" in sys.modules:  # `torch.compile` imports this
            return sys.modules["torch"].compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return call


def like(source: Any, result: Any) -> Any:
    """A result as a tensor, sharing its memory, if its source was one."""
    return sys.modules["torch"].from_dlpack(result) if is_tensor(source) else result


def to_numpy(array: Any) -> np.ndarray:
    """cuML answers in the type that it was fitted on: NumPy, CuPy or cuDF. A sparsified model's weights are SciPy's."""
    for method in ("to_numpy", "toarray", "get"):
        if hasattr(array, method):
            return getattr(array, method)()
    return np.asarray(array)
