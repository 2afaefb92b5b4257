"""The kernels that Python calls, each compiled for a type of pixel when that first comes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.skimage import cells, resample, votes
from gpuhog.backends.reference.skimage import working_type
from gpuhog.geometry import SCAN
from gpuhog.geometry.skimage import Spans

_INT = types.intp
_SPANS = types.NamedTuple([array_type(np.int32, dimensions, readonly=False) for dimensions in (1, 2, 2)], Spans)


def _output(dtype: Any, dimensions: int) -> Any:
    return array_type(dtype, dimensions, readonly=False)


@cache
def resample_kernel(dtype: np.dtype) -> Callable[..., None]:
    inputs = array_type(dtype, 3), array_type(np.int32, 1), array_type(SCAN, 1)
    return compile_kernel(resample.resample, (*inputs, _output(working_type(dtype), 4)))


@cache
def vote_kernel(dtype: np.dtype) -> Callable[..., int]:
    outputs = _output(np.int32, 2), _output(np.float32, 3), _output(np.intp, 1), _output(np.float64, 2)
    return compile_kernel(votes.vote, (array_type(dtype, 3), _INT, _INT, types.UniTuple(_INT, 4), *outputs))


@cache
def cells_kernel() -> Callable[..., None]:
    votes, spans = (array_type(np.int32, 2), array_type(np.float32, 3)), (array_type(np.int32, 1),) * 2
    sizes = _INT, types.UniTuple(_INT, 2), _INT, _INT
    return compile_kernel(cells.sum_cells, (*votes, *sizes, *spans, _output(np.float32, 4)))


@cache
def describe_kernel() -> Callable[..., None]:
    blocks = array_type(np.float32, 4), _SPANS, _SPANS, _INT, _INT
    return compile_kernel(cells.describe, (*blocks, array_type(np.int64, 1), _output(np.float32, 1)))


@cache
def score_kernel() -> Callable[..., None]:
    blocks = array_type(np.float32, 4), _SPANS, _SPANS, _INT, _INT
    return compile_kernel(cells.score, (*blocks, array_type(np.float32, 3), _output(np.float32, 3)))
