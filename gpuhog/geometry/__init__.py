"""Shapes and coordinate mappings, computed once and handed to every back end. No pixel is touched here."""

from gpuhog.errors import Size
from gpuhog.geometry.descriptor import DalalTriggs
from gpuhog.geometry.lattice import Lattice
from gpuhog.geometry.plan import MAX_LEVELS, SCAN, Plan, inside, level_size, plan_positions, plan_pyramid, ranks

__all__ = [
    "MAX_LEVELS",
    "SCAN",
    "DalalTriggs",
    "Lattice",
    "Plan",
    "Size",
    "inside",
    "level_size",
    "plan_positions",
    "plan_pyramid",
    "ranks",
]
