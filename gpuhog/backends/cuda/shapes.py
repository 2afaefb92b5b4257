"""How the Dalal-Triggs kernels are specialised for a lattice, and their tiles. Each .cu file explains its own."""

import math

import numpy as np

from gpuhog.backends.cuda.engine import groups, per_axis
from gpuhog.backends.cuda.launch import THREADS
from gpuhog.geometry import DalalTriggs, Lattice

PACK_TILE = 8 * THREADS
_FUSED_TILE_ROWS = 32
_SCORE_TILE_COLUMNS = 32


def macros(lattice: Lattice, channels: int) -> dict[str, int]:
    descriptor = lattice.descriptor
    return {
        **per_axis(CELL=descriptor.cell, CELLS=descriptor.cells, BLOCKS=descriptor.blocks),
        **per_axis(PITCH=lattice.pitch, WINDOW_STEP=lattice.window_step, BLOCK_STEP=lattice.block_step),
        "CHANNELS": channels,
        "BINS": descriptor.bins,
        "SIGNED": int(descriptor.signed),
        "GAMMA": int(descriptor.gamma),
        "ROWS_PER_THREAD": _score_rows_per_thread(lattice),
    }


def can_fuse(lattice: Lattice) -> bool:
    """Whether the fused kernel's sums fit a thread's registers, and its tile 48 KiB of shared memory."""
    descriptor = lattice.descriptor
    if descriptor.block[1] > THREADS // 2 or lattice.pitch[0] > 16:
        return False
    planes = descriptor.cells[0] * descriptor.bins
    column_sums = groups(descriptor.block[0], lattice.pitch[0]) * (planes + descriptor.cells[0])
    team = 1 << (min(THREADS // _fused_tile_columns(lattice), 32).bit_length() - 1)
    block_part = groups(planes, team) * descriptor.cells[1]
    return planes <= 36 and column_sums + block_part <= 116 and math.prod(descriptor.cells) <= 16


def fused_tiles(lattice: Lattice, lattice_rows: np.ndarray, lattice_columns: np.ndarray) -> np.ndarray:
    return groups(lattice_rows, _FUSED_TILE_ROWS) * groups(lattice_columns, _fused_tile_columns(lattice))


def score_tiles(lattice: Lattice, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    tile_rows = THREADS // _SCORE_TILE_COLUMNS * _score_rows_per_thread(lattice)
    return groups(rows, tile_rows) * groups(columns, _SCORE_TILE_COLUMNS)


def arrange_weights(weights: np.ndarray, descriptor: DalalTriggs) -> np.ndarray:
    """A template in the order that `score_windows` reads it."""
    rows, columns = descriptor.blocks
    padded = np.zeros((descriptor.block_length, columns, groups(rows, 4) * 4), np.float32)
    padded[..., :rows] = weights.reshape(columns, rows, -1).transpose(2, 0, 1)
    return padded.reshape(-1, 4)


def _fused_tile_columns(lattice: Lattice) -> int:
    return (THREADS - 2 - lattice.descriptor.block[1]) // lattice.pitch[1] + 1


def _score_rows_per_thread(lattice: Lattice) -> int:
    """Eight, unless the addresses of the lattice rows under them would not fit the registers."""
    return 8 if lattice.points(8, 0) <= 40 else 1
