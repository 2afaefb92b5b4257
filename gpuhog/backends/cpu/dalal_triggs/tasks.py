"""The Dalal-Triggs descriptor on the CPU: its work as tasks for a pool."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from gpuhog.backends.cpu.dalal_triggs import lone, windows
from gpuhog.backends.cpu.dalal_triggs.constants import Constants
from gpuhog.backends.cpu.dalal_triggs.entry import describe_kernel, lone_score_kernel, reduce_kernel, score_kernel
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.protocol import Hits, Job, Templates
from gpuhog.geometry import Lattice, Plan

_BAND_VALUES = 1 << 22
"""The most block values that a thread holds at once: 16 MB, a level of 7 megapixels."""

_TASK_VALUES = 1 << 17
"""The fewest that are worth handing to another thread: about a millisecond."""

_constants = lru_cache(maxsize=64)(Constants.of)


def describe(pool: Pool, images: np.ndarray, plan: Plan) -> np.ndarray:
    kernel, constants = describe_kernel(), _constants(plan.lattice, plan.bgr)
    features = np.empty((len(images), plan.window_count, plan.lattice.descriptor.length), np.float32)
    runs = _runs(plan, pool.threads, math.ceil(pool.threads / max(len(images), 1)))
    sources = _sources(pool, [(images, plan)])[0] if len(images) else {}
    step = max(_task_values(pool.threads) // max(math.prod(features.shape[1:]), 1), 1)

    def describe(task: tuple[slice, np.ndarray]) -> None:
        some, scans = task
        kernel(sources[scans[0]["reduction"]][some], images.shape[3], plan.taps, scans, constants, features[some])

    pool.map(describe, [(slice(n, n + step), scans) for n in range(0, len(images), step) for scans in runs])
    return features


def detect(pool: Pool, jobs: Sequence[Job], templates: Templates, threshold: float) -> list[Hits]:
    plan = jobs[0].plan
    kernel = lone_score_kernel() if plan.lattice.lone else score_kernel()
    constants = _constants(plan.lattice, plan.bgr)
    model = _arranged(templates, plan.lattice), templates.biases
    sources = _sources(pool, [(job.image[None], job.plan) for job in jobs])
    runs = [_runs(job.plan, pool.threads, math.ceil(pool.threads / len(jobs))) for job in jobs]

    def scan(task: tuple[int, np.ndarray]) -> Hits:
        n, scans = task
        channels, taps = jobs[n].image.shape[2], jobs[n].plan.taps
        scores = kernel(sources[n][scans[0]["reduction"]][0], channels, taps, scans, constants, *model)
        return Hits.above(threshold, scores.T, int(scans[0]["first_window"]))

    parts = iter(pool.map(scan, [(n, scans) for n in range(len(jobs)) for scans in runs[n]]))
    return [Hits.joined([next(parts) for _ in image_runs]) for image_runs in runs]


@lru_cache(maxsize=16)
def _arranged(templates: Templates, lattice: Lattice) -> np.ndarray:
    return (lone if lattice.lone else windows).arrange_weights(templates, lattice.descriptor)


def _sources(pool: Pool, stacks: Sequence[tuple[np.ndarray, Plan]]) -> list[dict[int, np.ndarray]]:
    """For each stack of images, those that its plan resamples, by reduction."""
    sources = [{1: _rows(images)} for images, _ in stacks]
    tasks = [(n, side) for n, (_, plan) in enumerate(stacks) for side in plan.reductions if side > 1]
    if not tasks:
        return sources
    kernel = reduce_kernel()

    def reduce(task: tuple[int, int]) -> None:
        n, side = task
        sources[n][side] = np.stack([kernel(image, stacks[n][0].shape[3], side) for image in sources[n][1]])

    pool.map(reduce, tasks)
    return sources


def _rows(images: np.ndarray) -> np.ndarray:
    """(..., width, channels) as contiguous (..., width * channels)."""
    return np.ascontiguousarray(images).reshape(*images.shape[:-2], math.prod(images.shape[-2:]))


def _task_values(threads: int) -> int:
    """A lone thread shares nothing, so its calls are as few as memory allows."""
    return _TASK_VALUES if threads > 1 else _BAND_VALUES


@lru_cache(maxsize=32)
def _runs(plan: Plan, threads: int, parts: int) -> list[np.ndarray]:
    """A plan's scans as tasks: large ones cut to make so many `parts`, and small ones of one source joined."""
    lattice, length = plan.lattice, plan.lattice.descriptor.block_length

    def values(scans: np.ndarray) -> np.ndarray:
        return lattice.points(scans["rows"].astype(np.int64), 0) * lattice.points(scans["columns"], 1) * length

    share = int(values(plan.scans).sum()) // parts + 1
    bands = plan.scans if lattice.lone else plan.bands(min(max(share, _TASK_VALUES), _BAND_VALUES) // length + 1)
    work = values(bands)
    task = (np.cumsum(work) - work) // _task_values(threads)
    starts = np.flatnonzero(np.diff(task, prepend=-1) | np.diff(bands["reduction"], prepend=0))
    return [bands[start:stop] for start, stop in pairwise([*starts, len(bands)])]
