"""The kernels that Python calls. Each is compiled when first needed, kept on disk, and runs without the GIL."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import event

from gpuhog.backends.cpu.blocks import compute_blocks
from gpuhog.backends.cpu.jit import Constants
from gpuhog.backends.cpu.reduce import reduce
from gpuhog.backends.cpu.windows import copy_windows, score_windows
from gpuhog.geometry import SCAN, DalalTriggs, Lattice

log = logging.getLogger(__name__)


def _input(dtype: Any, dimensions: int) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)


def _common_arguments() -> tuple[Any, ...]:
    any_descriptor = DalalTriggs((1, 1), (1, 1), (1, 1), (1, 1), 1, False, False, None, 1)
    constants = numba.typeof(Constants.of(Lattice(any_descriptor, (1, 1)), bgr=False))
    return types.intp, _input(np.int32, 1), _input(SCAN, 1), constants


def _sources() -> str:
    """Numba renews its cache when a kernel's own file changes, or its closure. This brings in the files it calls."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def describe_kernel() -> Callable[..., None]:
    sources = _sources()

    def describe(
        images: np.ndarray, channels: int, taps: np.ndarray, scans: np.ndarray, constants: Constants, out: np.ndarray
    ) -> None:
        _ = sources
        for n in range(len(images)):
            for scan in scans:
                features = out[n, scan["first_window"] :][: scan["rows"] * scan["columns"]]
                blocks = compute_blocks(images[n], channels, taps, scan, constants)
                copy_windows(blocks, scan["columns"], constants, features)

    return _compile(describe, (_input(np.uint8, 3), *_common_arguments(), types.float32[:, :, ::1]))


@cache
def score_kernel() -> Callable[..., np.ndarray]:
    sources = _sources()

    def score(
        image: np.ndarray,
        channels: int,
        taps: np.ndarray,
        scans: np.ndarray,
        constants: Constants,
        weights: np.ndarray,
        bias: float,
    ) -> np.ndarray:
        """The scores of a run of scans, in window order."""
        _ = sources
        first, last = scans[0]["first_window"], scans[-1]
        out = np.empty(last["first_window"] + last["rows"] * last["columns"] - first, np.float32)
        for scan in scans:
            scores = out[scan["first_window"] - first :][: scan["rows"] * scan["columns"]]
            blocks = compute_blocks(image, channels, taps, scan, constants)
            score_windows(blocks, weights, bias, constants, scores.reshape(scan["rows"], scan["columns"]))
        return out

    return _compile(score, (_input(np.uint8, 2), *_common_arguments(), _input(np.float32, 4), types.float64))


@cache
def reduce_kernel() -> Callable[..., np.ndarray]:
    return _compile(reduce, (_input(np.uint8, 2), types.intp, types.intp))


@cache
def _announce() -> None:
    log.warning("Compiling gpuhog's kernels for this processor. That takes about 10 seconds, only this once.")


class _Announcer(event.Listener):
    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is self.kernel:
            _announce()

    def on_end(self, _: Any) -> None:
        """Nothing to add."""


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    kernel = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")(function)
    try:
        kernel.enable_caching()
    except RuntimeError:
        log.warning("No folder can keep gpuhog's compiled kernels between runs: set NUMBA_CACHE_DIR to a writable one.")
    with event.install_listener("numba:compile", _Announcer(kernel)):
        kernel.compile(arguments)
    kernel.disable_compile()
    return kernel
