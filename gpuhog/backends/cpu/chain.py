"""The levels of a chain. reference/chain.py has the arithmetic, of which nothing may be fused or reordered."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import types

from gpuhog.backends.cpu.caching import compile_kernel
from gpuhog.backends.cpu.jit import aligned, array_type, groups, inlined, inner, viewed
from gpuhog.backends.cpu.simd import LANES, Vector, load, pick_bytes, prefetch, store_bytes, to_float, truncate, zeros
from gpuhog.geometry import Plan
from gpuhog.geometry.chain import STEP
from gpuhog.pool import Pool

_SPARE_BYTES = 4 * LANES + 4
"""After each row, for vectors that overhang it."""

_TASK_BYTES = 1 << 19
"""The fewest that are worth handing to another thread."""

_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0))
"""Adding it in float32 rounds every value as adding a half in float64 would."""

_STRIP_ROWS = 10
_AHEAD = 256
"""Bytes to prefetch, since the processor does not follow so many rows at once."""

_ROW = np.dtype(
    [
        *((name, "i8") for name in ("above", "below", "target")),  # where the rows start among the bytes
        ("wide_lower", "f8"),  # the share of the row below
        ("lower", "f4"),
        ("upper", "f4"),
    ]
)

START, HEIGHT, WIDTH, STRIDE = range(4)


class Levels(NamedTuple):
    pixels: np.ndarray
    layout: np.ndarray  # [level]: its START among the bytes, HEIGHT and WIDTH in pixels, and STRIDE between rows


LEVELS_TYPE = types.NamedTuple([array_type(np.uint8, 1, False), array_type(np.int64, 2, False)], Levels)


def make_levels(pool: Pool, image: np.ndarray, plan: Plan) -> Levels:
    """From (height, width, channels) bytes. Threads share the rows of each level that is large enough."""
    assert plan.chain
    channels, layout, sizes = image.shape[2], [], list[int]()
    for height, width in plan.level_sizes.tolist():
        stride = width * channels + _SPARE_BYTES
        layout.append((sum(sizes), height, width, stride))
        sizes.append(height * stride)
    levels = Levels(np.empty(sum(sizes), np.uint8), np.array(layout, np.int64))
    rows = levels.pixels[: sizes[0]].reshape(len(image), -1)
    rows[:, :-_SPARE_BYTES].reshape(image.shape)[:] = image

    kernel, source = chain_kernel(), (levels, channels, plan.chain.steps, plan.chain.positions)
    parts = [min(size // _TASK_BYTES, pool.threads) for size in sizes]
    shared = max((level for level, count in enumerate(parts) if count > 1), default=0)

    def resize_in_parts(level: int, count: int) -> None:
        pool.map(lambda part: kernel(*source, level, level + 1, part, count), range(count))

    for level in range(1, shared + 1):
        resize_in_parts(level, max(parts[level], 1))
    kernel(*source, shared + 1, len(layout), 0, 1)
    return levels


class _Body(NamedTuple):
    """A row's bytes are taken a vector at a time, whatever their channel.

    A byte's left neighbour lies its offset after its vector's base. Levels shrink too little for that to be far.
    """

    bases: np.ndarray
    offsets: np.ndarray
    shares: np.ndarray  # of the right neighbour


@inner
def _lay_out(x: np.ndarray, channels: int, body: _Body) -> None:
    bases, offsets, shares = body
    for column in range(len(x)):
        left = int(x[column])
        for n in range(column * channels, (column + 1) * channels):
            offsets[n], shares[n] = (left - column) * channels + n, x[column] - left
    for n in range(len(x) * channels, len(offsets)):
        offsets[n], shares[n] = offsets[n - 1], 0
    for vector in range(len(bases)):
        bases[vector] = offsets[vector * LANES]
        for n in range(vector * LANES, (vector + 1) * LANES):
            bases[vector] = min(bases[vector], offsets[n])
        for n in range(vector * LANES, (vector + 1) * LANES):
            offsets[n] -= bases[vector]


@inlined
def _tail_value(a: int, b: int, c: int, d: int, right: float, lower: float, channels: int) -> int:
    """From the upper left, upper right, lower left and lower right neighbour."""
    if channels == 3:
        return int((1 - lower) * ((1 - right) * a + right * b) + lower * ((1 - right) * c + right * d))
    narrow_right = np.float32(right)
    narrow_left = np.float32(1) - narrow_right
    top = narrow_left * np.float32(a) + narrow_right * np.float32(b)
    bottom = narrow_left * np.float32(c) + narrow_right * np.float32(d)
    return int(np.float32((1 - lower) * top + lower * bottom))


@inlined
def _pair(pixels: np.ndarray, first: int, channels: int, offsets: Vector) -> tuple[Vector, Vector]:
    """The left and the right neighbours in one row."""
    return to_float(pick_bytes(pixels, first, offsets)), to_float(pick_bytes(pixels, first + channels, offsets))


@inner
def _resize_body(pixels: np.ndarray, channels: int, rows: np.ndarray, body: _Body) -> None:
    """A vector walks down a few rows, since most of them share a source row with the one before."""
    rounding = _ALMOST_HALF if channels == 1 else np.float32(0)
    for vector in range(len(body.bases)):
        base, offsets, right = body.bases[vector], load(body.offsets, vector * LANES), load(body.shares, vector * LANES)
        left, above, below = 1 - right, -1, -1
        a = b = c = d = zeros()
        for n in range(len(rows)):
            row = rows[n]
            if row["above"] != above:
                a, b = (c, d) if row["above"] == below else _pair(pixels, row["above"] + base, channels, offsets)
                above, below = row["above"], row["below"]
                c, d = _pair(pixels, below + base, channels, offsets)
                prefetch(pixels, below + base + _AHEAD)
            prefetch(pixels, row["target"] + vector * LANES + _AHEAD)
            upper, lower = row["upper"], row["lower"]
            blend = left * upper * a + right * upper * b + left * lower * c + right * lower * d
            store_bytes(pixels, row["target"] + vector * LANES, truncate(blend + rounding))


@inner
def _resize_tail(pixels: np.ndarray, channels: int, rows: np.ndarray, x: np.ndarray, first: int, last: int) -> None:
    """The columns from `first` on. `last` is the source's last column."""
    for column in range(first, len(x)):
        near = int(x[column])
        for n in range(len(rows)):
            above, below, target = rows[n]["above"], rows[n]["below"], rows[n]["target"] + column * channels
            for channel in range(channels):
                i, j = near * channels + channel, min(near + 1, last) * channels + channel
                a, b, c, d = pixels[above + i], pixels[above + j], pixels[below + i], pixels[below + j]
                pixels[target + channel] = _tail_value(a, b, c, d, x[column] - near, rows[n]["wide_lower"], channels)


def _resize_levels(
    levels: Levels, channels: int, steps: np.ndarray, positions: np.ndarray, first: int, end: int, part: int, parts: int
) -> None:
    """One of so many parts of the rows of each level from `first` to before `end`."""
    strip = np.empty(_STRIP_ROWS, _ROW)
    for level in range(first, end):
        source, target, step = levels.layout[level - 1], levels.layout[level], steps[level - 1]
        x, vectors = positions[step["column_positions"] :][: target[WIDTH]], groups(step["body"] * channels, LANES)
        body = _Body(
            viewed(aligned(vectors), np.int32), viewed(aligned(vectors * LANES), np.int32), aligned(vectors * LANES)
        )
        _lay_out(x[: step["body"]], channels, body)
        end_row = target[HEIGHT] * (part + 1) // parts
        for top in range(target[HEIGHT] * part // parts, end_row, _STRIP_ROWS):
            rows = strip[: min(_STRIP_ROWS, end_row - top)]
            for n in range(len(rows)):
                y, row = positions[step["row_positions"] + top + n], rows[n]
                row["above"] = source[START] + int(y) * source[STRIDE]
                row["below"] = source[START] + min(int(y) + 1, source[HEIGHT] - 1) * source[STRIDE]
                row["target"] = target[START] + (top + n) * target[STRIDE]
                row["wide_lower"], row["lower"], row["upper"] = y - int(y), y - int(y), 1 - (y - int(y))
            _resize_body(levels.pixels, channels, rows, body)
            _resize_tail(levels.pixels, channels, rows, x, step["body"], source[WIDTH] - 1)


@cache
def chain_kernel() -> Callable[..., None]:
    tables = array_type(STEP, 1), array_type(np.float64, 1)
    return compile_kernel(_resize_levels, (LEVELS_TYPE, types.intp, *tables, *[types.intp] * 4))
