"""Felzenszwalb's descriptor: the steps of docs/development/definitions.md, one function each."""

import numpy as np

from gpuhog.backends.common.votes import gradients
from gpuhog.geometry import Felzenszwalb, Lattice
from gpuhog.geometry.felzenszwalb import (
    CLIP,
    DESCRIBED,
    DIRECTIONS,
    GROUP_WEIGHT,
    LAST_WINS,
    LEAST_ENERGY,
    ORIENTATIONS,
    SLOPES,
    VOTES,
)


def blocks(bgr: np.ndarray, lattice: Lattice, tie_column: int) -> np.ndarray:
    """Every pixel votes, and ties between channels go to blue in every column."""
    row_marks, column_marks = (np.full(side, VOTES | DESCRIBED) for side in bgr.shape[:2])
    return marked_blocks(bgr, lattice, row_marks, column_marks)


def marked_blocks(bgr: np.ndarray, lattice: Lattice, row_marks: np.ndarray, column_marks: np.ndarray) -> np.ndarray:
    """Lattice points that lie a whole number of cells apart make a grid of cells, which is computed by itself."""
    descriptor, (step_y, step_x) = lattice.descriptor, lattice.block_step
    last_wins = np.append(column_marks[1:-1] & LAST_WINS, LAST_WINS)
    dx, dy = gradients(bgr, gamma=False, last_wins_from=int(last_wins.argmax()))
    marks = row_marks[:, None] & column_marks
    direction, magnitude = directions(dx, dy), np.hypot(dx, dy, dtype=np.float64) * (marks[1:-1, 1:-1] & VOTES > 0)

    (halo_y, halo_x), (cell_y, cell_x), (pitch_y, pitch_x) = descriptor.halo, descriptor.cell, lattice.pitch
    described = marks[halo_y : 1 - halo_y - cell_y : pitch_y, halo_x : 1 - halo_x - cell_x : pitch_x] & DESCRIBED > 0
    values = np.empty((*described.shape, descriptor.block_length))
    for y, x in np.ndindex(step_y, step_x):
        grid, shifted = values[y::step_y, x::step_x], np.s_[y * pitch_y :, x * pitch_x :]
        if grid.size:
            grid[:] = normalise(histograms(direction[shifted], magnitude[shifted], descriptor, *grid.shape[:2]))
    return values * described[..., None]


def directions(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
    """The nearest of 18, which lie 20 degrees apart."""
    steepness = sum(np.abs(dy) > slope * np.abs(dx) for slope in SLOPES)
    downward = np.where(dx >= 0, steepness, ORIENTATIONS - steepness)
    upward = np.where(dx <= 0, ORIENTATIONS + steepness, (DIRECTIONS - steepness) % DIRECTIONS)
    return np.where(dy >= 0, downward, upward)


def histograms(
    direction: np.ndarray, magnitude: np.ndarray, descriptor: Felzenszwalb, rows: int, columns: int
) -> np.ndarray:
    """(row, column, direction), with a ring of cells round those asked for.

    The pixels start in the middle of a cell of the ring after that. Each votes for the four cells round it.
    """
    shape, (cell_y, cell_x) = (rows + 4, columns + 4, DIRECTIONS), descriptor.cell
    y, x = np.ogrid[: min((rows + 3) * cell_y, len(direction)), : min((columns + 3) * cell_x, direction.shape[1])]
    lower_share, right_share = descriptor.later_shares(0)[y % cell_y], descriptor.later_shares(1)[x % cell_x]
    direction, magnitude, sums = direction[: y.size, : x.size], magnitude[: y.size, : x.size], np.zeros(shape)
    places = ((y // cell_y * shape[1] + x // cell_x) * DIRECTIONS + direction).ravel()
    for down, row_share in enumerate([1 - lower_share, lower_share]):
        for across, column_share in enumerate([1 - right_share, right_share]):
            votes = np.bincount(places, (magnitude * row_share * column_share).ravel(), sums.size).reshape(shape)
            sums += np.roll(votes, (down, across), axis=(0, 1))
    return sums[1:-1, 1:-1]


def normalise(signed: np.ndarray) -> np.ndarray:
    """The 31 values of each cell inside the ring."""
    unsigned = signed[..., :ORIENTATIONS] + signed[..., ORIENTATIONS:]
    energy = np.square(unsigned).sum(axis=-1)
    norms = np.sqrt(energy[:-1, :-1] + energy[:-1, 1:] + energy[1:, :-1] + energy[1:, 1:] + LEAST_ENERGY)
    own_norms = np.stack([norms[1:, 1:], norms[:-1, 1:], norms[1:, :-1], norms[:-1, :-1]], axis=-1)
    both = np.concatenate([signed, unsigned], axis=-1)[1:-1, 1:-1]
    clipped = np.minimum(both[..., None, :] / own_norms[..., None], CLIP)  # (row, column, group, bin)
    return np.concatenate([clipped.sum(axis=2) / 2, GROUP_WEIGHT * clipped[..., :DIRECTIONS].sum(axis=3)], axis=-1)
