"""The work on a lattice as tasks for a pool."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from gpuhog.backends.cpu.lattice import lone, separable, windows
from gpuhog.backends.cpu.lattice.entry import describe_kernel, lone_kernel, scan_kernel
from gpuhog.backends.cpu.lattice.variants import constants_of
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.sources import Source, reduce_kernel, rows_of
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Hits, float32_ceiling
from gpuhog.caches import cached_per_owner
from gpuhog.geometry import Lattice, Plan

_BAND_VALUES = 1 << 22
"""The most block values that a thread holds at once: 16 MB, a level of 7 megapixels."""

_TASK_VALUES = 1 << 17
"""The fewest that are worth handing to another thread: about a millisecond."""


def describe(pool: Pool, images: np.ndarray, plan: Plan) -> np.ndarray:
    features = np.empty((len(images), plan.window_count, plan.lattice.descriptor.length), np.float32)
    if not features.size:
        return features
    kernel, constants = describe_kernel(plan.lattice), constants_of(plan.lattice, plan.bgr)
    channels, whole = images.shape[3], rows_of(images)

    def reduced(side: int) -> np.ndarray:
        return whole if side == 1 else np.stack([reduce_kernel()(image, channels, side) for image in whole])

    sources = dict(zip(plan.reductions, pool.map(reduced, plan.reductions), strict=True))
    runs = _runs(plan, pool.threads, math.ceil(pool.threads / len(images)), one_source=True)
    step = max(_task_values(pool.threads) // features[0].size, 1)

    def run(task: tuple[slice, np.ndarray]) -> None:
        some, scans = task
        kernel(sources[scans[0]["reduction"]][some], channels, plan.taps, scans, constants, features[some])

    pool.map(run, [(slice(n, n + step), scans) for n in range(0, len(images), step) for scans in runs])
    return features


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

    def values(scans: np.ndarray) -> np.ndarray:
        return lattice.points(scans["rows"].astype(np.int64), 0) * lattice.points(scans["columns"], 1) * length

    share = int(values(plan.scans).sum()) // parts + 1
    band_values = min(max(share, _TASK_VALUES), _BAND_VALUES)
    bands = plan.scans if lattice.lone else plan.bands(band_values // length + 1)
    work = values(bands)
    task_numbers = (np.cumsum(work) - work) // _task_values(threads)
    begins_task = np.diff(task_numbers, prepend=-1) != 0
    if one_source:
        begins_task |= np.diff(bands["reduction"], prepend=0) != 0
    return [bands[start:stop] for start, stop in pairwise([*np.flatnonzero(begins_task), len(bands)])]
