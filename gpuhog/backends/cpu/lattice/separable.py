"""Scores for templates whose planes have a low rank, as in dlib's face detector and in large trained models.

A plane is a template's weights for one value of the blocks. It is a sum of terms, each a column of weights times a row.
A term costs as many products as the template has rows and columns, and a plane as many as it has blocks.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from gpuhog.backends.cpu.jit import aligned, inlined, inner, outer
from gpuhog.backends.cpu.simd import LANES, fma, load, prefetch, registers, store, zeros
from gpuhog.backends.layers import Layer
from gpuhog.geometry import Lattice

ROWS = 4 if LANES == 16 else 6
"""Rows of windows taken at once. With narrow vectors, more of them fit the first-level cache."""

COLUMNS = 5
"""Block columns of a template taken at once."""

_ROWS_ACROSS = 4 if LANES == 16 else 2
_SUMS = _ROWS_ACROSS * COLUMNS
"""They must fit the registers."""

_MOST_ROWS = 32
"""A taller template would make too much code."""

_ROUNDING = 2e-7
"""A term below this share of its plane's largest comes from rounding the weights to float32."""

_WORTHWHILE = 0.7
"""Terms are used if they need at most this share of the products, since they need more loads for each."""


class Terms(NamedTuple):
    firsts: np.ndarray  # a template's terms run from its entry to the next
    planes: np.ndarray
    down: np.ndarray  # [term, block row]
    across: np.ndarray  # [group of columns, term, column]
    block_rows: tuple[int, ...]  # 0, 1, 2...; a tuple's length is part of its type, so that loops over it are unrolled


def terms_type(lattice: Lattice) -> Any:
    numbers, block_rows = types.int64[::1], types.UniTuple(types.intp, lattice.descriptor.blocks[0])
    return types.NamedTuple([numbers, numbers, types.float32[:, ::1], types.float32[:, :, ::1], block_rows], Terms)


def factored(templates: Layer, lattice: Lattice) -> Terms | None:
    """None if that saves too little, or if the windows are not a block apart."""
    rows, columns = lattice.descriptor.blocks
    if not lattice.window_step == lattice.block_step == (1, 1) or rows > _MOST_ROWS:
        return None
    planes = templates.weights.reshape(len(templates), columns, rows, -1).transpose(0, 3, 2, 1).astype(np.float64)
    down, strengths, across = np.linalg.svd(planes, full_matrices=False)
    used = strengths > _ROUNDING * strengths[..., :1]  # [template, plane, term]
    padded = np.pad(across[used], [(0, 0), (0, -columns % COLUMNS)])
    if len(padded) * rows + padded.size > _WORTHWHILE * planes.size:
        return None
    return Terms(
        np.append(0, used.sum(axis=(1, 2)).cumsum()).astype(np.int64),
        np.ascontiguousarray(np.nonzero(used)[1], np.int64),
        np.ascontiguousarray(down.swapaxes(-1, -2)[used] * strengths[used, None], np.float32),
        np.ascontiguousarray(np.split(padded, padded.shape[1] // COLUMNS, axis=1), np.float32),
        tuple(range(rows)),
    )


@inlined
def _copy_strip(blocks: np.ndarray, top: int, vector: int, strip: np.ndarray) -> None:
    """`strip[plane, row, lane]`: all that some rows of windows read, close together. Past the scan, rows repeat."""
    for row in range(strip.shape[1]):
        for plane in range(len(strip)):
            store(strip, (plane, row), load(blocks, (min(top + row, len(blocks) - 1), vector, plane)))
    for row in range(strip.shape[1] - ROWS, strip.shape[1]):  # the next strip's rows that no earlier one has read
        for plane in range(len(strip)):
            prefetch(blocks, (top + row, vector + 1, plane))


@inlined
def _sum_down(strip: np.ndarray, terms: Terms, first: int, sums: np.ndarray) -> None:
    """`sums[term, r, lane]`: a term's column of weights times the blocks under row r of the windows."""
    for n in range(len(sums)):
        term, total = np.uintp(first + n), registers(ROWS)
        plane = strip[np.uintp(terms.planes[term])]
        for k in range(len(terms.block_rows)):
            for r in range(ROWS):
                total[r] = fma(load(plane, k + r), terms.down[term, k], total[r])
        for r in range(ROWS):
            store(sums, (0, n * ROWS + r), total[r])


@inlined
def _sum_across(sums: np.ndarray, weights: np.ndarray, x: int, partial: np.ndarray) -> None:
    """`partial[c, r, x]`: the score of column c of a group on lattice column x, in row r of the windows."""
    for first in range(0, ROWS, _ROWS_ACROSS):
        total = registers(_SUMS)
        for n in range(len(sums)):
            for c in range(COLUMNS):
                for r in range(_ROWS_ACROSS):
                    own = c * _ROWS_ACROSS + r
                    total[own] = fma(load(sums, (0, n * ROWS + first + r)), weights[n, c], total[own])
        for c in range(COLUMNS):
            for r in range(_ROWS_ACROSS):
                store(partial, (c, first + r, x), total[c * _ROWS_ACROSS + r])


@inlined
def _add_diagonals(partial: np.ndarray, r: int, bias: float, line: np.ndarray, scores: np.ndarray) -> None:
    for x in range(0, len(scores), LANES):
        total = zeros() + bias
        for c in range(len(partial)):
            total += load(partial, (c, r, x + c))
        store(line, x, total)
    for x in range(len(scores)):
        scores[x] = line[x]


class _Scratch(NamedTuple):
    strip: np.ndarray
    sums: np.ndarray
    partial: np.ndarray  # [template, ...]
    line: np.ndarray


@inner
def _multiply(blocks: np.ndarray, top: int, terms: Terms, scratch: _Scratch) -> None:
    """Fill the partial scores, for the rows of windows from `top` on."""
    strip, room_for_sums, partial, _ = scratch
    for vector in range(blocks.shape[1]):
        _copy_strip(blocks, top, vector, strip)
        for template in range(len(partial)):
            first = terms.firsts[template]
            sums = room_for_sums[: terms.firsts[template + 1] - first]
            _sum_down(strip, terms, first, sums)
            for group in range(len(terms.across)):
                _sum_across(sums, terms.across[group, first:], vector * LANES, partial[template, group * COLUMNS :])


@inner
def _finish(
    scratch: _Scratch, biases: np.ndarray, width: int, rows: int, columns: int, first: int, scores: np.ndarray
) -> None:
    for template in range(len(biases)):
        for r in range(rows):
            own = scores[template, first + r * columns :][:columns]
            _add_diagonals(scratch.partial[template, :width], r, biases[template], scratch.line, own)


@outer
def score_windows(
    blocks: np.ndarray, terms: Terms, biases: np.ndarray, width: int, scan: np.void, first: int, scores: np.ndarray
) -> None:
    """Fill in a scan's `scores[template, window]`, from `first` on. Its windows are a block apart and `width` wide."""
    planes, height, room = blocks.shape[2], len(terms.block_rows), (blocks.shape[1] + 1) * LANES
    scratch = _Scratch(
        aligned(planes * (height + ROWS - 1) * LANES).reshape(planes, -1, LANES),
        aligned(planes * height * ROWS * LANES).reshape(-1, ROWS, LANES),
        aligned(len(biases) * len(terms.across) * COLUMNS * ROWS * room).reshape(len(biases), -1, ROWS, room),
        aligned(room),
    )
    rows, columns = scan["rows"], scan["columns"]
    for top in range(0, rows, ROWS):
        _multiply(blocks, top, terms, scratch)
        _finish(scratch, biases, width, min(ROWS, rows - top), columns, first + top * columns, scores)
