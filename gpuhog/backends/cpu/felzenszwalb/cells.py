"""From votes to the values of cells, one row of a tile at a time.

A quad is the pixels between the middles of four cells, which all vote for those four. For each direction it has their
four sums side by side, so that a vote is one multiply-add on a short vector. Quad n of a row lies between its cells
n - 1 and n, where cell 0 is in the ring round the tile.
"""

import numpy as np

from gpuhog.backends.cpu.jit import inlined
from gpuhog.backends.cpu.simd import (
    LANES,
    Vector,
    add_four,
    fma,
    load,
    load_fours,
    registers,
    sqrt,
    store,
    where,
    zeros,
)
from gpuhog.geometry.felzenszwalb import CLIP, DIRECTIONS, GROUP_WEIGHT, GROUPS, LEAST_ENERGY, ORIENTATIONS

CORNERS = 4
"""A quad's sums are for the cells at its upper left, upper right, lower left and lower right."""

LEFT, RIGHT, NEXT_LEFT, NEXT_RIGHT = range(4)
"""The rows of `halves`: what the quads give to the row of cells that is being finished, and to the one below."""

ENERGY = DIRECTIONS
"""A row of histograms has a plane for each direction, and then this one."""


@inlined
def add_votes(
    places: np.ndarray, magnitudes: np.ndarray, lower: float, right_shares: np.ndarray, quads: np.ndarray
) -> None:
    """`right_shares` are those of the first few votes. Successive ones go to different quads, so that none waits."""
    side, upper = len(right_shares), np.float32(1) - lower
    for first in range(side):
        right = right_shares[first]
        left = np.float32(1) - right
        shares = upper * left, upper * right, lower * left, lower * right
        n = np.uintp(first)
        while n < np.uintp(len(places)):  # a range would begin with a division
            add_four(quads, places[n], shares, magnitudes[n])
            n += np.uintp(side)


@inlined
def close_row(quads: np.ndarray, count: int, halves: np.ndarray, histograms: np.ndarray) -> None:
    """Finish the `count` cells above a row of quads, and empty the quads."""
    for direction in range(DIRECTIONS):
        own = halves[direction]
        for n in range(0, count + 1, LANES):
            upper_left, upper_right, lower_left, lower_right = load_fours(quads, (direction, CORNERS * n))
            for corner in range(CORNERS):
                store(quads, (direction, CORNERS * n + corner * LANES), zeros())
            store(own, (LEFT, n), load(own, (NEXT_LEFT, n)) + upper_left)
            store(own, (RIGHT, n), load(own, (NEXT_RIGHT, n)) + upper_right)
            store(own, (NEXT_LEFT, n), lower_left)
            store(own, (NEXT_RIGHT, n), lower_right)
    for n in range(0, count, LANES):
        energy = zeros()
        for orientation in range(ORIENTATIONS):
            unsigned = zeros()
            for direction in (orientation, orientation + ORIENTATIONS):
                signed = load(halves, (direction, RIGHT, n)) + load(halves, (direction, LEFT, n + 1))
                store(histograms, (direction, n), signed)
                unsigned += signed
            energy = fma(unsigned, unsigned, energy)
        store(histograms, (ENERGY, n), energy)


@inlined
def _clipped(value: Vector) -> Vector:
    return where(value < CLIP, value, CLIP)


@inlined
def normalise(above: np.ndarray, row: np.ndarray, below: np.ndarray, n: int, gains: Vector, block: np.ndarray) -> None:
    """Fill `block[value, lane]` for the cells from n + 1 on. A gain is 1, or 0 for a cell that has no features."""
    scales, sums = registers(GROUPS), registers(GROUPS)
    for group in range(GROUPS):
        other, left = above if group % 2 else below, n + 1 - group // 2
        energy = load(row, (ENERGY, left)) + load(row, (ENERGY, left + 1))
        energy += load(other, (ENERGY, left)) + load(other, (ENERGY, left + 1))
        scales[group] = gains / sqrt(energy + LEAST_ENERGY)
    for orientation in range(ORIENTATIONS):
        unsigned = zeros()
        for direction in (orientation, orientation + ORIENTATIONS):
            signed, total = load(row, (direction, n + 1)), zeros()
            for group in range(GROUPS):
                clipped = _clipped(signed * scales[group])
                sums[group] = sums[group] + clipped
                total += clipped
            store(block, direction, total * 0.5)
            unsigned += signed
        total = zeros()
        for group in range(GROUPS):
            total += _clipped(unsigned * scales[group])
        store(block, DIRECTIONS + orientation, total * 0.5)
    for group in range(GROUPS):
        store(block, DIRECTIONS + ORIENTATIONS + group, sums[group] * GROUP_WEIGHT)
