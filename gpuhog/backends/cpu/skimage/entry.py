"""The kernels that Python calls, each compiled for a type of pixel when that first comes."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types

from gpuhog.backends.common.reals import working_type
from gpuhog.backends.cpu.caching import compile_kernel, unchecked
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.skimage import blocks, cells, resample, votes
from gpuhog.geometry import SCAN
from gpuhog.geometry.skimage import Spans

_INT = types.intp
_SPANS = types.NamedTuple([array_type(np.int32, dimensions, readonly=False) for dimensions in (1, 2, 2)], Spans)
_LAYOUT = types.NamedTuple([types.UniTuple(_INT, 2), types.UniTuple(_INT, 4), _SPANS[0], _SPANS[0], _INT], cells.Layout)

if sys.platform == "win32":
    # The last bit of `hypot` decides ties between channels. LLVM would take msvcrt.dll's, which is not NumPy's.
    for _name in ("_hypot", "_hypotf"):
        binding.add_symbol(_name, ctypes.cast(ctypes.cdll.ucrtbase[_name], ctypes.c_void_p).value)


def _output(dtype: Any, dimensions: int) -> Any:
    return array_type(dtype, dimensions, readonly=False)


@cache
def resample_kernel(dtype: np.dtype) -> Callable[..., None]:
    inputs = array_type(dtype, 3), array_type(np.int32, 1), array_type(SCAN, 1)
    return compile_kernel(resample.resample, (*inputs, _output(working_type(dtype), 4)))


@cache
def cells_kernel(dtype: np.dtype) -> Callable[..., int]:
    outputs = _output(np.float32, 4), _output(votes.UNDECIDED, 1)
    return unchecked(compile_kernel(cells.fill_cells, (array_type(dtype, 4), _LAYOUT, *outputs)))


@cache
def decided_kernel() -> Callable[..., None]:
    pixels = array_type(votes.UNDECIDED, 1), array_type(np.intp, 1)
    return compile_kernel(cells.add_decided, (*pixels, _LAYOUT, _output(np.float32, 4)))


@cache
def describe_kernel() -> Callable[..., None]:
    inputs = array_type(np.float32, 4), _SPANS, _SPANS, _INT, _INT
    return unchecked(compile_kernel(blocks.describe, (*inputs, array_type(np.int64, 1), _output(np.float32, 1))))


@cache
def score_kernel() -> Callable[..., None]:
    inputs = array_type(np.float32, 4), _SPANS, _SPANS, _INT, _INT
    return compile_kernel(blocks.score, (*inputs, array_type(np.float32, 3), _output(np.float32, 3)))
