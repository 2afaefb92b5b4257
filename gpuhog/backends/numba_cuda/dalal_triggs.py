"""The Dalal-Triggs descriptor in three kernels. docs/development/definitions.md has the formulas.

Each kernel takes the first `count[0]` images. In a second stage, only the device knows how many there are.
"""

import math

from numba import cuda, float32
from numba.cuda import libdevice

from gpuhog.backends.cuda.runtime import DeviceArray
from gpuhog.backends.numba_cuda.grid import own_item
from gpuhog.geometry.dalal_triggs import ARCTAN_TERMS

T1, T3, T5, T7 = (float32(term / math.pi) for term in ARCTAN_TERMS)


@cuda.jit(device=True)
def brightness(level: int, gamma: bool) -> float:
    return libdevice.fsqrt_rn(float32(level)) if gamma else float32(level)


@cuda.jit(device=True)
def half_turns(dx: float, dy: float) -> float:
    """OpenCV's arctangent, from 0 to 2."""
    t = min(abs(dx), abs(dy)) / (max(abs(dx), abs(dy)) + float32(2.22e-16))
    angle = t * (T1 + t * t * (T3 + t * t * (T5 + t * t * T7)))
    angle = float32(0.5) - angle if abs(dx) < abs(dy) else angle
    angle = float32(1) - angle if dx < 0 else angle
    return float32(2) - angle if dy < 0 else angle


@cuda.jit
def gradients(
    count: DeviceArray,
    pixels: DeviceArray,
    tie_columns: DeviceArray,
    gamma: bool,
    signed: bool,
    bins: int,
    votes: DeviceArray,
) -> None:
    """`pixels[image, y, x, channel]`, blue first and with a border, to `votes[image, y, x] = position, magnitude`."""
    n, y, x = own_item(votes.shape[1], votes.shape[2])
    if n >= count[0]:
        return
    dx = dy = strongest = float32(0)
    for c in range(pixels.shape[3]):
        across = brightness(pixels[n, y + 1, x + 2, c], gamma) - brightness(pixels[n, y + 1, x, c], gamma)
        down = brightness(pixels[n, y + 2, x + 1, c], gamma) - brightness(pixels[n, y, x + 1, c], gamma)
        strength = libdevice.fmul_rn(across, across) + libdevice.fmul_rn(down, down)  # fusing could change the winner
        if strength > strongest or (strength == strongest and x >= tie_columns[n]):
            dx, dy, strongest = across, down, strength
    votes[n, y, x, 0] = half_turns(dx, dy) * float32(bins) * float32(0.5 if signed else 1) - float32(0.5)
    votes[n, y, x, 1] = math.sqrt(strongest)


@cuda.jit
def histograms(
    count: DeviceArray,
    votes: DeviceArray,
    row_weights: DeviceArray,
    column_weights: DeviceArray,
    pitch_y: int,
    pitch_x: int,
    blocks: DeviceArray,
) -> None:
    """Fill `blocks[image, y, value, x]`, a thread for each block. The weights are [cell, pixel of the block]."""
    n, y, x = own_item(blocks.shape[1], blocks.shape[3])
    if n >= count[0]:
        return
    cells_y, cells_x = row_weights.shape[0], column_weights.shape[0]
    bins = blocks.shape[2] // (cells_y * cells_x)
    for value in range(blocks.shape[2]):
        blocks[n, y, value, x] = 0
    for i in range(row_weights.shape[1]):
        for j in range(column_weights.shape[1]):
            vote = votes[n, y * pitch_y + i, x * pitch_x + j]
            lower = int(vote[0] + float32(1)) - 1
            upper_share = vote[1] * (vote[0] - float32(lower))
            for cell in range(cells_x * cells_y):
                weight = row_weights[cell % cells_y, i] * column_weights[cell // cells_y, j]
                if weight > 0:
                    blocks[n, y, cell * bins + lower % bins, x] += weight * (vote[1] - upper_share)
                    blocks[n, y, cell * bins + (lower + 1) % bins, x] += weight * upper_share


@cuda.jit(device=True)
def divide_by_norm(block: DeviceArray, addend: float, cap: float) -> None:
    energy = float32(0)
    for value in block:
        energy += value * value
    norm = float32(math.sqrt(energy)) + addend
    for k in range(len(block)):
        block[k] = min(block[k] / norm, cap)


@cuda.jit
def normalise(count: DeviceArray, blocks: DeviceArray, clip: float) -> None:
    """L2-Hys in place, a thread for each block."""
    n, y, x = own_item(blocks.shape[1], blocks.shape[3])
    if n < count[0]:
        divide_by_norm(blocks[n, y, :, x], float32(0.1) * float32(blocks.shape[2]), clip)
        divide_by_norm(blocks[n, y, :, x], float32(0.001), float32(1))
