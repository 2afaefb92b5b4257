"""The second stage as one kernel, which takes some candidates all the way from their regions to their new scores."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import outer
from gpuhog.backends.cpu.lattice import lone
from gpuhog.backends.cpu.lattice.variants import Constants, constants_of
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.search.candidates import CANDIDATES_TYPE, align, cell_colours, fill_regions, finish, placement
from gpuhog.backends.cpu.sources import REDUCTIONS_TYPE, Reductions, Source
from gpuhog.backends.query import LARGEST_OFFSET, PLACE_INPUTS, Candidates, Network, Refiner
from gpuhog.geometry import REDUCTIONS, Size
from gpuhog.geometry.regions import blank_regions

_score = outer(lone.score_lone_windows)


class _Stage(NamedTuple):
    """A refiner as plain values. The layers are arranged for `score_lone_windows`."""

    constants: Constants
    blank_scans: np.ndarray  # for a chunk of regions
    taps: int  # how many those have
    window: Size
    halo: Size
    regression: tuple[np.ndarray, np.ndarray]
    descriptor_layer: tuple[np.ndarray, np.ndarray]
    network: Network
    aligns: bool
    leading_axes: Size
    sees_place: bool
    colour_grid: Size


def refine(pool: Pool, source: Source, found: Candidates, refiner: Refiner) -> None:
    """Align, fit and rescore the candidates in place. The refiner's descriptor must have a lattice."""
    kernel, stage = _prepared(refiner)
    count, size = len(found.scores), source.image.shape[:2]
    # No region outgrows this step, even once it is aligned.
    heights = found.regions[:, 3] - found.regions[:, 1]
    largest_step = float(heights.max()) / stage.window[0] * (math.exp(LARGEST_OFFSET) if stage.aligns else 1)
    reductions = source.reductions(pool, [side for side in REDUCTIONS if side <= largest_step * 1.001])
    step = count if pool.threads == 1 else lone.CHUNK

    def run(first: int) -> None:
        kernel(reductions, source.channels, size, found, first, min(first + step, count), stage)

    pool.map(run, range(0, count, step))


@lru_cache(maxsize=16)
def _prepared(refiner: Refiner) -> tuple[Callable[..., None], _Stage]:
    descriptor, blank = refiner.descriptor, blank_regions(refiner.descriptor, (1, 1), lone.CHUNK)
    regression, descriptor_layer = (
        (lone.arrange_weights(layer, descriptor), layer.biases.copy())
        for layer in (refiner.regression, refiner.descriptor_layer)
    )
    stage = _Stage(
        constants_of(blank.lattice, False),
        blank.scans,
        len(blank.taps),
        descriptor.window,
        descriptor.halo,
        regression,
        descriptor_layer,
        refiner.network,
        bool(refiner.aligns),
        refiner.leading_axes,
        bool(refiner.sees_place),
        (int(refiner.colour_grid[0]), int(refiner.colour_grid[1])),
    )
    image = REDUCTIONS_TYPE, types.intp, types.UniTuple(types.intp, 2)
    return compile_kernel(_refine, (*image, CANDIDATES_TYPE, types.intp, types.intp, numba.typeof(stage))), stage


def _refine(
    reductions: Reductions, channels: int, image: Size, found: Candidates, start: int, stop: int, stage: _Stage
) -> None:
    all_scans, taps = stage.blank_scans.copy(), np.empty(stage.taps, np.int32)
    for first in range(start, stop, lone.CHUNK):
        last = min(first + lone.CHUNK, stop)
        regions, boxes, scans = found.regions[first:last], found.boxes[first:last], all_scans[: last - first]
        some = Candidates(regions, boxes, found.templates[first:last], found.scores[first:last])
        for look in range(0 if stage.aligns else 1, 2):
            weights, biases = stage.descriptor_layer if look else stage.regression
            outputs = np.empty((len(scans), len(biases)), np.float32)
            fill_regions(regions, image, stage.window, stage.halo, scans, taps)
            _score(reductions, channels, taps, scans, stage.constants, weights, biases, outputs)
            if look == 0:
                align(some, outputs, stage.leading_axes)
                continue
            extras = np.empty((len(scans), stage.network.extra_weights.shape[1]), np.float32)
            if stage.sees_place:
                placement(boxes, image, extras)
            first_colour = PLACE_INPUTS * stage.sees_place
            cell_colours(
                reductions, channels, taps, scans, stage.window, stage.halo, stage.colour_grid, extras, first_colour
            )
            finish(some, outputs, extras, stage.network)
