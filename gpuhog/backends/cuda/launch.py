"""The one place where kernels are launched. CuPy checks neither the number nor the types of arguments, so this does."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.runtime import Function, Runtime

THREADS, WARP = sources.BLOCK_SIZES["THREADS"], 32
WARPS, WIDE_WARPS = THREADS // WARP, sources.BLOCK_SIZES["WIDE"] // WARP
"""In a thread block of each size."""

_FLOAT_GROUPS = {"Vote": 2, "Gradient": 4, "float4": 4}
"""Structs that Python sees as the last axis of an array of floats."""

_COMPILING = threading.Lock()
"""Threads often want one kernel at the same moment. All but the first then find it in the runtime's cache."""


class Launcher:
    """The kernels for one set of macros, each compiled when first used."""

    def __init__(self, runtime: Runtime, macros: Mapping[str, float | str]) -> None:
        self.runtime, self.macros = runtime, macros
        self._scalars = sources.SCALARS | {
            "Pixel": np.uint8 if macros.get("CHANNELS") == 1 else np.uint32,
            "Working": np.float32 if macros.get("PIXEL_BYTES") == 4 else np.float64,
        }
        self._functions: dict[str, Function] = {}

    def launch_tiles(self, commands: Commands, kernel: str, tiles: np.ndarray, **arguments: Any) -> None:
        """Run `tiles[i]` thread blocks for row i of the kernel's table. A `count` can leave out later rows."""
        if not len(tiles) or tiles.min() < 1:
            raise ValueError(f"{kernel}: every row needs a tile")
        first_tiles = np.concatenate([[0], np.cumsum(tiles, dtype=np.int64)])
        if arguments.get("count") is None:
            arguments["count"] = commands.table(np.array([len(tiles)], np.int32))
        arguments["first_tiles"] = commands.table(first_tiles.astype(np.int32))
        self.launch(commands, kernel, int(first_tiles[-1]), **arguments)

    def launch(self, commands: Commands, kernel: str, grid: int, /, **arguments: Any) -> None:
        """Run `grid` thread blocks."""
        file, block_size, parameters = sources.kernels()[kernel]
        if not 0 < grid < 2**31:
            raise ValueError(f"{kernel}: a grid holds at least one tile and fewer than 2**31, not {grid}")
        if set(arguments) != {parameter.name for parameter in parameters}:
            raise TypeError(f"{kernel} takes {[parameter.name for parameter in parameters]}, not {list(arguments)}")
        values = [self._checked(parameter, arguments[parameter.name]) for parameter in parameters]
        if kernel not in self._functions:
            with _COMPILING:
                self._functions[kernel] = self.runtime.compile(sources.specialised(file, self.macros), kernel)
        threads = self.macros.get(block_size, sources.BLOCK_SIZES[block_size])
        commands.call(_run, self._functions[kernel], (grid,), (threads,), *values)

    def element(self, c_type: str) -> tuple[np.dtype, int]:
        """The NumPy type of the items in a C++ type, and how many it has."""
        if c_type in _FLOAT_GROUPS:
            return np.dtype(np.float32), _FLOAT_GROUPS[c_type]
        return np.dtype(self._scalars[c_type]) if c_type in self._scalars else sources.struct(c_type), 1

    def _checked(self, parameter: sources.Parameter, value: Any) -> Any:
        dtype, count = self.element(parameter.type)
        if not parameter.is_pointer:
            if not isinstance(value, float | np.float32 if dtype.kind == "f" else int):
                raise TypeError(f"{parameter.name} must be a C {parameter.type}, not {value!r}")
            return dtype.type(value)  # raises if an integer does not fit
        on_device = isinstance(value, Buffer | self.runtime.array_type)
        if not on_device:
            raise TypeError(f"{parameter.name} must be on the device")
        if parameter.type == "char":  # bytes of any array, which the kernel reads by its strides
            return value
        if value.dtype != dtype or not (isinstance(value, Buffer) or value.flags.c_contiguous):
            raise TypeError(f"{parameter.name} must be a contiguous device array of {dtype}")
        aligned = isinstance(value, Buffer) or value.data.ptr % (4 * count) == 0
        if count > 1 and not (value.shape[-1] == count and aligned):
            raise TypeError(f"{parameter.name} must hold aligned groups of {count} floats")
        return value


def _run(function: Function, grid: tuple[int], block: tuple[int], *arguments: Any) -> None:
    function(grid, block, arguments)
