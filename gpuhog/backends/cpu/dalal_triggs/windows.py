"""From the blocks of a scan to its windows: their scores, or their descriptors."""

import numpy as np

from gpuhog.backends.cpu.dalal_triggs.constants import Constants
from gpuhog.backends.cpu.jit import aligned, outer
from gpuhog.backends.cpu.simd import LANES, fma, load, registers, store
from gpuhog.backends.protocol import Templates
from gpuhog.geometry import DalalTriggs

COLUMNS = 7
"""Block columns of the template taken at once: one pass for a window 64 pixels wide."""

ROWS = 2 if LANES == 16 else 1
"""Rows of windows taken at once. ROWS * COLUMNS sums must fit the registers."""

_SUMS = ROWS * COLUMNS


def arrange_weights(templates: Templates, descriptor: DalalTriggs) -> np.ndarray:
    """Each template in the order that `score_windows` reads it: [group of columns, block row, value, column]."""
    rows, columns = descriptor.blocks
    padded = np.zeros((len(templates), columns + -columns % COLUMNS, rows, descriptor.block_length), np.float32)
    padded[:, :columns] = templates.weights.reshape(len(templates), columns, rows, -1)
    return np.ascontiguousarray(np.moveaxis(padded.reshape(len(templates), -1, COLUMNS, *padded.shape[2:]), 2, -1))


@outer
def score_windows(
    blocks: np.ndarray, weights: np.ndarray, bias: float, constants: Constants, scores: np.ndarray
) -> None:
    """Fill `scores[row, column]`.

    Each column of the template is first multiplied with every column of the lattice, so that loads are aligned and
    each serves COLUMNS products. A window's score is then the sum of a diagonal of those partial scores.
    """
    (window_y, window_x), (block_y, block_x) = constants.window_step, constants.block_step
    (rows, columns), vectors = scores.shape, blocks.shape[1]
    partial = aligned(_SUMS * vectors * LANES).reshape(ROWS, COLUMNS, vectors * LANES)
    for top in range(0, rows, ROWS):
        for group in range(len(weights)):
            for vector in range(vectors):
                total = registers(_SUMS)
                for k in range(weights.shape[1]):
                    for value in range(weights.shape[2]):
                        for r in range(ROWS):
                            feature = load(blocks, (min(top + r, rows - 1) * window_y + k * block_y, vector, value))
                            for c in range(COLUMNS):
                                n = r * COLUMNS + c
                                total[n] = fma(feature, weights[group, k, value, c], total[n])
                for r in range(ROWS):
                    for c in range(COLUMNS):
                        store(partial, (r, c, vector * LANES), total[r * COLUMNS + c])
            for r in range(min(ROWS, rows - top)):
                for x in range(columns):
                    score = scores[top + r, x] if group else np.float32(bias)
                    for c in range(min(COLUMNS, constants.blocks[1] - group * COLUMNS)):
                        score += partial[r, c, x * window_x + (group * COLUMNS + c) * block_x]
                    scores[top + r, x] = score


@outer
def copy_windows(blocks: np.ndarray, columns: int, constants: Constants, features: np.ndarray) -> None:
    """Fill `features[window, value]`, for a scan with `columns` windows a row."""
    (window_y, window_x), (block_y, block_x) = constants.window_step, constants.block_step
    rows, length = len(blocks), blocks.shape[2]
    lattice_columns = (columns - 1) * window_x + (constants.blocks[1] - 1) * block_x + 1
    by_column = aligned(lattice_columns * rows * length).reshape(lattice_columns, rows, length)
    for y in range(rows):
        for x in range(lattice_columns):
            for value in range(length):
                by_column[x, y, value] = blocks[y, x // LANES, value, x % LANES]
    for window in range(len(features)):
        top, left, n = window // columns * window_y, window % columns * window_x, 0
        for x in range(constants.blocks[1]):
            for y in range(constants.blocks[0]):
                source, target = by_column[left + x * block_x, top + y * block_y], features[window, n:]
                for value in range(length):
                    target[value] = source[value]
                n += length
