"""From an image to the blocks of one scan, in tiles narrow enough to stay in the first-level cache.

Lattice points that lie a whole number of cells apart make a grid of cells. A tile is some columns of one such grid.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from gpuhog.backends.cpu.felzenszwalb.cells import CORNERS, ENERGY, add_votes, close_row, normalise
from gpuhog.backends.cpu.felzenszwalb.constants import Constants
from gpuhog.backends.cpu.felzenszwalb.pixels import QUAD, TIE, copy_row, vote_row
from gpuhog.backends.cpu.jit import aligned_together, array_type, clear, groups, inlined, viewed
from gpuhog.backends.cpu.linking import linked
from gpuhog.backends.cpu.resize import SOURCE, WEIGHT, blend_rows, prefetch_rows, resize_across, source_range
from gpuhog.backends.cpu.simd import LANES, load
from gpuhog.geometry import Lattice
from gpuhog.geometry.felzenszwalb import DESCRIBED, DIRECTIONS, LAST_WINS, VOTES, Felzenszwalb

TILE_CELLS = 48 if LANES == 16 else 32
"""With cells of 8 pixels, a row of them touches 36 or 24 KB. Processors with AVX-512 mostly have the larger cache."""

_BLOCK_LENGTH = Felzenszwalb.block_length


class _Scratch(NamedTuple):
    table: np.ndarray  # [row of the table, column]
    gains: np.ndarray  # [cell]
    blended: np.ndarray
    pixels: np.ndarray  # a ring of three rows
    gradients: np.ndarray
    places: np.ndarray
    magnitudes: np.ndarray
    quads: np.ndarray  # [direction, (quad, corner)]
    halves: np.ndarray  # [direction, half, quad]
    histograms: np.ndarray  # a ring of three rows, each [direction, cell]
    block: np.ndarray  # [value, lane]


@inlined
def _has(tap: int, mark: int, constants: Constants) -> bool:
    """Outside a chain, every row and column votes and is described."""
    return tap & mark > 0 or not constants.chained


@inlined
def _voters(taps: np.ndarray, count: int, constants: Constants) -> tuple[int, int]:
    """The range of the first `count` pixels that vote. Pixel n has the tap n + 1."""
    start, stop = 0, min(count, len(taps) - 2)
    while start < stop and not _has(taps[start + 1], VOTES, constants):
        start += 1
    while start < stop and not _has(taps[stop], VOTES, constants):
        stop -= 1
    return start, stop


@inlined
def _fill_table(
    taps: np.ndarray, skipped: int, channels: int, constants: Constants, table: np.ndarray
) -> tuple[int, int]:
    """From the taps of the voting columns and of one on each side. Returns the range of their source pixels."""
    low, high = source_range(taps)
    for n in range(len(taps) + LANES):
        tap = taps[min(n, len(taps) - 1)]
        table[SOURCE, n], table[WEIGHT, n] = ((tap >> 8) - low) * channels, tap & 255
        table[QUAD, n] = np.uint32(max(skipped + n - 1, 0)) // np.uint32(constants.cell[1]) * CORNERS
        table[TIE, n] = constants.chained and tap & LAST_WINS > 0
    return low, high


@inlined
def _spread(block: np.ndarray, count: int, first: int, step: int, row: np.ndarray) -> None:
    """Put `count` cells at every `step`th point of a lattice row."""
    for lane in range(count):
        x = first + lane * step
        for value in range(len(block)):
            row[x // LANES, value, x % LANES] = block[value, lane]


def _fill_tile(
    image: np.ndarray,
    row_taps: np.ndarray,
    column_taps: np.ndarray,
    constants: Constants,
    scratch: _Scratch,
    top: int,
    left: int,
    columns: int,
    blocks: np.ndarray,
) -> None:
    """The grid whose first cell is the lattice point (top, left), `columns` cells wide. The taps start at its halo."""
    table, gains, blended, pixels, gradients, places, magnitudes, quads, halves, histograms, block = scratch
    (cell_y, cell_x), (step_y, step_x), channels = constants.cell, constants.block_step, pixels.shape[1]
    rows = groups(len(blocks) - top, step_y)
    first_row, end_row = _voters(row_taps, (rows + 3) * cell_y, constants)
    skipped, end = _voters(column_taps, (columns + 3) * cell_x, constants)
    count = end - skipped
    low, high = _fill_table(column_taps[skipped : end + 2], skipped, channels, constants, table)
    right_shares = constants.right_shares[skipped % cell_x :][:cell_x]

    above, middle, below, next_tap = pixels[0], pixels[1], pixels[2], first_row
    upper_cells, middle_cells, lower_cells = histograms[0], histograms[1], histograms[2]
    for band in range(rows + 3):
        # With tap n comes the row below pixel row n - 2.
        while count and next_tap < min((band + 1) * cell_y, end_row) + 2:
            above, middle, below = middle, below, above
            tap, y, next_tap = row_taps[next_tap], next_tap - 2, next_tap + 1
            prefetch_rows(image, row_taps[min(y + 4, len(row_taps) - 1)], low * channels, high * channels)
            if constants.chained:
                copy_row(image, tap >> 8, low, count + 2, table, constants.bgr, below)
            else:
                blend_rows(image, tap, low * channels, high * channels, blended)
                resize_across(blended, table, count + 2, False, constants.bgr, below)
            if y >= first_row:
                vote_row(above, middle, below, count + 1, table, quads.shape[1], gradients, places, magnitudes)
                lower_share = constants.lower_shares[y - band * cell_y]
                add_votes(places[1 : count + 1], magnitudes[1:], lower_share, right_shares, quads[0])

        upper_cells, middle_cells, lower_cells = middle_cells, lower_cells, upper_cells
        close_row(quads, columns + 2, halves, lower_cells)
        if band < 3:
            continue
        target = blocks[top + (band - 3) * step_y]
        described = _has(row_taps[constants.halo[0] + (band - 3) * cell_y], DESCRIBED, constants)
        for n in range(0, columns, LANES):
            values = target[(left + n) // LANES] if step_x == 1 else block
            normalise(upper_cells, middle_cells, lower_cells, n, load(gains, n) * np.float32(described), values)
            if step_x > 1:
                _spread(block, min(LANES, columns - n), left + n * step_x, step_x, target)


def _tile_arguments() -> tuple[Any, ...]:
    def floats(dimensions: int) -> Any:
        return array_type(np.float32, dimensions, readonly=False)

    table, places, blended = types.int32[:, ::1], types.int32[::1], types.uint16[::1]
    votes = table, floats(1), blended, floats(3), floats(2), places, floats(1)
    scratch = types.NamedTuple([*votes, floats(2), floats(3), floats(3), floats(2)], _Scratch)
    constants = numba.typeof(Constants.of(Lattice(Felzenszwalb((1, 1), (1, 1)), (1, 1)), bgr=False))
    source = array_type(np.uint8, 2), array_type(np.int32, 1), array_type(np.int32, 1)
    return *source, constants, scratch, *[types.intp] * 3, floats(4)


_call_fill_tile, load_linked = linked(_fill_tile, _tile_arguments())


def compute_blocks(
    image: np.ndarray, channels: int, taps: np.ndarray, scan: np.void, constants: Constants
) -> np.ndarray:
    """The blocks of a scan. `image` is shaped (height, width * channels)."""
    (step_y, step_x), (pitch_y, pitch_x), (cell_y, cell_x) = constants.block_step, constants.pitch, constants.cell
    rows = (scan["rows"] - 1) * constants.window_step[0] + (constants.blocks[0] - 1) * step_y + 1
    columns = (scan["columns"] - 1) * constants.window_step[1] + (constants.blocks[1] - 1) * step_x + 1
    row_taps = taps[scan["row_taps"] :][: (rows - 1) * pitch_y + cell_y + 2 * constants.halo[0]]
    column_taps = taps[scan["column_taps"] :][: (columns - 1) * pitch_x + cell_x + 2 * constants.halo[1]]

    cell_room = (groups(min(groups(columns, step_x), TILE_CELLS), LANES) + 1) * LANES
    pixel_room = cell_room * cell_x + 2 * LANES
    counts = (
        rows * groups(columns, LANES) * _BLOCK_LENGTH * LANES,  # blocks
        4 * pixel_room,  # table
        cell_room,  # gains
        image.shape[1] // 2 + LANES,  # blended
        LANES + 3 * channels * pixel_room,  # pixels
        2 * pixel_room,  # gradients
        pixel_room,  # places
        pixel_room,  # magnitudes
        DIRECTIONS * (CORNERS * cell_room + LANES),  # quads
        DIRECTIONS * 4 * (cell_room + LANES),  # halves
        3 * (ENERGY + 1) * cell_room,  # histograms
        _BLOCK_LENGTH * LANES,  # block
    )
    memory, parts = aligned_together(counts)
    table, gains, blended, pixels, gradients, places, magnitudes, quads, halves, histograms, block = parts
    for values in (gains, pixels, quads, halves, histograms):
        clear(values)
    if step_x > 1:
        clear(memory)
    blocks = memory.reshape(rows, -1, _BLOCK_LENGTH, LANES)
    scratch = _Scratch(
        viewed(table, np.int32).reshape(4, -1),
        gains,
        viewed(blended, np.uint16),
        pixels[LANES:].reshape(3, channels, -1),
        gradients.reshape(2, -1),
        viewed(places, np.int32),
        magnitudes,
        quads.reshape(DIRECTIONS, -1),
        halves.reshape(DIRECTIONS, 4, -1),
        histograms.reshape(3, ENERGY + 1, -1),
        block.reshape(-1, LANES),
    )
    for phase in range(min(step_x, columns)):
        for left in range(phase, columns, TILE_CELLS * step_x):
            count, own_taps = min(groups(columns - left, step_x), TILE_CELLS), column_taps[left * pitch_x :]
            for n in range(count):
                scratch.gains[n] = _has(own_taps[constants.halo[1] + n * cell_x], DESCRIBED, constants)
            for top in range(min(step_y, rows)):
                _call_fill_tile(
                    image, row_taps[top * pitch_y :], own_taps, constants, scratch, top, left, count, blocks
                )
    return blocks
