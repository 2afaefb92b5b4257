"""Felzenszwalb's descriptor in three kernels, and one that gives them their marks.

docs/development/definitions.md has the formulas.
Each kernel takes the first `count[0]` images. In a second stage, only the device knows how many there are.
"""

import math

from numba import cuda, float32

from gpuhog.backends.cuda.runtime import DeviceArray
from gpuhog.backends.numba_cuda.grid import own_item
from gpuhog.geometry import Size
from gpuhog.geometry import felzenszwalb as terms
from gpuhog.geometry.felzenszwalb import DESCRIBED, DIRECTIONS, GROUPS, LAST_WINS, ORIENTATIONS, VOTES

SLOPES = tuple(map(float32, terms.SLOPES))
CLIP, LEAST_ENERGY, GROUP_WEIGHT = map(float32, (terms.CLIP, terms.LEAST_ENERGY, terms.GROUP_WEIGHT))


@cuda.jit(device=True)
def direction_of(dx: float, dy: float) -> int:
    steepness = 0
    for slope in SLOPES:
        steepness += abs(dy) > slope * abs(dx)
    if dy >= 0:
        return steepness if dx >= 0 else ORIENTATIONS - steepness
    return ORIENTATIONS + steepness if dx <= 0 else (DIRECTIONS - steepness) % DIRECTIONS


@cuda.jit
def gradients(
    count: DeviceArray, pixels: DeviceArray, row_marks: DeviceArray, column_marks: DeviceArray, votes: DeviceArray
) -> None:
    """`pixels[image, y, x, channel]`, blue first and with a border, to `votes[image, y, x] = direction, magnitude`."""
    n, y, x = own_item(votes.shape[1], votes.shape[2])
    if n >= count[0]:
        return
    dx = dy = strongest = float32(0)
    for c in range(pixels.shape[3]):
        across = float32(pixels[n, y + 1, x + 2, c]) - float32(pixels[n, y + 1, x, c])
        down = float32(pixels[n, y + 2, x + 1, c]) - float32(pixels[n, y, x + 1, c])
        strength = across * across + down * down
        if strength > strongest or (strength == strongest and column_marks[n, x + 1] & LAST_WINS):
            dx, dy, strongest = across, down, strength
    votes[n, y, x, 0] = direction_of(dx, dy)
    votes[n, y, x, 1] = math.sqrt(strongest) if row_marks[n, y + 1] & column_marks[n, x + 1] & VOTES else float32(0)


@cuda.jit
def histograms(
    count: DeviceArray,
    votes: DeviceArray,
    row_weights: DeviceArray,
    column_weights: DeviceArray,
    pitch: Size,
    cells: DeviceArray,
) -> None:
    """Fill `cells[image, y, x, direction]`, for the lattice and a ring of one cell round it. A thread takes a cell."""
    n, y, x = own_item(cells.shape[1], cells.shape[2])
    if n >= count[0]:
        return
    for direction in range(DIRECTIONS):
        cells[n, y, x, direction] = 0
    for i in range(len(row_weights)):
        for j in range(len(column_weights)):
            vote = votes[n, y * pitch[0] + i, x * pitch[1] + j]
            cells[n, y, x, int(vote[0])] += row_weights[i] * column_weights[j] * vote[1]


@cuda.jit(device=True)
def group_norm(cells: DeviceArray, top: int, left: int, step: Size) -> float:
    energy = LEAST_ENERGY
    for corner in range(4):
        cell = cells[top + corner // 2 * step[0], left + corner % 2 * step[1]]
        for k in range(ORIENTATIONS):
            either = cell[k] + cell[k + ORIENTATIONS]
            energy += either * either
    return float32(math.sqrt(energy))


@cuda.jit
def normalise(
    count: DeviceArray,
    cells: DeviceArray,
    row_marks: DeviceArray,
    column_marks: DeviceArray,
    halo: Size,
    pitch: Size,
    step: Size,
    blocks: DeviceArray,
) -> None:
    """Fill `blocks[image, y, value, x]`, a thread for each. Neighbouring cells lie `step` lattice points apart."""
    n, y, x = own_item(blocks.shape[1], blocks.shape[3])
    if n >= count[0]:
        return
    cell, block = cells[n, y + step[0], x + step[1]], blocks[n, y, :, x]
    for value in range(len(block)):
        block[value] = 0
    if not row_marks[n, halo[0] + y * pitch[0]] & column_marks[n, halo[1] + x * pitch[1]] & DESCRIBED:
        return
    for group in range(GROUPS):
        norm = group_norm(cells[n], y + (1 - group % 2) * step[0], x + (1 - group // 2) * step[1], step)
        for k in range(DIRECTIONS):
            clipped = min(cell[k] / norm, CLIP)
            block[k] += float32(0.5) * clipped
            block[DIRECTIONS + ORIENTATIONS + group] += GROUP_WEIGHT * clipped
        for k in range(ORIENTATIONS):
            block[DIRECTIONS + k] += float32(0.5) * min((cell[k] + cell[k + ORIENTATIONS]) / norm, CLIP)


@cuda.jit
def copy_marks(count: DeviceArray, taps: DeviceArray, firsts: DeviceArray, chained: bool, marks: DeviceArray) -> None:
    """Fill `marks[image, row or column]`. Outside a chain, every row and column votes and is described."""
    n, _, i = own_item(1, marks.shape[1])
    if n < count[0]:
        marks[n, i] = taps[firsts[n] + i] & 255 if chained else VOTES | DESCRIBED
