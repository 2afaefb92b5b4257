"""The kernels that Python calls. Each is compiled for a descriptor when first needed, and runs without the GIL."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import array_type
from gpuhog.backends.cpu.lattice.lone import score_lone_windows
from gpuhog.backends.cpu.lattice.variants import Constants, compute_blocks, constants_of
from gpuhog.backends.cpu.lattice.windows import copy_windows, score_windows
from gpuhog.backends.cpu.sources import REDUCTIONS_TYPE, Reductions, reduction_number
from gpuhog.geometry import SCAN, Lattice


def _describe(
    images: np.ndarray, channels: int, taps: np.ndarray, scans: np.ndarray, constants: Constants, out: np.ndarray
) -> None:
    for n in range(len(images)):
        for scan in scans:
            features = out[n, scan["first_window"] :][: scan["rows"] * scan["columns"]]
            blocks = compute_blocks(images[n], channels, taps, scan, constants)
            copy_windows(blocks, scan["columns"], constants, features)


def _scan(
    reductions: Reductions,
    channels: int,
    taps: np.ndarray,
    scans: np.ndarray,
    constants: Constants,
    weights: np.ndarray,
    biases: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The hits of a run of scans: their windows and templates as two rows, and their scores."""
    first, last = scans[0]["first_window"], scans[-1]
    scores = np.empty((len(biases), last["first_window"] + last["rows"] * last["columns"] - first), np.float32)
    for scan in scans:
        blocks = compute_blocks(reductions[reduction_number(scan)], channels, taps, scan, constants)
        for t in range(len(biases)):
            own = scores[t, scan["first_window"] - first :][: scan["rows"] * scan["columns"]]
            score_windows(blocks, weights[t], biases[t], constants, own.reshape(scan["rows"], scan["columns"]))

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
    return compile_kernel(_describe, (array_type(np.uint8, 3), *_plan_types(lattice), types.float32[:, :, ::1]))


@lru_cache(maxsize=64)
def scan_kernel(lattice: Lattice) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    model = array_type(np.float32, 5), array_type(np.float32, 1), types.float32
    return compile_kernel(_scan, (REDUCTIONS_TYPE, *_plan_types(lattice), *model))


@lru_cache(maxsize=64)
def lone_kernel(lattice: Lattice) -> Callable[..., None]:
    model = array_type(np.float32, 4), array_type(np.float32, 1)
    return compile_kernel(score_lone_windows, (REDUCTIONS_TYPE, *_plan_types(lattice), *model, types.float32[:, ::1]))


def _plan_types(lattice: Lattice) -> tuple[Any, ...]:
    """Of the channels, the taps, the scans and the constants."""
    return types.intp, array_type(np.int32, 1), array_type(SCAN, 1), numba.typeof(constants_of(lattice, False))
