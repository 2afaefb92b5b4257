"""HEIC photos through pillow-heif, which is an extra. It is not registered with Pillow, which would keep 8 bits."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuhog.errors import MissingDependencyError, Size, optional
from gpuhog.io import formats
from gpuhog.io.images import alpha

_BRAND = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1(?!.{0,24}avi[fs]))", re.S)
"""AVIF files may carry the general brands too, and are left to Pillow."""


def matches(head: bytes) -> bool:
    return _BRAND.match(head) is not None


def _opened(path: str) -> Any:
    try:
        library = optional("pillow_heif", "heic")
    except MissingDependencyError as error:
        raise MissingDependencyError(f"the file is a HEIC photo, and {error}") from error
    return library.open_heif(path, convert_hdr_to_8bit=False)


def sizes(path: str) -> list[Size]:
    """Of its pictures, upright. Previews and depth maps are none."""
    return [picture.size[::-1] for picture in _opened(path)]


def read_pictures(path: str) -> Iterator[np.ndarray]:
    for picture in _opened(path):
        formats.check_size(*picture.size)
        pixels = np.array(picture)
        yield alpha.straightened(pixels) if picture.premultiplied_alpha else pixels
