"""From an image to the normalised blocks of one scan, in tiles narrow enough to stay in the first-level cache.

A tile is taken in bands of one pitch. A band's votes are first summed down each column of pixels, for all the rows of
blocks that cover it. When a row of blocks is complete, its column sums are summed across.

Blocks are stored as [lattice row, vector, value, lane], where the lattice column is `vector * LANES + lane`.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.dalal_triggs.constants import PASS_ROWS, TERMS, Constants, support
from gpuhog.backends.cpu.dalal_triggs.pixels import order_columns, resize_row, vote_row
from gpuhog.backends.cpu.jit import aligned_together, array_type, clear, groups, inlined, viewed
from gpuhog.backends.cpu.linking import linked
from gpuhog.backends.cpu.resize import blend_rows, prefetch_rows
from gpuhog.backends.cpu.simd import HAS_MASKS, LANES, Vector, fma, load, registers, sqrt, store, where, zeros
from gpuhog.geometry import SCAN, DalalTriggs, Lattice

TILE_PIXELS = 256
"""A narrower tile spends more on its overlap with the next, and a wider one's votes leave the first-level cache."""

SLOTS = 10
"""Slots summed across at once, each in a register: one pass for the usual nine bins."""

_WEIGHTS = TERMS * PASS_ROWS

_support = inlined(support)


@inlined
def _add_where(mask: Vector, share: Vector, weight: Vector, total: Vector) -> Vector:
    if HAS_MASKS:
        return where(mask, fma(share, weight, total), total)
    return fma(where(mask, share, 0), weight, total)


@inlined
def _add_rows(
    rows: int, pairs: np.ndarray, shares: np.ndarray, count: int, step: np.void, planes: np.ndarray, sums: np.ndarray
) -> None:
    """Add the waiting rows' votes to `sums[planes[term], slot, pixel]`. Callers give `rows` as a constant."""
    weights = registers(_WEIGHTS)
    for term in range(TERMS):
        for row in range(rows):
            weights[term * PASS_ROWS + row] = zeros() + step["weights"][term, row]
    fresh = step["fresh"][0], step["fresh"][1], step["fresh"][2]  # as values, which the stores below cannot change
    targets = np.intp(planes[0]), np.intp(planes[1]), np.intp(planes[2])
    for slot in range(sums.shape[1]):
        for n in range(0, count, LANES):
            total = registers(TERMS)
            for term in range(TERMS):
                if not fresh[term]:
                    total[term] = load(sums, (targets[term], slot, n))
            for row in range(rows):
                votes_here, share = load(pairs, (row, slot % 2, n)) == slot // 2, load(shares, (row, slot % 2, n))
                for term in range(TERMS):
                    total[term] = _add_where(votes_here, share, weights[term * PASS_ROWS + row], total[term])
            for term in range(TERMS):
                store(sums, (targets[term], slot, n), total[term])


@inlined
def _sum_down(
    pairs: np.ndarray, shares: np.ndarray, count: int, step: np.void, planes: np.ndarray, sums: np.ndarray
) -> None:
    """One pass. Each number of rows gets a loop of its own, in which the weights stay in registers."""
    rows = step["stop_row"] - step["first_row"]
    if rows == 1:
        _add_rows(1, pairs, shares, count, step, planes, sums)
    elif rows == 2:
        _add_rows(2, pairs, shares, count, step, planes, sums)
    elif rows == 3:
        _add_rows(3, pairs, shares, count, step, planes, sums)
    else:
        _add_rows(PASS_ROWS, pairs, shares, count, step, planes, sums)


@inlined
def _sum_across(
    sums: np.ndarray, offsets: np.ndarray, left: int, constants: Constants, slots: np.ndarray, block: np.ndarray
) -> None:
    """From `sums[cell row, slot, pixel]` to a vector of blocks, whose column i is at `left + offsets[i]`."""
    weights, bins = constants.column_weights, constants.bins
    side = weights.shape[1] // len(weights)
    for cell_x in range(len(weights)):
        start, stop = _support(cell_x, side, weights.shape[1])
        for cell_y in range(len(sums)):
            for first in range(0, bins + 1, SLOTS):
                total = registers(SLOTS)
                for i in range(np.uintp(start), np.uintp(stop)):
                    for slot in range(SLOTS):
                        column = load(sums, (cell_y, first + slot, left + offsets[i]))
                        total[slot] = fma(column, weights[np.uintp(cell_x), i], total[slot])
                for slot in range(SLOTS):
                    store(slots, first + slot, total[slot])
            first_value = (cell_x * len(sums) + cell_y) * bins
            store(block, first_value, load(slots, 0) + load(slots, bins))
            for k in range(1, bins):
                store(block, first_value + k, load(slots, k))


@inlined
def _norm(block: np.ndarray) -> Vector:
    """In four sums, since one would wait for each addition in turn."""
    energy, whole = registers(4), len(block) // 4 * 4
    for first in range(0, whole, 4):
        for k in range(4):
            energy[k] = fma(load(block, first + k), load(block, first + k), energy[k])
    for k in range(whole, len(block)):
        energy[0] = fma(load(block, k), load(block, k), energy[0])
    return sqrt(energy[0] + energy[1] + (energy[2] + energy[3]))


@inlined
def _normalise(block: np.ndarray, clip: float) -> None:
    scale = 1 / (_norm(block) + 0.1 * len(block))
    for k in range(len(block)):
        value = load(block, k) * scale
        store(block, k, where(value < clip, value, clip))
    scale = 1 / (_norm(block) + 0.001)
    for k in range(len(block)):
        store(block, k, load(block, k) * scale)


class _Scratch(NamedTuple):
    table: np.ndarray
    offsets: np.ndarray
    blended: np.ndarray
    pixels: np.ndarray
    pairs: np.ndarray
    shares: np.ndarray
    sums: np.ndarray
    planes: np.ndarray
    slots: np.ndarray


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
    table, offsets, blended, pixels, pairs, shares, sums, planes, slots = scratch
    (block_height, block_width), (pitch_y, pitch_x) = constants.block, constants.pitch
    left, height = first * LANES * pitch_x, (len(blocks) - 1) * pitch_y + block_height
    row_taps = taps[scan["row_taps"] :][: height + 2]
    column_taps = taps[scan["column_taps"] + left :][: (count - 1) * pitch_x + block_width + 2]
    start, stop = order_columns(column_taps, scan["tie_column"] - left, pixels.shape[1], pitch_x, lanes, table)
    for i in range(block_width):
        offsets[i] = i % pitch_x * lanes + i // pitch_x

    # Row y votes once row y + 1 is resized. `pixels` is a ring of rows. `sums` is a ring of the open rows of blocks,
    # with a plane for each cell row, and then a spare plane.
    above, middle, below = pixels[0], pixels[1], pixels[2]
    passes, cells_y, open_rows = constants.passes, constants.cells[0], groups(block_height, pitch_y)
    band, next_pass, finished = 0, 0, 0
    for y in range(-2, height):
        above, middle, below = middle, below, above
        blend_rows(image, row_taps[y + 2], start, stop, blended)
        prefetch_rows(image, row_taps[min(y + 4, height + 1)], start, stop)
        resize_row(blended, table, lanes, constants, below)
        if y < 0:
            continue
        row = y - band * pitch_y
        waiting = row - passes[next_pass]["first_row"]
        vote_row(above, middle, below, table, lanes, constants, pairs[waiting], shares[waiting])
        while next_pass < len(passes) and passes[next_pass]["stop_row"] == row + 1:
            step = passes[next_pass]
            for term in range(TERMS):
                ring, cell = (band - step["ages"][term]) % open_rows, step["cells"][term]
                planes[term] = ring * cells_y + cell if cell >= 0 else len(sums) - 1
            _sum_down(pairs, shares, pitch_x * lanes, step, planes, sums)
            next_pass += 1
        if next_pass == len(passes):
            band, next_pass = band + 1, 0
        if y + 1 == finished * pitch_y + block_height:
            oldest = sums[finished % open_rows * cells_y :][:cells_y]
            for vector in range(groups(count, LANES)):
                _sum_across(oldest, offsets, vector * LANES, constants, slots, blocks[finished, first + vector])
            for vector in range(groups(count, LANES)):
                _normalise(blocks[finished, first + vector], constants.clip)
            finished += 1


def _tile_arguments() -> tuple[Any, ...]:
    def scratch(dtype: type, dimensions: int) -> Any:
        return array_type(dtype, dimensions, readonly=False)

    any_descriptor = DalalTriggs((1, 1), (1, 1), (1, 1), (1, 1), 1, False, False, None, 1)
    constants = numba.typeof(Constants.of(Lattice(any_descriptor, (1, 1)), bgr=False))
    rows = scratch(np.int32, 2), scratch(np.int32, 1), scratch(np.uint16, 1), scratch(np.float32, 3)
    sums = (
        scratch(np.int32, 3),
        scratch(np.float32, 3),
        scratch(np.float32, 3),
        scratch(np.int32, 1),
        scratch(np.float32, 2),
    )
    source = array_type(np.uint8, 2), array_type(np.int32, 1), numba.from_dtype(SCAN)
    return *source, constants, types.NamedTuple([*rows, *sums], _Scratch), *[types.intp] * 3, scratch(np.float32, 4)


_call_fill_tile, load_linked = linked(_fill_tile, _tile_arguments())


def compute_blocks(
    image: np.ndarray, channels: int, taps: np.ndarray, scan: np.void, constants: Constants
) -> np.ndarray:
    """The blocks of a scan. `image` is shaped (height, width * channels)."""
    (block_height, block_width), (pitch_y, pitch_x) = constants.block, constants.pitch
    cells_y, cells_x = constants.cells
    rows = (scan["rows"] - 1) * constants.window_step[0] + (constants.blocks[0] - 1) * constants.block_step[0] + 1
    columns = (scan["columns"] - 1) * constants.window_step[1] + (constants.blocks[1] - 1) * constants.block_step[1] + 1
    vectors, length = groups(columns, LANES), cells_y * cells_x * constants.bins

    tile_vectors = min(groups(TILE_PIXELS, pitch_x * LANES), vectors)
    extra_lanes = (block_width - 1) // pitch_x + groups(2, pitch_x)
    room = (groups((pitch_x + 2) * (min(tile_vectors * LANES, columns) + extra_lanes), LANES) + 2) * LANES
    slot_count = constants.bins + 1
    plane_count, band_rows = groups(block_height, pitch_y) * cells_y + 1, min(pitch_y, PASS_ROWS)
    spare = SLOTS * room  # summing across reads whole groups of slots
    counts = (
        rows * vectors * length * LANES,  # blocks
        3 * room,  # table
        block_width,  # offsets
        image.shape[1] // 2 + LANES,  # blended
        3 * channels * room,  # pixels
        band_rows * 2 * room,  # pairs
        band_rows * 2 * room,  # shares
        plane_count * slot_count * room + spare,  # sums
        TERMS,  # planes
        (slot_count + SLOTS) * LANES,  # slots
    )
    memory, parts = aligned_together(counts)
    table, offsets, blended, pixels, pairs, shares, sums, planes, slots = parts
    clear(pixels)
    clear(sums)
    blocks = memory.reshape(rows, vectors, length, LANES)
    scratch_arrays = _Scratch(
        viewed(table, np.int32).reshape(3, room),
        viewed(offsets, np.int32),
        viewed(blended, np.uint16),
        pixels.reshape(3, channels, room),
        viewed(pairs, np.int32).reshape(band_rows, 2, room),
        shares.reshape(band_rows, 2, room),
        sums[:-spare].reshape(plane_count, slot_count, room),
        viewed(planes, np.int32),
        slots.reshape(-1, LANES),
    )
    for first in range(0, vectors, tile_vectors):
        count = min(tile_vectors * LANES, columns - first * LANES)
        _call_fill_tile(image, taps, scan, constants, scratch_arrays, first, count, count + extra_lanes, blocks)
    return blocks
