"""The plan for one size of image: its pyramid levels, how each is resampled, and which windows are wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size
from gpuhog.geometry.chain import Chain
from gpuhog.geometry.descriptors import Descriptor
from gpuhog.geometry.lattice import Lattice

MAX_SIDE = 1 << 20
MAX_IMAGE_PIXELS = 1 << 29
MAX_LEVELS = 1000
MAX_PYRAMID_PIXELS = 1 << 33
MAX_WINDOWS = 1 << 28

MAX_PIXELS_IN_PIECES = 1 << 36
"""Of an image that is searched piece by piece. Only the rows and columns of its pyramid take memory."""

_MAX_TAPS = 1 << 24

REDUCTIONS = (1, 2, 4, 8, 16, 32, 64)
"""The sides of the squares that an image can be averaged over, before it is resampled."""

SCAN = np.dtype(
    [
        ("level", "i4"),
        ("reduction", "i4"),  # the level is resampled from the means of squares of this many pixels a side
        ("y", "i4"),  # the first window's corner in the level; negative in the padding
        ("x", "i4"),
        ("rows", "i4"),  # of windows
        ("columns", "i4"),
        ("row_taps", "i4"),  # index in Plan.taps of the first row of the first window's halo
        ("column_taps", "i4"),  # and of its first column
        ("tie_column", "i4"),  # from this pixel column on, counted from x, channel ties go the other way
        ("first_window", "i4"),  # a plan's windows are numbered scan by scan, row by row
    ]
)
"""A regular grid of windows on one level: the unit of work of every back end."""

LARGE_SCAN = np.dtype([(name, "i8" if name == "first_window" else "i4") for name in SCAN.names or ()])
"""For the plan of an image that is searched piece by piece."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that a back end needs to know about an image, its pixels aside.

    `taps` has one entry for each row and each column of each padded level, and so holds both the resizing and the
    mirrored border. Entry `i << 8 | a` blends source pixels i and i + 1 with weights 256 - a and a. Where a is 0,
    pixel i + 1 may not exist. `bgr` gives the order of the channels, which decides ties between them.

    With a `chain`, a scan reads its level as it is, and `a` holds marks for the descriptor. Such a plan is for scans
    and searches alone.
    """

    lattice: Lattice
    image_size: Size
    level_sizes: NDArray[np.int64]
    taps: NDArray[np.int32]
    scans: NDArray[np.void]
    bgr: bool
    resamples: bool  # false if the only level is the image itself, with no padding
    chain: Chain | None = None

    @cached_property
    def window_count(self) -> int:
        return int(self.scans["rows"].astype(np.int64) @ self.scans["columns"])

    @cached_property
    def pixels(self) -> int:
        """How many its scans describe."""
        rows, columns = self.scans["rows"].astype(np.int64), self.scans["columns"].astype(np.int64)
        return int(self.lattice.pixels(rows, 0) @ self.lattice.pixels(columns, 1))

    @cached_property
    def is_whole_image(self) -> bool:
        """Whether its window is the image as it is."""
        return self.image_size == self.lattice.descriptor.window and self.window_count > 0 and not self.resamples

    @cached_property
    def reductions(self) -> list[int]:
        return sorted(set(self.scans["reduction"].tolist()))

    def locate(self, windows: NDArray[np.integer]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The level of each numbered window, and its corner (y, x) in that level."""
        scans = self.scans.take(self.scans["first_window"].searchsorted(windows, side="right") - 1)
        rows, columns = np.divmod(windows - scans["first_window"], scans["columns"])
        corners = scans["y"] + rows * self.lattice.stride[0], scans["x"] + columns * self.lattice.stride[1]
        return scans["level"], np.array(corners, np.int64).T.copy()

    def only(self, windows: NDArray[np.integer]) -> "Plan":
        """The plan for just the numbered windows, in the order given."""
        scans = self.scans[np.searchsorted(self.scans["first_window"], windows, side="right") - 1]
        self._move(scans, *np.divmod(windows - scans["first_window"], scans["columns"]))
        scans["rows"], scans["columns"], scans["first_window"] = 1, 1, np.arange(len(scans))
        return replace(self, lattice=Lattice.of_one_window(self.lattice.descriptor), scans=scans)

    def parts(self, numbers: NDArray[np.integer], rectangles: NDArray[np.integer]) -> "Plan":
        """The plan for a part of each numbered scan, given in windows as (first row, first column, rows, columns)."""
        scans = self.scans[numbers]
        first_rows, first_columns, rows, columns = rectangles.T
        self._move(scans, first_rows, first_columns)
        counts = rows * columns
        scans["rows"], scans["columns"], scans["first_window"] = rows, columns, starts(counts)
        return replace(self, scans=scans)

    def chunks(self, size: int) -> Iterator[tuple[int, "Plan"]]:
        """Plans for runs of at most `size` windows, each with the number of its first window in this plan."""
        size = min(size, MAX_WINDOWS)
        parts, first_rows = _cut(self.scans, "rows", np.maximum(size // self.scans["columns"], 1))
        self._move(parts, first_rows, 0)
        parts, first_columns = _cut(parts, "columns", size)  # only a single row can still be too long
        self._move(parts, 0, first_columns)
        counts = parts["rows"].astype(np.int64) * parts["columns"]
        firsts = starts(counts)
        for run in runs(counts, size):
            scans = parts[run]
            scans["first_window"] = firsts[run] - firsts[run.start]
            yield int(firsts[run.start]), replace(self, scans=scans)

    def bands(self, max_blocks: int, strict: bool = False) -> NDArray[np.void]:
        """The same windows in the same order, with scans cut into bands of rows that hold about `max_blocks` blocks.

        Neighbouring bands repeat the blocks that their windows share, so none is made thinner than a window
        unless the limit is `strict`.
        """
        lattice, scans = self.lattice, self.scans
        lattice_rows, window = max_blocks // lattice.points(scans["columns"], 1), lattice.points(1, 0)
        lattice_rows = lattice_rows - window if strict else np.maximum(lattice_rows, window)
        bands, first_rows = _cut(scans, "rows", np.maximum(lattice_rows // lattice.window_step[0], 1))
        self._move(bands, first_rows, 0)
        bands["first_window"] += first_rows * bands["columns"]
        return bands

    def _move(self, scans: NDArray[np.void], rows: Any, columns: Any) -> None:
        """Make scans start so many windows further down and to the right."""
        for name in ("y", "row_taps"):
            scans[name] += rows * self.lattice.stride[0]
        for name, sign in (("x", 1), ("column_taps", 1), ("tie_column", -1)):
            scans[name] += sign * columns * self.lattice.stride[1]


def _cut(scans: NDArray[np.void], side: str, most: Any) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """Scans in equal parts of at most `most` "rows" or "columns", yet to be moved, and where each part begins."""
    counts = -(-scans[side] // most)
    parts = np.repeat(scans, counts)
    whole, count, part = parts[side].astype(np.int64), np.repeat(counts, counts), ranks(counts)
    offsets = whole * part // count
    parts[side] = whole * (part + 1) // count - offsets
    return parts, offsets


def runs(sizes: NDArray[np.integer], limit: int) -> Iterator[slice]:
    """Consecutive items whose sizes add up to `limit` at most. One that is larger goes alone."""
    start, ends = 0, np.cumsum(sizes)
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + limit, side="right")), start + 1)
        yield slice(start, stop)
        start = stop


def window_grid(descriptor: Descriptor, image: Size, stride: Size, padding: Size) -> Size:
    """The rows and columns of windows in an image. Raises if it has none."""
    window = descriptor.window
    rows, columns = ((image[a] + 2 * padding[a] - window[a]) // stride[a] + 1 for a in (0, 1))
    if min(rows, columns, *image) < 1:
        raise ValueError(
            f"the image, {image[0]} high and {image[1]} wide, is smaller than the window, {window[0]} high and "
            f"{window[1]} wide: enlarge or pad it, or use a smaller window"
        )
    return rows, columns


def starts(counts: NDArray[np.integer]) -> NDArray[np.int64]:
    """Where each of some runs begins, if they lie end to end: [2, 3, 1] gives [0, 2, 5]."""
    return counts.cumsum() - counts


def ranks(counts: NDArray[np.integer]) -> NDArray[np.int64]:
    """0 to count - 1 for each count in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    firsts = starts(counts).repeat(counts)
    return np.arange(len(firsts)) - firsts


def reduced(side: Any, reduction: Any) -> Any:
    """The side of an image of the means of squares. Where the last square overhangs, the last pixel is repeated."""
    return -(-side // reduction)


def tie_column(padded_width: Any) -> Any:
    """OpenCV takes four columns at a time. Its loop over those left over, from here on, breaks ties the other way."""
    return padded_width // 4 * 4


def level_size(image: Size, scale: float) -> Size:
    return round(image[0] / scale), round(image[1] / scale)


@lru_cache(maxsize=128)
def plan_pyramid(
    descriptor: Descriptor,
    image: Size,
    stride: Size,
    padding: Size = (0, 0),
    scales: tuple[float, ...] = (1.0,),
    bgr: bool = False,
    smooth: bool = False,
) -> Plan:
    """Every window of the image shrunk by each of `scales` and padded on all sides. A level too small has none."""
    sizes = checked_sizes(image, [level_size(image, scale) for scale in scales], padding)
    stride, counts = _windows_of_levels(descriptor, sizes, stride, padding)
    totals = counts[:, 0] * counts[:, 1]
    if totals.sum() > MAX_WINDOWS:
        raise ValueError(
            f"{totals.sum():,} windows in one image are past the limit of {MAX_WINDOWS:,}: "
            "use a larger stride, scale step or smallest size"
        )
    lattice = Lattice(descriptor, stride)
    if lattice.saves_work:
        levels = np.flatnonzero(totals)
        corners, counts = np.zeros((len(levels), 2), np.int64), counts[levels]
    else:
        lattice, levels = Lattice.of_one_window(descriptor), np.repeat(np.arange(len(sizes)), totals)
        corners = np.column_stack(np.divmod(ranks(totals), counts[levels, 1])) * stride
        counts = np.ones_like(corners)
    reductions = reductions_for(scales) if smooth else np.ones(len(scales), np.int64)
    return _plan(lattice, image, sizes, reductions, padding, levels, corners - padding, counts, bgr)


def plan_for_pieces(
    descriptor: Descriptor, image: Size, stride: Size, padding: Size, scales: tuple[float, ...], smooth: bool
) -> Plan:
    """`plan_pyramid` past its limits, with one scan for each level. No back end takes it until it is cut to pieces."""
    sizes = checked_for_pieces(image, [level_size(image, scale) for scale in scales], padding)
    stride, counts = _windows_of_levels(descriptor, sizes, stride, padding)
    levels, reductions = np.flatnonzero(counts.all(axis=1)), reductions_for(scales if smooth else np.ones(len(scales)))
    corners, lattice = np.zeros((len(levels), 2), np.int64) - padding, Lattice(descriptor, stride)
    return _plan(lattice, image, sizes, reductions, padding, levels, corners, counts[levels], False, LARGE_SCAN)


def _windows_of_levels(
    descriptor: Descriptor, sizes: NDArray[np.int64], stride: Size, padding: Size
) -> tuple[Size, NDArray[np.int64]]:
    """The stride as a plan holds it, and each level's rows and columns of windows."""
    stride = min(stride[0], 4 * MAX_SIDE), min(stride[1], 4 * MAX_SIDE)  # one window either way; this fits an int32
    margin = [2 * padding[a] - descriptor.window[a] + stride[a] for a in (0, 1)]
    return stride, np.maximum((sizes + margin) // stride, 0) * (sizes > 0)


def plan_positions(descriptor: Descriptor, image: Size, corners: NDArray[np.int64], padding: Size, bgr: bool) -> Plan:
    """The windows with the given (y, x) corners, in that order. Each must lie inside the padded image."""
    return _plan_positions(descriptor, image, corners.astype(np.int64).tobytes(), padding, bgr)


@lru_cache(maxsize=16)
def _plan_positions(descriptor: Descriptor, image: Size, corner_bytes: bytes, padding: Size, bgr: bool) -> Plan:
    corners = np.frombuffer(corner_bytes, np.int64).reshape(-1, 2)
    sizes = checked_sizes(image, [image], padding)
    if not inside(descriptor, image, corners, padding).all():
        stray = corners[~inside(descriptor, image, corners, padding)][0].tolist()
        raise ValueError(
            f"the window {descriptor.window} at (y, x) = {stray} leaves the image {image}: move it, or pad"
        )
    lattice, levels = Lattice.of_one_window(descriptor), np.zeros(len(corners), np.int64)
    return _plan(lattice, image, sizes, np.ones(1, np.int64), padding, levels, corners, np.ones_like(corners), bgr)


def reductions_for(scales: Any) -> NDArray[np.int64]:
    """Resizing reads four pixels however far it shrinks, so averaging does all of it but a factor below 2."""
    return 2 ** (np.frexp(np.clip(scales, 1, REDUCTIONS[-1]))[1].astype(np.int64) - 1)


def inside(descriptor: Descriptor, image: Size, corners: NDArray[np.int64], padding: Size) -> NDArray[np.bool_]:
    """Which of the windows with the given (y, x) corners lie wholly in the padded image."""
    first, last = [-side for side in padding], [image[a] + padding[a] - descriptor.window[a] for a in (0, 1)]
    return np.all((corners >= first) & (corners <= last), axis=1)


def checked_sizes(image: Size, sizes: Sequence[Size], padding: Size) -> NDArray[np.int64]:
    if max(image) > MAX_SIDE or image[0] * image[1] > MAX_IMAGE_PIXELS:
        raise ValueError(
            f"an image of {image[0]}x{image[1]} pixels is past the limit of {MAX_SIDE:,} a side and "
            f"{MAX_IMAGE_PIXELS:,} in all: cut it into tiles"
        )
    padded = [(height + 2 * padding[0], width + 2 * padding[1]) for height, width in sizes]
    longest, pixels = max(map(max, padded), default=0), sum(height * width for height, width in padded)
    if longest > 2 * MAX_SIDE or pixels > MAX_PYRAMID_PIXELS:
        raise ValueError(
            f"the image's pyramid would have {pixels:,} pixels and sides up to {longest:,}, past the limit of "
            f"{MAX_PYRAMID_PIXELS:,} and {2 * MAX_SIDE:,}: use a larger smallest size or scale step, or less padding"
        )
    return np.array(sizes, np.int64).reshape(-1, 2)


def checked_for_pieces(image: Size, sizes: Sequence[Size], padding: Size) -> NDArray[np.int64]:
    if max(image) > MAX_SIDE or image[0] * image[1] > MAX_PIXELS_IN_PIECES:
        raise ValueError(
            f"an image of {image[0]}x{image[1]} pixels is past the limit of {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS_IN_PIECES:,} in all: search a part of it, or a reduced copy"
        )
    lines = sum(height + width + 2 * sum(padding) for height, width in sizes)
    if lines > _MAX_TAPS or max(map(max, sizes), default=0) > 2 * MAX_SIDE:
        raise ValueError(
            f"the image's pyramid would have {lines:,} rows and columns, past the limit of {_MAX_TAPS:,} in all and "
            f"{2 * MAX_SIDE:,} a side: use a larger smallest size or scale step, or less padding"
        )
    return np.array(sizes, np.int64).reshape(-1, 2)


def _plan(
    lattice: Lattice,
    image: Size,
    sizes: NDArray[np.int64],
    reductions: NDArray[np.int64],
    padding: Size,
    levels: NDArray[np.integer],
    corners: NDArray[np.int64],
    counts: NDArray[np.int64],
    bgr: bool,
    scan_type: np.dtype = SCAN,
) -> Plan:
    halo = lattice.descriptor.halo
    taps, lengths = _taps(image, np.maximum(sizes.T, 1), reductions, (padding[0] + halo[0], padding[1] + halo[1]))
    first_taps = starts(lengths).reshape(2, -1).T
    padded_widths = sizes[levels, 1] + 2 * padding[1]

    scans = np.zeros(len(levels), scan_type)
    scans["level"], scans["reduction"] = levels, reductions[levels]
    scans["y"], scans["x"] = corners.T
    scans["rows"], scans["columns"] = counts.T
    scans["row_taps"], scans["column_taps"] = (first_taps[levels] + corners + padding).T
    scans["tie_column"] = tie_column(padded_widths) - padding[1] - corners[:, 1]
    scans["first_window"] = starts(counts[:, 0] * counts[:, 1])
    resamples = any(padding) or sizes.tolist() != [list(image)] or bool((reductions > 1).any())
    return Plan(lattice, image, sizes, taps, scans, bgr, resamples)


def _taps(
    image: Size, targets: NDArray[np.int64], reductions: NDArray[np.int64], border: Size
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The taps of OpenCV's INTER_LINEAR_EXACT with a mirrored border, c b | a b c, and how many each target has.

    `targets` is [axis, level], so the rows of every level come first, and then the columns.
    """
    sources, borders = np.array([[max(side, 1)] for side in image]), np.array(border)[:, None]
    lengths = (targets + 2 * borders).ravel()
    steps = 1 / (targets / sources) / reductions  # rounded as OpenCV rounds it
    last_taps = 256 * (reduced(sources, reductions) - 1)
    origins, last_pixels = (starts(lengths).reshape(2, -1) + borders).astype(np.int32), (targets - 1).astype(np.int32)
    pixels = mirrored(np.arange(lengths.sum(), dtype=np.int32) - origins.repeat(lengths), last_pixels.repeat(lengths))
    centres = steps.repeat(lengths) * (pixels + 0.5) - 0.5
    taps = np.maximum(np.rint(256 * centres).astype(np.int32), 0)
    return np.minimum(taps, last_taps.astype(np.int32).repeat(lengths)), lengths


def mirrored(places: np.ndarray, last: Any) -> np.ndarray:
    """Places folded into 0..last, as by mirrors at both ends."""
    return np.abs((places + last) % np.maximum(2 * last, 1) - last)
