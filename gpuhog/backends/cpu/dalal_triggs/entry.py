"""The kernels that Python calls. Each is compiled when first needed, kept on disk, and runs without the GIL."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.dalal_triggs.blocks import compute_blocks
from gpuhog.backends.cpu.dalal_triggs.constants import Constants
from gpuhog.backends.cpu.dalal_triggs.lone import score_lone_windows
from gpuhog.backends.cpu.dalal_triggs.reduce import reduce
from gpuhog.backends.cpu.dalal_triggs.windows import copy_windows, score_windows
from gpuhog.backends.cpu.jit import array_type
from gpuhog.geometry import SCAN, DalalTriggs, Lattice


def _common_arguments() -> tuple[Any, ...]:
    any_descriptor = DalalTriggs((1, 1), (1, 1), (1, 1), (1, 1), 1, False, False, None, 1)
    constants = numba.typeof(Constants.of(Lattice(any_descriptor, (1, 1)), bgr=False))
    return types.intp, array_type(np.int32, 1), array_type(SCAN, 1), constants


@cache
def describe_kernel() -> Callable[..., None]:
    def describe(
        images: np.ndarray, channels: int, taps: np.ndarray, scans: np.ndarray, constants: Constants, out: np.ndarray
    ) -> None:
        for n in range(len(images)):
            for scan in scans:
                features = out[n, scan["first_window"] :][: scan["rows"] * scan["columns"]]
                blocks = compute_blocks(images[n], channels, taps, scan, constants)
                copy_windows(blocks, scan["columns"], constants, features)

    return compile_kernel(describe, (array_type(np.uint8, 3), *_common_arguments(), types.float32[:, :, ::1]))


@cache
def score_kernel() -> Callable[..., np.ndarray]:
    def score(
        image: np.ndarray,
        channels: int,
        taps: np.ndarray,
        scans: np.ndarray,
        constants: Constants,
        weights: np.ndarray,
        biases: np.ndarray,
    ) -> np.ndarray:
        """The scores of a run of scans, as [template, window]."""
        first, last = scans[0]["first_window"], scans[-1]
        out = np.empty((len(biases), last["first_window"] + last["rows"] * last["columns"] - first), np.float32)
        for scan in scans:
            blocks = compute_blocks(image, channels, taps, scan, constants)
            for t in range(len(biases)):
                scores = out[t, scan["first_window"] - first :][: scan["rows"] * scan["columns"]]
                score_windows(blocks, weights[t], biases[t], constants, scores.reshape(scan["rows"], scan["columns"]))
        return out

    return compile_kernel(
        score, (array_type(np.uint8, 2), *_common_arguments(), array_type(np.float32, 5), array_type(np.float32, 1))
    )


@cache
def lone_score_kernel() -> Callable[..., np.ndarray]:
    model = array_type(np.float32, 4), array_type(np.float32, 1)
    return compile_kernel(score_lone_windows, (array_type(np.uint8, 2), *_common_arguments(), *model))


@cache
def reduce_kernel() -> Callable[..., np.ndarray]:
    return compile_kernel(reduce, (array_type(np.uint8, 2), types.intp, types.intp))
