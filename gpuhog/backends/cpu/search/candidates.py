"""The kernels that make and move candidates. Boxes are float64, and nothing is fused, as in the reference."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from gpuhog.backends.cpu.jit import array_type, inlined, inner
from gpuhog.backends.cpu.sources import Reductions, reduction_number
from gpuhog.backends.protocol import Hits
from gpuhog.backends.query import Candidates
from gpuhog.backends.refiners import ANY_FRAME, COLOUR_SAMPLES, GAP_RANGE, LARGEST_OFFSET, OUTPUTS, SHARE_OF_A_FRAME
from gpuhog.geometry import REDUCTIONS, Size

_COLUMNS = (np.float64, 2), (np.float64, 2), (np.int64, 1), (np.float32, 1)
CANDIDATES_TYPE = types.NamedTuple([array_type(dtype, axes, readonly=False) for dtype, axes in _COLUMNS], Candidates)

_RANK_RANGE, _HALVINGS = (-16.0, 16.0), 12
"""The search for the best hits. Ranks outside this range only cost time."""


def place(
    hits: Hits,
    scans: np.ndarray,
    level_sizes: np.ndarray,
    stride: Size,
    image: Size,
    regions: np.ndarray,
    boxes: np.ndarray,
    bonuses: np.ndarray,
    quota: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """The columns of the candidates, and whether any hit of a wanted size was left out to keep to the quota."""
    ranks, count, s = np.empty(len(hits.scores), np.float32), 0, 0
    _fill_ranks(hits, scans, bonuses, ranks)
    lowest, room, wanted = _lowest_rank(ranks, quota)
    found = Candidates(np.empty((room, 4)), np.empty((room, 4)), np.empty(room, np.int64), np.empty(room, np.float32))
    for n in range(len(hits.scores)):
        if ranks[n] <= lowest:
            continue
        s = _scan_of(scans, hits.windows[n], s)
        scan, template = scans[s], hits.templates[n]
        row, column = divmod(hits.windows[n] - scan["first_window"], scan["columns"])
        corner = scan["y"] + row * stride[0], scan["x"] + column * stride[1]
        for k in range(4):
            axis = 1 - k % 2
            level_side = level_sizes[scan["level"], axis]
            found.regions[count, k] = (corner[axis] + regions[template, k]) * image[axis] / level_side
            found.boxes[count, k] = (corner[axis] + boxes[template, k]) * image[axis] / level_side
        found.templates[count], found.scores[count] = template, hits.scores[n]
        count += 1
    return found.regions, found.boxes, found.templates, found.scores, room < wanted


@inlined
def _scan_of(scans: np.ndarray, window: int, earliest: int) -> int:
    """Hits come in the order of the scans."""
    while earliest + 1 < len(scans) and scans[earliest + 1]["first_window"] <= window:
        earliest += 1
    return earliest


@inner
def _fill_ranks(hits: Hits, scans: np.ndarray, bonuses: np.ndarray, ranks: np.ndarray) -> None:
    s = 0
    for n in range(len(ranks)):
        s = _scan_of(scans, hits.windows[n], s)
        ranks[n] = hits.scores[n] + bonuses[scans[s]["level"], hits.templates[n]]


@inner
def _count_above(ranks: np.ndarray, lowest: float) -> int:
    count = 0
    for n in range(len(ranks)):
        count += ranks[n] > np.float32(lowest)
    return count


@inner
def _lowest_rank(ranks: np.ndarray, quota: int) -> tuple[float, int, int]:
    """A rank that a `quota` of the hits exceed, or up to twice as many; how many do; and how many are wanted at all."""
    lowest = -np.inf
    count = wanted = _count_above(ranks, lowest)
    low, high = _RANK_RANGE
    for _ in range(_HALVINGS):
        if count <= 2 * quota:
            break
        middle = (low + high) / 2
        above = _count_above(ranks, middle)
        if above >= quota:
            low, lowest, count = middle, middle, above
        else:
            high = middle
    return lowest, count, wanted


def place_on_chain(hits: Hits, scans: np.ndarray, stride: Size, edges: np.ndarray, found: Candidates) -> None:
    """Every hit is a candidate, since all the templates have one size."""
    s = 0
    for n in range(len(hits.scores)):
        s = _scan_of(scans, hits.windows[n], s)
        row, column = divmod(hits.windows[n] - scans[s]["first_window"], scans[s]["columns"])
        slots = scans[s]["column_taps"] // stride[1] + column, scans[s]["row_taps"] // stride[0] + row
        for k in range(4):
            found.regions[n, k], found.boxes[n, k] = edges[slots[k % 2], k // 2], edges[slots[k % 2], 2 + k // 2]
        found.templates[n], found.scores[n] = hits.templates[n], hits.scores[n]


@inner
def fill_regions(
    regions: np.ndarray, image: Size, corner: Size, window: Size, halo: Size, scans: np.ndarray, taps: np.ndarray
) -> None:
    """Complete a blank plan as `plan_regions` does, for pixels that begin at a `corner` of their reduction."""
    for n in range(len(regions)):
        steps = (regions[n, 3] - regions[n, 1]) / window[0], (regions[n, 2] - regions[n, 0]) / window[1]
        reduction = 1
        while reduction < REDUCTIONS[-1] and 2 * reduction <= min(steps[0], steps[1]):
            reduction *= 2
        scans[n]["reduction"], first = reduction, np.int64(scans[n]["row_taps"])
        for axis in range(2):
            last = 256 * ((image[axis] - 1) // reduction)
            for i in range(window[axis] + 2 * halo[axis]):
                centre = regions[n, 1 - axis] + steps[axis] * (i + 0.5 - halo[axis])
                tap = int(np.rint(centre * (256 / reduction) - 128))
                tap = tap if 0 <= tap <= last else abs((tap + last) % max(2 * last, 1) - last)
                taps[first + i] = tap - 256 * corner[axis]
            first += window[axis] + 2 * halo[axis]


@inlined
def _limited(offset: float) -> float:
    return min(max(np.float64(offset), -LARGEST_OFFSET), LARGEST_OFFSET)


@inlined
def _span(boxes: np.ndarray, n: int, axis: int) -> tuple[float, float]:
    """The centre and the side."""
    return (boxes[n, axis] + boxes[n, axis + 2]) / 2, boxes[n, axis + 2] - boxes[n, axis]


@inner
def align(found: Candidates, outputs: np.ndarray, leading_axes: np.ndarray) -> None:
    for n in range(len(outputs)):
        offsets = outputs[n, 4 * found.templates[n] :]
        for axis in range(2):
            scale = math.exp(_limited(offsets[2 + leading_axes[axis]]))
            middle = _span(found.boxes, n, axis)[0]
            shift = _limited(offsets[axis]) * _span(found.regions, n, axis)[1]
            for boxes in (found.regions, found.boxes):
                centre, side = _span(boxes, n, axis)
                centre = middle + shift + (centre - middle) * scale
                boxes[n, axis], boxes[n, axis + 2] = centre - side * scale / 2, centre + side * scale / 2


class Head(NamedTuple):
    """What follows a network's feature layer. The empty default lets one kernel serve box regression too."""

    extra_weights: np.ndarray = np.empty((0, 0), np.float32)
    output_weights: np.ndarray = np.empty((0, 0), np.float32)
    output_biases: np.ndarray = np.empty(0, np.float32)
    scan_weight: float = 1.0
    sees_place: bool = False
    colour_grid: Size = (0, 0)
    usual_frame: Size = ANY_FRAME


@inner
def _output(head: Head, row: int, units: np.ndarray) -> float:
    total = np.float64(head.output_biases[row])
    for unit, value in enumerate(units):
        total += max(value, 0) * head.output_weights[row, unit]
    return total


@inner
def rescore(found: Candidates, outputs: np.ndarray, extras: np.ndarray, head: Head) -> None:
    for n, template in enumerate(found.templates):
        units, row = outputs[n], OUTPUTS * template
        for k, extra in enumerate(extras[n]):
            for unit in range(len(units)):
                units[unit] += head.extra_weights[k, unit] * extra
        for axis in range(2):
            centre, side = _span(found.boxes, n, axis)
            centre += _limited(_output(head, row + axis, units)) * _span(found.regions, n, axis)[1]
            side *= math.exp(_limited(_output(head, row + 2 + axis, units)))
            found.boxes[n, axis], found.boxes[n, axis + 2] = centre - side / 2, centre + side / 2
        found.scores[n] = head.scan_weight * found.scores[n] + (1 - head.scan_weight) * _output(head, row + 4, units)


@inner
def placement(boxes: np.ndarray, image: Size, usual_frame: Size, out: np.ndarray) -> None:
    """Fill the first columns of `out`."""
    for n in range(len(boxes)):
        width, height = _span(boxes, n, 0)[1], _span(boxes, n, 1)[1]
        frame_height = min(max(height / SHARE_OF_A_FRAME, usual_frame[0]), image[0])
        frame_width = min(max(width / SHARE_OF_A_FRAME, usual_frame[1]), image[1])
        out[n, 0], out[n, 1] = math.log2(height / frame_height), math.log2(width / height)
        for k in range(4):
            gap = boxes[n, k] if k < 2 else image[1 - k % 2] - boxes[n, k]
            share = gap / (frame_height if k % 2 else frame_width)
            out[n, 2 + k] = min(max(share, GAP_RANGE[0]), GAP_RANGE[1])


@inner
def cell_colours(
    reductions: Reductions,
    channels: int,
    taps: np.ndarray,
    scans: np.ndarray,
    window: Size,
    halo: Size,
    grid: Size,
    out: np.ndarray,
) -> None:
    """Fill `out[region, (cell row, cell column, channel)]`."""
    rows, columns = grid[0] * COLOUR_SAMPLES, grid[1] * COLOUR_SAMPLES
    for n in range(len(scans)):
        scan = scans[n]
        image = reductions[reduction_number(scan)]
        for k in range(out.shape[1]):
            out[n, k] = 0
        for j in range(columns):
            x = (taps[scan["column_taps"] + halo[1] + (2 * j + 1) * window[1] // (2 * columns)] + 128) >> 8
            for i in range(rows):
                y = (taps[scan["row_taps"] + halo[0] + (2 * i + 1) * window[0] // (2 * rows)] + 128) >> 8
                cell = i // COLOUR_SAMPLES * grid[1] + j // COLOUR_SAMPLES
                for c in range(3):
                    out[n, 3 * cell + c] += image[y, x * channels + min(c, channels - 1)]
        for k in range(out.shape[1]):
            out[n, k] /= 255 * COLOUR_SAMPLES**2
