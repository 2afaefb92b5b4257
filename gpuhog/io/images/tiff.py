"""The pages of a TIFF file, and those that Pillow would cut to 8 bits, refuse, or misread. tifffile reads those."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import TiffImagePlugin

from gpuhog.errors import Size
from gpuhog.io import formats, rasters
from gpuhog.io.images import alpha
from gpuhog.io.images.orientation import Turn

# Values of tags, from the TIFF and DNG specifications.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR, _RAW = 0, 1, 2, 3, 6, (32803, 34892)
_UNSPECIFIED, _PREMULTIPLIED = 0, 1
_UNSIGNED = 1
_JPEG = 7

_LARGEST_SEGMENT = 1 << 27
"""In bytes, of a tile or a strip of a page that is read in parts. Each thread decodes a whole one at a time."""


class TiffHeader(NamedTuple):
    pages: int
    size: Size  # of the first page, upright
    for_pillow: list[int]  # its numbers for the pages; empty if it would not read them rightly
    is_cut_short: bool
    in_parts: bool  # whether `tiff_parts` can read its pages
    is_large: bool  # and whether it should


def matches(head: bytes) -> bool:
    return head[:4] in TiffImagePlugin.PREFIXES


@contextmanager
def opened(path: str) -> Iterator[tuple[Any, list[Any], bool]]:
    """The file, its pages without reduced copies and masks, and whether later pages are lost."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise ValueError("it has no pages")
        every = []
        try:
            for page in tiff.pages:
                every.append(page.aspage())
            tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
            points_on = any(tiff.filehandle.read(tiff.tiff.offsetsize))  # the last page names a next one
        except tifffile.TiffFileError:
            points_on = True
        # A file of nothing but previews may keep the image below one of them.
        pages = _full_size(every) or _full_size([sub.aspage() for page in every for sub in page.pages or ()]) or every
        if _is_large(pages[0]):  # a slide's file does not mark its reduced copies, or the photo of its label
            pages = [page for page in pages if page.shape == pages[0].shape]
        yield tiff, pages, points_on


def _full_size(pages: list[Any]) -> list[Any]:
    return [page for page in pages if not (page.is_reduced or page.is_mask)]


def _is_large(page: Any) -> bool:
    return page.imagelength * _weighted_width(page) > rasters.LARGE


def _weighted_width(page: Any) -> int:
    """Channels past RGBA's four count as pixels, since they take as much memory."""
    return page.imagewidth * max(page.samplesperpixel // 4, 1)


def header(path: str) -> TiffHeader:
    with opened(path) as (tiff, pages, is_cut_short):
        stacked = _stacked(tiff)
        plain = not stacked and all(map(_suits_pillow, [tiff.pages.first, *pages]))
        count = stacked or sum(page.imagedepth for page in pages)
        size = turn_of(pages[0]).size(pages[0].imagelength, pages[0].imagewidth)
        may_be_parts = count == len(pages) and (count == 1 or _is_large(pages[0]))
        in_parts = may_be_parts and all(_has_parts(page, tiff.filehandle.size) for page in pages)
        is_large = in_parts and not is_cut_short and _is_large(pages[0]) and all(map(_has_known_colours, pages))
        return TiffHeader(
            count, size, [page.index for page in pages] if plain else [], is_cut_short, in_parts, is_large
        )


def segment_size(page: Any) -> Size:
    """Of its tiles or strips."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _has_parts(page: Any, file_size: int) -> bool:
    """Whether all its tiles or strips lie in the file, and can be read a few at a time."""
    planes, _, height, width, samples = page.shaped
    rows, columns = segment_size(page)
    if page.dtype is None or min(rows, columns) < 1:
        return False
    count = planes * math.ceil(height / rows) * math.ceil(width / columns)
    if not len(page.dataoffsets) == len(page.databytecounts) == count > 0:
        return False
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file_size:
        return False
    if page.is_final:
        return page.dataoffsets[0] + page.nbytes <= file_size
    return max(rows * columns * samples * page.dtype.itemsize, *page.databytecounts) <= _LARGEST_SEGMENT


def turn_of(page: Any) -> Turn:
    """As Pillow has it: by the page's tag, or else by its XMP."""
    xmp = page.tags.valueof("XMP")
    in_xmp = re.search(rb'tiff:Orientation(?:="|>)(\d)', xmp) if isinstance(xmp, bytes) else None
    return Turn.of_exif(page.tags.valueof("Orientation", int(in_xmp[1]) if in_xmp else 1))


def _suits_pillow(page: Any) -> bool:
    is_grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    return (
        page.bitspersample <= 8
        and page.sampleformat == _UNSIGNED
        and page.compression in TiffImagePlugin.COMPRESSION_INFO
        and page.imagedepth == 1
        and page.photometric not in _RAW
        and not page.is_subifd
        and not (is_grey and page.samplesperpixel > 1)
    )


def _stacked(tiff: Any) -> int:
    """ImageJ writes a large stack as a single page with all the pixels behind it."""
    images = (tiff.imagej_metadata or {}).get("images", 1) if len(tiff.pages) == 1 else 1
    return images if images > 1 and tiff.series[0].size == images * tiff.pages.first.size else 0


def read_pages(path: str) -> Iterator[np.ndarray]:
    """Each page's pixels, upright."""
    with opened(path) as (tiff, pages, _):
        for page in pages:
            _check_readable(page)
            stored = tiff.series[0].asarray(out="memmap") if _stacked(tiff) else page.asarray()
            # The axes: pages of a stack, separate samples, depth, rows, columns, interleaved samples.
            for volume in stored.reshape(-1, *page.shaped):
                for planes in volume.swapaxes(0, 1):
                    samples = np.array(np.moveaxis(planes, 0, -1), copy=True if _stacked(tiff) else None)
                    yield turn_of(page).upright(
                        _plain_grey(Colours.of(page).pixels(samples.reshape(*samples.shape[:2], -1)))
                    )


def _check_readable(page: Any) -> None:
    formats.check_size(page.imagedepth * page.imagelength, _weighted_width(page))
    if page.photometric in _RAW:
        raise formats.UnreadableImageError("the file is a camera's raw file, which is not supported: export a TIFF")
    if not _has_known_colours(page):
        name = getattr(page.photometric, "name", page.photometric)
        raise formats.UnreadableImageError(
            f"a TIFF of {page.bitspersample} bits whose colours are {name} is not supported: save it as grey or RGB"
        )


def _has_known_colours(page: Any) -> bool:
    return page.photometric <= _PALETTE or (page.photometric, page.compression) == (_YCBCR, _JPEG)


def _plain_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


class Colours(NamedTuple):
    """What a page's samples mean."""

    photometric: int
    first_extra: int | None
    bits: int
    palette: Any

    @classmethod
    def of(cls, page: Any) -> "Colours":
        palette = page.colormap if page.photometric == _PALETTE else None
        return cls(page.photometric, page.extrasamples[0] if page.extrasamples else None, page.bitspersample, palette)

    def pixels(self, samples: np.ndarray) -> np.ndarray:
        """From (height, width, samples) to grey or RGB, with alpha if the first extra sample is that."""
        colours = 3 if self.photometric in (_RGB, _YCBCR) else 1
        if self.first_extra == _UNSPECIFIED:
            samples = samples[..., :-1] if samples.shape[2] in (2, 4) else samples  # it would pass for alpha
        elif self.first_extra is not None:
            samples = alpha.widened(np.require(samples[..., : colours + 1], requirements="W"), self.bits)
            samples = alpha.straightened(samples) if self.first_extra == _PREMULTIPLIED else samples
        if self.photometric == _PALETTE:
            return self.palette.T[samples[..., 0].astype(np.intp)]
        if self.photometric == _WHITE_IS_ZERO:
            samples = np.require(samples, requirements="W")
            grey = samples[..., 0]
            grey[:] = 1 - grey if grey.dtype.kind in "bf" else ~grey & _all_ones(grey, self.bits)
        return samples


def _all_ones(samples: np.ndarray, bits: int) -> int:
    return 2**bits - 1 if samples.dtype.kind == "u" else -1
