"""The TIFF files that Pillow would cut to 8 bits, refuse, or misread. tifffile reads those."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, TiffImagePlugin


class Layout(NamedTuple):
    pages: int
    suits_pillow: bool
    is_cut_short: bool


def layout(path: str) -> Layout | None:
    """None for a file that is no TIFF."""
    with Path(path).open("rb") as file:
        if file.read(4) not in TiffImagePlugin.PREFIXES:
            return None
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page, stacked = tiff.pages.first, _stacked(tiff)
        deep = page.bitspersample > (8 if page.samplesperpixel > 1 or page.photometric == 0 else 32)
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        points_on = any(tiff.filehandle.read(tiff.tiff.offsetsize))  # the last page names a next one
        return Layout(stacked or len(tiff.pages), not (deep or stacked or page.samplesperpixel == 2), points_on)


def _stacked(tiff: Any) -> int:
    """ImageJ writes a large stack as a single page with all the pixels behind it."""
    images = (tiff.imagej_metadata or {}).get("images", 1) if len(tiff.pages) == 1 else 1
    return images if images > 1 and tiff.series[0].size == images * tiff.pages.first.size else 0


def read_pages(path: str, most_pixels: int) -> Iterator[tuple[np.ndarray, int]]:
    """Each page's pixels and its orientation."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        stack = tiff.series[0].asarray(out="memmap").reshape(-1, *tiff.pages.first.shape) if _stacked(tiff) else None
        for number in range(len(tiff.pages if stack is None else stack)):
            page = tiff.pages.get(number if stack is None else 0).aspage()
            if page.imagelength * page.imagewidth > most_pixels:
                raise Image.DecompressionBombError
            if page.photometric > tifffile.PHOTOMETRIC.RGB:
                raise ValueError("a TIFF of this depth must be grey or RGB")
            pixels = page.asarray() if stack is None else np.array(stack[number])
            if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
                pixels = (1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1) - pixels
            yield (
                np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels,
                page.tags.valueof("Orientation", 1),
            )
