"""The kernels that Python calls. Each is compiled for a descriptor when first needed, and runs without the GIL."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from gpuhog.backends.cpu.caching import compile_kernel, unchecked
from gpuhog.backends.cpu.chain import LEVELS_TYPE, Levels
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.lattice import separable
from gpuhog.backends.cpu.lattice.lone import score_lone_windows
from gpuhog.backends.cpu.lattice.separable import Terms
from gpuhog.backends.cpu.lattice.variants import Constants, compute_blocks, constants_of
from gpuhog.backends.cpu.lattice.windows import copy_windows, score_windows
from gpuhog.backends.cpu.sources import REDUCTIONS_TYPE, Reductions, pixels_of
from gpuhog.geometry import SCAN, Lattice


def _describe(
    images: np.ndarray,
    first: int,
    stop: int,
    taps: np.ndarray,
    scans: np.ndarray,
    constants: Constants,
    out: np.ndarray,
) -> None:
    """The images from `first` to before `stop`. Slicing them in Python would take longer."""
    _, height, width, channels = images.shape
    for n in range(first, stop):
        image = images[n].reshape(height, width * channels)
        for scan in scans:
            features = out[n, scan["first_window"] :][: scan["rows"] * scan["columns"]]
            copy_windows(compute_blocks(image, channels, taps, scan, constants), scan["columns"], constants, features)


def _score(blocks: Any, weights: Any, biases: Any, constants: Any, scan: Any, first: Any, scores: Any) -> None:
    """In a kernel: fill in a scan's `scores[template, window]`, from `first` on, by whole templates or by terms."""
    raise TypeError("only a compiled kernel can call this")


@overload(_score, inline="always", strict=False, jit_options={"error_model": "numpy", "no_cfunc_wrapper": True})
def _score_by_type(blocks: Any, weights: Any, biases: Any, constants: Any, scan: Any, first: Any, scores: Any) -> Any:
    def whole(blocks: Any, weights: Any, biases: Any, constants: Any, scan: Any, first: Any, scores: Any) -> None:
        for t in range(len(biases)):
            own = scores[t, first:][: scan["rows"] * scan["columns"]]
            score_windows(blocks, weights[t], biases[t], constants, own.reshape(scan["rows"], scan["columns"]))

    def by_terms(blocks: Any, weights: Any, biases: Any, constants: Any, scan: Any, first: Any, scores: Any) -> None:
        separable.score_windows(blocks, weights, biases, constants.blocks[1], scan, first, scores)

    return whole if isinstance(weights, types.Array) else by_terms


def _scan(
    sources: Reductions | Levels,
    channels: int,
    taps: np.ndarray,
    scans: np.ndarray,
    constants: Constants,
    weights: np.ndarray | Terms,
    biases: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The hits of a run of scans: their windows and templates as two rows, and their scores."""
    first, last = scans[0]["first_window"], scans[-1]
    scores = np.empty((len(biases), last["first_window"] + last["rows"] * last["columns"] - first), np.float32)
    for scan in scans:
        blocks = compute_blocks(pixels_of(sources, scan), channels, taps, scan, constants)
        _score(blocks, weights, biases, constants, scan, scan["first_window"] - first, scores)

    count = 0
    for t in range(len(biases)):
        for window in range(scores.shape[1]):
            count += scores[t, window] >= threshold
    numbers, hit_scores, n = np.empty((2, count), np.int64), np.empty(count, np.float32), 0
    for window in range(scores.shape[1] if count else 0):
        for t in range(len(biases)):
            if scores[t, window] >= threshold:
                numbers[0, n], numbers[1, n], hit_scores[n] = first + window, t, scores[t, window]
                n += 1
    return numbers, hit_scores


@lru_cache(maxsize=64)
def describe_kernel(lattice: Lattice) -> Callable[..., None]:
    images = array_type(np.uint8, 4), types.intp, types.intp
    return unchecked(compile_kernel(_describe, (*images, *_plan_types(lattice), types.float32[:, :, ::1])))


@lru_cache(maxsize=64)
def scan_kernel(lattice: Lattice, by_terms: bool = False) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    weights = separable.terms_type(lattice) if by_terms else array_type(np.float32, 5)
    model = weights, array_type(np.float32, 1), types.float32
    pixels = LEVELS_TYPE if lattice.chained else REDUCTIONS_TYPE, types.intp
    return compile_kernel(_scan, (*pixels, *_plan_types(lattice), *model))


@lru_cache(maxsize=64)
def lone_kernel(lattice: Lattice) -> Callable[..., None]:
    model = array_type(np.float32, 4), array_type(np.float32, 1)
    pixels = REDUCTIONS_TYPE, types.intp
    return compile_kernel(score_lone_windows, (*pixels, *_plan_types(lattice), *model, types.float32[:, ::1]))


def _plan_types(lattice: Lattice) -> tuple[Any, ...]:
    """Of the taps, the scans and the constants."""
    return array_type(np.int32, 1), array_type(SCAN, 1), numba.typeof(constants_of(lattice, False))
