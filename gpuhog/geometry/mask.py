"""The part of an image that is to be searched, and plans that are cut down to it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhog.boxes import Boxes, centres
from gpuhog.errors import Size
from gpuhog.geometry.lattice import Lattice
from gpuhog.geometry.plan import Plan

_ASPECT_SLACK = 0.02
"""A camera's smaller sizes keep its shape only about this well: 854x480 for 1920x1080, or 1920x1088 for either."""

_WORTHWHILE = 0.95
"""A scan is cut in two only if its parts cost less than this share of it, since each has some overhead too."""

_FRUITLESS_CUTS = 2
"""How many cuts that save nothing are tried in a row. The hole in a ring is left out only by the third."""


@dataclass(frozen=True)
class Mask:
    """A value that can be compared and hashed, so that plans are kept for it. It is stretched over any image."""

    size: Size
    bits: bytes = field(repr=False)  # row by row, eight pixels to a byte

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Mask":
        """From (height, width) values that are not zero where objects are wanted."""
        if pixels.ndim != 2 or pixels.dtype.kind not in "buif" or (pixels.dtype.kind == "f" and np.isnan(pixels).any()):
            raise ValueError(
                "the mask must be an image file, or an array of booleans or numbers shaped (height, width) with no "
                f"NaN, not {pixels.dtype} shaped {pixels.shape}"
            )
        wanted = pixels.astype(bool, copy=False)
        if not wanted.any():
            raise ValueError("the mask leaves nothing to search: make it white, or true, where objects are wanted")
        return cls((pixels.shape[0], pixels.shape[1]), np.packbits(wanted).tobytes())

    @cached_property
    def pixels(self) -> NDArray[np.bool_]:
        flat = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=self.size[0] * self.size[1])
        return flat.reshape(self.size).view(bool)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self.size).encode() + self.bits).hexdigest()

    def check_fits(self, *sizes: Size) -> None:
        """Raises unless it has the proportions of one of the sizes, which are those of a single image."""
        height, width = self.size
        if not any(abs(rows * width - columns * height) <= _ASPECT_SLACK * columns * height for rows, columns in sizes):
            raise ValueError(
                f"the mask is {height} high and {width} wide, and the image {sizes[0][0]} high and {sizes[0][1]} wide: "
                "make the mask from one of the images, so that it has their proportions"
            )

    def holds(self, boxes: Boxes, image: Size) -> NDArray[np.bool_]:
        """Which of an image's boxes have their centre in the mask."""
        x, y = centres(boxes).T
        return self.pixels[self._pixel(y / image[0], 0), self._pixel(x / image[1], 1)]

    def cut(self, plan: Plan, boxes: Boxes) -> Plan:
        """The plan without the windows that cannot matter, for templates whose objects lie at `boxes` in the window.

        A window matters if its object's centre is within a stride of the mask. So an object just outside is seen from
        its best window too, and is not reported from a worse one inside. The parts are rectangles of windows, which
        take some others along where that is cheaper.
        """
        if plan.lattice.lone:
            corners, levels = [plan.scans["y"], plan.scans["x"]], plan.level_sizes[plan.scans["level"]].T
            numbers = np.flatnonzero(self._near(corners, levels, boxes, plan.lattice.stride))
            return plan.parts(numbers, np.tile([0, 0, 1, 1], (len(numbers), 1)))
        stride, owners, rectangles = plan.lattice.stride, [], []
        for number, scan in enumerate(plan.scans):
            tops = scan["y"] + stride[0] * np.arange(scan["rows"])
            lefts = scan["x"] + stride[1] * np.arange(scan["columns"])
            wanted = self._near([tops[:, None], lefts], plan.level_sizes[scan["level"]], boxes, stride)
            cover = _cover(wanted, (0, 0), plan.lattice, _FRUITLESS_CUTS)
            owners += [number] * len(cover)
            rectangles += cover
        return plan.parts(np.array(owners, np.int64), np.array(rectangles, np.int64).reshape(-1, 4))

    @cached_property
    def _sums(self) -> NDArray[np.int32]:
        """[y, x]: how many wanted pixels lie above y and left of x."""
        return np.pad(self.pixels, [(1, 0), (1, 0)]).cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)

    def _pixel(self, shares: Any, axis: int) -> NDArray[np.int64]:
        """The mask's rows or columns at some shares of its side."""
        return np.clip(shares * self.size[axis], 0, self.size[axis] - 1).astype(np.int64)

    def _near(self, corners: Sequence[Any], level: Any, boxes: Boxes, reach: Size) -> NDArray[np.bool_]:
        """Which windows, at (y, x) corners of a level of the given size, have a centre within reach of the mask."""

        def span(axis: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
            """The first of the mask's lines within reach, and one past the last. Boxes end at the image's edge."""
            edges = boxes[:, [1 - axis, 3 - axis]]
            middles = [sum(np.clip(corners[axis] + edge, 0, level[axis]) for edge in box) / 2 for box in edges]
            first, last = np.min(middles, axis=0) - reach[axis], np.max(middles, axis=0) + reach[axis]
            return self._pixel(first / level[axis], axis), self._pixel(last / level[axis], axis) + 1

        (top, bottom), (left, right) = span(0), span(1)
        sums = self._sums
        return sums[bottom, right] - sums[top, right] > sums[bottom, left] - sums[top, left]


class _Rectangle(NamedTuple):
    """Some of a scan's windows."""

    top: int
    left: int
    rows: int
    columns: int


def _cover(wanted: NDArray[np.bool_], origin: Size, lattice: Lattice, tries: int) -> list[_Rectangle]:
    """Rectangles that hold all the wanted windows of a grid, and few pixels."""
    rows, columns = np.flatnonzero(wanted.any(axis=1)), np.flatnonzero(wanted.any(axis=0))
    if not len(rows):
        return []
    wanted = wanted[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    whole = _Rectangle(origin[0] + rows[0], origin[1] + columns[0], *wanted.shape)
    if np.count_nonzero(wanted) >= _WORTHWHILE * wanted.size:
        return [whole]

    enough = _WORTHWHILE * _cost([whole], lattice)
    cost, axis, place = min(_best_cut(wanted, axis, lattice) for axis in (0, 1) if wanted.shape[axis] > 1)
    if cost >= enough:
        if not tries:
            return [whole]
        axis = int(wanted.shape[1] > wanted.shape[0])
        place = wanted.shape[axis] // 2
    tries = _FRUITLESS_CUTS if cost < enough else tries - 1
    first, second = np.split(wanted, [place], axis)
    second_origin = (whole.top, whole.left + place) if axis else (whole.top + place, whole.left)
    parts = _cover(first, (whole.top, whole.left), lattice, tries) + _cover(second, second_origin, lattice, tries)
    return parts if _cost(parts, lattice) < enough else [whole]


def _cost(rectangles: list[_Rectangle], lattice: Lattice) -> int:
    """The pixels to describe. Those under the windows of two rectangles are described twice."""
    return sum(lattice.pixels(each.rows, 0) * lattice.pixels(each.columns, 1) for each in rectangles)


def _best_cut(wanted: NDArray[np.bool_], axis: int, lattice: Lattice) -> tuple[int, int, int]:
    """Of the ways to cut a grid along an axis and trim both parts, the cheapest one's cost, axis and place."""

    def costs_of_beginnings(lines: NDArray[np.bool_]) -> NDArray[np.int64]:
        """[n]: the cost of the smallest rectangle round what is wanted in lines 0 to n. Line 0 has some of that."""
        seen = np.logical_or.accumulate(lines, axis=0)
        across = lines.shape[1] - seen.argmax(axis=1) - seen[:, ::-1].argmax(axis=1)
        along = np.maximum.accumulate(lines.any(axis=1) * np.arange(1, len(lines) + 1))
        return lattice.pixels(along, axis) * lattice.pixels(across, 1 - axis)

    lines = wanted.T if axis else wanted
    costs = costs_of_beginnings(lines)[:-1] + costs_of_beginnings(lines[::-1])[::-1][1:]
    return int(costs.min()), axis, int(costs.argmin()) + 1
