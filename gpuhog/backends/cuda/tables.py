"""Arithmetic on the tables that kernels read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuhog.geometry import runs

Columns = dict[str, np.ndarray]
"""A table, by the names of its fields."""


def groups(count: Any, size: int) -> Any:
    return -(-count // size)


def largest_divisor(number: int, most: int) -> int:
    return max(n for n in range(1, max(most, 1) + 1) if number % n == 0)


def row_runs(table: Columns, sizes: np.ndarray, limit: int) -> Iterator[Columns]:
    """The table in parts whose rows' sizes add up to `limit` at most."""
    return ({name: column[run] for name, column in table.items()} for run in runs(sizes, limit))


def per_axis(**pairs: tuple[int, int]) -> dict[str, int]:
    """Macros: CELL=(8, 4) gives CELL_Y and CELL_X."""
    return {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("YX", pair, strict=True)}


def check_index(counts: np.ndarray) -> None:
    """Kernels number the items of a table's row by int."""
    if counts.max() >= 2**31 - 1024:
        raise ValueError("one row of windows holds too many blocks for a GPU: use a larger stride or a narrower image")
