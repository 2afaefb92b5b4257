"""The work on a lattice as tasks for a pool."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from gpuhog.backends.cpu.lattice import lone, separable, windows
from gpuhog.backends.cpu.lattice.entry import describe_kernel, lone_kernel, scan_kernel
from gpuhog.backends.cpu.lattice.variants import constants_of
from gpuhog.backends.cpu.sources import Source, reduce_kernel, rows_of
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Hits, float32_ceiling
from gpuhog.caches import cached_per_owner
from gpuhog.geometry import Lattice, Plan, starts
from gpuhog.pool import Pool

_BAND_VALUES = 1 << 22
"""The most block values that a thread holds at once: 16 MB, a level of 7 megapixels."""

_TASK_VALUES = 1 << 17
"""The fewest that are worth handing to another thread: about a millisecond."""

_Task = tuple[int, int, int, np.ndarray]
"""The first image to describe, the one after the last, their reduction, and a run of scans."""


def describe(pool: Pool, images: np.ndarray, plan: Plan) -> np.ndarray:
    return _describer(pool, plan, images.shape)(images)


@lru_cache(maxsize=128)
def _describer(pool: Pool, plan: Plan, batch_shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """`describe` for batches of one shape. All that does not depend on their pixels is done here, once."""
    count, _, _, channels = batch_shape
    shape = count, plan.window_count, plan.lattice.descriptor.length
    if 0 in shape:
        return lambda images: np.empty(shape, np.float32)
    kernel, constants = describe_kernel(plan.lattice), constants_of(plan.lattice, plan.bgr)
    sides = [side for side in plan.reductions if side > 1]
    runs = _runs(plan, pool.threads, math.ceil(pool.threads / count), one_source=True)
    step = max(_task_values(pool.threads) // (shape[1] * shape[2]), 1)
    sourced_runs = [(int(scans[0]["reduction"]), scans) for scans in runs]
    tasks = [(first, min(first + step, count), *run) for first in range(0, count, step) for run in sourced_runs]

    def reduced(images: np.ndarray, side: int) -> np.ndarray:
        rows = np.stack([reduce_kernel()(image, channels, side) for image in rows_of(images)])
        return rows.reshape(*rows.shape[:2], -1, channels)

    def describe_batch(images: np.ndarray) -> np.ndarray:
        features, sources = np.empty(shape, np.float32), {1: np.ascontiguousarray(images, np.uint8)}
        if sides:
            sources.update(zip(sides, pool.map(partial(reduced, sources[1]), sides), strict=True))

        def run(task: _Task) -> None:
            first, stop, side, scans = task
            kernel(sources[side], first, stop, plan.taps, scans, constants, features)

        pool.map(run, tasks)
        return features

    return describe_batch


def scan(
    pool: Pool, sources: Sequence[Source], plans: Sequence[Plan], templates: Layer, threshold: float
) -> list[Hits]:
    lattice = plans[0].lattice
    if lattice.chained and len(plans) > 1:  # one image's levels at a time, while they are in the cache
        return [
            scan(pool, [source], [plan], templates, threshold)[0] for source, plan in zip(sources, plans, strict=True)
        ]
    if lattice.lone:
        scores = (_score_lone(pool, *each, templates) for each in zip(sources, plans, strict=True))
        return [Hits.above(threshold, each, 0) for each in scores]
    terms = _factored(templates, lattice)
    kernel, constants = scan_kernel(lattice, terms is not None), constants_of(lattice, plans[0].bgr)
    model = terms or _arranged(templates, lattice), templates.biases, float32_ceiling(threshold)
    pixels = [source.for_scans(pool, plan) for source, plan in zip(sources, plans, strict=True)]
    runs = [_runs(plan, pool.threads, math.ceil(pool.threads / len(plans))) for plan in plans]

    def run(task: tuple[int, np.ndarray]) -> Hits:
        n, scans = task
        numbers, scores = kernel(pixels[n], sources[n].channels, plans[n].taps, scans, constants, *model)
        return Hits(numbers[0], numbers[1], scores)

    parts = iter(pool.map(run, [(n, scans) for n in range(len(plans)) for scans in runs[n]]))
    return [Hits.joined([next(parts) for _ in image_runs]) for image_runs in runs]


def _score_lone(pool: Pool, source: Source, plan: Plan, layer: Layer) -> np.ndarray:
    """[window, row of the layer], for a plan whose every scan has one window."""
    lattice, count = plan.lattice, len(plan.scans)
    kernel, constants = lone_kernel(lattice), constants_of(lattice, plan.bgr)
    reductions, weights = source.reductions(pool, plan.reductions), _arranged(layer, lattice)
    outputs = np.empty((count, len(layer)), np.float32)
    step = max(_task_values(pool.threads) // lattice.descriptor.length // lone.CHUNK, 1) * lone.CHUNK

    def run(first: int) -> None:
        scans, some = plan.scans[first : first + step], outputs[first : first + step]
        kernel(reductions, source.channels, plan.taps, scans, constants, weights, layer.biases, some)

    pool.map(run, range(0, count, step))
    return outputs


@cached_per_owner(maxsize=4)
def _arranged(layer: Layer, lattice: Lattice) -> np.ndarray:
    return (lone if lattice.lone else windows).arrange_weights(layer, lattice.descriptor)


_factored = cached_per_owner(maxsize=4)(separable.factored)


def _task_values(threads: int) -> int:
    """A lone thread shares nothing, so its calls are as few as memory allows."""
    return _TASK_VALUES if threads > 1 else _BAND_VALUES


@lru_cache(maxsize=128)
def _runs(plan: Plan, threads: int, parts: int, one_source: bool = False) -> list[np.ndarray]:
    """A plan's scans as tasks: large ones cut to make so many `parts`, and small ones joined."""
    lattice, length = plan.lattice, plan.lattice.descriptor.block_length
    is_small = plan.pixels * length <= _task_values(threads) * math.prod(lattice.pitch)
    if is_small and len(plan.reductions) == 1:
        return [plan.scans]

    def values(scans: np.ndarray) -> np.ndarray:
        return lattice.points(scans["rows"].astype(np.int64), 0) * lattice.points(scans["columns"], 1) * length

    share = int(values(plan.scans).sum()) // parts + 1
    band_values = min(max(share, _TASK_VALUES), _BAND_VALUES)
    bands = plan.scans if lattice.lone else plan.bands(band_values // length + 1)
    work = values(bands)
    task_numbers = starts(work) // _task_values(threads)
    begins_task = np.diff(task_numbers, prepend=-1) != 0
    if one_source:
        begins_task |= np.diff(bands["reduction"], prepend=0) != 0
    return [bands[start:stop] for start, stop in pairwise([*np.flatnonzero(begins_task), len(bands)])]
