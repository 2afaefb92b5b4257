"""From pixels to cells. `geometry.skimage.Spans` explains the tables.

A cell's bins lie along the lanes, padded with zeros to whole vectors.
"""

import numpy as np

from gpuhog.backends.cpu.jit import aligned, groups, inner
from gpuhog.backends.cpu.simd import LANES, load, store, zeros
from gpuhog.backends.cpu.skimage.votes import ACROSS, DOWN, MAGNITUDE, RUN, Votes, vote
from gpuhog.geometry import Size
from gpuhog.geometry.skimage import FIRST_IS_EDGE, LAST_IS_EDGE

_TILE = 256  # columns whose sums stay in the first-level cache


@inner
def _inner_lines(span: int, side: int) -> tuple[int, int]:
    """The rows or columns of a cell that are not on its window's edge."""
    return (span >> 2) + (span & FIRST_IS_EDGE > 0), (span >> 2) + side - (span & LAST_IS_EDGE > 0)


@inner
def _sum_columns(votes: Votes, slot: int, width: int, span: int, height: int, columns: np.ndarray) -> None:
    """For one row of cells, a histogram for each column of pixels. A window's top or bottom line votes for bin 0."""
    (used, slots), (top, bottom) = columns.shape, _inner_lines(span, height)
    sums, bins, shares = columns.reshape(-1), votes.bins[slot], votes.shares[slot, MAGNITUDE]
    for i in range(0, len(sums), LANES):
        store(sums, i, zeros())
    for left in range(0, used, _TILE):
        for y in range(span >> 2, (span >> 2) + height):
            if top <= y < bottom:
                for x in range(left, min(left + _TILE, used)):
                    n = np.uintp(y * width + x)
                    sums[np.uintp(x * slots + bins[n])] += shares[n]
            else:
                for x in range(left, min(left + _TILE, used)):
                    sums[np.uintp(x * slots)] += votes.shares[slot, ACROSS, np.uintp(y * width + x)]


@inner
def _sum_cells(
    columns: np.ndarray, downs: np.ndarray, spans: np.ndarray, cell: Size, upright: int, none: int, cells: np.ndarray
) -> None:
    """Fill `cells[column, bin]`. On a window's side, the rows of `downs` vote for bin `upright`."""
    scale = 1 / (cell[0] * cell[1])
    for column, span in enumerate(spans):
        left, right = _inner_lines(span, cell[1])
        for first in range(0, cells.shape[1], LANES):
            total = zeros()
            for x in range(left, right):
                total += load(columns, (x, first))
            store(cells, (column, first), total * scale)
        cells[column, none] = 0
        side = np.float32(0)
        for y in range(len(downs) if span & FIRST_IS_EDGE else 0):
            side += downs[y, np.uintp(left - 1)]
        for y in range(len(downs) if span & LAST_IS_EDGE and left <= right else 0):  # one pixel wide is one side
            side += downs[y, np.uintp(right)]
        if side:
            cells[column, upright] += side * scale


def fill_cells(
    patches: np.ndarray,
    cell: Size,
    exact_bins: tuple[int, int, int, int],
    row_spans: np.ndarray,
    column_spans: np.ndarray,
    strip: int,
    answered: int,
    votes: Votes,
    cells: np.ndarray,
) -> tuple[int, int]:
    """Fill `cells[patch, row, column, bin]`, in steps of `strip` rows of as many patches as `votes` has slots.

    If a step leaves pixels to NumPy, this returns the step and their number. Called again with that step as
    `answered`, it goes on from there.
    """
    (count, height, width, channels), group = patches.shape, len(votes.bins)
    used, strips = (column_spans.max() >> 2) + cell[1], groups(len(row_spans), strip)
    columns, scratch = aligned(used * cells.shape[3]).reshape(used, -1), aligned((channels + 1) * 2 * RUN)
    for i in range(len(scratch)):
        scratch[i] = 0
    values, gradients = patches.reshape(count, -1), scratch.reshape(channels + 1, 2, RUN)
    for step in range(max(answered, 0), groups(count, group) * strips):
        first_patch, first_row = step // strips * group, step % strips * strip
        spans, slots = row_spans[first_row : first_row + strip], min(group, count - first_patch)
        top, bottom = max((spans[0] >> 2) - 1, 0), (spans.max() >> 2) + cell[0]
        shape, undecided = (min(bottom + 1, height) - top, width, channels), 0
        for slot in range(slots if step != answered else 0):
            rows = values[first_patch + slot, top * width * channels : (top + shape[0]) * width * channels]
            undecided = vote(rows, shape, (bottom - top) * width, exact_bins, gradients, votes, slot, undecided)
        if undecided:
            return step, undecided
        for slot in range(slots):
            for row, span in enumerate(spans):
                _sum_columns(votes, slot, width, span - (top << 2), cell[0], columns)
                first, last = _inner_lines(span - (top << 2), cell[0])
                downs = votes.shares[slot, DOWN, first * width : max(first, last) * width].reshape(-1, width)
                out = cells[first_patch + slot, first_row + row]
                _sum_cells(columns, downs, column_spans, cell, exact_bins[1], exact_bins[3], out)
    return 0, 0
