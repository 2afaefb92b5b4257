"""The errors that gpuhog raises beside `ValueError`, and the checks that every layer makes on numbers."""

import importlib
import math
import numbers
from typing import Any

import numpy as np

Size = tuple[int, int]
"""(height, width), or (y, x)."""

_FOR_CUDA_12 = {"cu13": "cu12", "gpu-jpeg": "gpu-jpeg-cu12", "gpu-video": "gpu-video-cu12"}


class DeviceError(RuntimeError):
    """A device that was asked for cannot be used. The message gives the cause and the remedy."""


class DeviceMemoryError(DeviceError):
    """A GPU has no room even for the smallest piece of a job."""


class MissingDependencyError(ImportError):
    """An optional package is needed. The message gives the command that installs it."""


def install_command(extra: str) -> str:
    """How to add an optional part of gpuhog, in the form that suits the installed CuPy."""
    if extra in _FOR_CUDA_12:
        from importlib.metadata import distributions  # slow to import

        extra = _FOR_CUDA_12[extra] if any(distributions(name="cupy-cuda12x")) else extra
    return f'run `pip install ".[{extra}]"` in the gpuhog checkout'


def optional(module: str, extra: str) -> Any:
    """Import a module that one of the extras brings."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"this needs {module.split('.')[0]} ({error}): {install_command(extra)}"
        ) from error


def plain_numbers(value: Any) -> Any:
    """CuPy's and PyTorch's arrays as Python's numbers and lists, also inside a pair."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return [plain_numbers(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, np.ndarray | np.generic) else value


def _scalar(value: Any) -> Any:
    """In CuPy and PyTorch, even `max()` gives an array."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if type(value) is int and value >= minimum:  # the checks below take longer than describing a small image
        return value
    value = _scalar(value)
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def whole_pair(name: str, value: Any, minimum: int = 1) -> Size:
    """Two whole numbers; a single one stands for both."""
    first, second = value if type(value) is tuple and len(value) == 2 else (value, value)
    if type(first) is type(second) is int and first >= minimum and second >= minimum:
        return first, second
    given = plain_numbers(value)
    pair = list(given) if isinstance(given, tuple | list | np.ndarray) and np.ndim(given) == 1 else [given, given]
    try:
        first, second = (whole_number(name, side, minimum) for side in pair)
    except ValueError:
        raise ValueError(f"{name} must be one or two whole numbers of at least {minimum}, not {value!r}") from None
    return first, second


def real_number(name: str, value: Any, above: float | None = None) -> float:
    """Any number but NaN or, given `above`, a finite number greater than that."""
    value = _scalar(value)
    if not isinstance(value, numbers.Real) or math.isnan(value):
        raise ValueError(f"{name} must be a number, not {value!r}")
    if above is not None and not above < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number greater than {above:g}, not {value!r}")
    return float(value)
