"""Ordinary JPEG and PNG files, each decoded in one call that releases the GIL and writes straight into an array.

Pillow gives the same pixels, with two more copies and much more Python. So whatever is unusual or damaged is declined
here, and left to Pillow to read or to name.
"""

import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from gpuhog.errors import Size
from gpuhog.io import formats
from gpuhog.io.images.orientation import Turn

_JPEG_START = b"\xff\xd8"
_BASELINE, _PROGRESSIVE, _START_OF_SCAN, _APP1 = 0xFFC0, 0xFFC2, 0xFFDA, 0xFFE1
_OTHER_SEGMENTS = frozenset([0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)])
"""Huffman tables, quantisation tables, the restart interval, comments, and applications' data."""

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_PNG_CHANNELS = {0: 1, 2: 3, 6: 4}
"""By colour type: grey, RGB and RGBA."""

_PNG_CHUNKS = frozenset([b"IHDR", b"IDAT", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT", b"bKGD", b"tIME"])
"""Those that change neither the pixels nor which way up they are."""

_PNG_TEXTS = (b"tEXt", b"zTXt", b"iTXt")

_ORIENTATION_TAG, _SHORT = 0x0112, 3


Shape = tuple[int, int, int]


class PlainFile(NamedTuple):
    path: str
    is_jpeg: bool
    shape: Shape  # as stored
    turn: Turn
    whole: bytes  # if the file is small, and otherwise empty

    @classmethod
    def of(cls, path: str, opening: formats.Opening) -> "PlainFile | None":
        """None if it is not ordinary, or if its first bytes do not hold all of its header."""
        start, is_whole = opening
        is_jpeg = start.startswith(_JPEG_START)
        with suppress(ValueError, KeyError, struct.error):
            shape, turn = _jpeg_header(start) if is_jpeg else _png_header(start)
            if 0 < shape[0] * shape[1] <= formats.MAX_PIXELS:
                return cls(path, is_jpeg, shape, turn, start if is_whole else b"")
        return None

    @property
    def size(self) -> Size:
        """Upright."""
        return self.turn.size(*self.shape[:2])

    def content(self) -> bytes:
        return self.whole or formats.opening(self.path, most=sys.maxsize).content

    def pixels(self, target: np.ndarray | None = None) -> np.ndarray | None:
        """Upright, or None at the least fault. `target` is contiguous bytes of the stored shape."""
        try:
            stored = self._decoded(self.content(), np.empty(self.shape, np.uint8) if target is None else target)
        except Exception:
            return None
        return self.turn.upright(stored)

    def _decoded(self, content: bytes, target: np.ndarray) -> np.ndarray:
        is_grey = self.shape[2] == 1
        pixels = target[..., 0] if is_grey else target
        if self.is_jpeg:
            import simplejpeg

            written = simplejpeg.decode_jpeg(content, "GRAY" if is_grey else "RGB", buffer=target, strict=True)
            if written.shape != self.shape:
                raise ValueError("the file has changed since its header was read")
        else:
            import imagecodecs

            _check_png_chunks(content, until=b"IEND")
            imagecodecs.spng_decode(content, out=pixels)
        return pixels


def _jpeg_header(start: bytes) -> tuple[Shape, Turn]:
    shape, exif_blocks, xmp_turns, at = (0, 0, 0), [], False, len(_JPEG_START)
    while True:
        marker, length = struct.unpack_from(">HH", start, at)
        body, at = at + 4, at + 2 + length
        if marker == _START_OF_SCAN:
            break
        if marker in (_BASELINE, _PROGRESSIVE):
            shape = struct.unpack_from(">xHHB", start, body)
        elif marker == _APP1 and start.startswith(b"Exif\0\0", body):
            exif_blocks.append(start[body + 6 : at])
        elif marker == _APP1:
            xmp_turns |= start.find(b"tiff:Orientation", body, at) >= 0
        elif marker not in _OTHER_SEGMENTS:
            raise ValueError("an unusual kind of JPEG")
    turned = _exif_orientation(exif_blocks[0]) if exif_blocks else None
    if shape[2] not in (1, 3) or len(exif_blocks) > 1 or (xmp_turns and turned is None):
        raise ValueError("CMYK, or an orientation in an unusual place")
    return shape, Turn.of_exif(turned or 1)


def _exif_orientation(exif: bytes) -> int | None:
    """EXIF is laid out as a TIFF: a byte order, the first directory's offset, and there a count of 12-byte entries."""
    order = {b"II*\0": "<", b"MM\0*": ">"}[exif[:4]]
    [directory] = struct.unpack_from(order + "I", exif, 4)
    [count] = struct.unpack_from(order + "H", exif, directory)
    entries = exif[directory + 2 : directory + 2 + 12 * count]
    for tag, kind, values, value in struct.iter_unpack(order + "HHIH2x", entries):
        if tag == _ORIENTATION_TAG:
            if (kind, values) != (_SHORT, 1):
                raise ValueError("an orientation of an unusual type")
            return value
    return None


def _png_header(start: bytes) -> tuple[Shape, Turn]:
    signature, width, height, bits, colour_type = struct.unpack_from(">16sIIBB", start)
    if signature != _PNG_START or bits != 8:
        raise ValueError("no PNG of 8 bits")
    _check_png_chunks(start, until=b"IDAT")
    return (height, width, _PNG_CHANNELS[colour_type]), Turn()


def png_may_turn_late(path: str) -> bool:
    """Whether a chunk after the pixels could hold an orientation."""
    content = formats.opening(path, most=sys.maxsize).content
    try:
        after_header = dropwhile(lambda chunk: chunk[0] != b"IDAT", _png_chunks(content, until=b"IEND"))
        return any(_may_turn(*chunk) for chunk in after_header)
    except struct.error:  # it is cut short, which decoding will name
        return True


def _check_png_chunks(content: bytes, until: bytes) -> None:
    for name, start in _png_chunks(content, until):
        if name not in _PNG_CHUNKS and (name not in _PNG_TEXTS or _may_turn(name, start)):
            raise ValueError("an animation, a colour key, or perhaps an orientation")


def _png_chunks(content: bytes, until: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name of each, and how its data starts. A chunk is its length, its name, its data and a checksum."""
    at = 8
    while True:
        length, name = struct.unpack_from(">I4s", content, at)
        if name == until:
            return
        yield name, content[at + 8 : at + 24]
        at += 12 + length


def _may_turn(name: bytes, start: bytes) -> bool:
    """Text can hold an orientation too, as EXIF or as XMP."""
    return name == b"eXIf" or (name in _PNG_TEXTS and start.startswith((b"exif", b"Raw profile", b"XML:")))
