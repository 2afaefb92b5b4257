"""A page of a TIFF file as a raster. tifffile decodes just the tiles or strips that are asked for."""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gpuhog.bands import Bands, check_bands, chosen_bands
from gpuhog.io import formats, rasters
from gpuhog.io.images import tiff
from gpuhog.io.images.orientation import Turn
from gpuhog.io.rasters import Raster


def raster(path: str, number: int, bands: Bands | None) -> Raster:
    """The numbered page, upright: as `tiff.read_pages` gives it, or else those of its samples that are `bands`."""
    with formats.named_faults(path), tiff.opened(path) as (file, pages, _):
        page = pages[number]
        stored = _mapped(path, page, file.byteorder) if page.is_final else _decoded(_Segments(path, page, bands))
        turn, colours = tiff.turn_of(page), tiff.Colours.of(page)
    if bands is None:
        return _upright(stored.converted(colours.pixels), turn)
    check_bands(page.samplesperpixel, bands)
    return _upright(stored.converted(partial(chosen_bands, bands=bands)) if page.is_final else stored, turn)


def whole_page(path: str, number: int) -> np.ndarray:
    page = raster(path, number, None)
    with formats.named_faults(path):
        formats.check_size(*page.size)
        return page.whole()


def _mapped(path: str, page: Any, byte_order: str) -> Raster:
    """For pixels that lie in the file as they would in an array."""
    planes, _, height, width, samples = page.shaped
    shape = (planes, height, width) if planes > 1 else (height, width, samples)
    array = np.memmap(path, page.dtype.newbyteorder(byte_order), "r", page.dataoffsets[0], shape)
    return rasters.of_array(array, channels_first=planes > 1).converted(
        lambda part: part.astype(page.dtype, copy=False)
    )


class _Segments:
    """It keeps no file open, and any thread can read."""

    def __init__(self, path: str, page: Any, bands: Bands | None) -> None:
        self.path, self.size, self.side = path, (page.imagelength, page.imagewidth), tiff.segment_size(page)
        self.decode = partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
        self.offsets, self.lengths, self.dtype, self.blank = (
            page.dataoffsets,
            page.databytecounts,
            page.dtype,
            page.nodata,
        )
        self.has_planes, self.bands = page.shaped[0] > 1, bands or tuple(range(page.samplesperpixel))
        self.picks_samples = bands is not None and not self.has_planes

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        pixels = np.empty((rows.stop - rows.start, columns.stop - columns.start, len(self.bands)), self.dtype)
        down, across = (-(-whole // side) for whole, side in zip(self.size, self.side, strict=True))
        planes = (
            [(band, pixels[..., n : n + 1]) for n, band in enumerate(self.bands)] if self.has_planes else [(0, pixels)]
        )
        places = product(planes, _overlaps(rows, self.side[0]), _overlaps(columns, self.side[1]))
        with formats.named_faults(self.path), Path(self.path).open("rb") as file:
            for (plane, target), (row, own_rows, target_rows), (column, own_columns, target_columns) in places:
                number = (plane * down + row) * across + column
                if not (self.offsets[number] and self.lengths[number]):  # a sparse file leaves blank tiles out
                    target[target_rows, target_columns] = self.blank
                    continue
                file.seek(self.offsets[number])
                part = self.decode(file.read(self.lengths[number]), number)[0][0, own_rows, own_columns]
                target[target_rows, target_columns] = chosen_bands(part, self.bands) if self.picks_samples else part
        return pixels


def _decoded(segments: _Segments) -> Raster:
    return Raster(segments.size, segments.read, segments.side)


def _overlaps(lines: slice, side: int) -> list[tuple[int, slice, slice]]:
    """The segments that some lines cross: each one's number, and their common lines, counted from either's first."""
    overlaps = []
    for number in range(lines.start // side, (lines.stop - 1) // side + 1):
        first = number * side
        start, stop = max(lines.start, first), min(lines.stop, first + side)
        overlaps.append((number, slice(start - first, stop - first), slice(start - lines.start, stop - lines.start)))
    return overlaps


def _upright(stored: Raster, turn: Turn) -> Raster:
    height, width = turn.size(*stored.size)

    def read(rows: slice, columns: slice) -> np.ndarray:
        rows = rows if turn.down > 0 else slice(height - rows.stop, height - rows.start)
        columns = columns if turn.across > 0 else slice(width - columns.stop, width - columns.start)
        return turn.upright(stored.stored(columns, rows) if turn.swap else stored.stored(rows, columns))

    return replace(stored, size=(height, width), stored=read, segment=turn.size(*stored.segment))
