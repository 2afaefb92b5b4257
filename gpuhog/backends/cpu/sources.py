"""An image together with its reductions, which are made when first needed and serve every stage of a search."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gpuhog.backends.common.cutout import Cutout
from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.chain import HEIGHT, LEVELS_TYPE, START, STRIDE, Levels, make_levels
from gpuhog.backends.cpu.jit import array_type, inner
from gpuhog.backends.cpu.reduce import reduce
from gpuhog.geometry import REDUCTIONS, Plan
from gpuhog.pool import Pool

Reductions = tuple[np.ndarray, ...]
"""The bytes of an image for each of `REDUCTIONS`, shaped (height, width * channels). Unneeded ones are empty."""

REDUCTIONS_TYPE = types.UniTuple(array_type(np.uint8, 2), len(REDUCTIONS))


class Source:
    def __init__(self, image: np.ndarray) -> None:
        self.image, self.channels = image, image.shape[2]
        self.size, self.corner = image.shape[:2], (0, 0)  # of the whole image, and of the pixels at hand
        self._reduced: dict[int, np.ndarray] = {}

    def for_scans(self, pool: Pool, plan: Plan) -> Reductions | Levels:
        """What `pixels_of` takes."""
        if plan.chain and len(plan.scans):
            return make_levels(pool, self.image, plan)
        return self.reductions(pool, plan.reductions)

    def reductions(self, pool: Pool, sides: Iterable[int]) -> Reductions:
        made = self._reduced
        if not made:
            made[1] = _read_only(rows_of(self.image))
        if missing := [side for side in sides if side not in made]:
            kernel = reduce_kernel()
            images = pool.map(lambda side: _read_only(kernel(made[1], self.channels, side)), missing)
            made.update(zip(missing, images, strict=True))
        return tuple([made.get(side, _UNNEEDED) for side in REDUCTIONS])


class CutoutSource(Source):
    """For regions that all read the reduction that it is cut from."""

    def __init__(self, cutout: Cutout) -> None:
        super().__init__(cutout.pixels)
        self.size, self.corner = cutout.shape, (int(cutout.rows[0]), int(cutout.columns[0]))

    def reductions(self, pool: Pool, sides: Iterable[int]) -> Reductions:
        return (_read_only(rows_of(self.image)),) * len(REDUCTIONS)


def pixels_of(sources: Reductions | Levels, scan: np.void) -> np.ndarray:
    """In a kernel: the image that a scan's taps point into, as rows of bytes."""
    raise TypeError("only a compiled kernel can call this")


@overload(pixels_of, strict=False, jit_options={"error_model": "numpy", "no_cfunc_wrapper": True})
def _pixels_of(sources: Any, scan: Any) -> Any:
    def of_level(sources: Levels, scan: np.void) -> np.ndarray:
        own = sources.layout[scan["level"]]
        return sources.pixels[own[START] :][: own[HEIGHT] * own[STRIDE]].reshape(own[HEIGHT], own[STRIDE])

    return of_level if sources == LEVELS_TYPE else lambda sources, scan: sources[reduction_number(scan)]


@inner
def reduction_number(scan: np.void) -> int:
    """In a kernel: which of the `Reductions` a scan's taps point into."""
    n = 0
    while REDUCTIONS[n] < scan["reduction"]:
        n += 1
    return n


def rows_of(images: np.ndarray) -> np.ndarray:
    """(..., width, channels) as contiguous (..., width * channels)."""
    return np.ascontiguousarray(images).reshape(*images.shape[:-2], math.prod(images.shape[-2:]))


@cache
def reduce_kernel() -> Callable[..., np.ndarray]:
    return compile_kernel(reduce, (array_type(np.uint8, 2), types.intp, types.intp))


def _read_only(view: np.ndarray) -> np.ndarray:
    """A kernel can index a tuple only if all its arrays have one type."""
    view.flags.writeable = False
    return view


_UNNEEDED = _read_only(np.empty((0, 0), np.uint8))
