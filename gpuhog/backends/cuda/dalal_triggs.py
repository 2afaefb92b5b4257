"""The Dalal-Triggs descriptor on the device, from packed pixels to blocks. Each .cu file explains its own tiles."""

import math

import numpy as np

from gpuhog.backends.cuda.commands import Buffer, Commands
from gpuhog.backends.cuda.engine import Piece
from gpuhog.backends.cuda.fused_tiles import FusedTiles
from gpuhog.backends.cuda.lattice import LatticeEngine
from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.runtime import Runtime
from gpuhog.backends.cuda.tables import groups, per_axis
from gpuhog.geometry import Lattice

_VOTE_BYTES = 8


class DalalTriggsEngine(LatticeEngine):
    may_fuse = True

    def __init__(self, runtime: Runtime, lattice: Lattice, channels: int, dtype: np.dtype) -> None:
        super().__init__(runtime, lattice, channels, dtype)
        self.tiles = FusedTiles.of(lattice) if self.may_fuse else None
        self.pixel_bytes = 0 if self.tiles else _VOTE_BYTES + channels

    @classmethod
    def macros(cls, lattice: Lattice, channels: int) -> dict[str, int | str]:
        descriptor = lattice.descriptor
        choices = {"BINS": descriptor.bins, "SIGNED": int(descriptor.signed), "GAMMA": int(descriptor.gamma)}
        macros = super().macros(lattice, channels) | per_axis(CELL=descriptor.cell, CELLS=descriptor.cells) | choices
        return macros | tiles.macros() if (tiles := FusedTiles.of(lattice)) else macros

    def fill_blocks(self, commands: Commands, piece: Piece, pixels: Buffer, taps: Buffer) -> None:
        clip = min(self.descriptor.clip, 1.0)
        if self.tiles:
            tile_rows, tiles = self.tiles.cut(piece.table)
            source = {"pixels": pixels, "taps": taps, "origins": piece.origins, "count": piece.in_use}
            self.launcher.launch_tiles(
                commands, "fused_blocks", tiles, clip=clip, tile_rows=tile_rows, **piece.arguments, **source
            )
            return
        weights = {
            "row_weights": commands.table(self.descriptor.cell_weights(0)),
            "column_weights": commands.table(self.descriptor.cell_weights(1)),
        }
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
