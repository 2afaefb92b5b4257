"""scikit-image's descriptor on the CPU: its work as tasks for a pool.

A patch is the pixels under one scan of one image. A task takes patches of one size through all the stages, in few
calls, since threads that often need the GIL spend their time waiting for it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from gpuhog.backends.common.reals import reduce, working_type
from gpuhog.backends.cpu.simd import LANES
from gpuhog.backends.cpu.skimage import entry
from gpuhog.backends.cpu.skimage.cells import Layout
from gpuhog.backends.cpu.skimage.votes import UNDECIDED
from gpuhog.backends.cpu.sources import Source
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Hits
from gpuhog.geometry import Plan, Size, Skimage
from gpuhog.geometry.skimage import NORMS, Spans, exact_bins, orientation_bins, spans
from gpuhog.pool import Pool

_STRIP_PIXELS = 1 << 15
"""Pixels whose votes stay in the second-level cache."""

_TASK_PIXELS = 1 << 21
"""The most that small patches add up to in one task: about 3 ms, against 0.15 ms of Python with cold caches."""

_BAND_VALUES, _TASK_VALUES = 1 << 22, 1 << 18
"""The most values that a thread holds at once, which is 16 MB, and the fewest that are worth a task."""

_USUALLY_UNDECIDED = 4096
"""Photos leave NumPy a few pixels in 100,000. A task that leaves it more than this, as a ramp can, is done again."""


@dataclass(frozen=True)
class _Task:
    """It holds no pixels, so it and its tables serve every call with the same plan and number of images."""

    plan: Plan
    images: slice
    reduction: int
    scans: np.ndarray
    size: Size  # of a patch
    down: Spans
    across: Spans
    first_block_row: int = 0  # where a single large window is shared among tasks

    @cached_property
    def descriptor(self) -> Skimage:
        return self.plan.lattice.descriptor

    @cached_property
    def blocks(self) -> tuple[Spans, Spans, int, int]:
        """How cells become windows: the spans, the number of bins, and that of the norm."""
        return self.down, self.across, self.descriptor.bins, NORMS.index(self.descriptor.block_norm)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each patch's values begin, among those of all the images."""
        descriptor, image = self.descriptor, np.arange(self.images.start, self.images.stop)[:, None]
        windows = (image * self.plan.window_count + self.scans["first_window"]).ravel()
        return windows * descriptor.length + self.first_block_row * descriptor.blocks[1] * descriptor.block_length

    @cached_property
    def corner(self) -> Size:
        """Of the first patch."""
        return int(self.scans[0]["y"]), int(self.scans[0]["x"])

    @cached_property
    def cell_rows(self) -> range:
        """The rows of a patch that its cells lie on, and the one above."""
        top = max((int(self.down.cells[0]) >> 2) - 1, 0)
        return range(top, (int(self.down.cells.max()) >> 2) + self.descriptor.cell[0])

    @cached_property
    def rows(self) -> range:
        """Those that are read. A whole crop is taken as it lies, with any rows that fill no cell."""
        height, used = self.size[0], self.cell_rows
        return range(used.start, height if height - used.stop < self.descriptor.cell[0] else used.stop + 1)

    @cached_property
    def layout(self) -> Layout:
        cell, bins, width = self.descriptor.cell, self.descriptor.bins, self.size[1]
        row_spans = self.down.cells - np.int32(self.rows.start << 2)
        # A single row of windows has its cells in order, so a large one can be taken in strips.
        in_strips = len(self.cell_rows) * width > _STRIP_PIXELS and len(self.down.windows) == 1
        strip = max(_STRIP_PIXELS // (cell[0] * width), 2) if in_strips else len(row_spans)
        rising, upright, falling = exact_bins(bins)
        return Layout(cell, (rising, upright, falling, bins), row_spans, self.across.cells, strip)

    @cached_property
    def cells_shape(self) -> tuple[int, ...]:
        slots = (self.descriptor.bins // LANES + 1) * LANES  # one at least is spare, for the votes for no bin
        return len(self.starts), len(self.down.cells), len(self.across.cells), slots


def describe(pool: Pool, images: np.ndarray, plan: Plan) -> np.ndarray:
    kernel, sources = entry.describe_kernel(), _reductions(images, plan)
    features = np.empty((len(images), plan.window_count, plan.lattice.descriptor.length), np.float32)

    def run(task: _Task) -> None:
        kernel(_cells(task, sources), *task.blocks, task.starts, features.ravel())

    pool.map(run, _describing_tasks(plan, len(images), pool.threads))
    return features


def scan(
    pool: Pool, sources: Sequence[Source], plans: Sequence[Plan], templates: Layer, threshold: float
) -> list[Hits]:
    descriptor, kernel = plans[0].lattice.descriptor, entry.score_kernel()
    weights = templates.weights.reshape(len(templates), *descriptor.blocks, -1)
    weights = np.pad(weights, [(0, 0), (0, 0), (0, 0), (0, -descriptor.block_length % LANES)])
    reductions = [_reductions(source.image[None], plan) for source, plan in zip(sources, plans, strict=True)]

    def run(numbered: tuple[int, _Task]) -> Hits:
        n, task = numbered
        cells, shape = _cells(task, reductions[n]), (len(task.scans), len(task.down.windows), len(task.across.windows))
        scores = np.empty((len(templates), *shape), np.float32)
        for template, out in zip(weights, scores, strict=True):
            kernel(cells, *task.blocks, template, out)
        first_window = int(task.scans[0]["first_window"])
        return Hits.above(threshold, scores.reshape(len(templates), -1).T + templates.biases, first_window)

    threads = math.ceil(pool.threads / len(plans))
    tasks = [_tasks(plan, 1, threads) for plan in plans]
    parts = iter(pool.map(run, [(n, task) for n, image_tasks in enumerate(tasks) for task in image_tasks]))
    return [Hits.joined([next(parts) for _ in image_tasks]) for image_tasks in tasks]


def _reductions(images: np.ndarray, plan: Plan) -> dict[int, np.ndarray]:
    sources = {1: _for_kernel(images, images.dtype) if plan.resamples else images}
    for side in plan.reductions:
        if side > 1 and len(images):
            sources[side] = np.stack([reduce(image, side) for image in images])
    return sources


@lru_cache(maxsize=64)
def _describing_tasks(plan: Plan, count: int, threads: int) -> list[_Task]:
    return [part for task in _tasks(plan, count, threads) for part in _by_block_rows(task)]


@lru_cache(maxsize=64)
def _tasks(plan: Plan, count: int, threads: int) -> list[_Task]:
    """For so many images."""
    if not count or not len(plan.scans):
        return []
    lattice, descriptor = plan.lattice, plan.lattice.descriptor
    points = lattice.points(plan.scans["rows"].astype(np.int64), 0) @ lattice.points(plan.scans["columns"], 1)
    point_values = descriptor.block_length + 4 * math.prod(lattice.pitch)
    share = count * int(points) * point_values // threads + 1
    bands = plan.bands(min(max(share, _TASK_VALUES), _BAND_VALUES) // point_values + 1)

    tasks, kinds = [], bands[["reduction", "rows", "columns"]]
    for start, stop in pairwise([0, *np.flatnonzero(kinds[1:] != kinds[:-1]) + 1, len(bands)]):
        side, rows, columns = kinds[start].item()
        size = lattice.pixels(rows, 0), lattice.pixels(columns, 1)
        tables = spans(descriptor, 0, lattice.stride[0], rows), spans(descriptor, 1, lattice.stride[1], columns)
        pixels = min(max(count * (stop - start) * math.prod(size) // threads, _STRIP_PIXELS), _TASK_PIXELS)
        patches = math.ceil(pixels / math.prod(size)) if rows * columns == 1 else 1
        step = max(patches // (stop - start), 1)
        for n in range(0, count, step):
            for first in range(start, stop, patches):
                scans = bands[first : min(first + patches, stop)]
                tasks.append(_Task(plan, slice(n, min(n + step, count)), side, scans, size, *tables))
    return tasks


def _by_block_rows(task: _Task) -> Iterator[_Task]:
    """Cut a single large window. Its parts repeat the cells that their blocks share, so each has many rows."""
    down, cells = task.down, task.descriptor.cells[0]
    step = max(8 * cells, _TASK_PIXELS // 8 // (task.descriptor.cell[0] * task.size[1]))
    if len(down.windows) > 1 or len(task.across.windows) > 1 or len(down.blocks) <= step:
        yield task
        return
    for rows in np.array_split(np.arange(len(down.blocks)), math.ceil(len(down.blocks) / step)):
        first, count = int(rows[0]), len(rows)
        part = Spans(down.cells[first : first + count + cells - 1], down.blocks[:count], down.windows[:, :count].copy())
        yield replace(task, down=part, first_block_row=first)


def _cells(task: _Task, sources: dict[int, np.ndarray]) -> np.ndarray:
    """[patch, row, column, bin]."""
    patches, layout = _patches(task, sources[task.reduction][task.images]), task.layout
    kernel, cells = entry.cells_kernel(patches.dtype), np.empty(task.cells_shape, np.float32)
    undecided = np.empty(_USUALLY_UNDECIDED, UNDECIDED)
    while (count := kernel(patches, layout, cells, undecided)) > len(undecided):
        undecided = np.empty(count, UNDECIDED)
    if count < 0:
        raise FloatingPointError("a pixel is NaN or too large")
    if count:
        pixels = undecided[:count]
        decided = orientation_bins(pixels["down"].copy(), pixels["across"].copy(), task.descriptor.bins)
        entry.decided_kernel()(pixels, decided, layout, cells)
    return cells


def _patches(task: _Task, images: np.ndarray) -> np.ndarray:
    """The task's rows of each patch, as [patch, row, column, channel] in the working type or, if the same, as bytes."""
    scans, real = task.scans, working_type(images.dtype)
    top, height, width = task.rows.start, len(task.rows), task.size[1]
    if task.plan.resamples:
        patches: np.ndarray = np.empty((len(images), len(scans), height, width, images.shape[3]), real)
        lower = scans.copy()
        lower["row_taps"] += top
        for image, out in zip(images, patches, strict=True):
            entry.resample_kernel(images.dtype)(image, task.plan.taps, lower, out)
    elif len(scans) > 1:
        crops = [images[:, None, y + top : y + top + height, x : x + width] for y, x in scans[["y", "x"]].tolist()]
        patches = np.concatenate(crops, axis=1)
    else:
        y, x = task.corner
        patches = images[:, y + top : y + top + height, x : x + width]
    if task.descriptor.transform_sqrt:
        with np.errstate(invalid="raise"):
            patches = np.sqrt(patches, dtype=real)
    patches = _for_kernel(patches, np.uint8 if patches.dtype.char == "B" else real)
    return patches.reshape(-1, height, width, images.shape[3])


def _for_kernel(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Contiguous and aligned, in a fifth of the time of `numpy.require`."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()
