"""From pixels to votes, with exactly scikit-image's choice of channel and bin.

Vectors of float32 decide nearly every pixel. Channels of almost equal strength are compared by `hypot`, as NumPy
compares them. Angles close to the edge of a bin are handed back to NumPy, whose arctangent is not the C library's.
"""

import math
from typing import Any

import numpy as np

from gpuhog.backends.cpu.jit import aligned, inner
from gpuhog.backends.cpu.simd import (
    LANES,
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

_RUN = 1024  # pixels whose gradients stay in the first-level cache
_NEAR_TIE = 2e-6
_NEAR_EDGE = 0.012 / 180  # of a half turn: the polynomial is off by up to 0.0096 degrees


@inner
def _difference(after: Any, before: Any, single: bool) -> float:
    difference = np.float64(after) - np.float64(before)
    return np.float64(np.float32(difference)) if single else difference


@inner
def _differences(after: np.ndarray, before: np.ndarray, out: np.ndarray) -> None:
    """As float32, in which only an exact zero is zero."""
    for i in range(len(after)):
        if after.itemsize == 8:
            difference = after[i] - before[i]
            out[i] = difference + (math.copysign(1e-30, difference) if difference != 0 else 0.0)
        else:
            out[i] = np.float32(after[i]) - np.float32(before[i])


@inner
def _length(down: float, across: float, single: bool) -> float:
    return np.float64(math.hypot(np.float32(down), np.float32(across))) if single else math.hypot(down, across)


@inner
def _exact_gradient(planes: np.ndarray, n: int, above: int, below: int) -> tuple[int, float, float]:
    """The strongest channel at pixel n, and its gradient down and across."""
    single = planes.itemsize == 4
    best, best_down, best_across, strongest = 0, 0.0, 0.0, -1.0
    for channel in range(len(planes)):
        down = _difference(planes[channel, n + below], planes[channel, n - above], single)
        across = _difference(planes[channel, n + 1], planes[channel, n - 1], single)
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
    planes: np.ndarray, start: int, count: int, above: int, below: int, gradients: np.ndarray, shares: np.ndarray
) -> None:
    """Leave the strongest channel's gradient in `gradients[-1]`, and fill in the shares."""
    for i in range(0, count, LANES):
        down, across = load(gradients, (0, 0, i)), load(gradients, (0, 1, i))
        strongest, most_down, most_across = fma(down, down, across * across), absolute(down), absolute(across)
        doubtful = strongest < 0
        for channel in range(1, len(planes)):
            other_down, other_across = load(gradients, (channel, 0, i)), load(gradients, (channel, 1, i))
            other = fma(other_down, other_down, other_across * other_across)
            turned = other_down * across != other_across * down  # if not, either channel gives the same vote
            doubtful = doubtful | ((absolute(other - strongest) < strongest * _NEAR_TIE) & turned)
            wins = other > strongest
            down, across = where(wins, other_down, down), where(wins, other_across, across)
            strongest = where(wins, other, strongest)
            most_down = where(absolute(other_down) > most_down, absolute(other_down), most_down)
            most_across = where(absolute(other_across) > most_across, absolute(other_across), most_across)
        store(shares, (MAGNITUDE, start + i), sqrt(strongest))
        store(shares, (DOWN, start + i), most_down)
        store(shares, (ACROSS, start + i), most_across)
        store(gradients, (len(planes), 0, i), down)
        store(gradients, (len(planes), 1, i), across)
        if any_lane(doubtful):
            for k in range(min(LANES, count - i)):
                if lane(doubtful, k):
                    channel = _exact_gradient(planes, start + i + k, above, below)[0]
                    for axis in range(2):
                        gradients[len(planes), axis, i + k] = gradients[channel, axis, i + k]


@inner
def _rough_bins(gradient: np.ndarray, i: int, bin_count: int, upright: int) -> tuple[Any, Any]:
    """A vector of bins, and which of them are too close to call."""
    down, across = load(gradient, (0, i)), load(gradient, (1, i))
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


def vote(
    patches: np.ndarray,
    width: int,
    used: int,
    exact_bins: tuple[int, int, int, int],
    bins: np.ndarray,
    shares: np.ndarray,
    places: np.ndarray,
    open_gradients: np.ndarray,
) -> int:
    """Fill `bins[patch, pixel]` and `shares[patch, kind, pixel]` for the first `used` pixels of each patch.

    `patches` is [patch, channel, pixel]. `exact_bins` are those of 45, 90 and 135 degrees, and the number of bins.
    Pixels left to NumPy are listed by their place in `bins` and their gradient, and counted. On a patch's outline,
    only the share along it has a meaning.
    """
    channels, area = patches.shape[1:]
    gradients = aligned((channels + 1) * 2 * _RUN).reshape(channels + 1, 2, _RUN)
    for channel in range(channels):
        for i in range(_RUN):
            gradients[channel, 0, i] = gradients[channel, 1, i] = 0
    undecided = 0
    for patch in range(len(patches)):
        planes, start = patches[patch], 1
        while start < min(used, area - 1):
            # The first and last rows have no row beyond them, so a run does not cross their ends.
            above, below = width if start >= width else 0, width if start < area - width else 0
            stop = min(start + _RUN, used, width if not above else area - width if below else area, area - 1)
            for channel in range(channels):
                plane = planes[channel]
                _differences(plane[start + below : stop + below], plane[start - above :], gradients[channel, 0])
                _differences(plane[start + 1 : stop + 1], plane[start - 1 :], gradients[channel, 1])
            _choose_channels(planes, start, stop - start, above, below, gradients, shares[patch])
            for i in range(0, stop - start, LANES):
                rough, doubtful = _rough_bins(gradients[channels], i, exact_bins[3], exact_bins[1])
                store(bins, (patch, start + i), rough)
                if not any_lane(doubtful):
                    continue
                for k in range(min(LANES, stop - start - i)):
                    if lane(doubtful, k):
                        n = start + i + k
                        _, down, across = _exact_gradient(planes, n, above, below)
                        if abs(down) == abs(across):
                            bins[patch, n] = exact_bins[0] if down == across else exact_bins[2]
                        else:
                            places[undecided] = patch * bins.shape[1] + n
                            open_gradients[undecided, 0], open_gradients[undecided, 1] = down, across
                            undecided += 1
            start = stop
    return undecided
