"""Which windows of one image a call describes. A plan depends only on the arguments and the image's size."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuhog.backends import fetched
from gpuhog.errors import whole_pair
from gpuhog.geometry import Descriptor, Plan, Size, plan_positions, plan_pyramid, window_grid

_CHUNK_VALUES = 1 << 23
"""Feature values in a chunk of windows: 32 MB."""


def windows_per_chunk(length: int) -> int:
    return max(_CHUNK_VALUES // length, 1)


def plan_windows(
    descriptor: Descriptor, size: Size, stride: Any, positions: Any, padding: Any
) -> tuple[Plan, tuple[int, ...]]:
    """A plan for one level, and the shape that its windows are given in."""
    padding = whole_pair("padding", padding, minimum=0)
    if positions is None:
        stride = descriptor.cell if stride is None else whole_pair("stride", stride)
        grid = window_grid(descriptor, size, stride, padding)
        return plan_pyramid(descriptor, size, stride, padding), grid
    corners = fetched(positions) if len(positions) else np.empty((0, 2), int)
    if stride is not None or corners.dtype.kind not in "iu" or corners.shape[1:] != (2,):
        raise ValueError("positions must be (y, x) pairs of whole numbers, shaped (N, 2), and given with no stride")
    return plan_positions(descriptor, size, corners.astype(np.int64), padding, bgr=False), (len(corners),)


def plan_whole_image(descriptor: Descriptor, size: Size) -> Plan:
    """For one window, which has as many blocks as the image holds."""
    block, step = descriptor.block, descriptor.block_stride
    rows, columns = window_grid(replace(descriptor, window=block), size, step, (0, 0))
    window = (rows - 1) * step[0] + block[0], (columns - 1) * step[1] + block[1]
    return plan_pyramid(replace(descriptor, window=window), size, step)
