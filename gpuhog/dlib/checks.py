"""The arguments that dlib takes, and the types of error that it raises for others."""

import numbers
from typing import Any


class DlibError(RuntimeError, ValueError):
    """A bad image or file. Programs that were written for dlib expect a `RuntimeError`."""


def checked_image(image: Any) -> Any:
    if not (hasattr(image, "shape") and hasattr(image, "dtype")):
        raise TypeError(f"the image must be an array, not a {type(image).__name__}: read it, or use numpy.asarray")
    shape = tuple(image.shape)
    if not (len(shape) >= 2 and shape[2:] in ((), (1,), (3,)) and _is_bytes(image.dtype)):
        raise DlibError(
            f"the image must be 8-bit grey or RGB, not {image.dtype} shaped {shape}: convert it, or use "
            "gpuhog.Detector, which takes any image"
        )
    return image


def checked_upsampling(times: Any) -> int:
    if not isinstance(times, numbers.Integral) or int(times) < 0:
        raise TypeError(f"the number of upsamplings must be a whole number of at least 0, not {times!r}")
    return int(times)


def _is_bytes(dtype: Any) -> bool:
    """NumPy's types know their name, and PyTorch's say it only in print, which is slower."""
    return getattr(dtype, "char", None) == "B" or str(dtype) == "torch.uint8"
