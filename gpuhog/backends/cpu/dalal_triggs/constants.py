"""What the kernels know about the descriptor."""

from typing import NamedTuple

import numpy as np

from gpuhog.geometry import Lattice, Size


class Constants(NamedTuple):
    """A lattice and its descriptor as plain values. They are arguments, so a new geometry needs no compiling."""

    block: Size
    blocks: Size
    pitch: Size
    window_step: Size
    block_step: Size
    bins: int
    signed: bool
    gamma: bool
    clip: float
    bgr: bool
    row_weights: np.ndarray  # [cell, pixel of the block]
    column_weights: np.ndarray

    @classmethod
    def of(cls, lattice: Lattice, bgr: bool) -> "Constants":
        descriptor = lattice.descriptor
        return cls(
            descriptor.block,
            descriptor.blocks,
            lattice.pitch,
            lattice.window_step,
            lattice.block_step,
            descriptor.bins,
            descriptor.signed,
            descriptor.gamma,
            descriptor.clip,
            bgr,
            descriptor.cell_weights(0),
            descriptor.cell_weights(1),
        )
