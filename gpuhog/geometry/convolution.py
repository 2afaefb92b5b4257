"""Where a convolution reads and writes, in a grid of points that each have some channels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuhog.geometry.descriptors import Descriptor


class Grid(NamedTuple):
    """A window's blocks, or what a convolution made of them."""

    columns: int
    rows: int
    channels: int

    @classmethod
    def of(cls, descriptor: Descriptor) -> "Grid":
        rows, columns = descriptor.blocks
        return cls(columns, rows, descriptor.block_length)

    @property
    def length(self) -> int:
        return self.columns * self.rows * self.channels

    def planar_order(self) -> np.ndarray:
        """Where each value of a planar grid stands in a descriptor."""
        return np.argsort(self.places(planar=True), axis=None)

    def places(self, planar: bool = False) -> np.ndarray:
        """[column, row, channel]: where each value is stored.

        That is the order of these axes, as in a descriptor. In a `planar` grid it is (row, channel, column), as the
        kernels leave their blocks.
        """
        numbers = np.arange(self.length, dtype=np.int32)
        if planar:
            return numbers.reshape(self.rows, self.channels, self.columns).transpose(2, 0, 1)
        return numbers.reshape(self)


class Sweep(NamedTuple):
    """A square filter, at every position where it fits a grid. The values under it are its patch.

    With `pools`, each square of 2x2 positions makes one point, and an odd last row or column of them is left out.
    """

    source: Grid
    side: int
    pools: bool
    channels: int  # of the result

    @classmethod
    def chain(cls, grid: Grid, shapes: Iterable[tuple[int, bool, int]]) -> list["Sweep"]:
        """Each sweeps the result of the one before. A shape is the fields after `source`."""
        sweeps: list[Sweep] = []
        for shape in shapes:
            sweeps.append(cls(sweeps[-1].target if sweeps else grid, *shape))
        return sweeps

    @property
    def pooling(self) -> int:
        return 2 if self.pools else 1

    @property
    def target(self) -> Grid:
        columns, rows = ((extent - self.side + 1) // self.pooling for extent in self.source[:2])
        return Grid(columns, rows, self.channels)

    @property
    def patch_length(self) -> int:
        return self.side * self.side * self.source.channels

    def taps(self, planar: bool = False) -> np.ndarray:
        """How far each value of a patch lies from its first, in the order of a filter's weights."""
        return self.source.places(planar)[: self.side, : self.side].ravel()

    def corners(self, planar: bool = False) -> np.ndarray:
        """[point of the target, position that it pools]: where the patch's first value lies."""
        (columns, rows, _), pooling = self.target, self.pooling
        positions = self.source.places(planar)[: columns * pooling, : rows * pooling, 0]
        return positions.reshape(columns, pooling, rows, pooling).swapaxes(1, 2).reshape(columns * rows, -1)
