"""From cells to blocks and windows. `geometry.skimage.Spans` explains the tables."""

import numpy as np

from gpuhog.backends.cpu.jit import aligned, groups, inner, outer
from gpuhog.backends.cpu.simd import LANES, fma, lane_sum, load, sqrt, store, where, zeros
from gpuhog.geometry.skimage import EPSILON, L1, L1_SQRT, L2, L2_HYS, Spans

_RUN = 32  # blocks that are normalised together


@inner
def _gather(cells: np.ndarray, rows: np.ndarray, columns: np.ndarray, bins: int, blocks: np.ndarray) -> None:
    """Put the cells of a row of blocks end to end. A vector's spare lanes, all zero, are overwritten by the next."""
    for n in range(len(blocks)):
        start = 0
        store(blocks, (n, blocks.shape[1] - 2 * LANES), zeros())
        for i in range(len(rows)):
            for j in range(columns.shape[1]):
                if bins <= LANES:
                    store(blocks, (n, start), load(cells, (rows[i], columns[n, j], 0)))
                else:
                    for first in range(0, bins, LANES):
                        store(blocks, (n, start + first), load(cells, (rows[i], columns[n, j], first)))
                start += bins


@inner
def _divide_by_norms(blocks: np.ndarray, squares: bool, cap: float, scales: np.ndarray) -> None:
    """In three short loops over the blocks, in which the processor overlaps one block's work with the next's."""
    length = blocks.shape[1] - LANES
    for n in range(len(blocks)):
        total = zeros()
        for k in range(0, length, LANES):
            value = load(blocks, (n, k))
            total = fma(value, value, total) if squares else total + value
        scales[n] = lane_sum(total)
    for n in range(0, len(blocks), LANES):
        store(scales, n, 1 / (sqrt(load(scales, n) + EPSILON**2) if squares else load(scales, n) + EPSILON))
    for n in range(len(blocks)):
        for k in range(0, length, LANES):
            value = load(blocks, (n, k)) * scales[n]
            store(blocks, (n, k), where(value < cap, value, cap))


@outer
def _room(down: Spans, across: Spans, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """For blocks of whole vectors, with one to spare, and for their scales."""
    room = (groups(down.blocks.shape[1] * across.blocks.shape[1] * bins, LANES) + 1) * LANES
    blocks = aligned(len(down.blocks) * len(across.blocks) * room).reshape(len(down.blocks), len(across.blocks), room)
    scales = aligned(len(across.blocks) + _RUN + LANES)
    for n in range(len(scales)):
        scales[n] = 1
    return blocks, scales


@inner
def _fill_blocks(
    cells: np.ndarray, down: Spans, across: Spans, bins: int, norm: int, blocks: np.ndarray, scales: np.ndarray
) -> None:
    step = max(_RUN // blocks.shape[1], 1)
    for top in range(0, len(blocks), step):
        rows = blocks[top : top + step]
        for y in range(len(rows)):
            _gather(cells, down.blocks[top + y], across.blocks, bins, rows[y])
        run = rows.reshape(-1, rows.shape[2])
        if norm == L2_HYS:
            _divide_by_norms(run, True, 0.2, scales)
        if norm in (L1, L1_SQRT, L2, L2_HYS):
            _divide_by_norms(run, norm in (L2, L2_HYS), 1.0, scales)
        for n in range(len(run) if norm == L1_SQRT else 0):
            for k in range(0, run.shape[1] - LANES, LANES):
                store(run, (n, k), sqrt(load(run, (n, k))))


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
    blocks, scales = _room(down, across, bins)
    for patch in range(len(cells)):
        _fill_blocks(cells[patch], down, across, bins, norm, blocks, scales)
        _copy_windows(blocks, down.windows, across.windows, length, out, starts[patch])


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
    blocks, scales = _room(down, across, bins)
    for patch in range(len(cells)):
        _fill_blocks(cells[patch], down, across, bins, norm, blocks, scales)
        _score_windows(blocks, down.windows, across.windows, weights, out[patch])
