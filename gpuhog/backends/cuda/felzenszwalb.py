"""Felzenszwalb's descriptor on the device, from packed pixels to blocks. felzenszwalb.cu explains its tiles."""

import math
from typing import Any

import numpy as np

from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Piece
from gpuhog.backends.cuda.lattice import LatticeEngine
from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.tables import groups, largest_divisor, per_axis
from gpuhog.geometry import Lattice, starts
from gpuhog.geometry.felzenszwalb import DIRECTIONS

_TILE_ROWS, _MOST_CHUNK = 12, 8


class FelzenszwalbEngine(LatticeEngine):
    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int, dtype: np.dtype) -> None:
        super().__init__(runtime, lattice, channels, dtype)
        window_points = lattice.points(1, 0), lattice.points(1, 1)
        most_histograms = math.prod(self.ringed(*window_points)) / math.prod(window_points)  # for each point
        self.pixel_bytes = math.ceil(4 * DIRECTIONS * most_histograms / math.prod(lattice.pitch))

    @classmethod
    def macros(cls, lattice: Lattice, channels: int) -> dict[str, int | str]:
        cell = lattice.descriptor.cell
        tile = {"TILE_ROWS": _TILE_ROWS, "CHUNK": largest_divisor(cell[0], _MOST_CHUNK)}
        return super().macros(lattice, channels) | per_axis(CELL=cell) | tile

    def fill_blocks(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> None:
        rows, columns = self.ringed(piece.table["lattice_rows"], piece.table["lattice_columns"])
        sizes, (step_y, step_x) = rows * columns * DIRECTIONS, self.lattice.block_step
        shared = {
            "histograms": commands.scratch("histograms", (int(sizes.sum()),), np.float32),
            "histogram_starts": commands.table(starts(sizes)),
            "taps": taps,
            "scans": piece.arguments["scans"],
            "count": piece.in_use,
        }
        tile_columns = THREADS // self.descriptor.cell[1] - 1
        tiles = groups(rows, _TILE_ROWS * step_y) * groups(columns, tile_columns * step_x) * step_y * step_x
        launch, points = self.launcher.launch_tiles, piece.table["points"]
        launch(commands, "sum_directions", tiles, pixels=pixels, origins=piece.origins, **shared)
        launch(commands, "normalise_directions", groups(points, THREADS), blocks=piece.arguments["blocks"], **shared)

    def ringed(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        """The sides of a lattice with a ring of one cell round it."""
        return rows + 2 * self.lattice.block_step[0], columns + 2 * self.lattice.block_step[1]
