"""scikit-image's descriptor on the device: from images to blocks, in pieces that fit its memory.

A row of the table is one scan of a run of images, so a million crops need only a few rows.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.common.reals import working_type
from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.bin_edges import bin_edges_macro
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Piece, Slots, Whole, joined_taps
from gpuhog.backends.cuda.images import Images, InPlace, Stack
from gpuhog.backends.cuda.launch import THREADS, WARPS, Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.skimage_parts import Parts
from gpuhog.backends.cuda.tables import Columns, check_index, groups, per_axis, row_runs
from gpuhog.geometry import Lattice, Plan, Skimage, starts
from gpuhog.geometry.skimage import NORMS, Spans, exact_bins, spans

_COPY_TILE = 16 * THREADS
_GRADIENT_BYTES = 16
_MOST_COMPARED_BINS = 24
"""Finding a bin by comparisons takes an instruction for each bin, and an arctangent about this many."""

_STRIDES = ("image_stride", "row_stride", "column_stride", "channel_stride")


class SpanTables(NamedTuple):
    """`Spans` on the device."""

    cells: Buffer
    blocks: Buffer
    windows: Buffer


def macros(descriptor: Skimage, channels: int, dtype: Any) -> dict[str, int | str]:
    of_bytes = np.dtype(dtype) == np.uint8 and not descriptor.transform_sqrt
    edges = byte_edges(descriptor.bins) if of_bytes else ()
    return {
        **per_axis(CELL=descriptor.cell, CELLS=descriptor.cells, BLOCKS=descriptor.blocks),
        **dict(zip(("BIN_OF_45", "BIN_OF_90", "BIN_OF_135"), exact_bins(descriptor.bins), strict=True)),
        **({"BYTE_EDGES": ", ".join(f"{edge:.9e}f" for edge in edges)} if edges else {}),
        "BIN_EDGES": bin_edges_macro(descriptor.bins),
        "BINS": descriptor.bins,
        "NORM": NORMS.index(descriptor.block_norm),
        "SQRT": int(descriptor.transform_sqrt),
        "CHANNELS": channels,
        "PIXEL_BYTES": np.dtype(dtype).itemsize,
    }


@cache
def byte_edges(bins: int) -> tuple[float, ...]:
    """For each edge below 90 degrees, a slope between the nearest two that bytes can give; or none at all."""
    if bins > _MOST_COMPARED_BINS or exact_bins(bins) != (bins // 4, bins // 2, 3 * bins // 4):
        return ()
    slopes = np.arange(1, 256)[:, None] / np.arange(1, 256)
    edges = 1 / np.tan(np.pi / bins * np.arange(1, (bins + 1) // 2))
    # A slope that is on the edge, as that of 45 degrees can be, is left out. The geometric mean is then 1 exactly.
    return tuple(math.sqrt(slopes[slopes < edge - 1e-9].max() * slopes[slopes > edge + 1e-9].min()) for edge in edges)


class SkimageEngine:
    reads_in_place = True
    """Whether crops that need no resampling are read where they lie."""

    def __init__(self, runtime: Runtime, lattice: Lattice[Skimage], channels: int, dtype: np.dtype) -> None:
        self.runtime, self.lattice, self.descriptor = runtime, lattice, lattice.descriptor
        self.channels, self.working = channels, np.dtype(working_type(dtype))
        self.pixel_bytes = _GRADIENT_BYTES + channels * self.working.itemsize
        self.of_given = Launcher(runtime, macros(self.descriptor, channels, dtype))
        self.of_resampled = Launcher(runtime, macros(self.descriptor, channels, self.working))

    @property
    def hypots(self) -> DeviceArray:
        return _hypots(self.runtime)

    def describe_whole(self, commands: Commands, plan: Plan, place: InPlace) -> Whole | None:
        dtype, (_, row_stride, column_stride, _) = place.pixels.dtype, place.strides
        is_one_crop = plan.window_count == 1 and plan.image_size == self.descriptor.window and not plan.resamples
        parts = Parts.of(self.descriptor, self.channels, dtype) if self.reads_in_place and is_one_crop else None
        if parts is None or max(abs(row_stride), 2 * abs(column_stride)) >= 2**31:
            return None
        height, width = plan.image_size
        # Crops with no gaps between their rows have few layouts. Other strides are not worth a compilation each.
        is_dense = parts.an_image == 1 and row_stride == width * abs(column_stride)
        launcher = Launcher(
            self.runtime, {**self.of_given.macros, **parts.macros(), "ROW_STRIDE": row_stride * is_dense}
        )
        images, features = min(place.images, 2**30 // parts.an_image), commands.given(np.float32)
        flag = commands.counters(1) if dtype.kind == "f" else None
        launcher.launch(
            commands,
            "fused_descriptors",
            groups(images * parts.an_image, parts.across),
            features=features,
            flag=flag or commands.scratch("flag", (1,), np.int32),
            pixels=place.pixels,
            **dict(zip(_STRIDES, place.strides, strict=True)),
            height=height,
            width=width,
            parts=images * parts.an_image,
            hypots=self.hypots,
        )
        return Whole(images, features, flag)

    def pieces(self, commands: Commands, images: Images, limit: int, place: InPlace | None = None) -> Iterator[Piece]:
        in_place = self.reads_in_place and place is not None and not images.stacks[0].plan.resamples
        host_taps, first_taps = joined_taps(images.stacks)
        first_images = starts(np.array([stack.images for stack in images.stacks]))
        parts = [
            self._rows(stack, first_image, first_taps[stack.plan], limit, in_place)
            for stack, first_image in zip(images.stacks, first_images, strict=True)
            if len(stack.plan.scans)
        ]
        if not parts:
            return
        table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        taps = None if in_place else commands.table(host_taps)
        for part in row_runs(table, table["images"] * table["bytes"], limit):
            origins = commands.table(images.origins(part))
            yield self._piece(commands, images, part, origins, taps, place)

    def copy(self, commands: Commands, piece: Piece, features: Buffer) -> None:
        tiles = piece.table["windows"] * groups(self.descriptor.length, _COPY_TILE)
        self.of_given.launch_tiles(commands, "copy_blocks", tiles, features=features, **piece.arguments)

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def score(self, commands: Commands, piece: Piece, **arguments: Any) -> None:
        tiles = groups(piece.table["windows"], WARPS) * arguments["templates"]
        self.of_given.launch_tiles(
            commands, "score_blocks", tiles, origins=piece.origins, **piece.arguments, **arguments
        )

    def describe_slots(self, commands: Commands, images: Images, slots: Slots) -> Buffer:
        table = self._table(slots.plan.scans) | {"images": np.ones(len(slots.plan.scans), np.int64)}
        return self._piece(commands, images, table, slots.origins, slots.taps, count=slots.in_use).arguments["blocks"]

    def slot_order(self) -> np.ndarray:
        return np.arange(self.descriptor.length)

    def _spans(self, table: Columns) -> tuple[Spans, Spans]:
        """Those of the largest scan, which begin with those of the others."""
        down, across = (
            spans(self.descriptor, axis, self.lattice.stride[axis], int(table[name].max()))
            for axis, name in enumerate(("rows", "columns"))
        )
        return down, across

    def _table(self, scans: np.ndarray) -> Columns:
        table = {name: scans[name].astype(np.int64) for name in scans.dtype.names or ()}
        table |= {"height": self.lattice.pixels(table["rows"], 0), "width": self.lattice.pixels(table["columns"], 1)}
        for side, axis_spans in zip(("rows", "columns"), self._spans(table), strict=True):
            table[f"cell_{side}"], table[f"block_{side}"] = axis_spans.counts(table[side])
        return table

    def _rows(self, stack: Stack, first_image: int, first_tap: int, limit: int, in_place: bool) -> Columns:
        """The table for one stack, in which a row takes about `limit` bytes at most."""
        lattice, descriptor = self.lattice, self.descriptor
        pixel_bytes = _GRADIENT_BYTES if in_place else self.pixel_bytes
        # A lattice point is a block of up to nine kinds, by the window's edges that it touches.
        point_bytes = 9 * 4 * (descriptor.block_length + descriptor.bins) + pixel_bytes * math.prod(lattice.pitch)
        bands = stack.plan.bands(limit // point_bytes + 1, strict=True)
        table = self._table(bands)
        table["row_taps"] += first_tap
        table["column_taps"] += first_tap
        table["bytes"] = (
            pixel_bytes * table["height"] * table["width"]
            + 4 * descriptor.bins * table["cell_rows"] * table["cell_columns"]
            + 4 * descriptor.block_length * table["block_rows"] * table["block_columns"]
        )
        # Windows are numbered image by image, so images can share a row only if each has a single scan.
        step = max(limit // int(table["bytes"][0]), 1) if len(bands) == 1 else 1
        firsts = np.arange(0, stack.images, step).repeat(len(bands))
        table = {name: np.resize(column, len(firsts)) for name, column in table.items()}
        return table | {"image": first_image + firsts, "images": np.minimum(stack.images - firsts, step)}

    def _piece(
        self,
        commands: Commands,
        images: Images,
        table: Columns,
        origins: Buffer,
        taps: Buffer | None,
        place: InPlace | None = None,
        count: Buffer | None = None,
    ) -> Piece:
        """With no `taps`, the pixels are read in `place`."""
        descriptor, stacked = self.descriptor, table["images"]
        table = table | {
            "windows": stacked * table["rows"] * table["columns"],
            "pixel_count": stacked * table["height"] * table["width"],
            "cell_count": stacked * table["cell_rows"] * table["cell_columns"],
            "block_count": stacked * table["block_rows"] * table["block_columns"],
        }
        check_index(np.maximum(table["pixel_count"], table["cell_count"]))
        table |= {
            "patches": starts(table["pixel_count"]) * self.channels,
            "gradients": starts(table["pixel_count"]),
            "cells": starts(table["cell_count"]) * descriptor.bins,
            "blocks": starts(table["block_count"]) * descriptor.block_length,
        }
        if taps is None:
            assert place
            launcher, pixels, layout = self.of_given, place.pixels, _given_layout(table, place)
        else:
            launcher, layout = self.of_resampled, self._resampled_layout(table)
            pixels = commands.scratch("patches", (int(table["pixel_count"].sum()) * self.channels,), self.working)
            jobs, tiles = commands.table(sources.table("Resampling", table)), groups(table["pixel_count"], THREADS)
            source = {"taps": taps, "jobs": jobs, "images": images.table, "origins": origins, "count": count}
            self.of_given.launch_tiles(commands, "resample_patches", tiles, patches=pixels, **source)
        down, across = (SpanTables(*map(commands.table, each)) for each in self._spans(table))
        values = int(table["block_count"].sum()) * descriptor.block_length
        arguments = {
            "blocks": commands.scratch("blocks", (values,), np.float32),
            "patches": commands.table(sources.table("Patch", table | layout)),
            "row_blocks": down.windows,
            "column_blocks": across.windows,
        }
        piece = Piece(table, origins, arguments, count)
        self.run_stages(commands, launcher, piece, pixels, down, across)
        return piece

    def _resampled_layout(self, table: Columns) -> dict[str, Any]:
        value = self.working.itemsize
        pixel = value * self.channels
        strides = pixel * table["width"] * table["height"], pixel * table["width"], pixel, value
        return {"offset": table["patches"] * value, **dict(zip(_STRIDES, strides, strict=True))}

    def run_stages(
        self, commands: Commands, launcher: Launcher, piece: Piece, pixels: Any, down: SpanTables, across: SpanTables
    ) -> None:
        """From pixels to blocks."""
        table, launch = (
            piece.table,
            partial(launcher.launch_tiles, commands, patches=piece.arguments["patches"], count=piece.in_use),
        )
        cells = commands.scratch("cells", (int(table["cell_count"].sum()) * self.descriptor.bins,), np.float32)
        source = {"pixels": pixels, "hypots": self.hypots}
        sums = {"cells": cells, "row_spans": down.cells, "column_spans": across.cells}
        if (table["windows"] == table["images"]).all():
            launch("histograms_from_pixels", groups(table["cell_count"], THREADS), **source, **sums)
        else:
            gradients = commands.scratch("gradients", (int(table["pixel_count"].sum()), 4), np.float32)
            launch("store_gradients", groups(table["pixel_count"], THREADS), gradients=gradients, **source)
            launch("histograms_from_gradients", groups(table["cell_count"], THREADS), gradients=gradients, **sums)
        members = {"cells": cells, "row_cells": down.blocks, "column_cells": across.blocks}
        launch("normalise_cells", groups(table["block_count"], WARPS), blocks=piece.arguments["blocks"], **members)


@lru_cache(maxsize=16)
def _hypots(runtime: Runtime) -> DeviceArray:
    table = runtime.upload(np.hypot(*np.indices((256, 256), np.float64)))
    runtime.wait()  # later calls may come on other streams
    return table


def _given_layout(table: Columns, images: InPlace) -> dict[str, Any]:
    image_stride, row_stride, column_stride, _ = images.strides
    offsets = table["image"] * image_stride + table["y"] * row_stride + table["x"] * column_stride
    return {"offset": offsets, **dict(zip(_STRIDES, images.strides, strict=True))}
