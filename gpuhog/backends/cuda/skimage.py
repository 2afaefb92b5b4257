"""scikit-image's descriptor on the device: from images to blocks, in pieces that fit its memory.

A row of the table is one scan of a run of images, so a million crops need only a few rows.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.engine import (
    Columns,
    Piece,
    Stack,
    check_index,
    groups,
    on_device,
    per_axis,
    row_runs,
    stack_groups,
    starts,
)
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.reference.skimage import exact_bins, working_type
from gpuhog.geometry import Lattice, Skimage
from gpuhog.geometry.skimage import NORMS, Spans, spans

_WARPS = THREADS // 32
_COPY_TILE = 16 * THREADS
_GRADIENT_BYTES = 16
_STRIDES = ("image_stride", "row_stride", "column_stride", "channel_stride")


def macros(descriptor: Skimage, channels: int, dtype: Any) -> dict[str, int]:
    return {
        **per_axis(CELL=descriptor.cell, CELLS=descriptor.cells, BLOCKS=descriptor.blocks),
        **dict(zip(("BIN_OF_45", "BIN_OF_90", "BIN_OF_135"), exact_bins(descriptor.bins), strict=True)),
        "BINS": descriptor.bins,
        "NORM": NORMS.index(descriptor.block_norm),
        "SQRT": int(descriptor.transform_sqrt),
        "CHANNELS": channels,
        "PIXEL_BYTES": np.dtype(dtype).itemsize,
    }


class SkimageEngine:
    def __init__(self, runtime: Runtime, lattice: Lattice[Skimage], channels: int, dtype: Any, resamples: bool) -> None:
        self.runtime, self.lattice, self.descriptor = runtime, lattice, lattice.descriptor
        self.channels, self.resamples, self.working = channels, resamples, np.dtype(working_type(dtype))
        self.resampler = Launcher(runtime, macros(self.descriptor, channels, dtype))
        self.launcher = Launcher(runtime, macros(self.descriptor, channels, self.working if resamples else dtype))

    @cached_property
    def hypots(self) -> DeviceArray:
        table = self.runtime.upload(np.hypot(*np.indices((256, 256), np.float64)))
        self.runtime.wait()  # later calls may come on other streams
        return table

    def pieces(self, stacks: Sequence[Stack], budget: int, window_bytes: int) -> Iterator[Piece]:
        first_window = 0
        for group in stack_groups(stacks, budget // 2):
            group = [Stack(on_device(self.runtime, images), plan) for images, plan in group]
            plans = list(dict.fromkeys(stack.plan for stack in group))
            tap_starts = dict(zip(plans, starts(np.array([len(plan.taps) for plan in plans])), strict=True))
            taps = self.runtime.upload(np.concatenate([plan.taps for plan in plans])) if self.resamples else None
            parts = [self._patches(stack, tap_starts[stack.plan], budget // 2, window_bytes) for stack in group]
            table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            table["windows"] = table["images"] * table["rows"] * table["columns"]
            table["first_window"] = first_window + starts(table["windows"])
            for part in row_runs(table, table["images"] * table["bytes"], budget // 2):
                yield self._piece(part, taps)
            first_window += int(table["windows"].sum())

    def copy(self, piece: Piece, features: DeviceArray) -> None:
        tiles = piece.table["windows"] * groups(self.descriptor.length, _COPY_TILE)
        self.launcher.launch("copy_blocks", tiles, features=features, **piece.arguments)

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def score(self, piece: Piece, **arguments: Any) -> None:
        tiles = groups(piece.table["windows"], _WARPS) * arguments["templates"]
        self.launcher.launch("score_blocks", tiles, **piece.arguments, **arguments)

    def _spans(self, table: Columns) -> tuple[Spans, Spans]:
        """Those of the largest scan, which begin with those of the others."""
        down, across = (
            spans(self.descriptor, axis, self.lattice.stride[axis], int(table[name].max()))
            for axis, name in enumerate(("rows", "columns"))
        )
        return down, across

    def _patches(self, stack: Stack, first_tap: int, limit: int, window_bytes: int) -> Columns:
        """The table for one stack, in which a row takes about `limit` bytes at most."""
        (images, plan), lattice, descriptor = stack, self.lattice, self.descriptor
        pixel_bytes = _GRADIENT_BYTES + self.resamples * self.channels * self.working.itemsize
        # A lattice point is a block of up to nine kinds, by the window's edges that it touches.
        point_bytes = 36 * (descriptor.block_length + descriptor.bins) + pixel_bytes * math.prod(lattice.pitch)
        bands = plan.bands(limit // (point_bytes + window_bytes // math.prod(lattice.window_step)) + 1, strict=True)
        table = {name: bands[name].astype(np.int64) for name in ("rows", "columns", "reduction", "y", "x")}
        table |= {name: bands[name] + first_tap for name in ("row_taps", "column_taps")}
        table |= {"height": lattice.pixels(table["rows"], 0), "width": lattice.pixels(table["columns"], 1)}
        for side, axis_spans in zip(("rows", "columns"), self._spans(table), strict=True):
            table[f"cell_{side}"], table[f"block_{side}"] = axis_spans.counts(table[side])
        table["bytes"] = (
            pixel_bytes * table["height"] * table["width"]
            + 4 * descriptor.bins * table["cell_rows"] * table["cell_columns"]
            + 4 * descriptor.block_length * table["block_rows"] * table["block_columns"]
            + window_bytes * table["rows"] * table["columns"]
        )
        # Windows are numbered image by image, so images can share a row only if each has a single scan.
        step = max(limit // int(table["bytes"][0]), 1) if len(bands) == 1 else 1
        firsts = np.arange(0, images.shape[0], step).repeat(len(bands))
        table = {name: np.resize(column, len(firsts)) for name, column in table.items()}
        layout = zip(("source_height", "source_width", *_STRIDES), (*images.shape[1:3], *images.strides), strict=True)
        return table | {
            "address": images.data.ptr + firsts * images.strides[0],
            "images": np.minimum(images.shape[0] - firsts, step),
            **{name: np.full(len(firsts), value) for name, value in layout},
        }

    def _piece(self, table: Columns, taps: DeviceArray) -> Piece:
        runtime, descriptor, images = self.runtime, self.descriptor, table["images"]
        table = table | {
            "pixel_count": images * table["height"] * table["width"],
            "cell_count": images * table["cell_rows"] * table["cell_columns"],
            "block_count": images * table["block_rows"] * table["block_columns"],
        }
        check_index(np.maximum(table["pixel_count"], table["cell_count"]))
        table |= {
            "patches": starts(table["pixel_count"]) * self.channels,
            "gradients": starts(table["pixel_count"]),
            "cells": starts(table["cell_count"]) * descriptor.bins,
            "blocks": starts(table["block_count"]) * descriptor.block_length,
        }
        pixels = self._resample(table, taps) if self.resamples else None
        table |= self._layout(table, pixels)
        down, across = (Spans(*map(runtime.upload, each)) for each in self._spans(table))
        arguments = {
            "blocks": runtime.empty((int(table["block_count"].sum()) * descriptor.block_length,), np.float32),
            "patches": runtime.upload(sources.table("Patch", table)),
            "row_blocks": down.windows,
            "column_blocks": across.windows,
        }
        piece = Piece(table, arguments)
        self.run_stages(piece, pixels, down, across)
        return piece

    def _resample(self, table: Columns, taps: DeviceArray) -> DeviceArray:
        patches = self.runtime.empty((int(table["pixel_count"].sum()) * self.channels,), self.working.type)
        jobs, tiles = self.runtime.upload(sources.table("Resampling", table)), groups(table["pixel_count"], THREADS)
        self.resampler.launch("resample_patches", tiles, patches=patches, taps=taps, jobs=jobs)
        return patches

    def _layout(self, table: Columns, resampled: DeviceArray) -> Columns:
        """Where the patches' pixels are: in the caller's images, unless they have been resampled."""
        if resampled is None:
            return {
                "address": table["address"] + table["y"] * table["row_stride"] + table["x"] * table["column_stride"]
            }
        value = np.full_like(table["width"], self.working.itemsize)
        pixel = value * self.channels
        strides = pixel * table["width"] * table["height"], pixel * table["width"], pixel, value
        return {"address": resampled.data.ptr + table["patches"] * value, **dict(zip(_STRIDES, strides, strict=True))}

    def run_stages(self, piece: Piece, resampled: DeviceArray, down: Spans, across: Spans) -> None:
        """From pixels to blocks. These kernels find the pixels by their address."""
        runtime, launch, table, patches = self.runtime, self.launcher.launch, piece.table, piece.arguments["patches"]
        cells = runtime.empty((int(table["cell_count"].sum()) * self.descriptor.bins,), np.float32)
        sums = {"cells": cells, "row_spans": down.cells, "column_spans": across.cells, "patches": patches}
        if (table["windows"] == table["images"]).all():
            launch("histograms_from_pixels", groups(table["cell_count"], THREADS), hypots=self.hypots, **sums)
        else:
            gradients = runtime.empty((int(table["pixel_count"].sum()), 4), np.float32)
            tiles = groups(table["pixel_count"], THREADS)
            launch("store_gradients", tiles, gradients=gradients, hypots=self.hypots, patches=patches)
            launch("histograms_from_gradients", groups(table["cell_count"], THREADS), gradients=gradients, **sums)
        members = {"cells": cells, "row_cells": down.blocks, "column_cells": across.blocks, "patches": patches}
        launch("normalise_cells", groups(table["block_count"], _WARPS), blocks=piece.arguments["blocks"], **members)
