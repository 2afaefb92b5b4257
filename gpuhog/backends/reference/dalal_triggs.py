"""The Dalal-Triggs descriptor: its steps 2 to 6 in docs/development/definitions.md. lattice.py has the rest."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.backends.common.votes import Votes, gradients, votes
from gpuhog.geometry import Lattice


def blocks(bgr: np.ndarray, lattice: Lattice, last_wins_from: int) -> np.ndarray:
    descriptor = lattice.descriptor
    dx, dy = gradients(bgr, descriptor.gamma, last_wins_from)
    return normalise(histograms(votes(dx, dy, descriptor), lattice), descriptor.clip)


def histograms(votes: Votes, lattice: Lattice) -> np.ndarray:
    """(lattice row, lattice column, value): the weighted sums of each block's votes."""
    descriptor, (lower, lower_share, upper_share) = lattice.descriptor, votes
    row_weights, column_weights = (descriptor.cell_weights(axis).astype(np.float64) for axis in (0, 1))
    sums = []
    for k in range(descriptor.bins):
        plane = (lower == k) * lower_share + (lower == (k - 1) % descriptor.bins) * upper_share
        rows = sliding_window_view(plane, descriptor.block[0], axis=0)[:: lattice.pitch[0]]
        down = np.einsum("yxi,vi->yxv", rows, row_weights)
        columns = sliding_window_view(down, descriptor.block[1], axis=1)[:, :: lattice.pitch[1]]
        sums.append(np.einsum("yxvi,ui->yxuv", columns, column_weights))
    blocks = np.stack(sums, axis=-1)
    return blocks.reshape(*blocks.shape[:2], -1)


def normalise(blocks: np.ndarray, clip: float) -> np.ndarray:
    """L2-Hys, with OpenCV's constants."""
    clipped = np.minimum(blocks / (np.linalg.norm(blocks, axis=-1, keepdims=True) + 0.1 * blocks.shape[-1]), clip)
    return clipped / (np.linalg.norm(clipped, axis=-1, keepdims=True) + 0.001)
