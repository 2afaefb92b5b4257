"""Shapes and coordinate mappings, computed once and handed to every back end. No pixel is touched here."""

from gpuhog.errors import Size
from gpuhog.geometry.dalal_triggs import DalalTriggs
from gpuhog.geometry.lattice import Descriptor, Lattice
from gpuhog.geometry.plan import (
    MAX_LEVELS,
    SCAN,
    Plan,
    inside,
    level_size,
    plan_positions,
    plan_pyramid,
    plan_regions,
    reduced,
    runs,
    window_grid,
)
from gpuhog.geometry.skimage import Skimage

__all__ = [
    "MAX_LEVELS",
    "SCAN",
    "DalalTriggs",
    "Descriptor",
    "Lattice",
    "Plan",
    "Size",
    "Skimage",
    "inside",
    "level_size",
    "plan_positions",
    "plan_pyramid",
    "plan_regions",
    "reduced",
    "runs",
    "window_grid",
]
