"""From pixels to cells. `geometry.skimage.Spans` explains the tables.

A cell's bins lie along the lanes, padded with zeros to whole vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuhog.backends.common.reals import LARGEST_VALUE
from gpuhog.backends.cpu.jit import aligned, groups, inlined, inner, viewed
from gpuhog.backends.cpu.simd import (
    HAS_MASKS,
    LANES,
    Vector,
    absolute,
    load,
    prefetch,
    registers,
    store,
    transpose,
    where,
    zeros,
)
from gpuhog.backends.cpu.skimage.votes import ACROSS, DOWN, MAGNITUDE, RUN, Votes, vote
from gpuhog.geometry import Size
from gpuhog.geometry.skimage import FIRST_IS_EDGE, LAST_IS_EDGE

_LINE = 64  # bytes that are fetched at once
_BINS_AT_ONCE = 9 if LANES == 16 else 5  # so that the usual nine leave no register idle


class Layout(NamedTuple):
    cell: Size
    exact_bins: tuple[int, int, int, int]  # those of 45, 90 and 135 degrees, and the number of bins
    row_spans: np.ndarray
    column_spans: np.ndarray
    strip: int  # how many rows of cells are taken at once


@inlined
def _inner_lines(span: int, side: int) -> tuple[int, int]:
    """The rows or columns of a cell that are not on its window's edge."""
    return (span >> 2) + (span & FIRST_IS_EDGE > 0), (span >> 2) + side - (span & LAST_IS_EDGE > 0)


@inlined
def _sum_columns(votes: Votes, width: int, span: int, layout: Layout, columns: np.ndarray, ahead: np.ndarray) -> None:
    """For one row of cells, a histogram for each column of pixels. A window's top or bottom line votes for bin 0.

    This reads nothing from main memory, so meanwhile the bytes `ahead` are fetched from there.
    """
    height, bins, fetched = layout.cell[0], layout.exact_bins[3], 0
    top, bottom = _inner_lines(span, height)
    for x in range(0, len(columns), LANES):
        for first in range(0, bins, _BINS_AT_ONCE):
            total = registers(LANES)
            if first == 0 and top > span >> 2:
                total[0] += absolute(load(votes.shares, (ACROSS, (top - 1) * width + x)))
            for y in range(top, bottom):
                own, magnitude = load(votes.bins, y * width + x) - first, load(votes.shares, (MAGNITUDE, y * width + x))
                for k in range(_BINS_AT_ONCE):
                    total[k] = _add_where(own == k, magnitude, total[k])
                if fetched < len(ahead):
                    prefetch(ahead, fetched)
                    prefetch(ahead, fetched + _LINE)
                    fetched += 2 * _LINE
            if first == 0 and top <= bottom < (span >> 2) + height:  # one pixel high is one line
                total[0] += absolute(load(votes.shares, (ACROSS, bottom * width + x)))
            transpose(total)
            for k in range(LANES):  # the spare lanes are zeros, which the next bins overwrite
                store(columns, (x + k, first), total[k])


@inlined
def _add_where(mask: Vector, value: Vector, total: Vector) -> Vector:
    return where(mask, total + value, total) if HAS_MASKS else total + where(mask, value, 0)


@inlined
def _sum_cells(columns: np.ndarray, downs: np.ndarray, width: int, layout: Layout, cells: np.ndarray) -> None:
    """Fill `cells[column, bin]`. `downs` holds the inner rows. On a window's side, they vote for the upright bin."""
    cell, (_, upright, _, none), spans = layout.cell, layout.exact_bins, layout.column_spans
    rows, scale = len(downs) // width, 1 / (cell[0] * cell[1])
    for column, span in enumerate(spans):
        left, right = _inner_lines(span, cell[1])
        for first in range(0, cells.shape[1], LANES):
            total = zeros()
            for x in range(left, right):
                total += load(columns, (x, first))
            store(cells, (column, first), total * scale)
        cells[column, none] = 0
        side = np.float32(0)
        for y in range(rows if span & FIRST_IS_EDGE else 0):
            side += abs(downs[np.uintp(y * width + left - 1)])
        has_right_side = span & LAST_IS_EDGE and left <= right  # one pixel wide is one side
        for y in range(rows if has_right_side else 0):
            side += abs(downs[np.uintp(y * width + right)])
        if side:
            cells[column, upright] += side * scale


@inner
def _is_sound(values: np.ndarray) -> bool:
    sound = True
    for i in range(len(values)):
        sound &= abs(values[i]) <= LARGEST_VALUE
    return sound


@inner
def _fill_patches(
    patches: np.ndarray,
    memory: np.ndarray,
    layout: Layout,
    votes: Votes,
    gradients: np.ndarray,
    columns: np.ndarray,
    cells: np.ndarray,
    undecided: np.ndarray,
) -> int:
    (count, height, width, channels), (cell, exact_bins, row_spans, _, strip) = patches.shape, layout
    values, listed = patches.reshape(count, -1), 0
    part = groups(patches.strides[0], len(row_spans))
    for patch in range(count):
        if patches.itemsize > 1 and not _is_sound(values[patch]):
            return -1
        for first_row in range(0, len(row_spans), strip):
            spans = row_spans[first_row : first_row + strip]
            top, bottom = max((spans[0] >> 2) - 1, 0), _last_start(spans) + cell[0]
            shape = min(bottom + 1, height) - top, width, channels
            rows = values[patch, top * width * channels : (top + shape[0]) * width * channels]
            new = vote(rows, shape, (bottom - top) * width, exact_bins, gradients, votes, undecided[listed:])
            for n in range(listed, min(listed + new, len(undecided))):
                undecided[n]["patch"], undecided[n]["strip"], undecided[n]["y"] = (
                    patch,
                    first_row,
                    top + undecided[n]["y"],
                )
            listed += new
            for row, span in enumerate(spans):
                ahead = memory[(patch + 1) * patches.strides[0] + (first_row + row) * part :][
                    :part
                ]  # of the next patch
                _sum_columns(votes, width, span - (top << 2), layout, columns, ahead)
                first, last = _inner_lines(span - (top << 2), cell[0])
                downs = votes.shares[DOWN, first * width : max(first, last) * width]
                _sum_cells(columns, downs, width, layout, cells[patch, first_row + row])
    return listed


@inner
def _last_start(spans: np.ndarray) -> int:
    last = 0
    for span in spans:
        last = max(last, span >> 2)
    return last


def fill_cells(patches: np.ndarray, layout: Layout, cells: np.ndarray, undecided: np.ndarray) -> int:
    """Fill `cells[patch, row, column, bin]`. Count the `undecided`, listing those that fit; -1 for a bad value."""
    (_, height, width, channels), cell = patches.shape, layout.cell
    used_columns = groups(_last_start(layout.column_spans) + cell[1], LANES) * LANES
    rows = height if layout.strip >= len(layout.row_spans) else layout.strip * cell[0] + 1
    room, gradient_room = groups(rows * width, LANES) * LANES + LANES, (channels + 1) * 2 * RUN
    column_room = groups((layout.exact_bins[3] - 1) // _BINS_AT_ONCE * _BINS_AT_ONCE + LANES, LANES) * LANES
    scratch = aligned(4 * room + gradient_room + used_columns * max(column_room, cells.shape[3]))
    for i in range(len(scratch)):
        scratch[i] = 0  # spare lanes are computed too, and leftovers that look like denormals would be slow
    votes = Votes(viewed(scratch[:room], np.int32), scratch[room : 4 * room].reshape(3, room))
    gradients = scratch[4 * room :][:gradient_room].reshape(channels + 1, 2, RUN)
    columns = scratch[4 * room + gradient_room :].reshape(used_columns, -1)
    memory = viewed(patches.reshape(-1), np.uint8)
    return _fill_patches(patches, memory, layout, votes, gradients, columns, cells, undecided)


def add_decided(pixels: np.ndarray, bins: np.ndarray, layout: Layout, cells: np.ndarray) -> None:
    """Add the votes that NumPy has binned to each cell of their strip that has them inside its window's edges."""
    cell, exact_bins, row_spans, column_spans, strip = layout
    for n in range(len(pixels)):
        pixel = pixels[n]
        share = math.hypot(pixel["down"], pixel["across"]) / (cell[0] * cell[1]) if bins[n] < exact_bins[3] else 0
        for row in range(pixel["strip"], min(pixel["strip"] + strip, len(row_spans))):
            top, bottom = _inner_lines(row_spans[row], cell[0])
            for column in range(len(column_spans) if top <= pixel["y"] < bottom else 0):
                left, right = _inner_lines(column_spans[column], cell[1])
                if left <= pixel["x"] < right:
                    cells[pixel["patch"], row, column, bins[n]] += share
