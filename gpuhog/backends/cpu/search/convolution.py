"""The convolutions of a second stage. A register tile holds a few filter positions, with channels in its lanes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuhog.backends.cpu.jit import inlined, inner
from gpuhog.backends.cpu.simd import LANES, Vector, fma, load, registers, store, where, zeros
from gpuhog.backends.refiners import Refiner

VECTORS = 2
POSITIONS = 8 if LANES == 16 else 4
_SUMS, _CHANNELS = POSITIONS * VECTORS, VECTORS * LANES


class Convolutions(NamedTuple):
    """Each array has a row for each convolution, padded to the longest. So one kernel serves every network."""

    sizes: np.ndarray  # its positions, taps and channels, and whether it pools
    corners: np.ndarray
    taps: np.ndarray
    weights: np.ndarray  # as (group of channels, tap, channel)
    biases: np.ndarray
    room: int  # for the largest grid, and for the spare positions of a last tile

    @classmethod
    def of(cls, refiner: Refiner) -> "Convolutions":
        """The first reads packed blocks, which are planar."""
        sweeps, layers = [each.sweep for each in refiner.convolutions], [each.filters for each in refiner.convolutions]
        corners = [sweep.corners(planar=n == 0).ravel() for n, sweep in enumerate(sweeps)]
        taps = [sweep.taps(planar=n == 0) for n, sweep in enumerate(sweeps)]
        sizes = [
            (own.size, each.patch_length, each.channels, each.pools) for own, each in zip(corners, sweeps, strict=True)
        ]
        weights = [
            each.weights.reshape(len(each) // _CHANNELS, _CHANNELS, -1).swapaxes(1, 2).ravel() for each in layers
        ]
        lengths = [sweep.target.length + POSITIONS * sweep.channels for sweep in sweeps]
        return cls(
            np.array(sizes, np.int64).reshape(-1, 4),
            _stacked(corners, np.uint32),
            _stacked(taps, np.uint32),
            _stacked(weights, np.float32),
            _stacked([each.biases for each in layers], np.float32),
            (max([refiner.proposals.descriptor.length, *lengths]) // LANES + 2) * LANES,
        )


def _stacked(rows: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    """Padded with zeros, to whole vectors that each lie in one cache line."""
    length = (max(map(len, rows), default=0) // LANES + 1) * LANES
    memory: np.ndarray = np.zeros(len(rows) * length + LANES, dtype)
    skip = -memory.ctypes.data // memory.itemsize % LANES
    stack = memory[skip : skip + len(rows) * length].reshape(len(rows), length)
    for target, row in zip(stack, rows, strict=True):
        target[: len(row)] = row
    return stack


@inlined
def _larger(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@inner
def convolve(source: np.ndarray, convolutions: Convolutions, n: int, target: np.ndarray) -> None:
    """Fill `target` by convolution n."""
    sizes, corners, taps, weights, biases, _ = convolutions
    positions, patch_length, channels, pools = sizes[n, 0], sizes[n, 1], sizes[n, 2], sizes[n, 3]
    for channel in range(0, channels, _CHANNELS):
        for first in range(0, positions, POSITIONS):
            sums = registers(_SUMS)
            for k in range(patch_length):
                for position in range(POSITIONS):
                    value = source[corners[n, np.uintp(first + position)] + taps[n, k]]
                    for v in range(VECTORS):
                        weight = load(weights, (n, channel * patch_length + k * _CHANNELS + v * LANES))
                        sums[position * VECTORS + v] = fma(weight, value, sums[position * VECTORS + v])
            for v in range(VECTORS):
                bias, largest = load(biases, (n, channel + v * LANES)), zeros()
                for position in range(POSITIONS):
                    if not pools or position % 4 == 0:
                        largest = zeros()
                    largest = _larger(sums[position * VECTORS + v] + bias, largest)
                    point = (first + position) // 4 if pools else first + position
                    store(target, point * channels + channel + v * LANES, largest)
