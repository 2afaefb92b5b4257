"""From the blocks of a scan to its windows: their scores, or their descriptors."""

from collections.abc import Callable

import numpy as np

from gpuhog.backends.cpu.jit import aligned, inner, outer
from gpuhog.backends.cpu.lattice.variants import Constants
from gpuhog.backends.cpu.simd import LANES, fma, load, registers, store, transpose
from gpuhog.backends.layers import Layer
from gpuhog.geometry import Descriptor

WIDE, NARROW = 7, 5
"""Block columns of a template taken at once, whichever leaves fewer idle. A window 64 pixels wide has seven."""

WIDE_ROWS, NARROW_ROWS = 2 if LANES == 16 else 1, 2
"""Rows of windows taken at once. Their sums, one for each row and column, must fit the registers."""


def arrange_weights(templates: Layer, descriptor: Descriptor) -> np.ndarray:
    """Each template in the order that `score_windows` reads it: [group of columns, block row, value, column]."""
    rows, columns = descriptor.blocks
    width = NARROW if -columns % NARROW < -columns % WIDE else WIDE
    padded = np.zeros((len(templates), columns + -columns % width, rows, descriptor.block_length), np.float32)
    padded[:, :columns] = templates.weights.reshape(len(templates), columns, rows, -1)
    return np.ascontiguousarray(np.moveaxis(padded.reshape(len(templates), -1, width, *padded.shape[2:]), 2, -1))


def _multiplier(width: int, rows: int) -> Callable[..., None]:
    """For so many columns of a template and rows of windows. Only constants let the sums stay in registers."""
    sums = rows * width

    @inner
    def multiply(
        blocks: np.ndarray, weights: np.ndarray, top: int, last: int, steps: tuple[int, int], partial: np.ndarray
    ) -> None:
        for vector in range(blocks.shape[1]):
            total = registers(sums)
            for k in range(len(weights)):
                for value in range(weights.shape[1]):
                    for r in range(rows):
                        feature = load(blocks, (min(top + r, last) * steps[0] + k * steps[1], vector, value))
                        for c in range(width):
                            total[r * width + c] = fma(feature, weights[k, value, c], total[r * width + c])
            for r in range(rows):
                for c in range(width):
                    store(partial, (r, c, vector * LANES), total[r * width + c])

    return multiply


_multiply_wide, _multiply_narrow = _multiplier(WIDE, WIDE_ROWS), _multiplier(NARROW, NARROW_ROWS)


@outer
def score_windows(
    blocks: np.ndarray, weights: np.ndarray, bias: float, constants: Constants, scores: np.ndarray
) -> None:
    """Fill `scores[row, column]`.

    Each column of the template is first multiplied with every column of the lattice, so that loads are aligned and
    each serves several products. A window's score is then the sum of a diagonal of those partial scores.
    """
    (window_y, window_x), (block_y, block_x) = constants.window_step, constants.block_step
    (rows, columns), width = scores.shape, weights.shape[3]
    together = WIDE_ROWS if width == WIDE else NARROW_ROWS
    partial = aligned(together * width * blocks.shape[1] * LANES).reshape(together, width, -1)
    for top in range(0, rows, together):
        for group in range(len(weights)):
            if width == WIDE:
                _multiply_wide(blocks, weights[group], top, rows - 1, (window_y, block_y), partial)
            else:
                _multiply_narrow(blocks, weights[group], top, rows - 1, (window_y, block_y), partial)
            for r in range(min(together, rows - top)):
                for x in range(columns):
                    score = scores[top + r, x] if group else np.float32(bias)
                    for c in range(min(width, constants.blocks[1] - group * width)):
                        score += partial[r, c, x * window_x + (group * width + c) * block_x]
                    scores[top + r, x] = score


@inner
def _transpose(blocks: np.ndarray, columns: int, row_step: int, column_step: int, target: np.ndarray) -> None:
    """Put the block of the lattice point (y, x) at `target[y * row_step + x * column_step]`."""
    length = blocks.shape[2]
    for y in range(len(blocks)):
        for left in range(0, columns, LANES):
            source, count = blocks[y, left // LANES], min(columns - left, LANES)
            start = y * row_step + left * column_step
            if length < LANES:
                for x in range(count):
                    for value in range(length):
                        target[np.uintp(start + x * column_step + value)] = source[value, x]
                continue
            for n in range(0, length, LANES):
                first, square = min(n, length - LANES), registers(LANES)  # the last square overlaps the one before
                for value in range(LANES):
                    square[value] = load(source, first + value)
                transpose(square)
                for x in range(LANES):
                    if x < count:
                        store(target, start + x * column_step + first, square[x])


@inner
def _copy(by_column: np.ndarray, length: int, columns: int, constants: Constants, features: np.ndarray) -> None:
    (window_y, window_x), (block_y, block_x) = constants.window_step, constants.block_step
    together = constants.blocks[0] if block_y == 1 else 1  # blocks of a window that are neighbours in memory
    for window in range(len(features)):
        top, left, n = window // columns * window_y, window % columns * window_x, 0
        for x in range(constants.blocks[1]):
            column = by_column[left + x * block_x]
            for y in range(0, constants.blocks[0], together):
                source, target = column[(top + y * block_y) * length :], features[window, n:]
                for value in range(together * length):
                    target[value] = source[value]
                n += together * length


@outer
def copy_windows(blocks: np.ndarray, columns: int, constants: Constants, features: np.ndarray) -> None:
    """Fill `features[window, value]`, for a scan with `columns` windows a row."""
    rows, length = len(blocks), blocks.shape[2]
    lattice_columns = (columns - 1) * constants.window_step[1] + (constants.blocks[1] - 1) * constants.block_step[1] + 1
    windows_are_blocks = constants.blocks == (1, 1) and constants.window_step == (1, 1)
    lattice_is_window = rows * lattice_columns * length == features.size and len(features) == 1
    is_final = windows_are_blocks or lattice_is_window
    target = features.reshape(features.size) if is_final else aligned(lattice_columns * rows * length)
    row_step, column_step = (columns * length, length) if windows_are_blocks else (length, rows * length)
    _transpose(blocks, lattice_columns, row_step, column_step, target)
    if not is_final:
        _copy(target.reshape(lattice_columns, -1), length, columns, constants, features)
