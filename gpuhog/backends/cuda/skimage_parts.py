"""How skimage_fused.cu cuts images into parts, and which geometries it takes."""

from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda.launch import THREADS
from gpuhog.backends.cuda.tables import groups, largest_divisor
from gpuhog.geometry import Skimage

_MOST_ROWS = 16
"""Of cells. Taller parts repeat less of their neighbours' work, but one 1080p image would not fill a large GPU."""

_MOST_SHARED = 48 << 10
_MOST_CHANNELS = 4
_MOST_BLOCK_ROW = 128
"""The loop over one row of a block's cells is unrolled."""

_LOADED_WORDS = 12
"""A thread loads this many registers' worth of its column at once, and twice as many of its neighbours'."""


class Parts(NamedTuple):
    """A tile has `across` parts of `rows` x `columns` cells, and an image has `an_image` of them."""

    rows: int
    columns: int
    across: int
    an_image: int
    run: int
    span: int  # the columns of pixels that a thread takes

    @classmethod
    def of(cls, descriptor: Skimage, channels: int, dtype: np.dtype) -> "Parts | None":
        """None if a block is too large for a tile."""
        (cell_y, cell_x), (cells_y, cells_x), bins = descriptor.cell, descriptor.cells, descriptor.bins
        if min(descriptor.cell) < 2 or channels > _MOST_CHANNELS or cells_x * bins > _MOST_BLOCK_ROW:
            return None
        in_doubles = dtype == np.float64 or (descriptor.transform_sqrt and dtype != np.float32)
        # Two columns share their loads and their sums. Large images would make too few tiles of that width.
        span = 2 if channels == 1 and not in_doubles and cell_x % 2 == 0 and descriptor.window[1] <= THREADS else 1
        tile_columns = THREADS * span // cell_x
        # Each cell has its bins and the two scales of a block. The column sums and the parts' places take the rest.
        room = _MOST_SHARED - 4 * (bins + 1) * THREADS - 8 * (tile_columns + 2)
        most_rows = min(room // (4 * (bins + 2) * max(tile_columns, 1)), _MOST_ROWS)
        rows, columns = (
            min(descriptor.window[0] // cell_y, most_rows),
            min(descriptor.window[1] // cell_x, tile_columns),
        )
        if rows < cells_y or columns < cells_x:
            return None
        blocks_y, blocks_x = descriptor.blocks
        an_image = groups(blocks_y, rows - cells_y + 1) * groups(blocks_x, columns - cells_x + 1)
        run = largest_divisor(cell_y, _LOADED_WORDS // (channels * (2 if in_doubles else 1)))
        return cls(rows, columns, tile_columns // columns, an_image, run, span)

    def macros(self) -> dict[str, int]:
        sizes = {"PARTS": self.across, "PART_ROWS": self.rows, "PART_COLUMNS": self.columns}
        return sizes | {"IS_CUT": int(self.an_image > 1), "RUN": self.run, "SPAN": self.span}
