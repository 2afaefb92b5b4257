"""The second stage as one kernel, which takes some candidates all the way from their regions to their new scores."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import aligned, inner
from gpuhog.backends.cpu.lattice import lone
from gpuhog.backends.cpu.lattice.variants import Constants, compute_blocks, constants_of
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.search.candidates import CANDIDATES_TYPE, align, cell_colours, fill_regions, finish, placement
from gpuhog.backends.cpu.search.convolution import Convolutions, convolve
from gpuhog.backends.cpu.sources import REDUCTIONS_TYPE, Reductions, Source, reduction_number
from gpuhog.backends.query import LARGEST_OFFSET, PLACE_INPUTS, Candidates, Layer, Network, Refiner
from gpuhog.caches import cached_per_owner
from gpuhog.geometry import REDUCTIONS, Size
from gpuhog.geometry.regions import blank_regions


class _Stage(NamedTuple):
    """A refiner as plain values. The layers are arranged for `lone.multiply`."""

    constants: Constants
    blank_scans: np.ndarray  # for a chunk of regions
    taps: int  # how many those have
    window: Size
    halo: Size
    convolutions: Convolutions
    regression: tuple[np.ndarray, np.ndarray]  # read only if it aligns
    feature_layer: tuple[np.ndarray, np.ndarray]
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


@cached_per_owner(maxsize=1)
def _prepared(refiner: Refiner) -> tuple[Callable[..., None], _Stage]:
    descriptor, blank = refiner.descriptor, blank_regions(refiner.descriptor, (1, 1), lone.CHUNK)

    def arranged(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        weights = lone.in_groups(layer.weights) if refiner.convolutions else lone.arrange_weights(layer, descriptor)
        return weights, layer.biases.copy()

    stage = _Stage(
        constants_of(blank.lattice, False),
        blank.scans,
        len(blank.taps),
        descriptor.window,
        descriptor.halo,
        Convolutions.of(refiner),
        arranged(refiner.regression if refiner.aligns else refiner.feature_layer),
        arranged(refiner.feature_layer),
        refiner.network,
        bool(refiner.aligns),
        refiner.leading_axes,
        bool(refiner.sees_place),
        (int(refiner.colour_grid[0]), int(refiner.colour_grid[1])),
    )
    image = REDUCTIONS_TYPE, types.intp, types.UniTuple(types.intp, 2)
    return compile_kernel(_refine, (*image, CANDIDATES_TYPE, types.intp, types.intp, numba.typeof(stage))), stage


@inner
def _fill_features(blocks: np.ndarray, stage: _Stage, grids: np.ndarray, features: np.ndarray) -> None:
    """The two `grids` take turns to hold what lies between."""
    count = len(stage.convolutions.sizes)
    lone.pack(blocks, stage.constants.blocks[1], grids[0] if count else features)
    for n in range(count):
        convolve(grids[n % 2], stage.convolutions, n, features if n == count - 1 else grids[1 - n % 2])


def _refine(
    reductions: Reductions, channels: int, image: Size, found: Candidates, start: int, stop: int, stage: _Stage
) -> None:
    all_scans, taps = stage.blank_scans.copy(), np.empty(stage.taps, np.int32)
    grids = aligned(2 * stage.convolutions.room).reshape(2, -1)
    features = aligned(lone.CHUNK * stage.convolutions.room).reshape(lone.CHUNK, -1)
    for first in range(start, stop, lone.CHUNK):
        last = min(first + lone.CHUNK, stop)
        regions, boxes, scans = found.regions[first:last], found.boxes[first:last], all_scans[: last - first]
        some = Candidates(regions, boxes, found.templates[first:last], found.scores[first:last])
        for look in range(0 if stage.aligns else 1, 2):
            weights, biases = stage.feature_layer if look else stage.regression
            outputs = np.empty((len(scans), len(biases)), np.float32)
            fill_regions(regions, image, stage.window, stage.halo, scans, taps)
            for n, scan in enumerate(scans):
                blocks = compute_blocks(reductions[reduction_number(scan)], channels, taps, scan, stage.constants)
                _fill_features(blocks, stage, grids, features[n])
            lone.multiply(features, weights, biases, outputs)
            if look == 0:
                align(some, outputs, stage.leading_axes)
                continue
            extras = np.empty((len(scans), len(stage.network.extra_weights)), np.float32)
            if stage.sees_place:
                placement(boxes, image, extras)
            first_colour = PLACE_INPUTS * stage.sees_place
            cell_colours(
                reductions, channels, taps, scans, stage.window, stage.halo, stage.colour_grid, extras, first_colour
            )
            finish(some, outputs, extras, stage.network)
