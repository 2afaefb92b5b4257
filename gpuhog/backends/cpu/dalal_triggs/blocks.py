"""From an image to the normalised blocks of one scan, in tiles narrow enough to stay in the first-level cache.

Blocks are stored as [lattice row, vector, value, lane], where the lattice column is `vector * LANES + lane`.
"""

from typing import NamedTuple

import numpy as np

from gpuhog.backends.cpu.dalal_triggs.constants import Constants
from gpuhog.backends.cpu.dalal_triggs.pixels import (
    EVEN,
    ODD,
    blend_rows,
    order_columns,
    prefetch_rows,
    resize_row,
    vote_row,
)
from gpuhog.backends.cpu.jit import aligned, groups, inlined, inner
from gpuhog.backends.cpu.simd import HAS_MASKS, LANES, Vector, fma, load, registers, sqrt, store, where, zeros

TILE_PIXELS = 256
SLOTS = 10
"""Slots summed at once, each in a register: one pass for the usual nine bins."""


@inlined
def _support(cell: int, weights: np.ndarray) -> tuple[int, int]:
    """The pixels of a block that count toward a cell: its own and half a cell to either side."""
    cells, pixels = weights.shape
    side = pixels // cells
    return max(cell * side - side // 2, 0), min((cell + 1) * side + side // 2, pixels)


@inlined
def _add_where(mask: Vector, share: Vector, weight: float, total: Vector) -> Vector:
    if HAS_MASKS:
        return where(mask, fma(share, weight, total), total)
    return total + where(mask, share * weight, 0)


@inlined
def _sum_across(
    pairs: np.ndarray, shares: np.ndarray, offsets: np.ndarray, vectors: int, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Sum a row's votes into `sums[vector, cell column, slot]`. Column i of the first block is at `offsets[i]`."""
    for cell in range(len(weights)):
        start, stop = _support(cell, weights)
        for first in range(0, sums.shape[2], SLOTS):
            for vector in range(vectors):
                total = registers(SLOTS)
                for i in range(start, stop):
                    n = offsets[i] + vector * LANES
                    for parity in (EVEN, ODD):
                        pair, share = load(pairs, (parity, n)), load(shares, (parity, n))
                        for k in range(SLOTS // 2):
                            slot = 2 * k + parity
                            total[slot] = _add_where(pair == first // 2 + k, share, weights[cell, i], total[slot])
                target = sums[vector, cell, first:]
                for slot in range(SLOTS):
                    store(target, slot, total[slot])


@inlined
def _sum_down(
    row_sums: np.ndarray, top: int, vector: int, constants: Constants, slots: np.ndarray, block: np.ndarray
) -> None:
    """Sum the ring of row sums, which starts at `top`, into a vector of blocks."""
    weights, bins = constants.row_weights, constants.bins
    for cell_x in range(row_sums.shape[2]):
        for cell_y in range(len(weights)):
            start, stop = _support(cell_y, weights)
            for first in range(0, len(slots), SLOTS):
                total = registers(SLOTS)
                for i in range(start, stop):
                    y = top + i if top + i < len(row_sums) else top + i - len(row_sums)
                    source = row_sums[y, vector, cell_x, first:]
                    for slot in range(SLOTS):
                        total[slot] = fma(load(source, slot), weights[cell_y, i], total[slot])
                for slot in range(SLOTS):
                    store(slots[first:], slot, total[slot])
            store(slots, 0, load(slots, 0) + load(slots, bins))
            for k in range(bins):
                store(block, (cell_x * len(weights) + cell_y) * bins + k, load(slots, k))


@inlined
def _normalise(block: np.ndarray, clip: float) -> None:
    energy = zeros()
    for k in range(len(block)):
        value = load(block, k)
        energy = fma(value, value, energy)
    scale, energy = 1 / (sqrt(energy) + 0.1 * len(block)), zeros()
    for k in range(len(block)):
        value = load(block, k) * scale
        value = where(value < clip, value, clip)
        store(block, k, value)
        energy = fma(value, value, energy)
    scale = 1 / (sqrt(energy) + 0.001)
    for k in range(len(block)):
        store(block, k, load(block, k) * scale)


class _Scratch(NamedTuple):
    table: np.ndarray
    offsets: np.ndarray
    blended: np.ndarray
    pixels: np.ndarray
    pairs: np.ndarray
    shares: np.ndarray
    row_sums: np.ndarray
    slots: np.ndarray


@inner
def _fill_tile(
    image: np.ndarray,
    taps: np.ndarray,
    scan: np.void,
    constants: Constants,
    scratch: _Scratch,
    first: int,
    count: int,
    lanes: int,
    blocks: np.ndarray,
) -> None:
    """`count` columns of blocks, from vector `first` on."""
    table, offsets, blended, pixels, pairs, shares, row_sums, slots = scratch
    (block_height, block_width), (pitch_y, pitch_x) = constants.block, constants.pitch
    left, height = first * LANES * pitch_x, (len(blocks) - 1) * pitch_y + block_height
    row_taps = taps[scan["row_taps"] :][: height + 2]
    column_taps = taps[scan["column_taps"] + left :][: (count - 1) * pitch_x + block_width + 2]
    start, stop = order_columns(column_taps, scan["tie_column"] - left, pixels.shape[1], pitch_x, lanes, table)
    for i in range(block_width):
        offsets[i] = i % pitch_x * lanes + i // pitch_x

    # Row y is finished once row y + 1 is resized. `pixels` and `row_sums` are rings.
    above, middle, below, ring, finished = pixels[0], pixels[1], pixels[2], 0, 0
    for y in range(-2, height):
        above, middle, below = middle, below, above
        blend_rows(image, row_taps[y + 2], start, stop, blended)
        prefetch_rows(image, row_taps[min(y + 4, height + 1)], start, stop)
        resize_row(blended, table, lanes, constants, below)
        if y < 0:
            continue
        vote_row(above, middle, below, table, lanes, constants, pairs, shares)
        _sum_across(pairs, shares, offsets, groups(count, LANES), constants.column_weights, row_sums[ring])
        ring = ring + 1 if ring + 1 < block_height else 0
        if y + 1 == finished * pitch_y + block_height:
            for vector in range(groups(count, LANES)):
                block = blocks[finished, first + vector]
                _sum_down(row_sums, ring, vector, constants, slots, block)
                _normalise(block, constants.clip)
            finished += 1


def compute_blocks(
    image: np.ndarray, channels: int, taps: np.ndarray, scan: np.void, constants: Constants
) -> np.ndarray:
    """The blocks of a scan. `image` is shaped (height, width * channels)."""
    (block_height, block_width), pitch_x = constants.block, constants.pitch[1]
    cells_y, cells_x = len(constants.row_weights), len(constants.column_weights)
    rows = (scan["rows"] - 1) * constants.window_step[0] + (constants.blocks[0] - 1) * constants.block_step[0] + 1
    columns = (scan["columns"] - 1) * constants.window_step[1] + (constants.blocks[1] - 1) * constants.block_step[1] + 1
    vectors, length = groups(columns, LANES), cells_y * cells_x * constants.bins
    blocks = aligned(rows * vectors * length * LANES).reshape(rows, vectors, length, LANES)

    tile_vectors = min(groups(TILE_PIXELS, pitch_x * LANES), vectors)
    extra_lanes = (block_width - 1) // pitch_x + groups(2, pitch_x)
    room = (groups((pitch_x + 2) * (tile_vectors * LANES + extra_lanes), LANES) + 2) * LANES
    slot_count = groups(constants.bins + 1, SLOTS) * SLOTS
    scratch = aligned((3 * channels + 7) * room)
    for i in range(len(scratch)):
        scratch[i] = 0  # spare lanes are computed too, and leftovers that look like denormals would be slow
    pixels = scratch[7 * room :].reshape(3, channels, room)
    shares = scratch[: 2 * room].reshape(2, room)
    pairs = scratch[2 * room : 4 * room].view(np.int32).reshape(2, room)
    table = scratch[4 * room : 7 * room].view(np.int32).reshape(3, room)
    row_sums = aligned(block_height * tile_vectors * cells_x * slot_count * LANES)
    row_sums = row_sums.reshape(block_height, tile_vectors, cells_x, slot_count, LANES)
    slots = aligned(slot_count * LANES).reshape(slot_count, LANES)
    blended = aligned(image.shape[1] // 2 + LANES).view(np.uint16)
    offsets = aligned(block_width).view(np.int32)

    scratch_arrays = _Scratch(table, offsets, blended, pixels, pairs, shares, row_sums, slots)
    for first in range(0, vectors, tile_vectors):
        count = min(tile_vectors * LANES, columns - first * LANES)
        _fill_tile(image, taps, scan, constants, scratch_arrays, first, count, count + extra_lanes, blocks)
    return blocks
