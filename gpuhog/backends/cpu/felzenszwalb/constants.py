"""What the kernels know about the descriptor."""

from typing import NamedTuple

import numpy as np

from gpuhog.geometry import Lattice, Size


class Constants(NamedTuple):
    """A lattice and its descriptor as plain values. They are arguments, so a new geometry needs no compiling."""

    cell: Size
    halo: Size
    blocks: Size
    pitch: Size
    window_step: Size
    block_step: Size
    chained: bool
    bgr: bool
    lower_shares: np.ndarray
    right_shares: np.ndarray  # twice over, so that a cell's worth can start anywhere

    @classmethod
    def of(cls, lattice: Lattice, bgr: bool) -> "Constants":
        descriptor = lattice.descriptor
        return cls(
            descriptor.cell,
            descriptor.halo,
            descriptor.blocks,
            lattice.pitch,
            lattice.window_step,
            lattice.block_step,
            lattice.chained,
            bgr,
            descriptor.later_shares(0),
            np.tile(descriptor.later_shares(1), 2),
        )
