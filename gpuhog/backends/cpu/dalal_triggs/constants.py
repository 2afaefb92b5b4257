"""What the kernels know about the descriptor."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuhog.geometry import DalalTriggs, Lattice, Size

TERMS = 3
"""Cell rows that are summed down at once. In the usual geometry, a pixel counts toward three."""

PASS_ROWS = 4
"""The most rows whose votes wait for a pass. Their weights for all the terms fill the registers of AVX2."""

PASS = np.dtype(
    [
        ("first_row", "i4"),  # in the band
        ("stop_row", "i4"),
        ("ages", "i4", TERMS),  # of each cell row: how many bands ago its blocks began
        ("cells", "i4", TERMS),  # which of their cell rows it is; -1 for a spare term
        ("fresh", "i4", TERMS),  # whether its sums begin here
        ("weights", "f4", (TERMS, PASS_ROWS)),
    ]
)
"""Some rows of a band, and some of the cell rows that all of them count toward."""


class Constants(NamedTuple):
    """A lattice and its descriptor as plain values. They are arguments, so a new geometry needs no compiling."""

    block: Size
    blocks: Size
    cells: Size
    pitch: Size
    window_step: Size
    block_step: Size
    bins: int
    signed: bool
    gamma: bool
    clip: float
    bgr: bool
    column_weights: np.ndarray  # [cell, pixel of the block]
    passes: np.ndarray  # of PASS, in order down a band

    @classmethod
    def of(cls, lattice: Lattice, bgr: bool) -> "Constants":
        descriptor = lattice.descriptor
        return cls(
            descriptor.block,
            descriptor.blocks,
            descriptor.cells,
            lattice.pitch,
            lattice.window_step,
            lattice.block_step,
            descriptor.bins,
            descriptor.signed,
            descriptor.gamma,
            descriptor.clip,
            bgr,
            descriptor.cell_weights(1),
            _passes(descriptor, lattice.pitch[0]),
        )


def support(cell: int, side: int, block: int) -> tuple[int, int]:
    """The range of a block's pixels that count toward a cell: its own, and half a cell to either side."""
    return max(cell * side - side // 2, 0), min((cell + 1) * side + side // 2, block)


def _passes(descriptor: DalalTriggs, pitch: int) -> np.ndarray:
    """A band is cut wherever a cell row begins or ends, so that no pass multiplies by a weight of zero."""
    weights, height = descriptor.cell_weights(0), descriptor.block[0]
    supports = [support(cell, descriptor.cell[0], height) for cell in range(descriptor.cells[0])]
    edges = sorted({end % pitch for ends in supports for end in ends} | {0, pitch})
    cuts = [row for start, end in pairwise(edges) for row in range(start, end, PASS_ROWS)]
    passes = []
    for first, stop in pairwise([*cuts, pitch]):
        terms = [
            (row // pitch, cell, row == start, np.resize(weights[cell, row : row + stop - first], PASS_ROWS))
            for cell, (start, end) in enumerate(supports)
            for row in range(start + (first - start) % pitch, end, pitch)
        ]
        spare = (0, -1, True, np.zeros(PASS_ROWS, np.float32))
        terms += [spare] * (-len(terms) % TERMS if terms else TERMS)
        passes += [(first, stop, *zip(*terms[n : n + TERMS], strict=True)) for n in range(0, len(terms), TERMS)]
    return np.array(passes, PASS)
