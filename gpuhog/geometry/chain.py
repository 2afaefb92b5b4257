"""A pyramid in which each level is resized from the one before, with dlib's coordinates to the last bit.

dlib adds up its coordinates step by step, and takes columns four at a time in float32 for as long as it can. Those
columns are a level's body, and the others its tail. docs/dlib.md gives the rule.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

STEP = np.dtype(
    [
        ("row_positions", "i8"),  # index in Chain.positions of the level's first row
        ("column_positions", "i8"),  # and of its first column
        ("body", "i8"),  # how many columns it has
    ]
)
"""How one level is made."""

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
    def of(cls, sizes: NDArray[np.int64], edges: NDArray[np.int32]) -> "Chain":
        sources, targets = sizes[:-1], sizes[1:]
        scales = (sources - 1) / np.maximum(targets - 1, 1)
        rows = _running(np.zeros(len(scales), np.int64), np.zeros(len(scales)), scales[:, 0], targets[:, 0])
        columns, bodies = _columns(scales[:, 1], sources[:, 1], targets[:, 1])

        steps, lengths = np.empty(len(targets), STEP), targets.T.ravel()
        steps["row_positions"], steps["column_positions"] = (np.cumsum(lengths) - lengths).reshape(2, -1)
        steps["body"] = bodies
        positions = [_joined(rows, targets[:, 0]), _joined(columns, targets[:, 1])]
        return cls(steps, np.concatenate(positions), edges)


def _running(firsts: np.ndarray, starts: np.ndarray, scales: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[level, place]: `starts` at the places `firsts`, and after that `scales` more at each place."""
    terms = (np.arange(lengths.max(initial=0) + 1) > firsts[:, None]) * scales[:, None]
    terms[np.arange(len(terms)), firsts] = starts
    return terms.cumsum(axis=1)[:, :-1]


def _columns(scales: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[level, column], and the length of each level's body."""
    groups, column_scales = targets.max(initial=0) // _GROUP + 1, scales[:, None]
    terms = np.empty((len(scales), groups + 1, _GROUP), np.float32)
    terms[:, 0] = -_GROUP * column_scales + np.arange(_GROUP) * column_scales
    terms[:, 1:] = _GROUP * column_scales[:, None]
    body = terms.cumsum(axis=1, dtype=np.float32)[:, 1:]
    whole_groups = np.count_nonzero(body[:, :, -1] < sources[:, None] - 1, axis=1)
    bodies = _GROUP * np.minimum(whole_groups, targets // _GROUP)

    tail = _running(bodies, (-scales + bodies * scales) + scales, scales, targets)
    in_body = np.arange(tail.shape[1]) < bodies[:, None]
    return np.where(in_body, body.reshape(len(body), groups * _GROUP)[:, : tail.shape[1]], tail), bodies


def _joined(table: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The beginnings of a table's rows, one after the other."""
    return table[np.arange(table.shape[1]) < lengths[:, None]]
