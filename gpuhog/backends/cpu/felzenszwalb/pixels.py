"""From source pixels to votes, one row of a tile at a time. A row of pixels is [channel, column], with blue first."""

import numpy as np

from gpuhog.backends.cpu.jit import inlined
from gpuhog.backends.cpu.resize import SOURCE, WEIGHT
from gpuhog.backends.cpu.simd import (
    LANES,
    Vector,
    absolute,
    fma,
    load,
    pick_bytes,
    sqrt,
    store,
    to_float,
    truncate,
    where,
    zeros,
)
from gpuhog.geometry.felzenszwalb import ORIENTATIONS, SLOPES

QUAD, TIE = WEIGHT + 1, WEIGHT + 2
"""Two more rows of a tile's column table."""


@inlined
def copy_row(image: np.ndarray, y: int, left: int, count: int, table: np.ndarray, bgr: bool, row: np.ndarray) -> None:
    """The pixels as they are. This reads past the end of the image's row."""
    offsets, blue = load(table, (SOURCE, 0)), 0 if bgr else 2
    for n in range(0, count, LANES):
        if len(row) == 1:
            store(row, (0, n), to_float(pick_bytes(image, (y, left + n), offsets)))
        else:
            first = y, 3 * (left + n)
            a, b, c = (
                pick_bytes(image, first, offsets),
                pick_bytes(image, first, offsets + 1),
                pick_bytes(image, first, offsets + 2),
            )
            store(row, (blue, n), to_float(a))
            store(row, (1, n), to_float(b))
            store(row, (2 - blue, n), to_float(c))


@inlined
def _gradient(above: np.ndarray, row: np.ndarray, below: np.ndarray, channel: int, n: int) -> tuple[Vector, ...]:
    """All three are whole numbers below 2**24, and so exact."""
    dx = load(row, (channel, n + 1)) - load(row, (channel, n - 1))
    dy = load(below, (channel, n)) - load(above, (channel, n))
    return dx, dy, fma(dx, dx, dy * dy)


@inlined
def _direction(dx: Vector, dy: Vector, unit: float) -> Vector:
    """Its number, times a unit. An upward gradient is the opposite of a downward one."""
    across, down, steepness = absolute(dx), absolute(dy), zeros()
    for n in range(len(SLOPES)):
        steepness = where(down > across * SLOPES[n], zeros() + (n + 1) * unit, steepness)
    upward, half_turn = dy < 0, ORIENTATIONS * unit
    downward = where(where(upward, 0 - dx, dx) < 0, half_turn - steepness, steepness)
    return where(upward, where(downward < half_turn, downward + half_turn, 0), downward)


@inlined
def vote_row(
    above: np.ndarray,
    row: np.ndarray,
    below: np.ndarray,
    count: int,
    table: np.ndarray,
    plane_length: int,
    gradients: np.ndarray,
    places: np.ndarray,
    magnitudes: np.ndarray,
) -> None:
    """For each pixel: its magnitude, and where its direction's quad lies, among planes of quads.

    Pixel 0 has no left neighbour, and its vote is not used. It is taken along so that most loads are aligned.
    """
    for n in range(0, count, LANES):
        dx, dy, strongest = _gradient(above, row, below, 0, n)
        if len(row) == 3:
            tie = to_float(load(table, (TIE, n)))
            for channel in range(1, 3):
                other_dx, other_dy, other = _gradient(above, row, below, channel, n)
                wins = other + tie > strongest
                dx, dy, strongest = where(wins, other_dx, dx), where(wins, other_dy, dy), where(wins, other, strongest)
        store(gradients, (0, n), dx)  # parked: the processor overlaps two short loops better than one long one
        store(gradients, (1, n), dy)
        store(magnitudes, n, sqrt(strongest))
    for n in range(0, count, LANES):
        plane = _direction(load(gradients, (0, n)), load(gradients, (1, n)), np.float32(plane_length))
        store(places, n, truncate(plane) + load(table, (QUAD, n)))
