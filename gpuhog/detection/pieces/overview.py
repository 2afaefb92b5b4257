"""A large image as a person can look at it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuhog.backends import PixelRule
from gpuhog.detection.pieces import values
from gpuhog.detection.pieces.team import Team
from gpuhog.features.pixels import ValueRange, checked_colours
from gpuhog.geometry import REDUCTIONS, reduced
from gpuhog.io.rasters import Raster
from gpuhog.plots import as_picture

MOST_PIXELS = 1 << 24
"""The limit for a reduced picture, and for a crop at full resolution."""


@dataclass(frozen=True)
class Overview:
    levels: Raster
    team: Team

    @classmethod
    def of(cls, raster: Raster, value_range: ValueRange | None, team: Team) -> "Overview":
        """Values of no known range are stretched to fit, as `displayable` does it."""
        checked_colours(raster.first_pixel)
        try:
            return cls(values.as_levels(raster, PixelRule(value_range=value_range), team), team)
        except ValueError:
            extremes = values.Survey.of(raster, team).extremes
            stretched = float(extremes.min()), float(extremes.max()) + 1e-9
            return cls(values.as_levels(raster, PixelRule(value_range=stretched), team), team)

    @cached_property
    def reduction(self) -> int:
        """How many times smaller the picture is than the image."""
        fitting = (side for side in REDUCTIONS if math.prod(self.levels.size) <= MOST_PIXELS * side**2)
        return next(fitting, REDUCTIONS[-1])

    @cached_property
    def picture(self) -> np.ndarray:
        side, (height, width) = self.reduction, self.levels.size
        picture = np.empty((reduced(height, side), reduced(width, side), self.levels.first_pixel.shape[2]), np.uint8)

        def fill(rows: np.ndarray, columns: np.ndarray) -> None:
            pixels = self.levels.take(rows, columns)
            means = as_picture(pixels).reduce(side)
            part = np.atleast_3d(np.asarray(means))
            picture[rows[0] // side :, columns[0] // side :][: len(part), : part.shape[1]] = part

        self.team.run("drawing", fill, self.levels.blocks())
        return picture

    def crop(self, rows: slice, columns: slice) -> np.ndarray:
        """One that would be too large is cut from the picture."""
        if (rows.stop - rows.start) * (columns.stop - columns.start) <= MOST_PIXELS:
            return self.levels.take(np.arange(rows.start, rows.stop), np.arange(columns.start, columns.stop))
        side = self.reduction
        return self.picture[tuple(slice(lines.start // side, reduced(lines.stop, side)) for lines in (rows, columns))]
