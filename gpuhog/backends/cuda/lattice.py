"""Scoring and copying on the device, for every descriptor whose windows share a lattice of blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Piece, Slots, joined_taps
from gpuhog.backends.cuda.images import Images, InPlace
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.scoring import QUAD, Patches, overhang
from gpuhog.backends.cuda.tables import Columns, check_index, groups, per_axis, row_runs
from gpuhog.geometry import Grid, Lattice, Plan, starts


class LatticeEngine(ABC):
    """A descriptor adds its macros and `fill_blocks`."""

    pixel_bytes = 0

    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int, dtype: np.dtype) -> None:
        self.runtime, self.lattice, self.descriptor, self.channels = runtime, lattice, lattice.descriptor, channels
        self.launcher = Launcher(runtime, self.macros(lattice, channels))
        self._scorers: dict[Patches, Launcher] = {}

    @classmethod
    def macros(cls, lattice: Lattice, channels: int) -> dict[str, int | str]:
        (block_y, block_x), (halo_y, halo_x) = lattice.descriptor.block, lattice.descriptor.halo
        return {
            **per_axis(REACH=(block_y + 2 * halo_y, block_x + 2 * halo_x)),
            **per_axis(BLOCKS=lattice.descriptor.blocks, PITCH=lattice.pitch),
            **per_axis(WINDOW_STEP=lattice.window_step, BLOCK_STEP=lattice.block_step),
            "BLOCK_LENGTH": lattice.descriptor.block_length,
            "CHAINED": int(lattice.chained),
            "CHANNELS": channels,
        }

    @abstractmethod
    def fill_blocks(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> None:
        """From packed pixels to `piece.arguments["blocks"]`."""

    def store_levels(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> Buffer:
        """[pixel, channel]: each scan's pixels with their halo, for a `fill_blocks` that goes on in plain steps."""
        areas = piece.table["area_with_halo"]
        levels = commands.scratch("levels", (int(areas.sum()), self.channels), np.uint8)
        source = {"pixels": pixels, "taps": taps, "origins": piece.origins, "count": piece.in_use}
        scans = piece.arguments["scans"]
        self.launcher.launch_tiles(
            commands, "resize_levels", groups(areas, THREADS), levels=levels, scans=scans, **source
        )
        return levels

    def describe_whole(self, commands: Commands, plan: Plan, place: InPlace) -> None:
        return None

    def pieces(self, commands: Commands, images: Images, limit: int, place: InPlace | None = None) -> Iterator[Piece]:
        lattice, block_bytes = self.lattice, 4 * self.descriptor.block_length
        point_bytes = block_bytes + self.pixel_bytes * math.prod(lattice.pitch)
        host_taps, first_taps = joined_taps(images.stacks)
        bands = {plan: plan.bands(limit // point_bytes + 1, strict=True) for plan in first_taps}
        for plan, scans in bands.items():
            scans["row_taps"] += first_taps[plan]
            scans["column_taps"] += first_taps[plan]
        each_image = [bands[stack.plan] for stack in images.stacks]
        counts = [stack.images for stack in images.stacks]
        table = self._table(np.concatenate(list(map(np.tile, each_image, counts))))
        table["image"] = np.repeat(np.arange(len(images)), np.repeat(list(map(len, each_image)), counts))

        taps = commands.table(host_taps)
        sizes = 4 * table["values"] + self.pixel_bytes * table["area"]
        for part in row_runs(table, sizes, limit):
            origins = commands.table(images.origins(part))
            yield self._piece(commands, images, part, taps, origins)

    def copy(self, commands: Commands, piece: Piece, features: Buffer) -> None:
        windows = piece.table["windows"]
        self.launcher.launch_tiles(commands, "copy_descriptors", windows, features=features, **piece.arguments)

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        as_stored = weights.take(self.slot_order(), axis=1)
        if self.lattice.lone:
            return as_stored
        rows, columns = self.descriptor.blocks
        return Patches.of(self.lattice, len(weights)).arrange(as_stored.reshape(len(weights), rows, -1, columns))

    def score(self, commands: Commands, piece: Piece, **arguments: Any) -> None:
        templates, patches = arguments["templates"], Patches.of(self.lattice, arguments["templates"])
        if patches not in self._scorers:
            self._scorers[patches] = Launcher(self.runtime, {**self.launcher.macros, **patches.macros()})
        if self.lattice.lone:
            kernel, tiles = "score_lone_windows", piece.table["windows"] * templates
        else:
            kernel, tiles = "score_windows", patches.tiles(piece.table, templates)
        self._scorers[patches].launch_tiles(
            commands, kernel, tiles, origins=piece.origins, **piece.arguments, **arguments
        )

    def describe_slots(self, commands: Commands, images: Images, slots: Slots) -> Buffer:
        piece = self._piece(commands, images, self._table(slots.plan.scans), slots.taps, slots.origins, slots.in_use)
        return piece.arguments["blocks"]

    def slot_order(self) -> np.ndarray:
        return Grid.of(self.descriptor).planar_order()

    def _table(self, scans: np.ndarray) -> Columns:
        lattice, table = self.lattice, {name: scans[name].astype(np.int64) for name in scans.dtype.names or ()}
        rows, columns = table["rows"], table["columns"]
        table |= {"height": lattice.pixels(rows, 0), "width": lattice.pixels(columns, 1)}
        table |= {"lattice_rows": lattice.points(rows, 0), "lattice_columns": lattice.points(columns, 1)}
        table["stride"] = table["lattice_columns"] if lattice.lone else groups(table["lattice_columns"], QUAD) * QUAD
        return table | {
            "values": table["lattice_rows"] * lattice.descriptor.block_length * table["stride"],
            "windows": rows * columns,
            "area": table["height"] * table["width"],
            "area_with_halo": lattice.taps(rows, 0) * lattice.taps(columns, 1),
            "points": table["lattice_rows"] * table["lattice_columns"],
        }

    def _piece(
        self,
        commands: Commands,
        images: Images,
        table: Columns,
        taps: Buffer,
        origins: Buffer,
        count: Buffer | None = None,
    ) -> Piece:
        values = table["values"]
        read = values if self.lattice.lone else values + overhang(self.lattice, table["stride"])
        check_index(np.maximum(read, table["area_with_halo"]))
        table = table | {
            "blocks": starts(values),
            "levels": starts(table["area_with_halo"]),
            "votes": starts(table["area"]),
        }
        blocks = commands.scratch("blocks", (int((table["blocks"] + read).max()),), np.float32)
        piece = Piece(table, origins, {"blocks": blocks, "scans": commands.table(sources.table("Scan", table))}, count)
        assert images.pixels
        self.fill_blocks(commands, piece, images.pixels, taps)
        return piece
