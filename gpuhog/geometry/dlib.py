"""Which levels and windows dlib searches, and each window's rectangle. See docs/development/definitions.md."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size, whole_number, whole_pair
from gpuhog.geometry.chain import CACHED_SIDES, Chain
from gpuhog.geometry.felzenszwalb import DESCRIBED, LAST_WINS, VOTES, Felzenszwalb
from gpuhog.geometry.lattice import Lattice
from gpuhog.geometry.plan import (
    LARGE_SCAN,
    MAX_SIDE,
    MAX_WINDOWS,
    SCAN,
    Plan,
    checked_for_pieces,
    checked_sizes,
    ranks,
    starts,
)

SCALE_STEP = 1.2

MAX_CHAIN_PIXELS = 1 << 31
"""All levels are in memory at once. A photo of 40 megapixels can be upsampled twice."""

_UPSAMPLING_SHIFTS = (0.75, 1.25)
"""A coordinate is halved, and then lowered by this much, to undo one upsampling. As (y, x)."""

_VECTOR = 8
"""dlib takes gradients so many at a time. Its loop over those left over breaks ties between channels the other way."""

_SLOTS_AT_ONCE = 32
"""Where windows lie does not depend on the image, so images of about one size share a table of their edges."""

_NO_EDGES = np.empty((0, 4), np.int32)


def filter_side(window: int, cell: int, padding: int) -> int:
    """The cells of a filter, for a window of so many pixels."""
    return int((window - window // 2 - 2) / cell) + (window // 2 + 1) // cell + 1 + 2 * padding


@dataclass(frozen=True)
class Scanner:
    """The settings of one of dlib's searches. Sizes are (height, width)."""

    descriptor: Felzenszwalb  # its window is the filter
    padding: int  # the cells on each side of the filter that are no part of the rectangle
    most_levels: int
    smallest_level: Size
    overlaps: tuple[float, float]  # the limits, as shares of the rectangle round both boxes, and of the smaller box
    upsampling: int
    skipped_levels: int = 0
    clips: bool = True  # whether the reported boxes end at the image's edge. dlib's do not
    # When dlib runs several detectors together, each takes these from the others.
    border_filter: Size | None = None  # the filter whose half is the border of empty cells
    box_cell: int | None = None  # the cell by which rectangles are worked out

    def __post_init__(self) -> None:
        for name in ("padding", "most_levels", "upsampling"):
            whole_number(name, getattr(self, name), minimum=0)
        object.__setattr__(self, "smallest_level", whole_pair("smallest_level", self.smallest_level, minimum=0))
        enclosing, smaller = map(float, self.overlaps)
        object.__setattr__(self, "overlaps", (enclosing, smaller))
        square = self.descriptor.cell[0] == self.descriptor.cell[1]
        if not (
            square and 2 * self.padding < min(self.descriptor.blocks) and 0 <= enclosing <= 1 and 0 <= smaller <= 1
        ):
            raise ValueError("dlib needs square cells, a filter that is more than padding, and overlaps in 0..1")
        if self.upsampling > math.log2(MAX_SIDE):
            raise ValueError(f"no image can be upsampled {self.upsampling} times: each time doubles its sides")

    @property
    def cell(self) -> int:
        return self.descriptor.cell[0]

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The rectangle in its window. It runs from the middle of one cell to the middle of another."""
        height, width = ((cells - 1 - 2 * self.padding) * self.cell + 1 for cells in self.descriptor.blocks)
        corner = self.padding * self.cell + min(self.cell // 2 + 1, self.cell - 1)
        return corner, corner, corner + width, corner + height

    @property
    def min_size(self) -> float:
        """The height of its smallest boxes, as a setting can hold it."""
        return max(self._height / 2**self.upsampling, 2.0)

    def within(self, min_size: float, max_size: float | None) -> "Scanner":
        """With the fewest upsamplings and levels that cover a range of heights."""
        scanner = self
        if min_size != self.min_size:
            upsampling = max(math.ceil(math.log2(self._height / min_size)), 0)
            scanner = replace(self, upsampling=upsampling)
            scanner = replace(scanner, skipped_levels=scanner.last_level_up_to(min_size))
        if max_size is None:
            return scanner
        return replace(scanner, most_levels=min(scanner.last_level_up_to(max_size) + 1, self.most_levels))

    @property
    def _height(self) -> int:
        return self.box[3] - self.box[1]

    def last_level_up_to(self, height: float) -> int:
        return math.floor(math.log(height * 2**self.upsampling / self._height, SCALE_STEP) + 1e-9)


def plan_chain(scanner: Scanner, image: Size, for_pieces: bool = False) -> Plan:
    lattice = Lattice(scanner.descriptor, scanner.descriptor.cell, chained=True)
    sizes = _level_sizes(scanner, image)
    if for_pieces:
        checked_for_pieces(image, sizes, (0, 0))
    else:
        _check_limits(scanner, image, sizes)
    levels = range(len(sizes))[scanner.upsampling + scanner.skipped_levels :]
    sizes = sizes if levels else [image]
    down, across = (_axis(scanner, a, image[a], tuple([sizes[level][a] for level in levels])) for a in (0, 1))

    # With so few levels, Python's numbers are quicker than NumPy's.
    scans, count, corner = [], 0, (down.first_cell * scanner.cell, across.first_cell * scanner.cell)
    for level, (rows, row_taps), (columns, column_taps) in zip(levels, down.runs, across.runs, strict=True):
        scans.append((level, 1, *corner, rows, columns, row_taps, len(down.taps) + column_taps, 0, count))
        count += rows * columns
    if count > MAX_WINDOWS and not for_pieces:
        raise ValueError(f"{count:,} windows in one image are past the limit of {MAX_WINDOWS:,}: cut it up")
    taps, table = np.concatenate([down.taps, across.taps]), np.array(scans, LARGE_SCAN if for_pieces else SCAN)
    chain = Chain.of(sizes, np.concatenate([down.edges, across.edges]))
    return Plan(lattice, image, np.array(sizes, np.int64), taps, table, bgr=False, resamples=True, chain=chain)


def _cells(side: Any, cell: int) -> Any:
    """A side in cells, rounded. The outermost have no features."""
    return (2 * side + cell) // (2 * cell)


def _level_sizes(scanner: Scanner, image: Size) -> list[Size]:
    """The image, its upsamplings, and the smaller levels, up to the last that has features."""
    sizes = [image]
    for _ in range(scanner.upsampling if min(image) else 0):
        sizes.append((2 * sizes[-1][0] + 1, 2 * sizes[-1][1] + 2))
    nominal = sizes[-1]  # dlib counts levels by a rectangle that it shrinks with other rounding
    for _ in range(scanner.most_levels - 1):
        nominal = (10 * nominal[0] + 5) // 12, (10 * nominal[1] + 5) // 12
        too_small = nominal[0] < scanner.smallest_level[0] or nominal[1] < scanner.smallest_level[1]
        if too_small or not min(sizes[-1]):
            break
        sizes.append((5 * sizes[-1][0] // 6, 5 * sizes[-1][1] // 6))
    while sizes and _cells(min(sizes[-1]), scanner.cell) < 3:
        sizes.pop()
    return sizes


def _check_limits(scanner: Scanner, image: Size, sizes: list[Size]) -> None:
    checked_sizes(image, [], (0, 0))
    pixels = sum(height * width for height, width in sizes)
    if pixels > MAX_CHAIN_PIXELS or max(map(max, sizes), default=0) > 2 * MAX_SIDE:
        raise ValueError(
            f"upsampled {scanner.upsampling} times, the image's pyramid would have {pixels:,} pixels, past the limit "
            f"of {MAX_CHAIN_PIXELS:,} and of {2 * MAX_SIDE:,} a side: upsample less, or use a larger smallest size"
        )


class _Axis:
    """The rows, or the columns, of all the levels that are scanned. A slot is a cell's worth of taps."""

    def __init__(self, scanner: Scanner, axis: int, image_side: int, sides: tuple[int, ...]) -> None:
        self.scanner, self.axis, self.sides = scanner, axis, np.array(sides, np.int64)
        self.filter, self.halo = scanner.descriptor.blocks[axis], scanner.descriptor.halo[axis]
        border = scanner.border_filter[axis] if scanner.border_filter else self.filter
        self.cells = _cells(self.sides, scanner.cell)
        self.first_cell = 1 - (border - 1) // 2
        windows = self.cells - 2 + border - self.filter
        self.slots = windows + self.filter - 1 + math.ceil(2 * self.halo / scanner.cell)
        first_taps = starts(self.slots) * scanner.cell
        self.runs = list(zip(windows.tolist(), first_taps.tolist(), strict=True))  # each level's windows and first tap
        self.taps, self.edges = self._taps(), self._edges(image_side)

    def _taps(self) -> NDArray[np.int32]:
        """Each takes one pixel as it is, and holds its marks. Columns alone can be marked LAST_WINS."""
        cell, lengths = self.scanner.cell, self.slots * self.scanner.cell
        last_voter = np.minimum(self.sides, self.cells * cell) - 2
        limits = [self.sides, last_voter, last_voter // _VECTOR * _VECTOR, (self.cells - 1) * cell]
        side, last_voter, last_of_vectors, end_of_features = np.array(limits, np.int32).repeat(lengths, axis=1)
        pixel = ranks(lengths).astype(np.int32) + (self.first_cell * cell - self.halo)
        marks = ((pixel >= 1) & (pixel <= last_voter)) * np.int32(VOTES)
        marks |= ((pixel >= cell) & (pixel < end_of_features)) * np.int32(DESCRIBED)
        marks |= (pixel > last_of_vectors) * np.int32(LAST_WINS if self.axis else 0)
        return np.minimum(np.maximum(pixel, 0), side - 1) << 8 | marks

    def _edges(self, image_side: int) -> NDArray[np.int32]:
        slots = self.slots.tolist()
        rooms = tuple([count + -count % _SLOTS_AT_ONCE for count in slots])
        table = _edge_table(self.scanner, self.axis, self.first_cell, rooms)
        edges = np.concatenate([_NO_EDGES, *(level[:count] for level, count in zip(table, slots, strict=True))])
        if self.scanner.clips:
            edges[:, 2:] = edges[:, 2:].clip((0, 1), (image_side - 1, image_side))
        return edges


_axis = lru_cache(maxsize=2 * CACHED_SIDES)(_Axis)


@lru_cache(maxsize=32)
def _edge_table(scanner: Scanner, axis: int, first_cell: int, slots: tuple[int, ...]) -> list[NDArray[np.int32]]:
    """For each level, those of the window at each slot, as `Chain` has them. A far edge lies past the last pixel."""
    cell = scanner.box_cell or scanner.cell
    inset = np.array([scanner.padding, scanner.descriptor.blocks[axis] - 1 - scanner.padding])
    corners = (first_cell + np.arange(max(slots, default=0))[:, None] + inset) * cell + 1
    middles, levels = corners + np.where(corners >= 0, cell // 2, -(cell // 2)), []
    for _ in range(scanner.skipped_levels + len(slots) if slots else 0):
        levels.append(middles)
        middles = middles * SCALE_STEP + 0.3  # level by level, since the last bit decides many halves
    own = [level[:count] for level, count in zip(levels[scanner.skipped_levels :], slots, strict=True)]
    competing, shrunk = _rounded(np.concatenate([np.empty((0, 2)), *own])), 2.0**-scanner.upsampling
    reported = _rounded(competing * shrunk - _UPSAMPLING_SHIFTS[axis] * 2 * (1 - shrunk))
    edges = np.hstack([competing, reported]).astype(np.int32) + np.array([0, 1, 0, 1], np.int32)
    return [edges[end - count : end] for count, end in zip(slots, accumulate(slots), strict=True)]


def _rounded(values: np.ndarray) -> np.ndarray:
    """With halves away from zero."""
    whole = np.trunc(values)
    return whole + np.trunc(2 * (values - whole))
