"""The Dalal-Triggs descriptor: the steps of docs/descriptor.md, one function each."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.geometry import DalalTriggs, Lattice, Size
from gpuhog.geometry.dalal_triggs import ARCTAN_TERMS
from gpuhog.geometry.plan import tie_column

Votes = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each pixel: a bin, its share of the gradient's magnitude, and the next bin's share."""


def blocks(bgr: np.ndarray, lattice: Lattice, last_wins_from: int) -> np.ndarray:
    descriptor = lattice.descriptor
    dx, dy = gradients(bgr, descriptor.gamma, last_wins_from)
    return normalise(histograms(votes(dx, dy, descriptor), lattice), descriptor.clip)


def gradients(bgr: np.ndarray, gamma: bool, last_wins_from: int) -> tuple[np.ndarray, np.ndarray]:
    """(dx, dy) of the strongest channel, inside a border of one pixel. Float32 decides which that is."""
    values = np.sqrt(bgr.astype(np.float32)) if gamma else bgr.astype(np.float32)
    dx = values[1:-1, 2:] - values[1:-1, :-2]
    dy = values[2:, 1:-1] - values[:-2, 1:-1]
    strength = dx * dx + dy * dy
    first_strongest = strength.argmax(axis=2)
    last_strongest = strength.shape[2] - 1 - strength[..., ::-1].argmax(axis=2)
    channel = np.where(np.arange(dx.shape[1]) < last_wins_from, first_strongest, last_strongest)[..., None]
    return np.take_along_axis(dx, channel, 2)[..., 0], np.take_along_axis(dy, channel, 2)[..., 0]


def votes(dx: np.ndarray, dy: np.ndarray, descriptor: DalalTriggs) -> Votes:
    across, down = np.abs(dx, dtype=np.float64), np.abs(dy, dtype=np.float64)
    t = np.minimum(across, down) / (np.maximum(across, down) + 2.22e-16)
    angle = t * np.polyval(ARCTAN_TERMS[::-1], t * t)
    angle = np.where(across < down, np.pi / 2 - angle, angle)
    angle = np.where(dx < 0, np.pi - angle, angle)
    angle = np.where(dy < 0, 2 * np.pi - angle, angle)
    position = angle * descriptor.bins / (2 * np.pi if descriptor.signed else np.pi) - 0.5
    lower = np.floor(position)
    magnitude, fraction = np.sqrt(across**2 + down**2), position - lower
    return lower.astype(np.int32) % descriptor.bins, magnitude * (1 - fraction), magnitude * fraction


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


def pixel_votes(bgr: np.ndarray, descriptor: DalalTriggs, before: Size, after: Size) -> tuple[np.ndarray, np.ndarray]:
    """The two shares and the two bins of each pixel of a padded image."""
    padded = np.pad(bgr, [(before[0] + 1, after[0] + 1), (before[1] + 1, after[1] + 1), (0, 0)], mode="reflect")
    dx, dy = gradients(padded, descriptor.gamma, tie_column(padded.shape[1] - 2))
    lower, *shares = votes(dx, dy, descriptor)
    return np.dstack(shares), np.dstack([lower, (lower + 1) % descriptor.bins])
