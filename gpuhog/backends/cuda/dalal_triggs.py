"""The Dalal-Triggs descriptor on the device, from packed pixels to blocks. Each .cu file explains its own tiles."""

import math

import numpy as np

from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Piece
from gpuhog.backends.cuda.lattice import LatticeEngine
from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.tables import groups, per_axis
from gpuhog.geometry import Lattice

_FUSED_TILE_ROWS = 32
_VOTE_BYTES = 8

_MOST_PLANES, _MOST_SUMS = 36, 116
"""Past these, the fused kernel's tile outgrows 48 KiB of shared memory, or NVRTC spills its sums for sm_90."""


class DalalTriggsEngine(LatticeEngine):
    may_fuse = True

    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int, dtype: np.dtype) -> None:
        super().__init__(runtime, lattice, channels, dtype)
        self.fused = self.may_fuse and can_fuse(lattice)
        self.pixel_bytes = 0 if self.fused else _VOTE_BYTES + channels

    @classmethod
    def macros(cls, lattice: Lattice, channels: int) -> dict[str, int]:
        descriptor = lattice.descriptor
        choices = {"BINS": descriptor.bins, "SIGNED": int(descriptor.signed), "GAMMA": int(descriptor.gamma)}
        return super().macros(lattice, channels) | per_axis(CELL=descriptor.cell, CELLS=descriptor.cells) | choices

    def fill_blocks(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> None:
        table, launch, clip = piece.table, self.launcher.launch_tiles, min(self.descriptor.clip, 1.0)
        source = {"pixels": pixels, "taps": taps, "origins": piece.origins, "count": piece.in_use}
        weights = {
            "row_weights": commands.table(self.descriptor.cell_weights(0)),
            "column_weights": commands.table(self.descriptor.cell_weights(1)),
        }
        if self.fused:
            tiles_down = groups(table["lattice_rows"], _FUSED_TILE_ROWS)
            tiles_across = groups(table["lattice_columns"], _fused_tile_columns(self.lattice))
            launch(
                commands, "fused_blocks", tiles_down * tiles_across, clip=clip, **piece.arguments, **source, **weights
            )
            return
        self.run_stages(commands, piece, self.store_levels(commands, piece, pixels, taps), weights, clip)

    def run_stages(
        self, commands: Commands, piece: Piece, levels: Buffer, weights: dict[str, Buffer], clip: float
    ) -> None:
        """From resized pixels to blocks."""
        launch, areas, points = self.launcher.launch_tiles, piece.table["area"], piece.table["points"]
        cells = points * math.prod(self.descriptor.cells)
        votes = commands.scratch("votes", (int(areas.sum()), 2), np.float32)
        blocks, rows = piece.arguments["blocks"], {"scans": piece.arguments["scans"], "count": piece.in_use}
        launch(commands, "store_votes", groups(areas, THREADS), votes=votes, levels=levels, **rows)
        launch(commands, "sum_cells", groups(cells, THREADS), blocks=blocks, votes=votes, **rows, **weights)
        launch(commands, "normalise_blocks", groups(points, THREADS), blocks=blocks, clip=clip, **rows)


def can_fuse(lattice: Lattice) -> bool:
    """Whether the fused kernel's sums fit a thread's registers, and its tile the shared memory."""
    descriptor = lattice.descriptor
    if descriptor.block[1] > THREADS // 2 or lattice.pitch[0] > 16 or math.prod(descriptor.cells) > 16:
        return False
    planes = descriptor.cells[0] * descriptor.bins
    open_rows = groups(descriptor.block[0], lattice.pitch[0])
    column_sums = open_rows * (planes + descriptor.cells[0])
    threads_per_block = min(THREADS // _fused_tile_columns(lattice), 32)
    team = 1 << (threads_per_block.bit_length() - 1)
    block_part = groups(planes, team) * descriptor.cells[1]
    return planes <= _MOST_PLANES and column_sums + block_part <= _MOST_SUMS


def _fused_tile_columns(lattice: Lattice) -> int:
    return (THREADS - 2 - lattice.descriptor.block[1]) // lattice.pitch[1] + 1
