"""The plan for single windows that are stretched over any regions of an image."""

import numpy as np
from numpy.typing import NDArray

from gpuhog.errors import Size
from gpuhog.geometry.descriptors import Descriptor
from gpuhog.geometry.lattice import Lattice
from gpuhog.geometry.plan import SCAN, Plan, checked_sizes, mirrored, reduced, reductions_for


def plan_regions(descriptor: Descriptor, image: Size, regions: NDArray[np.floating]) -> Plan:
    """A window stretched over each (x1, y1, x2, y2), smoothly. With x2 < x1 it is flipped. The image mirrors itself."""
    checked_sizes(image, [], (0, 0))
    return regions_for_pieces(descriptor, image, regions)


def region_reductions(descriptor: Descriptor, regions: NDArray[np.floating]) -> NDArray[np.int64]:
    return reductions_for(np.abs(_steps(descriptor, regions)).min(axis=1))


def _steps(descriptor: Descriptor, regions: NDArray[np.floating]) -> NDArray[np.float64]:
    """[region]: how many of the image's pixels lie between two of the window's, as (y, x)."""
    return (regions[:, [3, 2]] - regions[:, [1, 0]]).astype(np.float64) / descriptor.window


def regions_for_pieces(descriptor: Descriptor, image: Size, regions: NDArray[np.floating]) -> Plan:
    """`plan_regions` for an image of any size."""
    first_corners, steps = regions[:, [1, 0]], _steps(descriptor, regions)  # as (y, x)
    reductions = region_reductions(descriptor, regions)
    taps = []
    for axis, (side, halo) in enumerate(zip(descriptor.window, descriptor.halo, strict=True)):
        centres = first_corners[:, axis, None] + steps[:, axis, None] * np.arange(0.5 - halo, side + halo)
        unfolded = np.rint(centres * (256 / reductions[:, None]) - 128).astype(np.int64)
        taps.append(mirrored(unfolded, 256 * (reduced(image[axis], reductions[:, None]) - 1)))
    plan = blank_regions(descriptor, image, len(regions))
    plan.scans["reduction"], plan.taps[:] = reductions, np.hstack(taps).ravel()
    return plan


def blank_regions(descriptor: Descriptor, image: Size, count: int) -> Plan:
    """A plan whose taps and reductions are yet to be filled in. Each region has its row taps, then its column taps."""
    lattice = Lattice.of_one_window(descriptor)
    row_taps, column_taps = lattice.taps(1, 0), lattice.taps(1, 1)
    scans = np.zeros(count, SCAN)
    scans["reduction"] = scans["rows"] = scans["columns"] = 1
    scans["first_window"] = np.arange(count)
    scans["row_taps"] = scans["first_window"] * (row_taps + column_taps)
    scans["column_taps"] = scans["row_taps"] + row_taps
    scans["tie_column"] = descriptor.window[1]
    taps = np.zeros(count * (row_taps + column_taps), np.int32)
    return Plan(lattice, image, np.array([image]), taps, scans, bgr=False, resamples=True)
