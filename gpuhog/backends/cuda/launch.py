"""The one place where kernels are launched. CuPy checks neither the number nor the types of arguments, so this does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.runtime import Function, Runtime

THREADS = 128

_SCALARS = {
    "unsigned char": np.uint8,
    "int": np.int32,
    "long long": np.int64,
    "float": np.float32,
    "double": np.float64,
}
_FLOAT_GROUPS = {"Vote": 2, "Gradient": 4, "float4": 4}


class Launcher:
    """The kernels for one set of macros, each compiled when first used."""

    def __init__(self, runtime: Runtime, macros: Mapping[str, int]) -> None:
        self.runtime, self.macros = runtime, macros
        self._scalars = _SCALARS | {
            "Pixel": np.uint8 if macros["CHANNELS"] == 1 else np.uint32,
            "Working": np.float32 if macros.get("PIXEL_BYTES") == 4 else np.float64,
        }
        self._functions: dict[str, Function] = {}

    def launch(self, kernel: str, tiles: np.ndarray, **arguments: Any) -> None:
        """Run `tiles[i]` thread blocks for row i of the kernel's table."""
        file, parameters = sources.kernels()[kernel]
        ends = np.cumsum(tiles, dtype=np.int64)
        if not len(ends) or tiles.min() < 1 or ends[-1] >= 2**31:
            raise ValueError(f"{kernel}: every row needs a tile, and a grid holds fewer than 2**31")
        arguments |= {"first_tiles": self.runtime.upload((ends - tiles).astype(np.int32)), "count": len(tiles)}
        if set(arguments) != {parameter.name for parameter in parameters}:
            raise TypeError(f"{kernel} takes {[parameter.name for parameter in parameters]}, not {list(arguments)}")
        values = [self._checked(parameter, arguments[parameter.name], len(tiles)) for parameter in parameters]
        if kernel not in self._functions:
            self._functions[kernel] = self.runtime.compile(sources.specialised(file, self.macros), kernel)
        self._functions[kernel]((int(ends[-1]),), (THREADS,), tuple(values))

    def element(self, c_type: str) -> tuple[type, int]:
        """The NumPy type of the numbers in a C++ type, and how many it has."""
        if c_type in _FLOAT_GROUPS:
            return np.float32, _FLOAT_GROUPS[c_type]
        if c_type in self._scalars:
            return self._scalars[c_type], 1
        return np.int64, len(sources.fields(c_type))

    def _checked(self, parameter: sources.Parameter, value: Any, rows: int) -> Any:
        dtype, count = self.element(parameter.type)
        if not parameter.is_pointer:
            if not isinstance(value, float | np.float32 if dtype is np.float32 else int):
                raise TypeError(f"{parameter.name} must be a C {parameter.type}, not {value!r}")
            return dtype(value)  # raises if an integer does not fit
        on_device = isinstance(value, self.runtime.array_type)
        if not on_device or value.dtype != dtype or not value.flags.c_contiguous:
            raise TypeError(f"{parameter.name} must be a contiguous device array of {np.dtype(dtype)}")
        if parameter.type in _FLOAT_GROUPS:
            if value.shape[-1] != count or value.data.ptr % (4 * count):
                raise TypeError(f"{parameter.name} must hold aligned groups of {count} floats")
        elif count > 1 and value.shape != (rows, count):
            raise TypeError(f"{parameter.name} must be a table of {rows} rows and {count} fields, not {value.shape}")
        return value
