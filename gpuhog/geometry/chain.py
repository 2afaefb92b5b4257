"""A pyramid in which each level is resized from the one before, with dlib's coordinates to the last bit.

dlib adds up its coordinates step by step, and takes columns four at a time in float32 for as long as it can. Those
columns are a level's body, and the others its tail. docs/development/definitions.md gives the rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size

STEP = np.dtype(
    [
        ("row_positions", "i8"),  # index in Chain.positions of the level's first row
        ("column_positions", "i8"),  # and of its first column
        ("body", "i8"),  # how many columns it has
    ]
)
"""How one level is made."""

CACHED_SIDES = 256
"""What follows from a height or a width alone is kept, since photos of many sizes share a few of those."""

_GROUP = 4


@dataclass(frozen=True, eq=False)
class Chain:
    """Level 0 is the image, and `steps[n]` makes level n + 1. The plan has their sizes.

    `positions` says where each row and column of a level lies in the level before. `edges` has a row for each cell's
    worth of the plan's taps, so a window's are those at its row taps and column taps, divided by the cell's side. A row
    holds the near and far edge of the box that competes, and then those of the box that is reported.
    """

    steps: NDArray[np.void]
    positions: NDArray[np.float64]
    edges: NDArray[np.int32]

    @classmethod
    def of(cls, sizes: Sequence[Size], edges: NDArray[np.int32]) -> "Chain":
        heights, widths = zip(*sizes, strict=True)
        rows, (columns, bodies) = _rows(heights), _columns(widths)
        first_rows, first_columns = accumulate(heights[1:], initial=0), accumulate(widths[1:], initial=len(rows))
        steps = np.array(list(zip(first_rows, first_columns, bodies, strict=False)), STEP)
        return cls(steps, np.concatenate([rows, columns]), edges)


@lru_cache(maxsize=CACHED_SIDES)
def _rows(heights: tuple[int, ...]) -> np.ndarray:
    """The positions of every level's rows in turn."""
    _, targets, scales = _scales(heights)
    return _joined(_running(np.zeros_like(targets), np.zeros_like(scales), scales, targets), targets)


@lru_cache(maxsize=CACHED_SIDES)
def _columns(widths: tuple[int, ...]) -> tuple[np.ndarray, list[int]]:
    """The positions of every level's columns in turn, and the length of each level's body."""
    sources, targets, scales = _scales(widths)
    groups, column_scales = targets.max(initial=0) // _GROUP + 1, scales[:, None]
    terms = np.empty((len(scales), groups + 1, _GROUP), np.float32)
    terms[:, 0] = -_GROUP * column_scales + np.arange(_GROUP) * column_scales
    terms[:, 1:] = _GROUP * column_scales[:, None]
    body = terms.cumsum(axis=1, dtype=np.float32)[:, 1:]
    whole_groups = (body[:, :, -1] < sources[:, None] - 1).sum(axis=1)
    bodies = _GROUP * np.minimum(whole_groups, targets // _GROUP)

    tail = _running(bodies, (-scales + bodies * scales) + scales, scales, targets)
    in_body = np.arange(tail.shape[1]) < bodies[:, None]
    table = np.where(in_body, body.reshape(len(body), groups * _GROUP)[:, : tail.shape[1]], tail)
    return _joined(table, targets), bodies.tolist()


def _scales(sides: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each step: the side before, the side after, and the scale that keeps the end pixels in place."""
    sources, targets = np.array(sides[:-1], np.int64), np.array(sides[1:], np.int64)
    return sources, targets, (sources - 1) / np.maximum(targets - 1, 1)


def _running(firsts: np.ndarray, starts: np.ndarray, scales: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[level, place]: `starts` at the places `firsts`, and after that `scales` more at each place."""
    terms = (np.arange(lengths.max(initial=0) + 1) > firsts[:, None]) * scales[:, None]
    terms[np.arange(len(terms)), firsts] = starts
    return terms.cumsum(axis=1)[:, :-1]


def _joined(table: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The beginnings of a table's rows, one after the other."""
    return table[np.arange(table.shape[1]) < lengths[:, None]]
