"""From pixels to the votes of the Dalal-Triggs descriptor, as docs/development/definitions.md has them."""

import numpy as np

from gpuhog.geometry import DalalTriggs, Size
from gpuhog.geometry.dalal_triggs import ARCTAN_TERMS
from gpuhog.geometry.plan import tie_column

Votes = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each pixel: a bin, its share of the gradient's magnitude, and the next bin's share."""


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


def pixel_votes(bgr: np.ndarray, descriptor: DalalTriggs, before: Size, after: Size) -> tuple[np.ndarray, np.ndarray]:
    """The two shares and the two bins of each pixel of a padded image."""
    padded = np.pad(bgr, [(before[0] + 1, after[0] + 1), (before[1] + 1, after[1] + 1), (0, 0)], mode="reflect")
    dx, dy = gradients(padded, descriptor.gamma, tie_column(padded.shape[1] - 2))
    lower, *shares = votes(dx, dy, descriptor)
    return np.dstack(shares), np.dstack([lower, (lower + 1) % descriptor.bins])
