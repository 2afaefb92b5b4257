"""JPEG and PNG files without their metadata, any of which may say where a photo was taken."""

import re
from collections.abc import Iterator

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"sBIT", b"pHYs")

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
"""The end of a JPEG, or the start of a segment that states its length. Compressed data holds neither."""

_END = b"\xff\xd9"
_PICTURE_SEGMENT = re.compile(rb"\xff([\xc0-\xdf]|\xe0..JFIF\0|\xe2..ICC_PROFILE\0|\xee..Adobe)", re.DOTALL)


def stripped(content: bytes) -> bytes:
    """The same compressed pixels and colour profile, with no EXIF, XMP, IPTC, comment or appended video.

    The orientation goes too, so the file must be upright as it is stored.
    """
    return b"".join(_png_parts(content) if content.startswith(_PNG_SIGNATURE) else _jpeg_parts(content))


def _png_parts(content: bytes) -> Iterator[bytes]:
    yield _PNG_SIGNATURE
    start, kind = len(_PNG_SIGNATURE), b""
    while start < len(content) and kind != b"IEND":
        length, kind = int.from_bytes(content[start : start + 4]), content[start + 4 : start + 8]
        end = start + length + 12  # with its length, its kind and its checksum
        if kind in _PICTURE_CHUNKS:
            yield content[start:end]
        start = end


def _jpeg_parts(content: bytes) -> Iterator[bytes]:
    end = 0
    while (marker := _MARKER.search(content, end)) and marker[0] != _END:
        yield content[end : marker.start()]  # the file's signature, or compressed data
        end = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        if _PICTURE_SEGMENT.match(content, marker.start()):
            yield content[marker.start() : end]
    yield content[end : marker.end() if marker else None]
