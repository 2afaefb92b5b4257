"""The Dalal-Triggs descriptor on the device: from images to blocks, in pieces that fit its memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpuhog.backends.cuda import shapes, sources
from gpuhog.backends.cuda.engine import (
    Columns,
    Piece,
    Stack,
    check_index,
    groups,
    on_device,
    row_runs,
    stack_groups,
    starts,
)
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.geometry import DalalTriggs, Lattice, reduced

_PIXEL_COPIES = 3
"""The bytes that a value takes when uploaded, packed and reduced."""


class DalalTriggsEngine:
    def __init__(self, runtime: Runtime, lattice: Lattice[DalalTriggs], channels: int) -> None:
        self.runtime, self.lattice, self.descriptor, self.channels = runtime, lattice, lattice.descriptor, channels
        self.launcher = Launcher(runtime, shapes.macros(lattice, channels))
        self.fused = shapes.can_fuse(lattice)

    def pieces(self, stacks: Sequence[Stack], budget: int, window_bytes: int) -> Iterator[Piece]:
        lattice, first_window = self.lattice, 0
        block_bytes, pixel_bytes = 4 * self.descriptor.block_length, 0 if self.fused else 8 + self.channels
        point_bytes = block_bytes + pixel_bytes * math.prod(lattice.pitch)
        band_points = budget // 2 // (point_bytes + window_bytes // math.prod(lattice.window_step)) + 1
        for group in stack_groups(stacks, budget // 2 // _PIXEL_COPIES):
            pixels, packed = self._pack(group)
            scans, host_taps = _scans(group, packed, band_points, first_window)
            taps = self.runtime.upload(host_taps)
            sizes = block_bytes * scans["points"] + pixel_bytes * scans["area"] + window_bytes * scans["windows"]
            for part in row_runs(scans, sizes, budget // 2):
                yield self._piece(pixels, taps, part)
            first_window += int(scans["windows"].sum())

    def copy(self, piece: Piece, features: DeviceArray) -> None:
        self.launcher.launch("copy_descriptors", piece.table["windows"], features=features, **piece.arguments)

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        return shapes.arrange_weights(weights, self.descriptor)

    def score(self, piece: Piece, **arguments: Any) -> None:
        if self.lattice.lone:
            kernel, tiles = "score_lone_windows", piece.table["windows"]
        else:
            kernel, tiles = (
                "score_windows",
                shapes.score_tiles(self.lattice, piece.table["rows"], piece.table["columns"]),
            )
        self.launcher.launch(kernel, tiles * arguments["templates"], **piece.arguments, **arguments)

    def _pack(self, stacks: Sequence[Stack]) -> tuple[DeviceArray, Columns]:
        """The packed pixels, and a table with a row for each reduction of each image."""
        runtime, rows = self.runtime, []
        arrays = [on_device(runtime, images)[..., :: 1 if plan.bgr else -1] for images, plan in stacks]
        for array, (_, plan) in zip(arrays, stacks, strict=True):
            layout = [(array.data.ptr, *array.strides[1:], *array.shape[1:3], side) for side in plan.reductions]
            rows.append(np.tile(layout, (array.shape[0], 1)))
            rows[-1][:, 0] += np.arange(array.shape[0]).repeat(len(layout)) * array.strides[0]
        names = ("address", "row_stride", "column_stride", "channel_stride", "height", "width", "reduction")
        images = dict(zip(names, np.concatenate(rows).T, strict=True))
        areas = reduced(images["height"], images["reduction"]) * reduced(images["width"], images["reduction"])
        images["pixels"] = starts(areas + 1)
        pixels = runtime.empty((int(areas.sum()) + len(areas),), self.launcher.element("Pixel")[0])
        table = runtime.upload(sources.table("Image", images))
        self.launcher.launch("pack_pixels", groups(areas, shapes.PACK_TILE), pixels=pixels, images=table)
        return pixels, images

    def _piece(self, pixels: DeviceArray, taps: DeviceArray, scans: Columns) -> Piece:
        runtime, descriptor = self.runtime, self.descriptor
        values, bordered = scans["points"] * descriptor.block_length, (scans["height"] + 2) * (scans["width"] + 2)
        check_index(np.maximum(values, bordered))
        scans = scans | {"blocks": starts(values), "levels": starts(bordered), "votes": starts(scans["area"])}
        blocks = runtime.empty((int(values.sum()),), np.float32)
        piece = Piece(scans, {"blocks": blocks, "scans": runtime.upload(sources.table("Scan", scans))})
        source = {"pixels": pixels, "taps": taps}
        weights = {
            "row_weights": runtime.upload(descriptor.cell_weights(0)),
            "column_weights": runtime.upload(descriptor.cell_weights(1)),
        }
        clip = min(descriptor.clip, 1.0)
        if self.fused:
            tiles = shapes.fused_tiles(self.lattice, scans["lattice_rows"], scans["lattice_columns"])
            self.launcher.launch("fused_blocks", tiles, clip=clip, **piece.arguments, **source, **weights)
        else:
            levels, table = runtime.empty((int(bordered.sum()), self.channels), np.uint8), piece.arguments["scans"]
            self.launcher.launch("resize_levels", groups(bordered, THREADS), levels=levels, scans=table, **source)
            self.run_stages(piece, levels, weights, clip)
        return piece

    def run_stages(self, piece: Piece, levels: DeviceArray, weights: dict[str, DeviceArray], clip: float) -> None:
        """From resized pixels to blocks."""
        launch, areas, points = self.launcher.launch, piece.table["area"], piece.table["points"]
        votes = self.runtime.empty((int(areas.sum()), 2), np.float32)
        launch("store_votes", groups(areas, THREADS), votes=votes, levels=levels, scans=piece.arguments["scans"])
        cells = points * math.prod(self.descriptor.cells)
        launch("sum_cells", groups(cells, THREADS), votes=votes, **piece.arguments, **weights)
        launch("normalise_blocks", groups(points, THREADS), clip=clip, **piece.arguments)


def _scans(stacks: Sequence[Stack], packed: Columns, band_points: int, first_window: int) -> tuple[Columns, np.ndarray]:
    """Every scan of every image, and the taps that they point into. Images with one plan share its taps."""
    plans = list(dict.fromkeys(stack.plan for stack in stacks))
    bands = {plan: plan.bands(band_points, strict=True) for plan in plans}
    tap_starts = dict(zip(plans, starts(np.array([len(plan.taps) for plan in plans])), strict=True))
    layouts = [(len(bands[plan]), tap_starts[plan], len(plan.reductions)) for _, plan in stacks]
    scan_counts, first_taps, source_counts = np.repeat(layouts, [len(stack.images) for stack in stacks], axis=0).T

    planned = np.concatenate([np.tile(bands[plan], len(images)) for images, plan in stacks])
    ranks = {plan: np.searchsorted(plan.reductions, bands[plan]["reduction"]) for plan in plans}
    source = np.concatenate([np.tile(ranks[plan], len(images)) for images, plan in stacks])
    source += np.repeat(starts(source_counts), scan_counts)  # each scan's row in `packed`

    lattice = plans[0].lattice
    scans = {name: planned[name].astype(np.int64) for name in ("rows", "columns", "tie_column")}
    scans |= {name: planned[name] + np.repeat(first_taps, scan_counts) for name in ("row_taps", "column_taps")}
    scans |= {
        "pixels": packed["pixels"][source],
        "source_width": reduced(packed["width"], packed["reduction"])[source],
        "height": lattice.pixels(scans["rows"], 0),
        "width": lattice.pixels(scans["columns"], 1),
        "lattice_rows": lattice.points(scans["rows"], 0),
        "lattice_columns": lattice.points(scans["columns"], 1),
        "windows": scans["rows"] * scans["columns"],
    }
    scans["area"], scans["points"] = scans["height"] * scans["width"], scans["lattice_rows"] * scans["lattice_columns"]
    scans["first_window"] = first_window + starts(scans["windows"])
    return scans, np.concatenate([plan.taps for plan in plans])
