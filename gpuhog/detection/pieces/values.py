"""One scale of pixel values for all the pieces of an image."""

from typing import NamedTuple

import numpy as np

from gpuhog.backends import HOST, PixelRule
from gpuhog.backends.common.levels import Conversion, colours_of, is_plain, sample_places
from gpuhog.backends.common.reals import check_values
from gpuhog.detection.pieces.team import Team
from gpuhog.features.channels import with_channels
from gpuhog.features.pixels import checked_colours
from gpuhog.features.preprocessing import Preprocessor
from gpuhog.io.rasters import Block, Raster


class Survey(NamedTuple):
    """All of an image that its scale depends on."""

    extremes: np.ndarray  # a few pixels, shaped as a batch of one image, that have the same extremes as it has
    samples: np.ndarray

    @classmethod
    def of(cls, raster: Raster, team: Team) -> "Survey":
        y, x = sample_places(*raster.size)
        samples = np.repeat(checked_colours(raster.first_pixel), len(y), axis=1)

        def extremes(block: Block) -> np.ndarray:
            rows, columns = block
            pixels = raster.take(rows, columns)
            is_here = (rows[0] <= y) & (y <= rows[-1]) & (columns[0] <= x) & (x <= columns[-1])
            samples[0, is_here] = pixels[y[is_here] - rows[0], x[is_here] - columns[0]]
            return _extreme_pixels(pixels)

        parts = list(team.map("surveying values", extremes, raster.blocks()))
        return cls(np.array(parts, samples.dtype)[None], samples)

    def conversion(self, rule: PixelRule) -> Conversion:
        return Conversion.of(self.extremes, rule, self.samples)


def _extreme_pixels(pixels: np.ndarray) -> np.ndarray:
    """The darkest and the brightest value with the lowest alpha, and those of the visible pixels with the highest."""
    colours, channels = colours_of(pixels), pixels.shape[2]
    extremes = np.empty((4, channels), pixels.dtype)
    extremes[::2], extremes[1::2] = colours.min(), colours.max()
    if channels % 2 == 0:
        lowest, highest = pixels[..., -1].min(), pixels[..., -1].max()
        if lowest <= 0 < highest:
            visible = colours[pixels[..., -1] > 0]
            extremes[2], extremes[3] = visible.min(), visible.max()
        extremes[:, -1] = lowest, lowest, highest, highest
    return extremes


def as_levels(raster: Raster, rule: PixelRule, team: Team) -> Raster:
    """With the bytes that the whole image would get, but not yet grey. Most images need no survey for that."""
    first = checked_colours(raster.first_pixel)
    if is_plain(first.dtype, first.shape[2], rule):
        return raster
    raster, rule = raster.converted(checked_colours), rule._replace(grey=False)
    if rule.value_range is not None and first.shape[2] % 2:
        return raster.converted(lambda pixels: team.host.preparer.to_bytes(pixels, rule))
    return by_conversion(raster, Survey.of(raster, team).conversion(rule))


def by_conversion(raster: Raster, conversion: Conversion) -> Raster:
    return raster.converted(lambda pixels: conversion.levels(pixels[None])[0])


def prepared(raster: Raster, preprocessor: Preprocessor, is_picture: bool, team: Team) -> Raster:
    """With the pixels that the descriptor takes. A picture's second or fourth channel is alpha."""
    rule, channels = preprocessor.rule, raster.first_pixel.shape[2]
    if preprocessor.descriptor.takes_bytes:
        levels, to_bytes = as_levels(raster, rule, team), team.host.preparer.to_bytes
        return levels.converted(lambda pixels: to_bytes(pixels, PixelRule(grey=True))) if rule.grey else levels
    if channels in (2, 4) and (rule.grey or (is_picture and channels != preprocessor.channels)):
        raster = _flattened(raster, rule, team)

    def reals(pixels: np.ndarray) -> np.ndarray:
        pixels = with_channels(preprocessor.accept_values(pixels, HOST), preprocessor.channels)
        check_values(pixels, preprocessor.descriptor.transform_sqrt)
        return pixels

    return raster.converted(reals)


def _flattened(raster: Raster, rule: PixelRule, team: Team) -> Raster:
    """As `pixels.flattened` makes a whole image."""
    survey, value_range = Survey.of(raster, team), rule.value_range
    if survey.extremes[..., -1].min() == survey.extremes[..., -1].max():
        return raster.converted(colours_of)
    levels = by_conversion(raster.converted(checked_colours), survey.conversion(rule))
    return levels.converted(lambda pixels: np.interp(pixels, (0, 255), value_range)) if value_range else levels
