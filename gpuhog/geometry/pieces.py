"""Pieces of the plan of an image that is too large for memory. They keep its levels, its taps and its lattice."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size
from gpuhog.geometry.chain import STEP, Chain
from gpuhog.geometry.plan import SCAN, Plan, ranks, reduced

Lines = NDArray[np.int64]
"""The numbers of some of an image's rows, or of its columns, in rising order."""

_SPARSE_STEP = 4
"""A level that shrinks its source by this much reads only some lines of it, and so shares no piece with others."""

_AXES = ("y", "rows", "row_taps"), ("x", "columns", "column_taps")


def cut(plan: Plan, side: int) -> Iterator[Plan]:
    """Plans that share out the windows of one with a scan for each level.

    Each reads about `side` pixels each way of one source: a reduction of the image, or a level of a chain. Only the
    pixels under its outer windows are read by another too.
    """
    scans = plan.scans
    steps = plan.image_size[0] / plan.level_sizes[scans["level"], 0] / scans["reduction"]
    groups = scans["level"] if plan.chain else np.where(steps < _SPARSE_STEP, -scans["reduction"], scans["level"])
    for group in dict.fromkeys(groups.tolist()):
        numbers = np.flatnonzero(groups == group)
        least_step = steps[numbers].min()
        reach = side * (min(least_step, 1) if group < 0 else least_step / 2) * scans["reduction"][numbers[0]]
        reach *= 2 if plan.chain else 1  # its levels are read as they are, and not two lines for one
        down, across = (_runs_of_windows(plan, numbers, axis, reach) for axis in (0, 1))
        for (first_rows, rows), (first_columns, columns) in product(down, across):
            rectangles = np.column_stack([first_rows, first_columns, rows, columns])
            if (has_windows := (rows > 0) & (columns > 0)).any():
                piece = plan.parts(numbers[has_windows], rectangles[has_windows])
                yield replace(piece, scans=piece.scans.astype(SCAN))


def _runs_of_windows(plan: Plan, numbers: np.ndarray, axis: int, reach: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each stretch of the image along an axis, the first window of each scan that starts there, and how many do."""
    scans, (corner, count, _) = plan.scans[numbers], _AXES[axis]
    shares = np.linspace(0, 1, int(np.ceil(plan.image_size[axis] / reach)) + 1)[:, None]
    starts = (shares * plan.level_sizes[scans["level"], axis] - scans[corner]) // plan.lattice.stride[axis]
    starts = starts.astype(np.int64).clip(0, scans[count])
    starts[0], starts[-1] = 0, scans[count]
    return list(zip(starts[:-1], np.diff(starts, axis=0), strict=True))


def numbers_in_whole(whole: Plan, piece: Plan, windows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The numbers that some of a piece's windows have in the plan that it was cut from."""
    levels, corners = piece.locate(windows)
    scans, numbers = whole.scans, np.searchsorted(whole.scans["level"], levels)
    rows, columns = ((corners[:, a] - scans[_AXES[a][0]][numbers]) // whole.lattice.stride[a] for a in (0, 1))
    return scans["first_window"][numbers] + rows * scans["columns"][numbers] + columns


def lines_read(piece: Plan, axis: int) -> Lines:
    """Those of its source that a piece needs. Gaps are left only where they spare half of the lines."""
    firsts = _taps_of(piece, axis) >> 8
    scan = piece.scans[0]
    side = piece.level_sizes[scan["level"], axis] if piece.chain else piece.image_size[axis]
    last = reduced(side, scan["reduction"]) - 1
    span = np.arange(firsts.min(), min(firsts.max() + 1, last) + 1)
    if piece.lattice.lone:  # a kernel works out the taps of regions itself, from the first line alone
        return span
    needed = np.union1d(firsts, np.minimum(firsts + 1, last)).astype(np.int64)
    return needed if 2 * len(needed) < len(span) else span


def within(piece: Plan, rows: Lines, columns: Lines) -> Plan:
    """The plan for an image that holds just these lines of the piece's source."""
    scans, taps = piece.scans.copy(), list[np.ndarray]()
    for axis, lines in enumerate([rows, columns]):
        _, count, first_tap = _AXES[axis]
        lengths, own = piece.lattice.taps(scans[count], axis), _taps_of(piece, axis)
        scans[first_tap] = sum(map(len, taps)) + np.cumsum(lengths) - lengths
        taps.append(np.searchsorted(lines, own >> 8) << 8 | own & 255)
    scans["reduction"] = 1
    size: Size = len(rows), len(columns)
    if piece.chain:
        scans["level"], sizes = 0, np.array([size])
        piece = replace(piece, level_sizes=sizes, chain=Chain.of(sizes.tolist(), piece.chain.edges[:1]))
    return replace(piece, image_size=size, taps=np.concatenate(taps, dtype=np.int32), scans=scans, resamples=True)


def chain_step(plan: Plan, level: int, rows: Lines, columns: Lines) -> tuple[Lines, Lines, Plan]:
    """For a rectangle of a chain's level: the lines of the level before that it is made from, and their own chain."""
    assert plan.chain
    step, source = plan.chain.steps[level - 1], plan.level_sizes[level - 1]
    y, x = plan.chain.positions[step["row_positions"] + rows], plan.chain.positions[step["column_positions"] + columns]
    down, across = (
        np.arange(int(at.min()), min(int(at.max()) + 2, side)) for at, side in zip((y, x), source, strict=True)
    )
    own_step = np.array([(0, len(y), np.clip(step["body"] - columns[0], 0, len(x)))], STEP)
    chain = Chain(own_step, np.concatenate([y - down[0], x - across[0]]), plan.chain.edges[:1])
    return down, across, replace(plan, level_sizes=np.array([(len(down), len(across)), (len(y), len(x))]), chain=chain)


def _taps_of(plan: Plan, axis: int) -> NDArray[np.int32]:
    """Those of each scan in turn."""
    _, count, first_tap = _AXES[axis]
    lengths = plan.lattice.taps(plan.scans[count], axis)
    return plan.taps[np.repeat(plan.scans[first_tap], lengths) + ranks(lengths)]
