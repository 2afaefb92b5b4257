"""How score.cu shares out the windows and templates of a lattice, and the order in which it reads the weights."""

from typing import NamedTuple

import numpy as np

from gpuhog.backends.cuda.launch import WARP
from gpuhog.backends.cuda.tables import Columns, groups, largest_divisor
from gpuhog.geometry import Lattice

QUAD = 4
"""The floats in one load, and the windows across a patch."""

_MOST_TEMPLATES = 6
_MOST_HELD = 100
"""Of a thread's 168 registers, so many hold scores and blocks. The rest are for loads that are under way."""

_MOST_PRODUCTS = 1800
"""In one step of the loop. With its loads, that is as much code as the 32 KiB instruction cache holds."""


class Patches(NamedTuple):
    """A lane scores `rows` x 4 windows with `group` templates, taking `step_rows` of their rows at a time."""

    lattice: Lattice
    rows: int
    group: int
    step_rows: int

    @classmethod
    def of(cls, lattice: Lattice, templates: int) -> "Patches":
        block_rows, block_columns = lattice.descriptor.blocks
        group = groups(templates, groups(templates, _MOST_TEMPLATES))
        held_for_a_row = group * QUAD + min(lattice.points(QUAD, 1), QUAD * block_columns)
        rows = int(np.clip(_MOST_HELD // held_for_a_row, 1, QUAD))
        products_for_a_row = rows * QUAD * group * block_columns
        sparse = lattice.window_step[0] > 2  # a row of blocks would wait too long in registers for its next use
        most = 1 if sparse else _MOST_PRODUCTS // products_for_a_row
        return cls(lattice, rows, group, largest_divisor(block_rows, most))

    def macros(self) -> dict[str, int]:
        return {"PATCH_ROWS": self.rows, "GROUP_TEMPLATES": self.group, "STEP_ROWS": self.step_rows}

    def tiles(self, table: Columns, templates: int) -> np.ndarray:
        patches = groups(table["rows"], self.rows) * groups(table["columns"], QUAD)
        return groups(patches, WARP) * groups(templates, self.group)

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        """From [template, block row, value, block column] to quads."""
        templates, _, values, columns = weights.shape
        whole_groups = np.pad(weights, [(0, -templates % self.group), (0, 0), (0, 0), (0, 0)])
        split = whole_groups.reshape(groups(templates, self.group), self.group, -1, self.step_rows, values, columns)
        steps = split.transpose(0, 4, 2, 3, 5, 1).reshape(-1, self.step_rows * columns * self.group)
        return np.pad(steps, [(0, 0), (0, -steps.shape[1] % QUAD)]).reshape(-1, QUAD)


def overhang(lattice: Lattice, strides: np.ndarray) -> np.ndarray:
    """How many floats past each scan's blocks its last patch may read."""
    rows_below = (QUAD - 1) * lattice.window_step[0]
    return rows_below * lattice.descriptor.block_length * strides + lattice.points(QUAD, 1) + QUAD
