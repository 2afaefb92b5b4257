"""scikit-image's descriptor on the CPU: its work as tasks for a pool.

A patch is the pixels under one scan of one image. A task takes patches of one size through all the steps.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.simd import LANES
from gpuhog.backends.cpu.skimage import entry
from gpuhog.backends.protocol import Hits, Job, Template
from gpuhog.backends.reference.skimage import exact_bins, orientation_bins, reduce, working_type
from gpuhog.geometry import Plan
from gpuhog.geometry.skimage import NORMS, Spans, spans

_CACHED_PIXELS = 1 << 16
"""Pixels whose votes stay in the second-level cache."""

_BAND_VALUES = 1 << 22
_TASK_VALUES = 1 << 18


class _Task(NamedTuple):
    images: np.ndarray  # with the scans' reduction
    first_image: int
    plan: Plan
    scans: np.ndarray
    down: Spans
    across: Spans
    first_block_row: int = 0  # where a single large window is shared among tasks


def describe(pool: Pool, images: np.ndarray, plan: Plan) -> np.ndarray:
    descriptor, kernel = plan.lattice.descriptor, entry.describe_kernel()
    features = np.empty((len(images), plan.window_count, descriptor.length), np.float32)

    def run(task: _Task) -> None:
        image = np.arange(task.first_image, task.first_image + len(task.images))[:, None]
        starts = (image * plan.window_count + task.scans["first_window"]).ravel() * descriptor.length
        starts += task.first_block_row * descriptor.blocks[1] * descriptor.block_length
        kernel(
            _cells(task),
            task.down,
            task.across,
            descriptor.bins,
            NORMS.index(descriptor.block_norm),
            starts,
            features.ravel(),
        )

    pool.map(run, [part for task in _tasks(images, plan, pool.threads) for part in _by_block_rows(task)])
    return features


def detect(pool: Pool, jobs: Sequence[Job], template: Template, threshold: float) -> list[Hits]:
    descriptor, kernel = jobs[0].plan.lattice.descriptor, entry.score_kernel()
    weights = template.weights.reshape(*descriptor.blocks, -1)
    weights = np.pad(weights, [(0, 0), (0, 0), (0, -descriptor.block_length % LANES)])

    def run(task: _Task) -> Hits:
        scores = np.empty((len(task.scans), len(task.down.windows), len(task.across.windows)), np.float32)
        kernel(
            _cells(task), task.down, task.across, descriptor.bins, NORMS.index(descriptor.block_norm), weights, scores
        )
        return Hits.above(threshold, scores.ravel() + np.float32(template.bias), int(task.scans[0]["first_window"]))

    tasks = [list(_tasks(image[None], plan, math.ceil(pool.threads / len(jobs)))) for image, plan in jobs]
    parts = iter(pool.map(run, [task for image_tasks in tasks for task in image_tasks]))
    return [Hits.joined([next(parts) for _ in image_tasks]) for image_tasks in tasks]


def _tasks(images: np.ndarray, plan: Plan, threads: int) -> Iterator[_Task]:
    if not len(images):
        return
    lattice, descriptor = plan.lattice, plan.lattice.descriptor
    points = lattice.points(plan.scans["rows"].astype(np.int64), 0) @ lattice.points(plan.scans["columns"], 1)
    point_values = descriptor.block_length + 4 * math.prod(lattice.pitch)
    share = len(images) * int(points) * point_values // threads + 1
    bands = plan.bands(min(max(share, _TASK_VALUES), _BAND_VALUES) // point_values + 1)
    whole = np.require(images, requirements=["C", "A"]) if plan.resamples else images
    sources = {
        side: np.stack([reduce(each, side) for each in images]) if side > 1 else whole for side in plan.reductions
    }

    kinds = bands[["reduction", "rows", "columns"]]
    for start, stop in pairwise([0, *np.flatnonzero(kinds[1:] != kinds[:-1]) + 1, len(bands)] if len(bands) else []):
        side, rows, columns = kinds[start].item()
        tables = spans(descriptor, 0, lattice.stride[0], rows), spans(descriptor, 1, lattice.stride[1], columns)
        patches = (
            max(_CACHED_PIXELS // (lattice.pixels(rows, 0) * lattice.pixels(columns, 1)), 1)
            if rows * columns == 1
            else 1
        )
        step = max(patches // (stop - start), 1)
        for n in range(0, len(images), step):
            for first in range(start, stop, patches):
                yield _Task(sources[side][n : n + step], n, plan, bands[first : min(first + patches, stop)], *tables)


def _by_block_rows(task: _Task) -> Iterator[_Task]:
    """Cut a single large window. Its parts repeat the cells that their blocks share, so each has many rows."""
    down, (cells, cell, (_, width)) = task.down, _sizes(task)
    step = max(8 * cells, 2 * _CACHED_PIXELS // (cell * width))
    if len(down.windows) > 1 or len(task.across.windows) > 1 or len(down.blocks) <= step:
        yield task
        return
    for first in range(0, len(down.blocks), step):
        count = min(step, len(down.blocks) - first)
        part = Spans(down.cells[first : first + count + cells - 1], down.blocks[:count], down.windows[:, :count].copy())
        yield task._replace(down=part, first_block_row=first)


def _sizes(task: _Task) -> tuple[int, int, tuple[int, int]]:
    """Rows of cells in a block, rows of pixels in a cell, and the size of a patch."""
    lattice, (rows, columns) = task.plan.lattice, task.scans[["rows", "columns"]][0].item()
    return (
        lattice.descriptor.cells[0],
        lattice.descriptor.cell[0],
        (lattice.pixels(rows, 0), lattice.pixels(columns, 1)),
    )


def _cells(task: _Task) -> np.ndarray:
    """[patch, row, column, bin]. A single row of windows has its cells in order, and is done a few rows at a time."""
    _, cell, (_, width) = _sizes(task)
    spans_down = task.down.cells
    step = max(_CACHED_PIXELS // (cell * width), 2) if len(task.down.windows) == 1 else len(spans_down)
    parts = [_cells_of_rows(task, spans_down[first : first + step]) for first in range(0, len(spans_down), step)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _cells_of_rows(task: _Task, row_spans: np.ndarray) -> np.ndarray:
    descriptor, (_, cell, (height, width)) = task.plan.lattice.descriptor, _sizes(task)
    top, bottom = max((int(row_spans[0]) >> 2) - 1, 0), (int(row_spans.max()) >> 2) + cell
    patches = _patches(task, top, min(bottom + 1, height) - top, width)
    count, used = len(patches), (bottom - top) * width

    bins, shares = np.empty((count, used + LANES), np.int32), np.empty((count, 3, used + LANES), np.float32)
    bins[:, [0, used - 1]] = shares[:, :, [0, used - 1]] = 0  # corners, which `vote` passes over
    places, gradients = np.empty(count * used, np.intp), np.empty((count * used, 2))
    exact = (*exact_bins(descriptor.bins), descriptor.bins)
    if undecided := entry.vote_kernel(patches.dtype)(patches, width, used, exact, bins, shares, places, gradients):
        down, across = gradients[:undecided].T.copy()
        bins.ravel()[places[:undecided]] = orientation_bins(down, across, descriptor.bins)

    slots = (descriptor.bins // LANES + 1) * LANES  # one at least is spare, for the votes for no bin
    cells = np.empty((count, len(row_spans), len(task.across.cells), slots), np.float32)
    tables = row_spans - np.int32(top << 2), task.across.cells
    entry.cells_kernel()(bins, shares, width, descriptor.cell, exact[1], descriptor.bins, *tables, cells)
    return cells


def _patches(task: _Task, top: int, height: int, width: int) -> np.ndarray:
    """Some rows of each patch, as [patch, channel, pixel] in the working type or, where that is the same, as bytes."""
    images, scans, sqrt = task.images, task.scans, task.plan.lattice.descriptor.transform_sqrt
    real = working_type(images.dtype)
    if task.plan.resamples:
        patches: np.ndarray = np.empty((len(images), len(scans), images.shape[3], height, width), real)
        lower = scans.copy()
        lower["row_taps"] += top
        for image, out in zip(images, patches, strict=True):
            entry.resample_kernel(images.dtype)(image, task.plan.taps, lower, out)
    else:
        planes = images.transpose(0, 3, 1, 2)
        crops = [planes[:, None, :, y + top : y + top + height, x : x + width] for y, x in scans[["y", "x"]].tolist()]
        patches = np.concatenate(crops, axis=1) if len(crops) > 1 else crops[0]
    patches = np.sqrt(patches, dtype=real) if sqrt else patches
    patches = np.require(patches, np.uint8 if patches.dtype == np.uint8 else real, ["C", "A"])
    return patches.reshape(-1, images.shape[3], height * width)
