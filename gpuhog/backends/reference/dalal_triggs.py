"""The Dalal-Triggs descriptor: the steps of docs/descriptor.md, one function each."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuhog.geometry import DalalTriggs, Lattice, Plan, Size
from gpuhog.geometry.dalal_triggs import ARCTAN_TERMS
from gpuhog.geometry.plan import tie_column

Votes = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each pixel: a bin, its share of the gradient's magnitude, and the next bin's share."""


def windows(image: np.ndarray, plan: Plan, scan: np.void) -> np.ndarray:
    """A scan's descriptors, as a view shaped (row, column, ...). `image` has the scan's reduction."""
    lattice, descriptor = plan.lattice, plan.lattice.descriptor
    row_taps = plan.taps[scan["row_taps"] :][: lattice.pixels(scan["rows"], 0) + 2]
    column_taps = plan.taps[scan["column_taps"] :][: lattice.pixels(scan["columns"], 1) + 2]
    pixels = resample(image if plan.bgr else image[..., ::-1], row_taps, column_taps)
    dx, dy = gradients(pixels, descriptor.gamma, scan["tie_column"])
    return as_windows(normalise(histograms(votes(dx, dy, descriptor), lattice), descriptor.clip), lattice)


def reduce(image: np.ndarray, side: int) -> np.ndarray:
    """The rounded means of squares."""
    height, width, channels = image.shape
    padded = np.pad(image, [(0, -height % side), (0, -width % side), (0, 0)], mode="edge")
    sums = padded.reshape(len(padded) // side, side, -1, side, channels).sum(axis=(1, 3), dtype=np.int32)
    return ((sums + side * side // 2) // (side * side)).astype(np.uint8)


def resample(image: np.ndarray, row_taps: np.ndarray, column_taps: np.ndarray) -> np.ndarray:
    """Bilinear resizing in integers, rounded once."""
    for axis, taps in enumerate([row_taps[:, None, None], column_taps[None, :, None]]):
        index, weight = taps.ravel() >> 8, taps & 255
        image = image.take(index, axis) * (256 - weight) + image.take(index + 1, axis, mode="clip") * weight
    return (image + 32768) >> 16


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


def as_windows(blocks: np.ndarray, lattice: Lattice) -> np.ndarray:
    """A view shaped (window row, window column, block column, block row, value)."""
    spans = sliding_window_view(blocks, (lattice.points(1, 0), lattice.points(1, 1)), axis=(0, 1))
    (window_y, window_x), (block_y, block_x) = lattice.window_step, lattice.block_step
    return spans[::window_y, ::window_x, :, ::block_y, ::block_x].transpose(0, 1, 4, 3, 2)


def pixel_votes(bgr: np.ndarray, descriptor: DalalTriggs, before: Size, after: Size) -> tuple[np.ndarray, np.ndarray]:
    """The two shares and the two bins of each pixel of a padded image."""
    padded = np.pad(bgr, [(before[0] + 1, after[0] + 1), (before[1] + 1, after[1] + 1), (0, 0)], mode="reflect")
    dx, dy = gradients(padded, descriptor.gamma, tie_column(padded.shape[1] - 2))
    lower, *shares = votes(dx, dy, descriptor)
    return np.dstack(shares), np.dstack([lower, (lower + 1) % descriptor.bins])
