"""How blocks_fused.cu cuts scans into tiles, and which geometries it takes."""

import math
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.tables import Columns, groups
from gpuhog.geometry import Lattice

_MOST_PLANES, _MOST_SUMS = 36, 112
"""Past these, a tile outgrows the shared memory, or NVRTC spills its sums for sm_90."""

_TAP_FLOATS = 4
_MOST_PIXEL_ROWS, _LONGEST_RUN, _MOST_RUN_PIXELS = 256, 8, 24
_SHARED_FLOATS = 8 << 10, 12 << 10
"""With the first, a T4's multiprocessor holds two tiles and a GeForce's three. No tile can exceed the second."""

_ENOUGH_TILES = 1500
"""To keep a large GPU busy to the end. Lower tiles repeat more of their neighbours' work, but give the same bits."""


class FusedTiles(NamedTuple):
    """A tile has a thread for each column of pixels under its `columns` blocks."""

    lattice: Lattice
    threads: int
    columns: int
    most_rows: int
    held_rows: int  # of blocks that wait to be normalised
    run: int  # the blocks that a thread sums across

    @classmethod
    def of(cls, lattice: Lattice) -> "FusedTiles | None":
        """None unless the sums fit a thread's registers, and the tile the shared memory."""
        descriptor, (pitch_y, pitch_x) = lattice.descriptor, lattice.pitch
        planes, open_rows = descriptor.cells[0] * descriptor.bins, groups(descriptor.block[0], pitch_y)
        if descriptor.block[1] > THREADS // 2 or pitch_y > 16 or math.prod(descriptor.cells) > 16:
            return None
        if planes > _MOST_PLANES or open_rows * (planes + descriptor.cells[0]) > _MOST_SUMS:
            return None
        threads = THREADS // 2 if lattice.lone and descriptor.window[1] <= THREADS // 2 else THREADS
        columns, rows = (threads - descriptor.block[1]) // pitch_x + 1, _MOST_PIXEL_ROWS // pitch_y
        if lattice.lone:
            rows, columns = min(rows, lattice.points(1, 0)), min(columns, lattice.points(1, 1))

        # The rows' taps and the held blocks share what the column sums, a band of colour and the brightnesses leave.
        run = min(groups(columns, threads // planes), _LONGEST_RUN, _MOST_RUN_PIXELS // pitch_x or 1)
        run_columns = (groups(columns, run) * run - 1) * pitch_x + descriptor.block[1]
        taken = planes * _padded(max(threads, run_columns)) + 3 * pitch_y * (threads + 2) + 256
        for floats in _SHARED_FLOATS:
            room = floats - taken - _TAP_FLOATS * ((open_rows - 1) * pitch_y + 2)
            most_rows = min(rows, room // 4 // (_TAP_FLOATS * pitch_y))
            held_blocks = min(threads, (room - _TAP_FLOATS * pitch_y * most_rows) // _padded(descriptor.block_length))
            if most_rows >= min(rows, open_rows + 1) and held_blocks >= columns:
                return cls(lattice, threads, columns, most_rows, held_blocks // columns, run)
        return None

    def macros(self) -> dict[str, int | str]:
        descriptor = self.lattice.descriptor
        return {
            "TILE_THREADS": self.threads,
            "TILE_COLUMNS": self.columns,
            "MOST_TILE_ROWS": self.most_rows,
            "HELD_ROWS": self.held_rows,
            "RUN": self.run,
            "ROW_WEIGHTS": _literals(descriptor.cell_weights(0)),
            "COLUMN_WEIGHTS": _literals(descriptor.cell_weights(1)),
        }

    def cut(self, scans: Columns) -> tuple[int, np.ndarray]:
        """The rows of a tile, and how many tiles each scan has."""
        across = groups(scans["lattice_columns"], self.columns)
        wanted = int(across @ scans["lattice_rows"]) // _ENOUGH_TILES
        rows = self.most_rows if self.lattice.lone else int(np.clip(wanted, groups(self.most_rows, 4), self.most_rows))
        return rows, groups(scans["lattice_rows"], rows) * across


def _padded(floats: int) -> int:
    """The length of a row in shared memory."""
    return 4 * (groups(floats, 4) | 1)


def _literals(weights: np.ndarray) -> str:
    return ", ".join(f"{weight:.9e}f" for weight in weights.ravel().tolist())
