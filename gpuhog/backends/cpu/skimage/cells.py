"""From votes to cells, blocks and windows. `geometry.skimage.Spans` explains the tables.

A cell's bins lie along the lanes, padded with zeros to whole vectors.
"""

import math

import numpy as np

from gpuhog.backends.cpu.jit import aligned, groups, inner, outer
from gpuhog.backends.cpu.simd import LANES, fma, lane_sum, load, sqrt, store, where, zeros
from gpuhog.backends.cpu.skimage.votes import ACROSS, DOWN, MAGNITUDE
from gpuhog.backends.reference.skimage import EPSILON
from gpuhog.geometry import Size
from gpuhog.geometry.skimage import FIRST_IS_EDGE, L1, L1_SQRT, L2_HYS, LAST_IS_EDGE, UNNORMALISED, Spans

_TILE = 256  # columns whose sums stay in the first-level cache


@inner
def _inner_lines(span: int, side: int) -> tuple[int, int]:
    """The rows or columns of a cell that are not on its window's edge."""
    return (span >> 2) + (span & FIRST_IS_EDGE > 0), (span >> 2) + side - (span & LAST_IS_EDGE > 0)


def sum_cells(
    bins: np.ndarray,
    shares: np.ndarray,
    width: int,
    cell: Size,
    upright: int,
    bin_count: int,
    row_spans: np.ndarray,
    column_spans: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Fill `cells[patch, row, column, bin]`: first a histogram for each column of pixels, then their sums.

    A line on a window's top or bottom edge votes for bin 0, one on its side for bin `upright`, and a corner for none.
    """
    slots, used = cells.shape[3], (column_spans.max() >> 2) + cell[1]
    columns, sides = aligned(used * slots), aligned(used)
    scale = 1 / (cell[0] * cell[1])
    for patch in range(len(cells)):
        for row, row_span in enumerate(row_spans):
            top, bottom = _inner_lines(row_span, cell[0])
            for i in range(0, used * slots, LANES):
                store(columns, i, zeros())
            for x in range(used):
                sides[x] = 0
            for left in range(0, used, _TILE):
                sums, side_sums = columns[left * slots :], sides[left : left + _TILE]
                for y in range(row_span >> 2, (row_span >> 2) + cell[0]):
                    start = y * width + left
                    if top <= y < bottom:
                        chosen, share, down = (
                            bins[patch, start:],
                            shares[patch, MAGNITUDE, start:],
                            shares[patch, DOWN, start:],
                        )
                        for x in range(len(side_sums)):
                            sums[np.uintp(x * slots + chosen[x])] += share[x]
                        for x in range(len(side_sums)):
                            side_sums[x] += down[x]
                    else:
                        share = shares[patch, ACROSS, start:]
                        for x in range(len(side_sums)):
                            sums[np.uintp(x * slots)] += share[x]
            for column, span in enumerate(column_spans):
                left, right = _inner_lines(span, cell[1])
                for first in range(0, slots, LANES):
                    total = zeros()
                    for x in range(left, right):
                        total += load(columns, x * slots + first)
                    store(cells, (patch, row, column, first), total * scale)
                cells[patch, row, column, bin_count] = 0  # the votes for no bin
                if span & FIRST_IS_EDGE:
                    cells[patch, row, column, upright] += sides[left - 1] * scale
                if span & LAST_IS_EDGE and left <= right:  # a window one pixel wide has one side, not two
                    cells[patch, row, column, upright] += sides[right] * scale


@inner
def block_room(length: int) -> int:
    """Whole vectors for a block's values, and for the zeros that follow its last cell's."""
    return groups(length + LANES, LANES) * LANES


@inner
def _normalise(
    cells: np.ndarray, rows: np.ndarray, columns: np.ndarray, bins: int, norm: int, block: np.ndarray
) -> None:
    """Fill `block` from the cells in the given rows and columns."""
    total = zeros()
    for row in rows:
        for column in columns:
            for first in range(0, bins, LANES):
                value = load(cells, (row, column, first))
                total = total + value if norm in (L1, L1_SQRT) else fma(value, value, total)
    size = lane_sum(total)
    scale = (
        1.0 if norm == UNNORMALISED else 1 / (size + EPSILON if norm in (L1, L1_SQRT) else math.sqrt(size + EPSILON**2))
    )
    cap = 0.2 if norm == L2_HYS else math.inf
    if norm == L2_HYS:  # min(v * scale, 0.2) * second is min(v * scale * second, 0.2 * second)
        total = zeros()
        for row in rows:
            for column in columns:
                for first in range(0, bins, LANES):
                    value = load(cells, (row, column, first)) * scale
                    value = where(value < cap, value, cap)
                    total = fma(value, value, total)
        second = 1 / math.sqrt(lane_sum(total) + EPSILON**2)
        scale, cap = scale * second, cap * second

    for i in range(len(block) - 2 * LANES, len(block), LANES):
        store(block, i, zeros())
    start = 0
    for row in rows:
        for column in columns:
            for first in range(0, bins, LANES):  # a vector's spare lanes are overwritten by the next cell
                value = load(cells, (row, column, first)) * scale
                store(block, start + first, sqrt(value) if norm == L1_SQRT else where(value < cap, value, cap))
            start += bins


@outer
def _blocks(cells: np.ndarray, down: Spans, across: Spans, bins: int, norm: int) -> np.ndarray:
    room = block_room(down.blocks.shape[1] * across.blocks.shape[1] * bins)
    blocks = aligned(len(down.blocks) * len(across.blocks) * room).reshape(len(down.blocks), len(across.blocks), room)
    for row in range(len(down.blocks)):
        for column in range(len(across.blocks)):
            _normalise(cells, down.blocks[row], across.blocks[column], bins, norm, blocks[row, column])
    return blocks


@inner
def _copy(block: np.ndarray, length: int, out: np.ndarray, start: int) -> None:
    if length < LANES:
        for i in range(length):
            out[start + i] = block[i]
        return
    for i in range(0, length - LANES, LANES):
        store(out, start + i, load(block, i))
    store(out, start + length - LANES, load(block, length - LANES))


def describe(
    cells: np.ndarray, down: Spans, across: Spans, bins: int, norm: int, starts: np.ndarray, out: np.ndarray
) -> None:
    """Write each patch's descriptors one after another, from `out[starts[patch]]` on."""
    length = down.blocks.shape[1] * across.blocks.shape[1] * bins
    for patch in range(len(cells)):
        blocks, start = _blocks(cells[patch], down, across, bins, norm), starts[patch]
        _copy_windows(blocks, down.windows, across.windows, length, out, start)


@inner
def _copy_windows(
    blocks: np.ndarray, down: np.ndarray, across: np.ndarray, length: int, out: np.ndarray, start: int
) -> None:
    for y in range(len(down)):
        for x in range(len(across)):
            for row in down[y]:
                for column in across[x]:
                    _copy(blocks[row, column], length, out, start)
                    start += length


@inner
def _score_windows(
    blocks: np.ndarray, down: np.ndarray, across: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for y in range(len(down)):
        for x in range(len(across)):
            total = zeros()
            for i in range(down.shape[1]):
                for j in range(across.shape[1]):
                    part = zeros()  # a short chain for each block, so that several are in flight
                    for k in range(0, weights.shape[2], LANES):
                        part = fma(load(blocks, (down[y, i], across[x, j], k)), load(weights, (i, j, k)), part)
                    total += part
            out[y, x] = lane_sum(total)


def score(
    cells: np.ndarray, down: Spans, across: Spans, bins: int, norm: int, weights: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out[patch, row, column]`. `weights` is [block row, block column, value], padded to whole vectors."""
    for patch in range(len(cells)):
        _score_windows(
            _blocks(cells[patch], down, across, bins, norm), down.windows, across.windows, weights, out[patch]
        )
