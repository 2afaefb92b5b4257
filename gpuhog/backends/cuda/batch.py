"""From images to normalised blocks on the device, in pieces that fit its memory."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda import shapes, sources
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.protocol import Array
from gpuhog.geometry import Lattice, Plan
from gpuhog.geometry.plan import reduced

Columns = dict[str, np.ndarray]
"""A table, by the names of its fields."""


class Stack(NamedTuple):
    """Images of one size, shaped (image, height, width, channels), and their plan, which has windows."""

    images: Array
    plan: Plan


class Piece(NamedTuple):
    """Consecutive scans whose blocks are on the device. Windows are numbered through all the stacks, in order."""

    scans: Columns
    device_scans: DeviceArray
    blocks: DeviceArray

    @property
    def window_counts(self) -> np.ndarray:
        return self.scans["rows"] * self.scans["columns"]


def compute_blocks(launcher: Launcher, stacks: Sequence[Stack], budget: int, window_bytes: int) -> Iterator[Piece]:
    """The blocks of stacks with one lattice and number of channels.

    Half of `budget` bytes is for pixels. The other half is for a piece's blocks and what is made of them, which the
    caller gives as `window_bytes` a window.
    """
    lattice, first_window = stacks[0].plan.lattice, 0
    fused = shapes.can_fuse(lattice)
    point_bytes = 4 * lattice.descriptor.block_length + (0 if fused else 8 * math.prod(lattice.pitch))
    band_points = budget // 2 // (point_bytes + window_bytes // math.prod(lattice.window_step)) + 1
    for group in _groups(stacks, budget // 2):
        pixels, packed = _pack(launcher, group)
        scans, host_taps = _scans(group, packed, band_points, first_window)
        taps = launcher.runtime.upload(host_taps)
        points, windows = scans["lattice_rows"] * scans["lattice_columns"], scans["rows"] * scans["columns"]
        votes = 0 if fused else _pixels(lattice, scans)
        sizes = 4 * lattice.descriptor.block_length * points + 8 * votes + window_bytes * windows
        for run in _runs(sizes, budget // 2):
            yield _blocks(launcher, lattice, pixels, taps, {name: column[run] for name, column in scans.items()})
        first_window += int(windows.sum())


def _runs(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """Consecutive items whose sizes add up to `limit` at most. One that is larger goes alone."""
    start, ends = 0, np.cumsum(sizes)
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + limit, side="right")), start + 1)
        yield slice(start, stop)
        start = stop


def _groups(stacks: Sequence[Stack], limit: int) -> Iterator[list[Stack]]:
    """The stacks cut and joined so that a group's pixels, uploaded and packed, take about `limit` bytes at most."""
    parts, sizes = [], []
    for images, plan in stacks:
        size = images.shape[1] * images.shape[2] * 3 * images.shape[3]  # with its reductions
        step = max(limit // size, 1)
        for start in range(0, images.shape[0], step):
            parts.append(Stack(images[start : start + step], plan))
            sizes.append(size * parts[-1].images.shape[0])
    return (parts[run] for run in _runs(np.array(sizes), limit))


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def on_device(runtime: Runtime, array: Array) -> DeviceArray:
    return runtime.upload(np.ascontiguousarray(array)) if isinstance(array, np.ndarray) else array


def _pack(launcher: Launcher, stacks: Sequence[Stack]) -> tuple[DeviceArray, Columns]:
    """The packed pixels, and a table with a row for each reduction of each image."""
    runtime, rows = launcher.runtime, []
    arrays = [on_device(runtime, images)[..., :: 1 if plan.bgr else -1] for images, plan in stacks]
    for array, (_, plan) in zip(arrays, stacks, strict=True):
        layout = np.array([(array.data.ptr, *array.strides[1:], *array.shape[1:3], side) for side in plan.reductions])
        rows.append(np.tile(layout, (array.shape[0], 1)))
        rows[-1][:, 0] += np.arange(array.shape[0]).repeat(len(layout)) * array.strides[0]
    names = ("address", "row_stride", "column_stride", "channel_stride", "height", "width", "reduction")
    images = dict(zip(names, np.concatenate(rows).T, strict=True))
    areas = reduced(images["height"], images["reduction"]) * reduced(images["width"], images["reduction"])
    images["pixels"] = _starts(areas)
    pixels = runtime.empty((int(areas.sum()),), launcher.pixel_type)
    table = runtime.upload(sources.table("Image", images))
    launcher.launch("pack_pixels", shapes.groups(areas, shapes.PACK_TILE), pixels=pixels, images=table)
    return pixels, images


def _scans(stacks: Sequence[Stack], packed: Columns, band_points: int, first_window: int) -> tuple[Columns, np.ndarray]:
    """Every scan of every image, and the taps that they point into. Images with one plan share its taps."""
    plans = list(dict.fromkeys(stack.plan for stack in stacks))
    bands = {plan: plan.bands(band_points, strict=True) for plan in plans}
    tap_starts = dict(zip(plans, _starts(np.array([len(plan.taps) for plan in plans])), strict=True))
    layouts = [(len(bands[plan]), tap_starts[plan], len(plan.reductions)) for _, plan in stacks]
    scan_counts, first_taps, source_counts = np.repeat(layouts, [len(stack.images) for stack in stacks], axis=0).T

    planned = np.concatenate([np.tile(bands[plan], len(images)) for images, plan in stacks])
    ranks = {plan: np.searchsorted(plan.reductions, bands[plan]["reduction"]) for plan in plans}
    source = np.concatenate([np.tile(ranks[plan], len(images)) for images, plan in stacks])
    source += np.repeat(_starts(source_counts), scan_counts)  # each scan's row in `packed`

    scans = {name: planned[name].astype(np.int64) for name in ("rows", "columns", "tie_column")}
    scans |= {name: planned[name] + np.repeat(first_taps, scan_counts) for name in ("row_taps", "column_taps")}
    scans |= {
        "pixels": packed["pixels"][source],
        "width": reduced(packed["width"], packed["reduction"])[source],
        "lattice_rows": plans[0].lattice.points(scans["rows"], 0),
        "lattice_columns": plans[0].lattice.points(scans["columns"], 1),
        "first_window": first_window + _starts(scans["rows"] * scans["columns"]),
    }
    return scans, np.concatenate([plan.taps for plan in plans])


def _pixels(lattice: Lattice, scans: Columns) -> np.ndarray:
    return lattice.pixels(scans["rows"], 0) * lattice.pixels(scans["columns"], 1)


def _blocks(launcher: Launcher, lattice: Lattice, pixels: DeviceArray, taps: DeviceArray, scans: Columns) -> Piece:
    runtime, descriptor = launcher.runtime, lattice.descriptor
    points, areas = scans["lattice_rows"] * scans["lattice_columns"], _pixels(lattice, scans)
    values = points * descriptor.block_length
    if max(values.max(), areas.max()) >= 2**31 - THREADS:  # kernels index within a scan by int
        raise ValueError("one row of windows holds too many blocks for a GPU: use a larger stride or a narrower image")
    table = runtime.upload(sources.table("Scan", scans | {"blocks": _starts(values), "votes": _starts(areas)}))
    blocks = runtime.empty((int(values.sum()),), np.float32)
    source = {"pixels": pixels, "taps": taps, "scans": table}
    weights = {
        "row_weights": runtime.upload(descriptor.cell_weights(0)),
        "column_weights": runtime.upload(descriptor.cell_weights(1)),
    }
    clip = min(descriptor.clip, 1.0)
    if shapes.can_fuse(lattice):
        tiles = shapes.fused_tiles(lattice, scans["lattice_rows"], scans["lattice_columns"])
        launcher.launch("fused_blocks", tiles, blocks=blocks, clip=clip, **source, **weights)
    else:
        votes, cells = runtime.empty((int(areas.sum()), 2), np.float32), points * math.prod(descriptor.cells)
        launcher.launch("store_votes", shapes.groups(areas, THREADS), votes=votes, **source)
        launcher.launch("sum_cells", shapes.groups(cells, THREADS), blocks=blocks, votes=votes, scans=table, **weights)
        launcher.launch("normalise_blocks", shapes.groups(points, THREADS), blocks=blocks, clip=clip, scans=table)
    return Piece(scans, table, blocks)
