"""scikit-image's descriptor in three kernels. docs/development/definitions.md has the formulas.

Each kernel takes the first `count[0]` images. In a second stage, only the device knows how many there are. `Spans`
explains the tables.
"""

import math

from numba import cuda, float32, float64
from numba.cuda import libdevice

from gpuhog.backends.cuda.runtime import DeviceArray
from gpuhog.backends.numba_cuda.grid import own_item
from gpuhog.geometry.skimage import EPSILON, FIRST_IS_EDGE, L1, L1_SQRT, L2, L2_HYS, LAST_IS_EDGE

BIN, MAGNITUDE, ACROSS, DOWN = range(4)
"""A pixel's bin, and what it adds: inside a window, on its top or bottom line, and on its left or right line."""


@cuda.jit(device=True)
def difference(after: float, before: float, root: bool, single: bool) -> float:
    """Rounded to the working type at each step."""
    if single:
        return float64(libdevice.fsqrt_rn(after) - libdevice.fsqrt_rn(before) if root else after - before)
    return math.sqrt(after) - math.sqrt(before) if root else after - before


@cuda.jit(device=True)
def length(down: float, across: float, hypots: DeviceArray, single: bool) -> float:
    """`hypots` has NumPy's results for 8-bit gradients, whose last bits decide ties between channels."""
    a, b = abs(down), abs(across)
    if not single and a < 256 and b < 256 and a == int(a) and b == int(b):
        return hypots[int(a), int(b)]
    exact = math.sqrt(libdevice.dmul_rn(a, a) + libdevice.dmul_rn(b, b))
    return float64(float32(exact)) if single else exact


@cuda.jit(device=True)
def orientation(down: float, across: float, edges: DeviceArray) -> float:
    """In degrees. Beside one of `bin_edges`, the arctangent is that edge's angle plus the tiny turn from the edge."""
    rise, bins = abs(down), len(edges) - 1
    if rise == 0:
        return 0.0
    radians = math.atan2(rise, across)
    cosine, sine, angle, remainder = edges[int(radians * bins / math.pi + 0.5) if radians > 0 else 0]
    if abs(radians - angle) < 1e-12:
        product = libdevice.dmul_rn(across, sine)
        cross = libdevice.fma(rise, cosine, -product) - libdevice.fma(across, sine, -product)
        radians = angle + (remainder + cross / (across * cosine + rise * sine))
    degrees = libdevice.dmul_rn(math.copysign(radians, down), 180 / math.pi)
    return degrees + 180 if degrees < 0 else degrees if degrees < 180 else 0.0


@cuda.jit(device=True)
def bin_of(degrees: float, bins: int) -> int:
    """A tiny negative angle has become 180 degrees, and gets `bins`, which is none."""
    edge = int(degrees * bins / 180 + 0.5)
    return edge - 1 if degrees < 180 / bins * edge else edge


@cuda.jit
def gradients(
    count: DeviceArray, pixels: DeviceArray, hypots: DeviceArray, root: bool, edges: DeviceArray, votes: DeviceArray
) -> None:
    """`pixels[image, y, x, channel]` to `votes[image, y, x]`."""
    n, y, x = own_item(pixels.shape[1], pixels.shape[2])
    if n >= count[0]:
        return
    i, j, single = int(0 < y < pixels.shape[1] - 1), int(0 < x < pixels.shape[2] - 1), pixels.itemsize == 4
    best_down = best_across = strongest = most_down = most_across = 0.0
    for c in range(pixels.shape[3]):
        down = difference(pixels[n, y + i, x, c], pixels[n, y - i, x, c], root, single)
        across = difference(pixels[n, y, x + j, c], pixels[n, y, x - j, c], root, single)
        strength = length(down, across, hypots, single)
        if strength > strongest:
            best_down, best_across, strongest = down, across, strength
        most_down, most_across = max(most_down, abs(down)), max(most_across, abs(across))
    vote = votes[n, y, x]
    vote[BIN], vote[MAGNITUDE] = bin_of(orientation(best_down, best_across, edges), len(edges) - 1), strongest
    vote[ACROSS], vote[DOWN] = most_across, most_down


@cuda.jit(device=True)
def on_edge(span: int, line: int, side: int) -> bool:
    return (line == 0 and span & FIRST_IS_EDGE > 0) or (line == side - 1 and span & LAST_IS_EDGE > 0)


@cuda.jit
def histograms(
    count: DeviceArray,
    votes: DeviceArray,
    row_spans: DeviceArray,
    column_spans: DeviceArray,
    height: int,
    width: int,
    cells: DeviceArray,
) -> None:
    """Fill `cells[image, y, x, bin]`, a thread for each cell."""
    n, y, x = own_item(cells.shape[1], cells.shape[2])
    if n >= count[0]:
        return
    cell, share = cells[n, y, x], float32(1) / float32(height * width)
    for k in range(len(cell)):
        cell[k] = 0
    upright_bin = bin_of(90.0, len(cell))
    for i in range(height):
        for j in range(width):
            vote = votes[n, (row_spans[y] >> 2) + i, (column_spans[x] >> 2) + j]
            level, upright = on_edge(row_spans[y], i, height), on_edge(column_spans[x], j, width)
            if level and not upright:
                cell[0] += vote[ACROSS] * share
            elif upright and not level:
                cell[upright_bin] += vote[DOWN] * share
            elif not level and int(vote[BIN]) < len(cell):
                cell[int(vote[BIN])] += vote[MAGNITUDE] * share


@cuda.jit(device=True)
def divide_by_norm(block: DeviceArray, squares: bool, cap: float) -> None:
    total = float32(0)
    for value in block:
        total += value * value if squares else value
    norm = float32(math.sqrt(total + float32(EPSILON**2))) if squares else total + float32(EPSILON)
    for k in range(len(block)):
        block[k] = min(block[k] / norm, cap)


@cuda.jit
def normalise(
    count: DeviceArray,
    cells: DeviceArray,
    row_cells: DeviceArray,
    column_cells: DeviceArray,
    norm: int,
    blocks: DeviceArray,
) -> None:
    """Fill `blocks[image, y, x, value]`, a thread for each block."""
    n, y, x = own_item(blocks.shape[1], blocks.shape[2])
    if n >= count[0]:
        return
    block, k = blocks[n, y, x], 0
    for row in row_cells[y]:
        for column in column_cells[x]:
            for value in cells[n, row, column]:
                block[k] = value
                k += 1
    if norm == L2_HYS:
        divide_by_norm(block, True, float32(0.2))
    if norm in (L1, L1_SQRT, L2, L2_HYS):
        divide_by_norm(block, norm in (L2, L2_HYS), float32(1))
    if norm == L1_SQRT:
        for k in range(len(block)):
            block[k] = math.sqrt(block[k])
