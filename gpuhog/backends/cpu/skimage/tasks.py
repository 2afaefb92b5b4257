"""scikit-image's descriptor on the CPU: its work as tasks for a pool.

A patch is the pixels under one scan of one image. A task takes patches of one size through all the stages, in few
calls, since threads that often need the GIL spend their time waiting for it.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuhog.backends.common.reals import reduce, working_type
from gpuhog.backends.cpu.pool import Pool
from gpuhog.backends.cpu.simd import LANES
from gpuhog.backends.cpu.skimage import entry
from gpuhog.backends.cpu.skimage.cells import Layout
from gpuhog.backends.cpu.skimage.votes import UNDECIDED
from gpuhog.backends.cpu.sources import Source
from gpuhog.backends.layers import Layer
from gpuhog.backends.protocol import Hits
from gpuhog.geometry import Plan, Size, Skimage
from gpuhog.geometry.skimage import NORMS, Spans, exact_bins, orientation_bins, spans

_STRIP_PIXELS = 1 << 15
"""Pixels whose votes stay in the second-level cache."""

_TASK_PIXELS = 1 << 21
"""The most that small patches add up to in one task: about 3 ms, against 0.15 ms of Python with cold caches."""

_BAND_VALUES, _TASK_VALUES = 1 << 22, 1 << 18
"""The most values that a thread holds at once, which is 16 MB, and the fewest that are worth a task."""

_USUALLY_UNDECIDED = 4096
"""Photos leave NumPy a few pixels in 100,000. A task that leaves it more than this, as a ramp can, is done again."""


class _Task(NamedTuple):
    images: np.ndarray  # with the scans' reduction
    first_image: int
    plan: Plan
    scans: np.ndarray
    size: Size  # of a patch
    down: Spans
    across: Spans
    first_block_row: int = 0  # where a single large window is shared among tasks

    @property
    def descriptor(self) -> Skimage:
        return self.plan.lattice.descriptor


def describe(pool: Pool, images: np.ndarray, plan: Plan) -> np.ndarray:
    descriptor, kernel = plan.lattice.descriptor, entry.describe_kernel()
    features = np.empty((len(images), plan.window_count, descriptor.length), np.float32)
    norm = descriptor.bins, NORMS.index(descriptor.block_norm)

    row_length = descriptor.blocks[1] * descriptor.block_length

    def run(task: _Task) -> None:
        image = np.arange(task.first_image, task.first_image + len(task.images))[:, None]
        starts = (image * plan.window_count + task.scans["first_window"]).ravel() * features.shape[2]
        starts += task.first_block_row * row_length
        kernel(_cells(task), task.down, task.across, *norm, starts, features.ravel())

    pool.map(run, [part for task in _tasks(images, plan, pool.threads) for part in _by_block_rows(task)])
    return features


def scan(
    pool: Pool, sources: Sequence[Source], plans: Sequence[Plan], templates: Layer, threshold: float
) -> list[Hits]:
    descriptor, kernel = plans[0].lattice.descriptor, entry.score_kernel()
    weights = templates.weights.reshape(len(templates), *descriptor.blocks, -1)
    weights = np.pad(weights, [(0, 0), (0, 0), (0, 0), (0, -descriptor.block_length % LANES)])
    norm = descriptor.bins, NORMS.index(descriptor.block_norm)

    def run(task: _Task) -> Hits:
        cells, shape = _cells(task), (len(task.scans), len(task.down.windows), len(task.across.windows))
        scores = np.empty((len(templates), *shape), np.float32)
        for template, out in zip(weights, scores, strict=True):
            kernel(cells, task.down, task.across, *norm, template, out)
        first_window = int(task.scans[0]["first_window"])
        return Hits.above(threshold, scores.reshape(len(templates), -1).T + templates.biases, first_window)

    threads = math.ceil(pool.threads / len(plans))
    tasks = [list(_tasks(source.image[None], plan, threads)) for source, plan in zip(sources, plans, strict=True)]
    parts = iter(pool.map(run, [task for image_tasks in tasks for task in image_tasks]))
    return [Hits.joined([next(parts) for _ in image_tasks]) for image_tasks in tasks]


def _tasks(images: np.ndarray, plan: Plan, threads: int) -> Iterator[_Task]:
    if not len(images) or not len(plan.scans):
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
    for start, stop in pairwise([0, *np.flatnonzero(kinds[1:] != kinds[:-1]) + 1, len(bands)]):
        side, rows, columns = kinds[start].item()
        size = lattice.pixels(rows, 0), lattice.pixels(columns, 1)
        tables = spans(descriptor, 0, lattice.stride[0], rows), spans(descriptor, 1, lattice.stride[1], columns)
        pixels = min(max(len(images) * (stop - start) * math.prod(size) // threads, _STRIP_PIXELS), _TASK_PIXELS)
        patches = math.ceil(pixels / math.prod(size)) if rows * columns == 1 else 1
        step = max(patches // (stop - start), 1)
        for n in range(0, len(images), step):
            for first in range(start, stop, patches):
                scans = bands[first : min(first + patches, stop)]
                yield _Task(sources[side][n : n + step], n, plan, scans, size, *tables)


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
        yield task._replace(down=part, first_block_row=first)


def _cells(task: _Task) -> np.ndarray:
    """[patch, row, column, bin]."""
    (cell, _), bins, (height, width) = task.descriptor.cell, task.descriptor.bins, task.size
    top = max((int(task.down.cells[0]) >> 2) - 1, 0)
    row_spans = task.down.cells - np.int32(top << 2)
    rows = (int(row_spans.max()) >> 2) + cell
    # A whole crop is taken as it lies, with any rows that fill no cell.
    patches = _patches(task, top, height - top if height - top - rows < cell else rows + 1)

    # A single row of windows has its cells in order, so a large one can be taken in strips.
    in_strips = rows * width > _STRIP_PIXELS and len(task.down.windows) == 1
    strip = max(_STRIP_PIXELS // (cell * width), 2) if in_strips else len(row_spans)
    rising, upright, falling = exact_bins(bins)
    layout = Layout(task.descriptor.cell, (rising, upright, falling, bins), row_spans, task.across.cells, strip)
    slots = (bins // LANES + 1) * LANES  # one at least is spare, for the votes for no bin
    cells = np.empty((len(patches), len(row_spans), len(task.across.cells), slots), np.float32)
    count, undecided = _USUALLY_UNDECIDED, np.empty(0, UNDECIDED)
    while count > len(undecided):
        undecided = np.empty(count, UNDECIDED)
        count = entry.cells_kernel(patches.dtype)(patches, layout, cells, undecided)
    if count < 0:
        raise FloatingPointError("a pixel is NaN or too large")
    if count:
        pixels = undecided[:count]
        decided = orientation_bins(pixels["down"].copy(), pixels["across"].copy(), bins)
        entry.decided_kernel()(pixels, decided, layout, cells)
    return cells


def _patches(task: _Task, top: int, height: int) -> np.ndarray:
    """Some rows of each patch, as [patch, row, column, channel] in the working type or, where the same, as bytes."""
    images, scans, width, real = task.images, task.scans, task.size[1], working_type(task.images.dtype)
    if task.plan.resamples:
        patches: np.ndarray = np.empty((len(images), len(scans), height, width, images.shape[3]), real)
        lower = scans.copy()
        lower["row_taps"] += top
        for image, out in zip(images, patches, strict=True):
            entry.resample_kernel(images.dtype)(image, task.plan.taps, lower, out)
    else:
        crops = [images[:, None, y + top : y + top + height, x : x + width] for y, x in scans[["y", "x"]].tolist()]
        patches = np.concatenate(crops, axis=1) if len(crops) > 1 else crops[0]
    with np.errstate(invalid="raise"):
        patches = np.sqrt(patches, dtype=real) if task.descriptor.transform_sqrt else patches
    patches = np.require(patches, np.uint8 if patches.dtype == np.uint8 else real, ["C", "A"])
    return patches.reshape(-1, *patches.shape[2:])
