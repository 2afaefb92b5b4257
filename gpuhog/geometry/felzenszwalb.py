"""The parameters of Felzenszwalb's descriptor and what follows from them. See docs/development/definitions.md."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size, whole_pair
from gpuhog.geometry.dalal_triggs import MAX_LENGTH, MAX_WINDOW_SIDE

MAX_CELL_SIDE = 64
"""The pixels that vote for one cell must fit a row of a GPU's threads."""

DIRECTIONS, ORIENTATIONS, GROUPS = 18, 9, 4
"""A cell's values: signed directions, unsigned orientations, and a sum for each group of 2x2 cells that holds it."""

SLOPES = (603 / 3420, 1737 / 3008, 2660 / 2232, 3264 / 1188)
"""Where one direction ends and the next begins: the tangents of 10, 30, 50 and 70 degrees, as dlib's table has them.

No gradient of 8-bit pixels comes within a float32's rounding of these.
"""

CLIP, LEAST_ENERGY, GROUP_WEIGHT = 0.2, 1e-4, 0.2357

VOTES, LAST_WINS, DESCRIBED = 1, 2, 4
"""The marks of a row or column of a chain's level, in the place of its tap's weight.

A pixel votes, and a cell is not zero, only if both its row and its column have the mark. In a column marked LAST_WINS,
a tie between channels goes to red and not to blue.
"""


@dataclass(frozen=True)
class Felzenszwalb:
    """A valid set of parameters. Sizes are (height, width) in pixels. A block is one cell with its 31 values."""

    name: ClassVar[str] = "felzenszwalb"
    takes_bytes: ClassVar[bool] = True
    transform_sqrt: ClassVar[bool] = False
    windows_are_crops: ClassVar[bool] = False
    blocks_need_neighbours: ClassVar[bool] = True
    cells: ClassVar[Size] = (1, 1)
    block_length: ClassVar[int] = DIRECTIONS + ORIENTATIONS + GROUPS
    bins: ClassVar[int] = ORIENTATIONS
    signed: ClassVar[bool] = False
    bin_middle: ClassVar[float] = 0.0

    window: Size
    cell: Size

    def __post_init__(self) -> None:
        for name in ("window", "cell"):
            object.__setattr__(self, name, whole_pair(name, getattr(self, name)))
        for side, window, cell in zip(("height", "width"), self.window, self.cell, strict=True):
            if window > MAX_WINDOW_SIDE:
                raise ValueError(f"the window's {side}, {window}, is past the limit of {MAX_WINDOW_SIDE}")
            if cell > MAX_CELL_SIDE:
                raise ValueError(f"the cell's {side}, {cell}, is past the limit of {MAX_CELL_SIDE}")
            if spare := window % cell:
                raise ValueError(
                    f"the window's {side}, {window}, must be a multiple of the cell's, {cell}: "
                    f"use {window - spare + cell}"
                )
        if self.length > MAX_LENGTH:
            raise ValueError(f"{self.length:,} values a window are past the limit of {MAX_LENGTH:,}: use larger cells")

    @property
    def block(self) -> Size:
        return self.cell

    @property
    def block_stride(self) -> Size:
        return self.cell

    @property
    def blocks(self) -> Size:
        return self.window[0] // self.cell[0], self.window[1] // self.cell[1]

    @property
    def length(self) -> int:
        """Values in a window, ordered (cell column, cell row, value of the cell)."""
        return math.prod(self.blocks) * self.block_length

    @property
    def halo(self) -> Size:
        """A neighbouring cell, the half cell beyond it that votes for it, and one pixel for the gradient."""
        y, x = (side + math.ceil(side / 2) + 1 for side in self.cell)
        return y, x

    def as_grid(self, features: Any) -> Any:
        """(..., value) as a view shaped (..., cell row, cell column, 1, 1, value of the cell)."""
        grid = features.reshape(*features.shape[:-1], *self.blocks[::-1], 1, 1, self.block_length)
        return grid.swapaxes(-5, -4)

    def histograms(self, features: np.ndarray) -> np.ndarray:
        """Like `as_grid`, with one value for each orientation."""
        forward, backward, either, _ = np.split(self.as_grid(features), [9, 18, 27], axis=-1)
        return forward + backward + either

    def later_shares(self, axis: int) -> NDArray[np.float32]:
        """[i]: pixel i after the middle of a cell gives this share of its vote to the next cell, along one axis."""
        side = self.cell[axis]
        return ((side // 2 + np.arange(side) + 0.5) / side - 0.5).astype(np.float32)

    def cell_weights(self, axis: int) -> NDArray[np.float32]:
        """[i]: how much pixel i counts toward a cell, from the middle of the cell before it to that of the next."""
        return np.concatenate([self.later_shares(axis), 1 - self.later_shares(axis)])
