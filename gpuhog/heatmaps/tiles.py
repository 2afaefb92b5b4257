"""Tiles of one size that cover all of an image."""

import math
from typing import NamedTuple

import numpy as np

from gpuhog.boxes import Boxes
from gpuhog.errors import Size

MAX_TILES = 1 << 22


class Axis(NamedTuple):
    """Tiles along one side of an image. Their edges cut it into strips, in each of which the same tiles overlap."""

    starts: np.ndarray
    side: int

    @classmethod
    def spread(cls, length: int, side: int, count: int) -> "Axis":
        """The first and the last touch the ends."""
        return cls(np.arange(count) * (length - side) // max(count - 1, 1), side)

    @property
    def edges(self) -> np.ndarray:
        return np.union1d(self.starts, self.starts + self.side)

    def strip_of(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[1:-1], positions, side="right")

    def highest(self, strips: np.ndarray) -> np.ndarray:
        """From a row for each strip to a row for each tile."""
        firsts, ends = (np.searchsorted(self.edges, places) for places in (self.starts, self.starts + self.side))
        return np.array([strips[first:end].max(axis=0) for first, end in zip(firsts, ends, strict=True)])

    def mean(self, tiles: np.ndarray) -> np.ndarray:
        """From a row for each tile to a row for each strip."""
        firsts, ends = (
            np.searchsorted(places, self.edges[:-1], side="right") for places in (self.starts + self.side, self.starts)
        )
        return np.array([tiles[first:end].mean(axis=0) for first, end in zip(firsts, ends, strict=True)])


def grid(image: Size, counts: Size) -> tuple[Axis, Axis]:
    """Where a side does not divide evenly, neighbours share a pixel."""
    if counts[0] > image[0] or counts[1] > image[1]:
        raise ValueError(f"a grid of {counts[0]}x{counts[1]} is finer than the image's {image[0]}x{image[1]} pixels")
    return _checked(image, [-(-length // count) for length, count in zip(image, counts, strict=True)], counts)


def overlapping(image: Size, tile: Size, overlap: float) -> tuple[Axis, Axis]:
    """Neighbours share `overlap` of a side, or a little more. A tile is cut down to a smaller image."""
    if not 0 <= overlap < 1:
        raise ValueError(f"overlap must be from 0 to below 1, not {overlap}")
    sides = [min(pair) for pair in zip(image, tile, strict=True)]
    y, x = (math.ceil((image[a] - sides[a]) / max(int(sides[a] * (1 - overlap)), 1)) + 1 for a in (0, 1))
    return _checked(image, sides, (y, x))


def _checked(image: Size, sides: list[int], counts: Size) -> tuple[Axis, Axis]:
    if math.prod(counts) > MAX_TILES:
        raise ValueError(f"{math.prod(counts):,} tiles are past the limit of {MAX_TILES:,}: use larger ones")
    down, across = map(Axis.spread, image, sides, counts)
    return down, across


def boxes(down: Axis, across: Axis) -> Boxes:
    """[row, column]."""
    x, y = np.meshgrid(across.starts, down.starts)
    return np.stack([x, y, x + across.side, y + down.side], axis=-1).astype(np.float32)
