"""From source pixels to votes, one row of a tile at a time.

A row is stored by phase: with `lanes` entries a phase, column x is at `x % pitch * lanes + x // pitch`. Resizing
looks its columns up in a table anyway, so this order is free. In it, the same pixel of neighbouring blocks is
contiguous, and every later step works on a vector of blocks with no shuffling.
"""

import math

import numpy as np

from gpuhog.backends.cpu.dalal_triggs.constants import Constants
from gpuhog.backends.cpu.jit import inlined
from gpuhog.backends.cpu.resize import SOURCE, WEIGHT, resize_across, source_range
from gpuhog.backends.cpu.simd import (
    HAS_MASKS,
    LANES,
    Vector,
    absolute,
    bits,
    fma,
    load,
    sqrt,
    store,
    to_float,
    truncate,
    where,
    zeros,
)
from gpuhog.geometry.dalal_triggs import ARCTAN_TERMS

TIE = WEIGHT + 1
"""One more row of a tile's column table."""

EVEN, ODD = range(2)
"""A pixel votes for two adjacent slots, so for one even and one odd. Slot `bins` stands for bin 0."""


@inlined
def order_columns(
    taps: np.ndarray, tie_column: int, channels: int, pitch: int, lanes: int, columns: np.ndarray
) -> tuple[int, int]:
    """Fill the column table from a tile's taps. Return the range of bytes that it reads in a source row."""
    low, end = source_range(taps)
    for phase in range(pitch):
        for lane in range(lanes):
            x, n = lane * pitch + phase, phase * lanes + lane
            tap = taps[min(x, len(taps) - 1)]
            columns[SOURCE, n] = ((tap >> 8) - low) * channels
            columns[WEIGHT, n] = tap & 255
            columns[TIE, n] = x >= tie_column
    for n in range(pitch * lanes, pitch * lanes + LANES):
        columns[SOURCE, n] = columns[WEIGHT, n] = columns[TIE, n] = 0
    return low * channels, end * channels


@inlined
def resize_row(blended: np.ndarray, columns: np.ndarray, lanes: int, constants: Constants, row: np.ndarray) -> None:
    """Into `row[channel]`, by phase."""
    pitch = constants.pitch[1]
    resize_across(blended, columns, pitch * lanes, constants.gamma, constants.bgr, row)
    # Two more phases, which are the first two a lane further on, put every right neighbour `lanes` entries away.
    for channel in range(len(row)):
        for phase in range(2):
            for lane in range(0, lanes, LANES):
                store(row, (channel, (pitch + phase) * lanes + lane), load(row, (channel, phase * lanes + lane + 1)))


@inlined
def _gradient(
    above: np.ndarray, row: np.ndarray, below: np.ndarray, channel: int, n: int, lanes: int
) -> tuple[Vector, Vector, Vector]:
    dx = load(row, (channel, n + 2 * lanes)) - load(row, (channel, n))
    dy = load(below, (channel, n + lanes)) - load(above, (channel, n + lanes))
    return dx, dy, dx * dx + dy * dy


@inlined
def _reflect(mask: Vector, limit: float, angle: Vector) -> Vector:
    """`limit - angle` where the mask is set."""
    if HAS_MASKS:
        return where(mask, limit - angle, angle)
    return absolute(where(mask, zeros() + limit, 0) - angle)


@inlined
def vote_row(
    above: np.ndarray,
    row: np.ndarray,
    below: np.ndarray,
    columns: np.ndarray,
    lanes: int,
    constants: Constants,
    pairs: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Give `shares[parity, n]` to slot `2 * pairs[parity, n] + parity`, for each pixel n."""
    count = constants.pitch[1] * lanes
    for n in range(0, count, LANES):
        dx, dy, strongest = _gradient(above, row, below, 0, n, lanes)
        if len(row) == 3:
            tie = load(columns, (TIE, n))
            for channel in range(1, 3):
                other_dx, other_dy, other = _gradient(above, row, below, channel, n, lanes)
                wins = bits(other) + tie > bits(strongest)  # floats of one sign are ordered as their bits are
                dx, dy = where(wins, other_dx, dx), where(wins, other_dy, dy)
                strongest = where(other > strongest, other, strongest)
        store(shares, (0, n), dx)  # parked: the processor overlaps several short loops better than one long one
        store(shares, (1, n), dy)

    period = constants.bins / 2  # angles are measured in pairs of slots
    half_turn = period / 2 if constants.signed else period
    unit = half_turn / math.pi
    t1, t3, t5, t7 = ARCTAN_TERMS[0] * unit, ARCTAN_TERMS[1] * unit, ARCTAN_TERMS[2] * unit, ARCTAN_TERMS[3] * unit
    for n in range(0, count, LANES):
        dx, dy = load(shares, (0, n)), load(shares, (1, n))
        across, down = absolute(dx), absolute(dy)
        t = where(across < down, across, down) / (where(across > down, across, down) + 2.22e-16)
        square = t * t
        angle = t * fma(fma(fma(t7, square, t5), square, t3), square, t1)
        angle = _reflect(across < down, half_turn / 2, angle)
        angle = _reflect(dx < 0, half_turn, angle)
        store(shares, (0, n), _reflect(dy < 0, period, angle))
        store(shares, (1, n), sqrt(fma(dx, dx, dy * dy)))

    for n in range(0, count, LANES):
        angle, magnitude = load(shares, (0, n)), load(shares, (1, n))
        position = angle - 0.25 + where(angle < 0.25, zeros() + period, 0)
        even_pair = truncate(position + 0.5)
        odd_share = 2 * magnitude * absolute(position - to_float(even_pair))
        store(pairs, (EVEN, n), even_pair)
        store(pairs, (ODD, n), truncate(position))
        store(shares, (EVEN, n), magnitude - odd_share)
        store(shares, (ODD, n), odd_share)
