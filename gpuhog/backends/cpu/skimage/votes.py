"""From pixels to votes, with exactly scikit-image's choice of channel and bin.

Vectors of float32 decide nearly every pixel. Channels of almost equal strength are compared by `hypot`, as NumPy
compares them. Angles all but on the edge of a bin go back to NumPy, whose arctangent is not the C library's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuhog.backends.cpu.jit import inlined, inner
from gpuhog.backends.cpu.simd import (
    LANES,
    Vector,
    absolute,
    any_lane,
    fma,
    lane,
    load,
    sqrt,
    store,
    to_float,
    truncate,
    where,
    zeros,
)
from gpuhog.geometry.dalal_triggs import ARCTAN_TERMS

MAGNITUDE, ACROSS, DOWN = range(3)
"""What a pixel adds: inside a window, on its top or bottom line, and on its left or right line."""

RUN = 1024  # pixels whose gradients stay in the first-level cache
_NEAR_TIE = 2e-6
_NEAR_EDGE = 0.012 / 180  # of a half turn: the polynomial is off by up to 0.0096 degrees


class Votes(NamedTuple):
    """Room for the votes of one strip of a patch."""

    bins: np.ndarray
    shares: np.ndarray  # [kind, pixel]; of ACROSS and DOWN, only the absolute value counts


UNDECIDED = np.dtype([("patch", "i4"), ("strip", "i4"), ("y", "i4"), ("x", "i4"), ("down", "f8"), ("across", "f8")])
"""A pixel whose bin is left to NumPy. Until then it votes for none."""


@inner
def _difference(after: Any, before: Any, single: bool) -> float:
    difference = np.float64(after) - np.float64(before)
    return np.float64(np.float32(difference)) if single else difference


@inner
def _rough_difference(after: np.ndarray, before: np.ndarray, i: int) -> np.float32:
    """As float32, in which only an exact zero is zero."""
    n = np.uintp(i)  # the test for a negative index would keep a strided loop from running on vectors
    if after.itemsize < 8:
        return np.float32(after[n]) - np.float32(before[n])
    difference = after[n] - before[n]
    return np.float32(difference + (math.copysign(1e-30, difference) if difference != 0 else 0.0))


@inner
def _grey_differences(after: np.ndarray, before: np.ndarray, count: int, out: np.ndarray) -> None:
    for i in range(count):
        out[i] = _rough_difference(after, before, i)


@inner
def _differences(after: np.ndarray, before: np.ndarray, count: int, axis: int, gradients: np.ndarray) -> None:
    """From interleaved channels to `gradients[channel, axis]`. A constant stride lets the usual case run on vectors."""
    channels, first = len(gradients) - 1, gradients[0, axis]
    if channels == 3:
        second, third = gradients[1, axis], gradients[2, axis]
        for i in range(count):
            first[i] = _rough_difference(after, before, 3 * i)
            second[i] = _rough_difference(after, before, 3 * i + 1)
            third[i] = _rough_difference(after, before, 3 * i + 2)
    else:
        for i in range(count * channels):
            gradients[i % channels, axis, i // channels] = _rough_difference(after, before, i)


@inner
def _length(down: float, across: float, single: bool) -> float:
    return np.float64(math.hypot(np.float32(down), np.float32(across))) if single else math.hypot(down, across)


@inner
def _exact_gradient(values: np.ndarray, channels: int, n: int, above: int, below: int) -> tuple[int, float, float]:
    """The strongest channel at pixel n, and its gradient down and across."""
    single = values.itemsize == 4
    best, best_down, best_across, strongest = 0, 0.0, 0.0, -1.0
    for channel in range(channels):
        own = n * channels + channel
        down = _difference(values[own + below * channels], values[own - above * channels], single)
        across = _difference(values[own + channels], values[own - channels], single)
        strength = down * down + across * across
        if strength < strongest * (1 - _NEAR_TIE):
            continue
        if strength > strongest * (1 + _NEAR_TIE) or (
            (abs(down) != abs(best_down) or abs(across) != abs(best_across))
            and _length(down, across, single) > _length(best_down, best_across, single)
        ):
            best, best_down, best_across, strongest = channel, down, across, strength
    return best, best_down, best_across


@inner
def _choose_channels(
    values: np.ndarray, start: int, count: int, above: int, below: int, gradients: np.ndarray, shares: np.ndarray
) -> None:
    """Leave the strongest channel's gradient in `gradients[-1]`, and fill in the shares on a window's edges."""
    channels = len(gradients) - 1
    for i in range(0, count, LANES):
        down, across = load(gradients, (0, 0, i)), load(gradients, (0, 1, i))
        strongest, most_down, most_across = fma(down, down, across * across), absolute(down), absolute(across)
        doubtful = strongest < 0
        for channel in range(1, channels):
            other_down, other_across = load(gradients, (channel, 0, i)), load(gradients, (channel, 1, i))
            other = fma(other_down, other_down, other_across * other_across)
            turned = other_down * across != other_across * down  # if not, either channel gives the same vote
            doubtful = doubtful | ((absolute(other - strongest) < strongest * _NEAR_TIE) & turned)
            wins = other > strongest
            down, across = where(wins, other_down, down), where(wins, other_across, across)
            strongest = where(wins, other, strongest)
            most_down = where(absolute(other_down) > most_down, absolute(other_down), most_down)
            most_across = where(absolute(other_across) > most_across, absolute(other_across), most_across)
        store(shares, (DOWN, start + i), most_down)
        store(shares, (ACROSS, start + i), most_across)
        store(gradients, (channels, 0, i), down)
        store(gradients, (channels, 1, i), across)
        if any_lane(doubtful):
            for k in range(min(LANES, count - i)):
                if lane(doubtful, k):
                    channel = _exact_gradient(values, channels, start + i + k, above, below)[0]
                    for axis in range(2):
                        gradients[channels, axis, i + k] = gradients[channel, axis, i + k]


@inlined
def _rough_bins(down: Vector, across: Vector, bin_count: int, upright: int) -> tuple[Any, Any]:
    """A vector of bins, and which of them are too close to call."""
    rise, run, unit = absolute(down), absolute(across), bin_count / math.pi
    t = where(run < rise, run, rise) / (where(run > rise, run, rise) + 1e-37)
    square = t * t
    t1, t3, t5, t7 = ARCTAN_TERMS[0] * unit, ARCTAN_TERMS[1] * unit, ARCTAN_TERMS[2] * unit, ARCTAN_TERMS[3] * unit
    angle = t * fma(fma(fma(t7, square, t5), square, t3), square, t1)
    angle = where(run < rise, bin_count / 2 - angle, angle)
    angle = where((down < 0) ^ (across < 0), bin_count - angle, angle)
    angle = where(down == 0, 0.5, where(across == 0, zeros() + (upright + 0.5), angle))
    bins = truncate(angle)
    return bins, absolute(angle - to_float(bins) - 0.5) > 0.5 - _NEAR_EDGE * bin_count


@inner
def _close_bin(down: float, across: float, exact_bins: tuple[int, int, int, int]) -> int:
    """The bin of a gradient near an edge, or -1 if the last bits of the arctangent decide it."""
    if abs(down) == abs(across):
        return exact_bins[0] if down == across else exact_bins[2]
    position = math.atan2(down, across) / math.pi % 1 * exact_bins[3]
    return int(position) if abs(position - round(position)) > 1e-10 else -1


@inner
def vote(
    values: np.ndarray,
    shape: tuple[int, int, int],
    used: int,
    exact_bins: tuple[int, int, int, int],
    gradients: np.ndarray,
    votes: Votes,
    undecided: np.ndarray,
) -> int:
    """Fill `votes` for the first `used` pixels of a flattened patch. Count the `undecided`, and list those that fit.

    `exact_bins` are those of 45, 90 and 135 degrees, and the number of bins. On the patch's outline, only the share
    along it has a meaning.
    """
    area, width, channels = shape[0] * shape[1], shape[1], shape[2]
    (bins, shares), listed = votes, 0
    start = 1
    while start < min(used, area - 1):
        # The first and last rows have no row beyond them, so a run does not cross their ends.
        above, below = width if start >= width else 0, width if start < area - width else 0
        last = width if not above else area - width if below else area
        count = min(start + RUN, used, last, area - 1) - start
        lower, upper = values[(start + below) * channels :], values[(start - above) * channels :]
        right, left = values[(start + 1) * channels :], values[(start - 1) * channels :]
        if channels == 1:
            downs, acrosses = shares[DOWN, start:], shares[ACROSS, start:]
            _grey_differences(lower, upper, count, downs)
            _grey_differences(right, left, count, acrosses)
        else:
            downs, acrosses = gradients[channels, 0], gradients[channels, 1]
            _differences(lower, upper, count, 0, gradients)
            _differences(right, left, count, 1, gradients)
            _choose_channels(values, start, count, above, below, gradients, shares)

        for i in range(0, count, LANES):
            down, across = load(downs, i), load(acrosses, i)
            rough, doubtful = _rough_bins(down, across, exact_bins[3], exact_bins[1])
            store(bins, start + i, rough)
            store(shares, (MAGNITUDE, start + i), sqrt(fma(down, down, across * across)))
            if not any_lane(doubtful):
                continue
            for k in range(min(LANES, count - i)):
                if lane(doubtful, k):
                    n = start + i + k
                    _, exact_down, exact_across = _exact_gradient(values, channels, n, above, below)
                    bins[n] = _close_bin(exact_down, exact_across, exact_bins)
                    if bins[n] >= 0:
                        continue
                    if listed < len(undecided):
                        pixel = undecided[listed]
                        pixel["y"], pixel["x"] = n // width, n % width
                        pixel["down"], pixel["across"] = exact_down, exact_across
                    bins[n] = exact_bins[3]
                    listed += 1
        start += count
    bins[0] = shares[MAGNITUDE, 0] = shares[ACROSS, 0] = shares[DOWN, 0] = 0  # the runs pass over both corners
    if used == area:
        bins[used - 1] = shares[MAGNITUDE, used - 1] = shares[ACROSS, used - 1] = shares[DOWN, used - 1] = 0
    return listed
