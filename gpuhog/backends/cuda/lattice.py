"""Scoring and copying on the device, for every descriptor whose windows share a lattice of blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuhog.backends.cuda import sources
from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Piece, Slots, joined_taps
from gpuhog.backends.cuda.images import Images
from gpuhog.backends.cuda.launch import THREADS, Launcher
from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.cuda.tables import Columns, check_index, groups, per_axis, row_runs, starts
from gpuhog.geometry import Lattice

_SCORE_TILE_COLUMNS = 32


class LatticeEngine(ABC):
    """A descriptor adds its macros and `fill_blocks`."""

    pixel_bytes = 0

    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int, dtype: np.dtype) -> None:
        self.runtime, self.lattice, self.descriptor, self.channels = runtime, lattice, lattice.descriptor, channels
        self.launcher = Launcher(runtime, self.macros(lattice, channels))

    @classmethod
    def macros(cls, lattice: Lattice, channels: int) -> dict[str, int]:
        return {
            **per_axis(BLOCKS=lattice.descriptor.blocks, PITCH=lattice.pitch),
            **per_axis(WINDOW_STEP=lattice.window_step, BLOCK_STEP=lattice.block_step),
            "BLOCK_LENGTH": lattice.descriptor.block_length,
            "CHANNELS": channels,
            "ROWS_PER_THREAD": _score_rows_per_thread(lattice),
        }

    @abstractmethod
    def fill_blocks(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> None:
        """From packed pixels to `piece.arguments["blocks"]`."""

    def pieces(
        self, commands: Commands, images: Images, limit: int, window_bytes: int, only: DeviceArray = None
    ) -> Iterator[Piece]:
        lattice, block_bytes = self.lattice, 4 * self.descriptor.block_length
        point_bytes = block_bytes + self.pixel_bytes * math.prod(lattice.pitch)
        point_bytes += window_bytes // math.prod(lattice.window_step)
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
        sizes = block_bytes * table["points"] + self.pixel_bytes * table["area"] + window_bytes * table["windows"]
        for part in row_runs(table, sizes, limit):
            origins = commands.table(images.origins(part["image"], part["reduction"]))
            yield self._piece(commands, images, part, taps, origins)

    def copy(self, commands: Commands, piece: Piece, features: Buffer | DeviceArray) -> None:
        windows = piece.table["windows"]
        self.launcher.launch_tiles(commands, "copy_descriptors", windows, features=features, **piece.arguments)

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        """[template, value, block column, block row], with the rows padded to whole quads."""
        rows, columns = self.descriptor.blocks
        by_value = weights.reshape(len(weights), columns, rows, -1).transpose(0, 3, 1, 2)
        return np.pad(by_value, [(0, 0), (0, 0), (0, 0), (0, -rows % 4)]).reshape(-1, 4)

    def score(self, commands: Commands, piece: Piece, **arguments: Any) -> None:
        if self.lattice.lone:
            kernel, tiles = "score_lone_windows", piece.table["windows"]
        else:
            tile_rows = THREADS // _SCORE_TILE_COLUMNS * _score_rows_per_thread(self.lattice)
            tiles = groups(piece.table["rows"], tile_rows) * groups(piece.table["columns"], _SCORE_TILE_COLUMNS)
            kernel = "score_windows"
        arguments |= {"origins": piece.origins, **piece.arguments}
        self.launcher.launch_tiles(commands, kernel, tiles * arguments["templates"], **arguments)

    def describe_slots(self, commands: Commands, images: Images, slots: Slots) -> Buffer:
        piece = self._piece(commands, images, self._table(slots.plan.scans), slots.taps, slots.origins, slots.in_use)
        return piece.arguments["blocks"]

    def slot_order(self) -> np.ndarray:
        """Blocks are stored as (block row, value, block column)."""
        rows, columns = self.descriptor.blocks
        return np.arange(self.descriptor.length).reshape(columns, rows, -1).transpose(1, 2, 0).ravel()

    def _table(self, scans: np.ndarray) -> Columns:
        lattice, table = self.lattice, {name: scans[name].astype(np.int64) for name in scans.dtype.names or ()}
        rows, columns = table["rows"], table["columns"]
        table |= {"height": lattice.pixels(rows, 0), "width": lattice.pixels(columns, 1)}
        table |= {"lattice_rows": lattice.points(rows, 0), "lattice_columns": lattice.points(columns, 1)}
        return table | {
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
        values = table["points"] * self.descriptor.block_length
        check_index(np.maximum(values, table["area_with_halo"]))
        table = table | {
            "blocks": starts(values),
            "levels": starts(table["area_with_halo"]),
            "votes": starts(table["area"]),
        }
        blocks = commands.scratch("blocks", (int(values.sum()),), np.float32)
        piece = Piece(table, origins, {"blocks": blocks, "scans": commands.table(sources.table("Scan", table))}, count)
        assert images.pixels
        self.fill_blocks(commands, piece, images.pixels, taps)
        return piece


def _score_rows_per_thread(lattice: Lattice) -> int:
    """Eight, unless the addresses of the lattice rows under them would not fit the registers."""
    return 8 if lattice.points(8, 0) <= 40 else 1
