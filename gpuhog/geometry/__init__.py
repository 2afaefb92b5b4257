"""Shapes and coordinate mappings, computed once and handed to every back end. No pixel is touched here."""

from gpuhog.errors import Size
from gpuhog.geometry.convolution import Grid, Sweep
from gpuhog.geometry.dalal_triggs import DalalTriggs
from gpuhog.geometry.descriptors import Descriptor, implementation
from gpuhog.geometry.felzenszwalb import Felzenszwalb
from gpuhog.geometry.lattice import Lattice
from gpuhog.geometry.mask import Mask
from gpuhog.geometry.plan import (
    MAX_LEVELS,
    REDUCTIONS,
    SCAN,
    Plan,
    inside,
    level_size,
    plan_positions,
    plan_pyramid,
    reduced,
    runs,
    starts,
    window_grid,
)
from gpuhog.geometry.regions import plan_regions
from gpuhog.geometry.skimage import Skimage
