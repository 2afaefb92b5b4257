"""What each variant of the descriptor provides on the device, and the parts that they share."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuhog.backends.cuda.runtime import DeviceArray, Runtime
from gpuhog.backends.protocol import Array
from gpuhog.geometry import Plan, runs

Columns = dict[str, np.ndarray]
"""A table, by the names of its fields."""


class Stack(NamedTuple):
    """Images of one size, shaped (image, height, width, channels), and their plan, which has windows."""

    images: Array
    plan: Plan


class Piece(NamedTuple):
    """Consecutive windows whose blocks are on the device. Windows are numbered through all the stacks, in order."""

    table: Columns  # has "first_window" and "windows"
    arguments: dict[str, DeviceArray]  # what the kernels that read the blocks take


class Engine(Protocol):
    """The kernels for one lattice and one kind of pixel."""

    def pieces(self, stacks: Sequence[Stack], budget: int, window_bytes: int) -> Iterator[Piece]:
        """The blocks of all the stacks.

        Half of `budget` bytes is for pixels. The other half is for a piece's blocks and what is made of them, which
        the caller gives as `window_bytes` a window.
        """

    def copy(self, piece: Piece, features: DeviceArray) -> None:
        """Fill a row of `features` for each window."""

    def arrange(self, weights: np.ndarray) -> np.ndarray:
        """A template in the order that `score` reads it."""

    def score(self, piece: Piece, **arguments: Any) -> None:
        """Add the windows that reach a threshold to a list of hits."""


def groups(count: Any, size: int) -> Any:
    return -(-count // size)


def starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def on_device(runtime: Runtime, array: Array) -> DeviceArray:
    return runtime.upload(np.ascontiguousarray(array)) if isinstance(array, np.ndarray) else array


def stack_groups(stacks: Sequence[Stack], limit: int) -> Iterator[list[Stack]]:
    """The stacks cut and joined so that a group's values take about `limit` bytes at most."""
    parts, sizes = [], []
    for images, plan in stacks:
        size = images.shape[1] * images.shape[2] * images.shape[3] * images.dtype.itemsize
        step = max(limit // size, 1)
        for start in range(0, images.shape[0], step):
            parts.append(Stack(images[start : start + step], plan))
            sizes.append(size * parts[-1].images.shape[0])
    return (parts[run] for run in runs(np.array(sizes), limit))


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
