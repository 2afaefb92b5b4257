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
from gpuhog.backends.cpu.search import candidates
from gpuhog.backends.cpu.search.candidates import CANDIDATES_TYPE, Head
from gpuhog.backends.cpu.search.convolution import Convolutions, convolve
from gpuhog.backends.cpu.sources import REDUCTIONS_TYPE, Reductions, Source, reduction_number
from gpuhog.backends.layers import Layer
from gpuhog.backends.query import Candidates
from gpuhog.backends.refiners import LARGEST_OFFSET, PLACE_INPUTS, Network, Refiner
from gpuhog.caches import cached_per_owner
from gpuhog.geometry import REDUCTIONS, Size
from gpuhog.geometry.regions import blank_regions
from gpuhog.pool import Pool


class _Stage(NamedTuple):
    """A refiner as plain values. The layers are arranged for `lone.multiply`."""

    constants: Constants
    blank_scans: np.ndarray  # for a chunk of regions
    taps: int  # how many those have
    window: Size
    halo: Size
    convolutions: Convolutions
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # of the first look and of the last: there are two at most
    leading_axes: np.ndarray  # a row for each move
    head: Head


def refine(pool: Pool, source: Source, found: Candidates, refiner: Refiner) -> None:
    """Give the candidates their second look, in place. The descriptor must have a lattice."""
    kernel, stage = prepared(refiner)
    count = len(found.scores)
    # No region outgrows this step, even once it is aligned.
    heights = found.regions[:, 3] - found.regions[:, 1]
    largest_step = float(heights.max()) / stage.window[0] * (math.exp(LARGEST_OFFSET) if refiner.moves else 1)
    reductions = source.reductions(pool, [side for side in REDUCTIONS if side <= largest_step * 1.001])
    step = count if pool.threads == 1 else lone.CHUNK

    def run(first: int) -> None:
        kernel(reductions, source.channels, source.size, source.corner, found, first, min(first + step, count), stage)

    pool.map(run, range(0, count, step))


@cached_per_owner(maxsize=1)
def prepared(refiner: Refiner) -> tuple[Callable[..., None], _Stage]:
    descriptor = refiner.proposals.descriptor
    blank, layers, head = blank_regions(descriptor, (1, 1), lone.CHUNK), [move.layer for move in refiner.moves], Head()
    if isinstance(refiner, Network):
        layers.append(refiner.feature_layer)
        output = refiner.output.weights.copy(), refiner.output.biases.copy()  # Numba types read-only arrays apart
        head = Head(refiner.extra_weights, *output, refiner.scan_weight, refiner.sees_place, refiner.colour_grid)
        head = head._replace(usual_frame=refiner.usual_frame)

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
        (arranged(layers[0]), arranged(layers[-1])),
        np.array([move.leading_axes for move in refiner.moves], np.intp).reshape(-1, 2),
        head,
    )
    image = REDUCTIONS_TYPE, types.intp, *[types.UniTuple(types.intp, 2)] * 2
    return compile_kernel(_refine, (*image, CANDIDATES_TYPE, types.intp, types.intp, numba.typeof(stage))), stage


@inner
def _fill_features(blocks: np.ndarray, stage: _Stage, grids: np.ndarray, features: np.ndarray) -> None:
    """The two `grids` take turns to hold what lies between."""
    count = len(stage.convolutions.sizes)
    lone.pack(blocks, stage.constants.blocks[1], grids[0] if count else features)
    for n in range(count):
        convolve(grids[n % 2], stage.convolutions, n, features if n == count - 1 else grids[1 - n % 2])


def _refine(
    reductions: Reductions,
    channels: int,
    image: Size,
    corner: Size,
    found: Candidates,
    start: int,
    stop: int,
    stage: _Stage,
) -> None:
    all_scans, taps = stage.blank_scans.copy(), np.empty(stage.taps, np.int32)
    window, halo, head, moves = stage.window, stage.halo, stage.head, len(stage.leading_axes)
    grids = aligned(2 * stage.convolutions.room).reshape(2, -1)
    features = aligned(lone.CHUNK * stage.convolutions.room).reshape(lone.CHUNK, -1)
    for first in range(start, stop, lone.CHUNK):
        last = min(first + lone.CHUNK, stop)
        regions, boxes, scans = found.regions[first:last], found.boxes[first:last], all_scans[: last - first]
        some = Candidates(regions, boxes, found.templates[first:last], found.scores[first:last])
        for look in range(moves + (len(head.output_biases) > 0)):
            weights, biases = stage.layers[look]
            outputs = np.empty((len(scans), len(biases)), np.float32)
            candidates.fill_regions(regions, image, corner, window, halo, scans, taps)
            for n, scan in enumerate(scans):
                blocks = compute_blocks(reductions[reduction_number(scan)], channels, taps, scan, stage.constants)
                _fill_features(blocks, stage, grids, features[n])
            lone.multiply(features, weights, biases, outputs)
            if look < moves:
                candidates.align(some, outputs, stage.leading_axes[look])
                continue
            extras = np.empty((len(scans), len(head.extra_weights)), np.float32)
            if head.sees_place:
                candidates.placement(boxes, image, head.usual_frame, extras)
            colours = extras[:, PLACE_INPUTS * head.sees_place :]
            candidates.cell_colours(reductions, channels, taps, scans, window, halo, head.colour_grid, colours)
            candidates.rescore(some, outputs, extras, head)
